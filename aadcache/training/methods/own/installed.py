"""Telling a user's own source files from those of installed packages."""

import sysconfig
from pathlib import Path

import aadcache

_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(aadcache.__file__).parent)


def is_users_file(name: str) -> bool:
    """A notebook's cell, which is no file on disk, counts as the user's."""
    path = Path(name)
    if name.startswith("<frozen") or {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(path.is_relative_to(folder) for folder in _LIBRARY_FOLDERS)
