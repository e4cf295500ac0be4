"""Loading what `FILE.py:CLASS` or `module:CLASS` names."""

import ast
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
from aadcache.training.methods.own import is_users_file, showing_users_line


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
        files = [path, *_imported_files(path, self.folder).values()] if path.is_file() else []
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
            neighbours = _imported_files(path, self.folder)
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


def _imported_files(path: Path, folder: Path) -> dict[str, Path]:
    """By module name, the user's files that this one imports, at any depth or through others.

    `folder` is where `import NAME` looks first. The imports are read from the source, since a
    loaded module does not say where its constants came from, nor what it will import later.
    """
    found: dict[str, Path] = {}
    waiting = [(path, "")]
    while waiting:
        importer, package = waiting.pop()
        for name in _imported_names(importer, package):
            file = _file_of(name, folder)
            if file and name not in found and file != path:
                found[name] = file
                is_package = file.name == "__init__.py"
                waiting.append((file, name if is_package else name.rpartition(".")[0]))
    return found


def _imported_names(path: Path, package: str) -> list[str]:
    """Every name that may be a module: `from a import b` gives both `a` and `a.b`."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [parent, node.module]))
            names += [f"{module}.{alias.name}".lstrip(".") for alias in node.names]
    with_parents = []
    for name in names:
        parts = name.split(".")
        with_parents += [".".join(parts[: depth + 1]) for depth in range(len(parts))]
    return with_parents


def _file_of(name: str, folder: Path) -> Path | None:
    base = folder.joinpath(*name.split("."))
    candidates = [base.with_suffix(".py"), base / "__init__.py"]
    loaded = sys.modules.get(name)
    if loaded and vars(loaded).get("__file__"):
        candidates.append(Path(vars(loaded)["__file__"]))
    for file in candidates:
        if file.suffix == ".py" and file.is_file() and is_users_file(str(file)):
            return file
    return None
