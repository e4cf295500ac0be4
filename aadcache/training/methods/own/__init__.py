"""A user's own method: loading its code as it is now, and showing its mistakes.

A `Reference` finds the class that a flag names. An `OwnMethod` wraps it for training, as
`module.py` and `estimator.py` fill in. `showing_users_line` reports what it raises.
"""

import ast
import hashlib
import inspect
import linecache
import secrets
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module, invalidate_caches
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import aadcache
from aadcache.errors import AadcacheError, listing
from aadcache.store.records import OwnMethodKind, OwnMethodRecord
from aadcache.training.methods import METHODS, Method

_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(aadcache.__file__).parent)
_MOST_FRAMES = 3


@dataclass(frozen=True)
class Reference:
    """A user's method as a flag names it, in a form that a worker in another directory can load."""

    folder: Path
    """Where its imports are looked for first."""
    module: str
    """A file in that folder, such as `mine.py`, or a name to import."""
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        module, _, name = text.rpartition(":")
        if not module.endswith(".py"):
            return cls(Path.cwd(), module, name)
        path = Path(module).absolute()
        return cls(path.parent, path.name, name)

    def __str__(self) -> str:
        """Without the folder, since reports are passed around."""
        return f"{self.module}:{self.name}"

    @property
    def _path(self) -> Path:
        return self.folder / self.module

    def load(self) -> object:
        self.prepare_imports()
        with showing_users_line(str(self)):
            module = self._run_file() if self.module.endswith(".py") else import_module(self.module)
        try:
            return getattr(module, self.name)
        except AttributeError:
            classes = [name for name, value in vars(module).items() if isinstance(value, type)]
            raise AadcacheError(
                f"{self.module} has no '{self.name}'. It has: {listing(classes)}."
            ) from None

    def digest(self) -> str:
        """Of the method's file, and of the neighbouring files that it imports."""
        files = [self._path, *self._neighbours().values()] if self._path.is_file() else []
        return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()

    def prepare_imports(self) -> None:
        """Make the method import its neighbouring files as they are now, as a new script would.

        Python would otherwise reuse a version from before an edit, or another folder's namesake.
        """
        if sys.path[0] != str(self.folder):
            sys.path.insert(0, str(self.folder))
        invalidate_caches()
        with showing_users_line(str(self)):
            neighbours = self._neighbours()
        for name, file in neighbours.items():
            sys.modules.pop(name, None)
            sys.modules.pop(name.rpartition(".")[0], None)  # its package holds on to it too
            # Python's own check of its bytecode misses an edit within the same second.
            with suppress(OSError):
                Path(cache_from_source(str(file))).unlink()

    def _neighbours(self) -> dict[str, Path]:
        """By module name, the files below its folder that it imports, directly or through others.

        The imports are read from the source, since a loaded module does not say where its
        constants came from, nor what it will import later.
        """
        found: dict[str, Path] = {}
        waiting = [(self._path, "")] if self._path.is_file() else []
        while waiting:
            for name in _imported_names(*waiting.pop()):
                file = self._file_of(name)
                if file and name not in found and file != self._path:
                    found[name] = file
                    package = name if file.name == "__init__.py" else name.rpartition(".")[0]
                    waiting.append((file, package))
        return found

    def _file_of(self, name: str) -> Path | None:
        """A module's source, if it lies in or below the folder."""
        base = self.folder.joinpath(*name.split("."))
        candidates = [base / "__init__.py", base.with_suffix(".py")]
        # The method may have put a folder such as src/ on the path.
        if loaded_from := getattr(sys.modules.get(name), "__file__", None):
            candidates.append(Path(loaded_from).absolute())
        for file in candidates:
            is_source = file.suffix == ".py" and file.is_file()
            if is_source and file.is_relative_to(self.folder) and _is_users_file(str(file)):
                return file
        return None

    def _run_file(self) -> ModuleType:
        path = self._path
        if not path.is_file():
            raise AadcacheError(f"There is no file {path}.")
        module = ModuleType(f"aadcache_method_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module
        linecache.checkcache(str(path))  # so that a traceback quotes the lines as they are now
        code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
        exec(code, vars(module))
        return module


def _imported_names(path: Path, package: str) -> Iterator[str]:
    """Every name that may be a module: `from a import b` gives both `a` and `a.b`.

    `package` holds the file. In `p.q`, `from . import b` means `p.q.b`, and `from ..` means `p`.
    """
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        start = []
        if isinstance(node, ast.ImportFrom):
            relative_to = package.rsplit(".", node.level - 1)[0] if node.level else ""
            start = [part for part in (relative_to, node.module) if part]
        for alias in node.names:
            parts = ".".join([*start, alias.name]).split(".")
            for depth in range(len(parts)):
                yield ".".join(parts[: depth + 1])


class OwnMethod(Method):
    """`given` is the user's class or instance, and `reference` what named it, if anything did."""

    def __init__(self, given: Any, reference: Reference | None, kind: OwnMethodKind) -> None:
        self.given = given  # a worker gets no copy of this, and so uses the property below
        self.reference = reference
        self.is_class = isinstance(given, type)
        name = given.__name__ if self.is_class else type(given).__name__
        self.name = f"own-{name}" if name.casefold() in METHODS else name
        # Nothing can tell whether a user's code, and all that it reads, is as it was before.
        # So each fit makes a version of its own, which is trained anew and pooled with no other.
        self.source = secrets.token_hex(8)
        self._digest = reference.digest() if reference else ""
        named = str(reference) if reference else None
        self.own_record = OwnMethodRecord(kind=kind, reference=named)

    def prepare_imports(self) -> None:
        """For the imports that the method makes only while it runs."""
        if self.reference:
            self.reference.prepare_imports()

    @cached_property
    def given(self) -> Any:
        """On a worker, a method from a file is loaded from that file again."""
        assert self.reference is not None
        if self.reference.digest() != self._digest:
            raise AadcacheError(f"{self.reference} has changed during the sweep. Start it again.")
        return self.reference.load()

    def __getstate__(self) -> dict[str, Any]:
        is_in_a_file = self.reference is not None
        return {name: v for name, v in vars(self).items() if name != "given" or not is_in_a_file}


@contextmanager
def showing_users_line(method: str) -> Iterator[None]:
    """Turn an exception into a message with the user's lines, which also survives a worker."""
    try:
        yield
    except (AadcacheError, CancelledError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if _is_users_file(frame.filename)][-_MOST_FRAMES:]
        lines = [*traceback.format_list(own), *traceback.format_exception_only(error)]
        raise AadcacheError(f"The method {method} failed:\n{''.join(lines).rstrip()}") from error


def wrong_result(function: Callable[..., object], problem: str) -> AadcacheError:
    """For a function of the user's that ran, but returned the wrong thing."""
    code = inspect.unwrap(function).__code__
    place = f'File "{code.co_filename}", line {code.co_firstlineno}'
    return AadcacheError(f"{function.__qualname__} {problem}\n  {place}")


def _is_users_file(name: str) -> bool:
    """A notebook's cell, which is no file on disk, counts as the user's."""
    path = Path(name)
    if name.startswith("<frozen") or {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(path.is_relative_to(folder) for folder in _LIBRARY_FOLDERS)
