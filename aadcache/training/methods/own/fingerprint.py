"""A digest of a user's method that changes whenever its source or its arguments do."""

import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import joblib

from aadcache.store.files import digest
from aadcache.training.methods.own.installed import is_users_file

_PLAIN = (bool, int, float, complex, str, bytes, type(None))


def fingerprint(method: object) -> str:
    """For a class or an instance.

    It covers the file that defines the class, the user's other files that this one imports, and
    an instance's attributes. Installed packages are known by name alone.
    """
    describer = _Describer()
    kind = method if isinstance(method, type) else type(method)
    describer.add_file(sys.modules.get(kind.__module__))
    description = describer.describe(method)
    return digest([description, sorted(describer.files.values())])


class _Describer:
    """Turns objects into JSON values, and gathers the source files that it meets on the way."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        """The SHA-256 of each source file, by its path."""
        self._compiled: set[CodeType] = set()
        """The functions that those files define."""
        self._seen: dict[int, object] = {}

    def add_file(self, module: ModuleType | None) -> None:
        path = _file_of(module)
        if module is None or path is None or path in self.files or not path.endswith(".py"):
            return
        source = Path(path).read_bytes()
        self.files[path] = hashlib.sha256(source).hexdigest()
        self._compiled.update(_nested(compile(source, path, "exec", dont_inherit=True)))
        for value in list(vars(module).values()):
            if isinstance(value, ModuleType | type | FunctionType):
                self._add_if_users(value)

    def describe(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(str(self.describe(item)) for item in value)
        if id(value) in self._seen:
            return "met before"
        self._seen[id(value)] = value  # kept alive, so that no other object gets its id
        if isinstance(value, Mapping):
            return [[str(key), self.describe(item)] for key, item in value.items()]
        if isinstance(value, type):
            return [self._class(kind) for kind in value.__mro__ if self._add_if_users(kind)] or [
                f"{value.__module__}.{value.__qualname__}"
            ]
        if isinstance(value, FunctionType):
            return self._function(value)
        return self._instance(value)

    def _add_if_users(self, value: ModuleType | type | FunctionType) -> bool:
        """Whether the user wrote this. If so, its file is added."""
        module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
        path = _file_of(module)
        if path is None:  # a notebook or the interpreter's prompt, or else built into Python
            return module is None or module.__name__ == "__main__"
        if is_users_file(path):
            self.add_file(module)
            return True
        return False

    def _class(self, kind: type) -> list[Any]:
        members = {}
        for name, member in sorted(vars(kind).items()):
            member = member.fget if isinstance(member, property) else member
            member = member.__func__ if isinstance(member, staticmethod | classmethod) else member
            if _counts(member) and name not in ("__module__", "__firstlineno__"):
                members[name] = self.describe(member)
        return [kind.__name__, members]

    def _function(self, function: FunctionType) -> list[Any]:
        if not self._add_if_users(function):
            return [function.__module__, function.__qualname__]
        function = inspect.unwrap(function)
        names = sorted({name for code in _nested(function.__code__) for name in code.co_names})
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        enclosed = inspect.getclosurevars(function).nonlocals
        # A file may have been edited since it was imported. What runs then is the loaded code.
        is_in_a_file = function.__code__ in self._compiled
        return [
            None if is_in_a_file else _bytecode(function.__code__),
            self.describe([function.__defaults__, function.__kwdefaults__]),
            {name: self.describe(v) for name, v in {**used, **enclosed}.items() if _counts(v)},
        ]

    def _instance(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            return joblib.hash(value.detach().cpu().double().numpy())
        attributes = getattr(value, "__dict__", None)
        if not attributes:  # an array, a random generator, a partial function and the like
            return [self.describe(type(value)), joblib.hash(value)]
        # A module's `training` flag is set anew whenever it is used.
        kept = {name: item for name, item in attributes.items() if name != "training"}
        return [self.describe(type(value)), self.describe(kept)]


def _counts(value: object) -> bool:
    """Code and constants count. Lists and dicts do not, since a method may use them as logs."""
    if isinstance(value, tuple):
        return all(map(_counts, value))
    return isinstance(value, (*_PLAIN, type, FunctionType))


def _file_of(module: ModuleType | None) -> str | None:
    path = vars(module).get("__file__") if module else None
    return path if path and Path(path).is_file() else None


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _bytecode(code: CodeType) -> list[Any]:
    described = []
    for one in _nested(code):
        constants = [value for value in one.co_consts if not isinstance(value, CodeType)]
        described.append([one.co_code.hex(), one.co_names, _Describer().describe(constants)])
    return described
