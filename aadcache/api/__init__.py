"""The modules here have a typed function for each command. This one reads their arguments."""

import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from aadcache.errors import AadcacheError

PathLike = str | Path

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_SINGLE_VALUES = {str, int, float, bool, Path, NoneType}


def as_list(value: Any) -> list[Any]:
    """None, one value or several, as a list without repeats."""
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    return list(dict.fromkeys(value))


def refusing_lists(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Check each argument whose annotation allows nothing but single values."""
    signature = inspect.signature(function)
    single = {name for name, one in signature.parameters.items() if _is_single(one.annotation)}

    @functools.wraps(function)
    def checked(*args: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        given = dict(zip(signature.parameters, args, strict=False)) | keywords
        for name, value in given.items():
            is_array = isinstance(value, np.ndarray) and value.ndim > 0
            if name in single and (is_array or isinstance(value, list | tuple | set | dict)):
                raise AadcacheError(f"{name} takes one value, not {value!r}.")
        return function(*args, **keywords)

    return checked


def _is_single(annotation: Any) -> bool:
    is_union = get_origin(annotation) in (UnionType, Union)
    return set(get_args(annotation) if is_union else [annotation]) <= _SINGLE_VALUES
