"""Options: the settings of a method, read from the signature of whatever takes them.

A keyword with a default is an option. Its annotation gives its type, and may add `Search` for the
values that `--tune` tries:

    penalty: Annotated[float, Search(0.1, 1, 10)] = 1.0
"""

import inspect
import math
import numbers
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

from aadcache.errors import AadcacheError, one_of

Value: TypeAlias = bool | int | float | str | None

_WORDS: dict[str, Value] = {"true": True, "false": False, "none": None}


class Search:
    """The values of an option that `--tune` chooses among.

    Args:
        values: Numbers, texts, booleans or None.

    Example:
        >>> from typing import Annotated
        >>> class Mine:
        ...     def __init__(self, penalty: Annotated[float, aadcache.Search(0.1, 1, 10)] = 1.0):
        ...         self.penalty = penalty
    """

    def __init__(self, *values: Value) -> None:
        self.values = values


@dataclass(frozen=True)
class About:
    """How a setting is shown to people."""

    help: str
    label: str | None = None
    """Its name in a model's label, if that is not its own."""
    has_flag: bool = False
    """Whether it has a flag and a keyword of its own, besides `--set`."""


@dataclass(frozen=True, kw_only=True)
class Option:
    name: str
    default: Value
    kind: Any = None
    """`bool`, `int`, `float`, `str` or a `Literal` of texts. None allows any plain value."""
    search: tuple[Value, ...] = ()
    about: About = About("")

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    def checked(self, value: Any, shown_as: str) -> Value:
        """The value as a plain Python one, whether it came from NumPy or as text from a flag."""
        if self.choices:
            return one_of(self.name, str(value), self.choices)
        if isinstance(value, str) and self.kind is not str:
            value = _from_text(value)
        if type(value).__module__ == "numpy" and value.ndim == 0:
            value = value.item()

        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if isinstance(value, float) and not math.isfinite(value):
            raise AadcacheError(f"{shown_as} takes finite numbers, not {value!r}.")
        if self.kind is float and is_number:
            return float(value)
        if self.kind is None and isinstance(value, Value):
            return value
        if type(value) is self.kind:
            return value
        wanted = {int: "whole numbers", float: "numbers", bool: "true or false", str: "text"}
        expected = wanted.get(self.kind, "numbers, text, true, false or none")
        raise AadcacheError(f"{shown_as} takes {expected}, not {value!r}.")


def options_of(taker: Callable[..., Any]) -> dict[str, Option]:
    """The options of a class or function: its parameters that have a plain value as default."""
    options = {}
    for name, parameter in inspect.signature(taker).parameters.items():
        if isinstance(parameter.default, Value):
            annotation = _evaluated(parameter.annotation, taker)
            options[name] = _option(name, parameter.default, annotation)
    return options


def _evaluated(annotation: Any, taker: Callable[..., Any]) -> Any:
    """Under `from __future__ import annotations`, an annotation is text."""
    if not isinstance(annotation, str):
        return annotation
    function = inspect.getattr_static(taker, "__init__") if isinstance(taker, type) else taker
    try:
        return eval(annotation, inspect.unwrap(function).__globals__)
    except NameError:  # it names a type that is imported only for type checkers
        return None


def _option(name: str, default: Value, annotation: Any) -> Option:
    kind, *extras = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    if default is not None and get_origin(kind) in (UnionType, Union):
        kind = get_args(kind)[0] if get_args(kind)[1:] == (NoneType,) else None
    is_known = kind in (bool, int, float, str) or get_origin(kind) is Literal
    option = Option(name=name, default=default, kind=kind if is_known else None)
    for extra in extras:
        if isinstance(extra, Search):
            option = replace(option, search=extra.values)
        elif isinstance(extra, About):
            option = replace(option, about=extra)
    return option


def _from_text(text: str) -> Any:
    """A number, boolean or None if the text spells one, and otherwise the text."""
    if text.casefold() in _WORDS:
        return _WORDS[text.casefold()]
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text
