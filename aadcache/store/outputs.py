"""Writing the files that a user names: reports, assets, predictions and exported models.

One rule guards them all. A file is replaced only if aadcache wrote it as the same kind of output
and nobody has edited it since, or if the user says `--overwrite`. Inputs and the store are never
replaced.

A hidden list in each folder has the SHA-256 and the name of what aadcache wrote there.
"""

import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from aadcache.errors import AadcacheError
from aadcache.store.files import file_sha256, remove_temporaries, replacing
from aadcache.store.runs import run_folders

DIGESTS = ".aadcache-outputs"

Kind = Literal["report", "asset", "predictions", "model"]

_SUFFIXES = {
    "report": (".txt", ".json", ".csv", ".md", ".markdown", ".tex", ".html", ".htm"),
    "asset": (".tex", ".csv", ".pdf", ".png"),
    "predictions": (".csv", ".txt"),
    "model": (".onnx",),
}
# An output may have one of these suffixes only if `_SUFFIXES` allows it. Any other suffix is free.
_FORMAT_SUFFIXES = {
    *(suffix for suffixes in _SUFFIXES.values() for suffix in suffixes),
    *(".pdf", ".ps", ".eps", ".svg", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".bmp"),
    *(".tif", ".tiff", ".doc", ".docx", ".odt", ".rtf", ".ppt", ".pptx", ".ipynb"),
    *(".xls", ".xlsx", ".ods", ".tsv", ".parquet", ".feather", ".jsonl", ".xml", ".yaml", ".yml"),
    *(".toml", ".h5", ".hdf5", ".npy", ".npz", ".pkl", ".pt", ".pth", ".safetensors", ".tflite"),
    *(".svgz", ".pgf", ".emf", ".heic", ".epub", ".xlsm", ".odp", ".7z", ".py"),
    *(".zip", ".tar", ".gz", ".bz2", ".xz", ".zst"),
}


def check_output(
    path: str | Path,
    inputs: Iterable[object] = (),
    *,
    kind: Kind,
    overwrite: bool = False,
) -> None:
    """Refuse an output that would destroy something, or that cannot be written.

    `inputs` are as for `check_place`. The suffix must not name a format of another `kind`.
    """
    path = Path(path)
    if _is_stream(path):
        return
    check_place(path, inputs)
    for suffix in (path.suffix.lower(), path.resolve().suffix.lower()):  # it may be a link
        if suffix in _FORMAT_SUFFIXES and suffix not in _SUFFIXES[kind]:
            raise AadcacheError(
                f"aadcache cannot write {path} as a {suffix} file. "
                f"End its name in one of: {', '.join(_SUFFIXES[kind])}."
            )
    has_content = path.exists() and path.stat().st_size > 0
    if has_content and not overwrite and not is_unedited_output(path, kind):
        raise AadcacheError(
            f"{path} has been edited, or is not an earlier output of this kind, so it is left "
            "alone. Choose another place, or replace it with --overwrite."
        )


def check_place(path: Path, inputs: Iterable[object] = ()) -> None:
    """Refuse a place that not even `--overwrite` may write to.

    `inputs` are what the command reads; those that are not paths are passed over.
    """
    if not _is_stream(path) and (cause := _why_never(path, inputs)):
        raise AadcacheError(f"{path} {cause}. Choose another place.")


def write_output(
    path: str | Path, content: str | bytes, *, kind: Kind, overwrite: bool = False
) -> None:
    """Write a file in a single step, unless `check_output` refuses it."""
    check_output(path, kind=kind, overwrite=overwrite)
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")  # a file's name need not be Unicode
    if _is_stream(Path(path)):
        Path(path).write_bytes(content)
        return

    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_temporaries(path)
    # The digest goes first, so that after a kill the old file and the new one are both known.
    _record(path, hashlib.sha256(content).hexdigest(), kind)
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o666  # private stays private
    with replacing(path, mode=mode) as temporary:
        temporary.write_bytes(content)


def is_unedited_output(path: Path, kind: Kind) -> bool:
    """Whether aadcache wrote these very bytes under this name, as this kind of output."""
    path = path.resolve()
    return path.is_file() and _line(path, file_sha256(path), kind) in _recorded_beside(path)


def _line(path: Path, digest: str, kind: Kind) -> bytes:
    """A file's line in the hidden list. The kind keeps a report from replacing predictions."""
    return os.fsencode(f"{digest} {kind} {path.name}\n")


def _recorded_beside(path: Path) -> bytes:
    digests = path.with_name(DIGESTS)
    return digests.read_bytes() if os.access(digests, os.R_OK) else b""


def _record(path: Path, digest: str, kind: Kind) -> None:
    """Lines are only ever appended, so commands that share a folder cannot lose each other's."""
    line = _line(path, digest, kind)
    if line not in _recorded_beside(path):
        # In a folder such as /tmp, the list may be another user's.
        with suppress(PermissionError), path.with_name(DIGESTS).open("ab") as digests:
            digests.write(line)


def _is_stream(path: Path) -> bool:
    """A pipe or a terminal, which has nothing to lose."""
    return path.exists() and not path.is_file() and not path.is_dir()


def _why_never(path: Path, inputs: Iterable[object]) -> str | None:
    """Why not even `--overwrite` may write here, if that is so."""
    if path.is_dir():
        return "is a folder"
    if any(_same_file(path, one) for one in inputs if isinstance(one, str | Path)):
        return "is one of the inputs"
    for folder in (path.parent.absolute(), path.resolve().parent):
        if place := _protected_place(folder):
            return f"lies in {place}"
    nearest = next(folder for folder in path.resolve().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        return f"cannot be written, since {nearest} is not a writable folder"
    if path.exists() and not os.access(path, os.W_OK):
        return "is read-only"
    return None


def _same_file(path: Path, other: str | Path) -> bool:
    try:
        return path.samefile(other)
    except OSError:  # one of them is not there yet
        return os.path.realpath(path) == os.path.realpath(other)


def _protected_place(folder: Path) -> str | None:
    """Which part of aadcache's own storage this folder is, if any."""
    if (folder / "config.json").exists() and (folder / "model.safetensors").exists():
        return "the folder of a run or a model"
    for outer in (folder, *folder.parents):
        if outer.parent.name == "runs" and outer.name in run_folders(outer.parent.parent):
            return "a run's folder"
        if outer.name in ("cache", "weights") and _is_data_folder(outer.parent):
            return f"aadcache's folder {outer}"
    return None


def _is_data_folder(folder: Path) -> bool:
    """It has runs, or the lock file that writing a cache leaves beside that cache."""
    locks = (folder / "cache").glob(".*.lock")
    has_cache = any(lock.with_name(f"{lock.stem[1:]}.h5").exists() for lock in locks)
    return has_cache or bool(run_folders(folder))
