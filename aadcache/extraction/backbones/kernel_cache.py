"""Keeping numba's compiled code in the user's cache folder, and out of the install.

With `cache=True`, numba writes beside the source. pip does not know those files, so they outlive
the package, and their folder then shadows a later install.
"""

from contextlib import suppress
from typing import Any

from numba import config

# NUMBA_CACHE_DIR if it is set, else the user's own folder, such as ~/.cache/numba.
_LOCATORS = "UserProvidedCacheLocator,UserWideCacheLocator"


def cached_outside_the_install(kernel: Any) -> Any:
    """Like `cache=True`. Where no folder is writable, each process compiles the kernel anew."""
    before = config.CACHE_LOCATOR_CLASSES
    config.CACHE_LOCATOR_CLASSES = before or _LOCATORS
    try:
        with suppress(RuntimeError):  # numba's answer when no locator can write
            kernel.enable_caching()
    finally:
        config.CACHE_LOCATOR_CLASSES = before
    return kernel
