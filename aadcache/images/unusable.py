"""Telling the failure of one image, which is skipped, from a failure of the whole job."""

from collections.abc import Iterator
from contextlib import contextmanager

from aadcache.errors import AadcacheError

NO_FACE = "no face found"


class Unusable(Exception):
    """An image that must be skipped. The message is the reason."""


@contextmanager
def failure_skips_image(reason: str | None = None) -> Iterator[None]:
    """Turn whatever fails in the work on one image into `Unusable`.

    Decoders raise almost any exception on a damaged file, so no list of them would be complete.
    Without a `reason`, the exception's own words are given.
    """
    try:
        yield
    except (Unusable, AadcacheError, ImportError):
        raise  # a bad detector or installation is not the image's fault
    except MemoryError as error:
        raise Unusable("not enough memory for this image") from error
    except Exception as error:
        words = " ".join(str(error).split())
        raise Unusable(reason or f"failed with {type(error).__name__}: {words:.200}") from error
