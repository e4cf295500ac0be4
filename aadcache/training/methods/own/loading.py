"""Loading what `FILE.py:CLASS` or `module:CLASS` names."""

import hashlib
import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from aadcache.errors import AadcacheError, listing
from aadcache.training.methods.own.mistakes import showing_users_line


def with_absolute_path(reference: str) -> str:
    """The same reference, as a worker in another directory needs it."""
    place, _, name = reference.rpartition(":")
    return f"{Path(place).absolute()}:{name}" if place.endswith(".py") else reference


def without_folders(reference: str) -> str:
    """The same reference, as a report that is passed around should show it."""
    place, _, name = reference.rpartition(":")
    return f"{Path(place).name}:{name}"


def load_reference(reference: str) -> object:
    place, _, name = reference.rpartition(":")
    with showing_users_line(without_folders(reference)):
        if place.endswith(".py"):
            module = _run_file(Path(place).absolute())
        else:
            with _importing_from(Path.cwd()):
                module = import_module(place)
    try:
        return getattr(module, name)
    except AttributeError:
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise AadcacheError(f"{place} has no '{name}'. It has: {listing(classes)}.") from None


def _run_file(path: Path) -> ModuleType:
    """Run the file as it is now. An import would reuse what it was earlier in this process."""
    if not path.is_file():
        raise AadcacheError(f"There is no file {path}.")
    module = ModuleType(f"aadcache_method_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    linecache.checkcache(str(path))
    with _importing_from(path.parent):
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let the method import the user's other files, as it could if it were run as a script."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
