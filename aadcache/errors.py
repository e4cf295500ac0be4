"""The one exception for a user's mistakes, and the checks that many commands share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Name = TypeVar("Name", bound=str)


class AadcacheError(ValueError):
    """A problem that the user can fix. The message names the cause and the fix."""


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join items for a message, cutting a long list short."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest or "none"


def one_of(kind: str, value: str, known: Iterable[Name]) -> Name:
    """Return the known name that `value` means, in any case, or refuse and list the names."""
    names = list(known)
    if value in names:
        return names[names.index(value)]  # type: ignore[arg-type]
    for name in names:
        if name.casefold() == value.casefold():
            return name
    raise AadcacheError(f"Unknown {kind} '{value}'. Choose from: {listing(names, 50)}.")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into the command that installs it."""
    try:
        yield
    except ImportError as error:
        raise AadcacheError(
            f'This needs the {extra} extra ({error}). In the checkout: pip install ".[{extra}]"'
        ) from error
