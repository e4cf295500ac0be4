"""Showing a mistake in a user's method at the user's own line."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from aadcache.errors import AadcacheError
from aadcache.training.methods.own.installed import is_users_file

_MOST_FRAMES = 3


@contextmanager
def showing_users_line(method: str) -> Iterator[None]:
    """Turn an exception into a message with the user's lines, which also survives a worker."""
    try:
        yield
    except (AadcacheError, CancelledError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if is_users_file(frame.filename)][-_MOST_FRAMES:]
        lines = [*traceback.format_list(own), *traceback.format_exception_only(error)]
        raise AadcacheError(f"The method {method} failed:\n{''.join(lines).rstrip()}") from error


def wrong_result(function: Callable[..., object], problem: str) -> AadcacheError:
    """For a function of the user's that ran, but returned the wrong thing."""
    code = inspect.unwrap(function).__code__
    place = f'File "{code.co_filename}", line {code.co_firstlineno}'
    return AadcacheError(f"{function.__qualname__} {problem}\n  {place}")
