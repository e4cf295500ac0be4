"""A user's own method: what estimators and modules share, and how their mistakes are shown."""

import inspect
import secrets
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import aadcache
from aadcache.errors import AadcacheError
from aadcache.store.records import OwnMethodKind, OwnMethodRecord
from aadcache.training.methods import METHODS, Method

if TYPE_CHECKING:
    from aadcache.training.methods.own.loading import Reference

_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(aadcache.__file__).parent)
_MOST_FRAMES = 3


class OwnMethod(Method):
    """`given` is the user's class or instance, and `reference` what named it, if anything did."""

    def __init__(self, given: Any, reference: "Reference | None", kind: OwnMethodKind) -> None:
        self.given = given
        self.reference = reference
        self.is_class = isinstance(given, type)
        name = given.__name__ if self.is_class else type(given).__name__
        self.name = f"own-{name}" if name.casefold() in METHODS else name
        # Nothing can tell whether a user's code, and all that it reads, is as it was before.
        # So each fit makes a version of its own, which is trained anew and pooled with no other.
        self.source = secrets.token_hex(8)
        self._files = reference.digest() if reference else ""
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
        if self.reference.digest() != self._files:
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
        own = [frame for frame in frames if is_users_file(frame.filename)][-_MOST_FRAMES:]
        lines = [*traceback.format_list(own), *traceback.format_exception_only(error)]
        raise AadcacheError(f"The method {method} failed:\n{''.join(lines).rstrip()}") from error


def wrong_result(function: Callable[..., object], problem: str) -> AadcacheError:
    """For a function of the user's that ran, but returned the wrong thing."""
    code = inspect.unwrap(function).__code__
    place = f'File "{code.co_filename}", line {code.co_firstlineno}'
    return AadcacheError(f"{function.__qualname__} {problem}\n  {place}")


def is_users_file(name: str) -> bool:
    """A notebook's cell, which is no file on disk, counts as the user's."""
    path = Path(name)
    if name.startswith("<frozen") or {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(path.is_relative_to(folder) for folder in _LIBRARY_FOLDERS)
