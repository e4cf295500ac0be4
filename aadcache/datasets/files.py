"""Finding images and label files under a data set's root, and the size of the images."""

import filecmp
import functools
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path, PurePosixPath

import pandas as pd

from aadcache.errors import AadcacheError, listing

# Of every format that `aadcache.images.decode` reads.
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
_NETPBM_SUFFIXES = (".pbm", ".pgm", ".ppm", ".pnm")
_OTHER_SUFFIXES = (".png", ".bmp", ".webp", ".avif", ".tif", ".tiff", ".gif")
_IMAGE_SUFFIXES = _JPEG_SUFFIXES + _NETPBM_SUFFIXES + _OTHER_SUFFIXES

_SAMPLED_FILES = 20


def walk(root: Path) -> Iterator[str]:
    """Every file below `root`, relative to it and sorted, without hidden files and __MACOSX."""
    seen = set()
    for folder, folders, files in os.walk(root, followlinks=True, onerror=_raise):
        real = os.path.realpath(folder)
        if real in seen:  # a link back up the tree
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(
            name for name in folders if name != "__MACOSX" and not name.startswith(".")
        )
        prefix = Path(folder).relative_to(root).as_posix() + "/"
        for name in sorted(files):
            if not name.startswith("."):
                yield prefix.removeprefix("./") + name


def is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


class ImageFolder:
    """A data set's root, walked at most once."""

    def __init__(self, root: Path, expected: str) -> None:
        self.root = root
        self.expected = expected
        self._prefix = root.absolute().as_posix() + "/"

    @cached_property
    def files(self) -> list[str]:
        return list(walk(self.root))

    def find(self, *patterns: str) -> Path | None:
        """Try the patterns in order, and return the matching file that is nearest the root."""
        others = [name for name in self.files if not is_image(name)]
        for pattern in patterns:
            names = [name for name in others if fnmatch(posixpath.basename(name).lower(), pattern)]
            if names:
                return self.root / min(names, key=lambda name: name.count("/"))
        return None

    def require(self, *patterns: str) -> Path:
        if path := self.find(*patterns):
            return path
        raise AadcacheError(
            f"There is no {patterns[0]} under {self.root}. Expected there: {self.expected}. "
            "Name a label file that lies elsewhere with --labels."
        )

    def locate(self, written: Iterable[str]) -> pd.DataFrame:
        """`file` and `_reason` for paths as a label file has them.

        A path may differ from the disk in case and slashes, may lack its extension, and may have
        more or fewer folders in front. So `Album2/X` finds `x.jpg`, and `x.jpg` finds `a/x.jpg`.
        The folders that both have must agree: `train/1.jpg` never finds `val/1.jpg`.
        """
        names = [self._relative(name) for name in written]
        listed = functools.cache(self._listed)  # far quicker than asking for each file
        exists = {}
        for name in names:
            folder, slash, base = name.rpartition("/")
            exists[name] = base in listed(folder + slash) and not self._is_folder(name)

        candidates = self._candidates([name for name in exists if not exists[name]])
        wanted_by = defaultdict(set)
        for name, files in candidates.items():
            for file in files:
                wanted_by[file].add(_fold(name))

        def is_ambiguous(files: list[str]) -> bool:
            is_wanted_by_another_row = len(wanted_by[files[0]]) > 1
            is_another_rows_exact_path = exists.get(files[0], False)
            return len(files) > 1 or is_wanted_by_another_row or is_another_rows_exact_path

        rows = []
        for name in names:
            files = candidates.get(name, [])
            if exists[name]:
                rows.append((name, ""))
            elif not files:
                rows.append((name, "file not found" if name else "no file name"))
            elif is_ambiguous(files):
                # A reason is part of a cache's digest, so its wording must not change.
                rows.append((name, f"file not found, and {listing(files, 2)} may be another's"))
            else:
                rows.append((files[0], ""))
        return pd.DataFrame(rows, columns=["file", "_reason"], dtype=object)

    def locate_rows(self, labels: pd.DataFrame) -> pd.DataFrame:
        """The labels with `file` as it is on the disk, and a `_reason` where it is not there."""
        if "file" not in labels:
            raise AadcacheError(
                "The label table has no column of image paths. Name it with --path-column."
            )
        return self.locate(labels["file"]).join(labels.drop(columns="file"))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.files:
            for spelling in _spellings(name):
                index[posixpath.basename(spelling)].append(name)
        return index

    def _is_folder(self, name: str) -> bool:
        return not is_image(name) and os.path.isdir(self.root / name)  # noqa: PTH112

    def _listed(self, folder: str) -> set[str]:
        path = self.root / folder
        # Unlike Path.is_dir, this says no to text that is too long to be a path.
        return set(os.listdir(path)) if os.path.isdir(path) else set()  # noqa: PTH112, PTH208

    def _relative(self, name: str) -> str:
        if not name:
            return ""
        return posixpath.normpath(name.replace("\\", "/")).removeprefix(self._prefix)

    def _candidates(self, names: list[str]) -> dict[str, list[str]]:
        """The files that each name may mean.

        Ids can differ in case alone. If a table has both `aB` and `Ab`, the file `aB.jpg` belongs
        to the first, which spells it exactly, and so is no candidate for the second.
        """
        found = {name: self._search(name) for name in names}
        exact = {name: _in_own_case(name, files) for name, files in found.items()}
        claimed = {file for files in exact.values() for file in files}
        unclaimed = {name: [file for file in found[name] if file not in claimed] for name in names}
        return {name: exact[name] or unclaimed[name] for name in names}

    def _search(self, name: str) -> list[str]:
        """The files with this path, ignoring case and extension, or else leading folders too."""
        wanted = "/" + _fold(name)
        same, similar = [], []
        for file in self._by_name.get(posixpath.basename(wanted), ()):
            paths = _spellings(file)
            if wanted in paths:
                same.append(file)
            elif any(path.endswith(wanted) or wanted.endswith(path) for path in paths):
                similar.append(file)
        found = same or similar
        return found[:1] if self._are_copies(found) else found

    def _are_copies(self, files: list[str]) -> bool:
        """Kaggle's archives often hold each image under two folders."""
        paths = [self.root / file for file in files]
        try:
            return all(filecmp.cmp(paths[0], path, shallow=False) for path in paths[1:])
        except OSError:
            return False


