"""The one exception for a user's mistakes, and the checks that many commands share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Name = TypeVar("Name", bound=str)


class AadcacheError(ValueError):
    """A problem that the user can fix. The message names the cause and the fix.

    It is a `ValueError`. The command line prints its message and exits with status 1.

    Example:
        >>> try:
        ...     aadcache.info("tabel")
        ... except aadcache.AadcacheError as error:
        ...     print(error)
        Unknown cache 'tabel'. Choose from: table.
    """


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join items for a message, cutting a long list short."""
    names = [str(item) for item in items]
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text or "none"


def one_of(kind: str, value: str, known: Iterable[Name]) -> Name:
    """Return the known name that `value` means, in any case, or refuse and list the names."""
    names = list(known)
    for name in names:
        if name == value:
            return name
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
