"""A digest of a user's method that changes whenever its source or its arguments do."""

import dis
import functools
import hashlib
import inspect
import logging
import sys
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import joblib

from aadcache.store.files import digest
from aadcache.training.methods.own.imports import imported_files
from aadcache.training.methods.own.installed import is_users_file

_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_WAYS_TO_LOG = {"append", "extend", "add"}


def fingerprint(method: object) -> str:
    """For a class or an instance.

    It covers the file that defines the class, the user's other files that this one imports, the
    values that its code reads, and an instance's attributes. Installed packages count by name.
    """
    describer = _Describer()
    kind = method if isinstance(method, type) else type(method)
    describer.add_file(sys.modules.get(kind.__module__))
    description = describer.describe(method)
    return digest([description, sorted(describer.files.values())])


class _Describer:
    """Turns objects into JSON values, and gathers the source files that it meets on the way."""

    def __init__(self) -> None:
        self.files: dict[Path, str] = {}
        """The SHA-256 of each source file."""
        self._compiled: set[CodeType] = set()
        """The functions that those files define."""
        self._order_met: dict[int, int] = {}
        self._kept_alive: list[object] = []  # so that no other object gets a met one's id

    def add_file(self, module: ModuleType | None) -> None:
        path = _file_of(module)
        if path is None or path in self.files:
            return
        for file in [path, *imported_files(path, path.parent).values()]:
            source = file.read_bytes()
            self.files[file] = hashlib.sha256(source).hexdigest()
            self._compiled.update(_nested(compile(source, file, "exec", dont_inherit=True)))

    def describe(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, ModuleType | logging.Logger):
            return type(value).__name__
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(str(self.describe(item)) for item in value)
        if id(value) in self._order_met:
            return ["the same as object", self._order_met[id(value)]]
        self._order_met[id(value)] = len(self._kept_alive)
        self._kept_alive.append(value)

        if isinstance(value, list):
            return [self.describe(item) for item in value]
        if isinstance(value, Mapping):
            return [[str(key), self.describe(item)] for key, item in value.items()]
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        return self._instance(value)

    def _add_if_users(self, value: ModuleType | type | FunctionType) -> bool:
        """Whether the user wrote this. If so, its file is added."""
        module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
        path = _file_of(module)
        if path is None:  # a notebook or the interpreter's prompt, or else a compiled module
            return module is None or module.__name__ == "__main__"
        if not is_users_file(str(path)):
            return False
        self.add_file(module)
        return True

    def _class(self, kind: type) -> list[Any]:
        users_classes = [base for base in kind.__mro__ if self._add_if_users(base)]
        if not users_classes:
            return [kind.__module__, kind.__qualname__]
        described = []
        for base in users_classes:
            members = {name: _function_in(member) for name, member in sorted(vars(base).items())}
            functions = [one for one in members.values() if isinstance(one, FunctionType)]
            logs = {name for function in functions for name in _logs(function.__code__)}
            kept = {
                name: member
                for name, member in members.items()
                if name not in logs and _is_declared(name, member)
            }
            described.append([base.__name__, self.describe(kept)])
        return described

    def _function(self, function: FunctionType) -> list[Any]:
        if not self._add_if_users(function):
            return [function.__module__, function.__qualname__]
        function = inspect.unwrap(function)
        code = function.__code__
        # A file may have been edited since it was imported. What runs then is the loaded code.
        bytecode = None if code in self._compiled else _bytecode(code)
        defaults = (function.__defaults__, function.__kwdefaults__)
        return [bytecode, self.describe(defaults), self.describe(self._values_read(function))]

    def _values_read(self, function: FunctionType) -> dict[str, Any]:
        """What a function takes from outside itself, also through the user's other modules."""
        used = {name for code in _nested(function.__code__) for name in code.co_names}
        names = sorted(name for name in used if not name.startswith("__"))
        values = {
            name: function.__globals__[name] for name in names if name in function.__globals__
        }
        values |= inspect.getclosurevars(function).nonlocals
        for prefix, module in list(values.items()):
            if isinstance(module, ModuleType) and self._add_if_users(module):
                found = vars(module)
                values |= {f"{prefix}.{name}": found[name] for name in names if name in found}
        logs = _logs(function.__code__)
        return {name: value for name, value in values.items() if name not in logs}

    def _instance(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            if torch.nn.parameter.is_lazy(value):
                return "not initialised"
            return joblib.hash(value.detach().cpu().double().numpy())
        attributes = getattr(value, "__dict__", None)
        if attributes:
            # A module's `training` flag is set anew whenever it is used.
            kept = {name: item for name, item in attributes.items() if name != "training"}
            return [self.describe(type(value)), self.describe(kept)]
        try:  # an array, a random generator and the like
            return [self.describe(type(value)), joblib.hash(value)]
        except Exception:  # a lock or an open file, which has no value to speak of
            return self.describe(type(value))


def _is_declared(name: str, member: Any) -> bool:
    """False for what Python and base classes put into a class for their own use."""
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_", "_sklearn_"))


def _function_in(member: Any) -> Any:
    if isinstance(member, property):
        return member.fget
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _logs(code: CodeType) -> set[str]:
    """The names that this code appends to. They hold its history, and not its settings."""
    names = set()
    for one in _nested(code):
        for first, second in pairwise(dis.get_instructions(one)):
            if second.opname in ("LOAD_METHOD", "LOAD_ATTR") and second.argval in _WAYS_TO_LOG:
                names.add(str(first.argval))
    return names


def _file_of(module: ModuleType | None) -> Path | None:
    name = vars(module).get("__file__") if module else None
    return Path(name) if name and name.endswith(".py") and Path(name).is_file() else None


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
