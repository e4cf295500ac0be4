"""Loading what `FILE.py:CLASS` or `module:CLASS` names."""

import hashlib
import linecache
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Self

from aadcache.errors import AadcacheError, listing
from aadcache.training.methods.own.imports import imported_files
from aadcache.training.methods.own.mistakes import showing_users_line


@dataclass(frozen=True)
class Reference:
    """A user's method as a flag names it, in a form that a worker in another directory can load."""

    folder: Path
    """Where its imports are looked for first."""
    source: str
    """The name of a file in that folder, or of a module."""
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        source, _, name = text.rpartition(":")
        if not source.endswith(".py"):
            return cls(Path.cwd(), source, name)
        path = Path(source).absolute()
        return cls(path.parent, path.name, name)

    def __str__(self) -> str:
        """Without the folder, since reports are passed around."""
        return f"{self.source}:{self.name}"

    def load(self) -> object:
        self.prepare_imports()
        with showing_users_line(str(self)):
            module = self._run_file() if self.source.endswith(".py") else import_module(self.source)
        try:
            return getattr(module, self.name)
        except AttributeError:
            classes = [name for name, value in vars(module).items() if isinstance(value, type)]
            raise AadcacheError(
                f"{self.source} has no '{self.name}'. It has: {listing(classes)}."
            ) from None

    def digest(self) -> str:
        """Of the method's file, and of the user's other files that it imports."""
        path = self.folder / self.source
        files = [path, *imported_files(path, self.folder).values()] if path.is_file() else []
        return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()

    def prepare_imports(self) -> None:
        """Make the method import its neighbouring files as they are now, as a new script would.

        Python would otherwise reuse a version from before an edit, or another folder's namesake.
        """
        if sys.path[0] != str(self.folder):
            sys.path.insert(0, str(self.folder))
        invalidate_caches()
        path = self.folder / self.source
        if not path.is_file():
            return
        with showing_users_line(str(self)):
            neighbours = imported_files(path, self.folder)
        for name, file in neighbours.items():
            if file.is_relative_to(self.folder):
                sys.modules.pop(name, None)
                # Python's own check of its bytecode misses an edit within the same second.
                with suppress(OSError):
                    Path(cache_from_source(str(file))).unlink()

    def _run_file(self) -> ModuleType:
        path = self.folder / self.source
        if not path.is_file():
            raise AadcacheError(f"There is no file {path}.")
        module = ModuleType(f"aadcache_method_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module
        linecache.checkcache(str(path))  # so that a traceback quotes the lines as they are now
        code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
        exec(code, vars(module))
        return module