def sampled_sizes(root: Path, manifest: pd.DataFrame) -> dict[str, tuple[int, int]]:
    """The size of each of a few pictures, evenly spread over the manifest."""
    usable = manifest["file"][manifest["_reason"] == ""]
    sizes = {}
    for file in usable[:: len(usable) // _SAMPLED_FILES + 1]:
        if size := picture_size(root / file):
            sizes[file] = size
    return sizes


def most(answers: list[bool]) -> bool:
    return sum(answers) > len(answers) / 2


def picture_size(path: Path) -> tuple[int, int] | None:
    """Width and height from a file's header, or None if it is not a picture."""
    from PIL import Image

    try:
        if not path.is_file():  # opening a named pipe would wait for ever
            return None
        with Image.open(path) as image:
            return image.size
    except Exception:  # whatever is wrong with the file, the loader will give the reason
        return None


def _in_own_case(name: str, files: list[str]) -> list[str]:
    """Those of the files whose name without its extension is exactly this id."""
    return [file for file in files if PurePosixPath(file).stem == posixpath.basename(name)]


def _spellings(file: str) -> list[str]:
    """The folded path from the root, and for an image also that path without its extension."""
    path = "/" + _fold(file)
    return [path, posixpath.splitext(path)[0]] if is_image(file) else [path]


def _fold(name: str) -> str:
    """One form for names that differ only in case, or in how accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def _raise(error: OSError) -> None:
    raise error
