"""Finding the user's other source files that one file imports."""

import ast
import sys
from pathlib import Path

from aadcache.training.methods.own.installed import is_users_file


def imported_files(path: Path, folder: Path) -> dict[str, Path]:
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
