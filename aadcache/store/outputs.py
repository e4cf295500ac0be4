"""Where a report, a table of predictions or an exported model may be written.

An output replaces only an empty file, or an earlier output of its own kind. That is told from the
file's content, so it holds under any name, through any link, and for files that no command named.
"""

import csv
import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, Literal

from aadcache.errors import AadcacheError

Kind = Literal["report", "predictions", "model"]

_NOUNS = {"report": "a report", "predictions": "a table of predictions", "model": "an ONNX model"}
_SUFFIXES = {
    "report": (".txt", ".json", ".csv", ".md", ".markdown", ".tex", ".html", ".htm"),
    "predictions": (".csv", ".txt"),
    "model": (".onnx",),
}
# Each of these suffixes names a format. Any other suffix, or none, suits every output.
_FORMAT_SUFFIXES = {
    *(suffix for suffixes in _SUFFIXES.values() for suffix in suffixes),
    *(".pdf", ".ps", ".eps", ".svg", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".bmp"),
    *(".tif", ".tiff", ".doc", ".docx", ".odt", ".rtf", ".ppt", ".pptx", ".ipynb"),
    *(".xls", ".xlsx", ".ods", ".tsv", ".parquet", ".feather", ".jsonl", ".xml", ".yaml", ".yml"),
    *(".toml", ".h5", ".hdf5", ".npy", ".npz", ".pkl", ".pt", ".pth", ".safetensors", ".tflite"),
    *(".svgz", ".pgf", ".emf", ".heic", ".epub", ".xlsm", ".odp", ".7z"),
    *(".zip", ".tar", ".gz", ".bz2", ".xz", ".zst"),
}

# How a report looks in each format, since the first release. Old patterns must keep matching.
_REPORTS = {
    "text": rb"(.+\n){1,8}=+\r?\n\r?\n(?s:.*)\nAccuracy across ",
    "markdown": rb"## .* across .*\n\r?\n(?s:.*)\n\*\*Accuracy across ",
    "latex": rb"\\documentclass\{article\}(?s:.{,400})\\tabcolsep\}\{4pt\}\\raggedright",
    "html": rb"\s*<!doctype html>(?s:.*)<footer>Made by aadcache ",
    "json": rb'\{\s+"runs": \[\s+\{\s+"id": .*\s+"cache": ',
    "csv": rb"id,cache,.*,n_test,.*,dob,.*,\"?accuracy\.",
}
# A report on slices shares the patterns for LaTeX and HTML.
_SLICES = {
    "text": rb"Where run [0-9a-f]{12} fails\r?\n=+\r?\n",
    "markdown": rb"## Where run [0-9a-f]{12} fails\r?\n",
    "json": rb'\{\s+"run": "[0-9a-f]{12}",\s+"cache": (?s:.*)"slices": \[',
    "csv": rb"description,kind,class,rows,subjects,accuracy,low,high,others_accuracy\r?\n",
}
_ONNX_METADATA = rb"\n\x07targets\x12(?s:.*)\n\x06recipe\x12"
_PROBABILITY_COLUMN = r"(.+\.)?p_.*"
_OTHER_COLUMN_OF_PREDICT = r"file|(.+\.)?prediction|reason"
_BYTES_AT_EACH_END = 1 << 18


def check_output(
    path: str | Path, inputs: Iterable[object] = (), *, kind: Kind | None = None
) -> None:
    """Refuse an output that would destroy something, or that cannot be written.

    `inputs` are what the command reads; those that are not paths are passed over. Without `kind`,
    an earlier output of any kind may be replaced.
    """
    path = Path(path)
    if path.is_dir():
        raise _refusal(path, "is a folder")
    if path.exists() and not path.is_file():  # a pipe or a terminal has nothing to lose
        return
    if any(_same_file(path, one) for one in inputs if isinstance(one, str | Path)):
        raise _refusal(path, "is one of the inputs")
    for folder in (path.parent.absolute(), path.resolve().parent):
        if place := _protected_place(folder):
            raise _refusal(path, f"lies in {place}")
    if path.is_file() and path.stat().st_size > 0:
        _check_replaceable(path, kind)
    if kind:
        _check_suffix(path, kind)
    _check_writable(path)


def kind_of(file: BinaryIO) -> Kind | None:
    """Which of aadcache's outputs this is, if any."""
    ends = _both_ends(file)
    if any(re.match(pattern, ends) for pattern in (*_REPORTS.values(), *_SLICES.values())):
        return "report"
    if _is_header_of_predict(ends.partition(b"\n")[0]):
        return "predictions"
    if ends.startswith(b"\x08") and re.search(_ONNX_METADATA, ends):
        return "model"
    return None


def _both_ends(file: BinaryIO) -> bytes:
    """The start and the end of a file, which are enough to recognise it."""
    start = file.read(_BYTES_AT_EACH_END)
    size = file.seek(0, io.SEEK_END)
    file.seek(max(len(start), size - _BYTES_AT_EACH_END))
    return start + file.read()


def _is_header_of_predict(line: bytes) -> bool:
    """A column that `predict` does not write, such as the truth, makes the file a label table."""
    if not line.startswith(b"file,prediction,"):
        return False
    try:
        columns = next(csv.reader([line.decode(errors="replace")]))
    except csv.Error:
        return False
    others = [name for name in columns if not re.fullmatch(_PROBABILITY_COLUMN, name)]
    has_probabilities = len(others) < len(columns)
    all_known = all(re.fullmatch(_OTHER_COLUMN_OF_PREDICT, name) for name in others)
    return has_probabilities and all_known


def _check_replaceable(path: Path, kind: Kind | None) -> None:
    with path.open("rb") as file:
        found = kind_of(file)
    if found is None or (kind and kind != found):
        noun = _NOUNS[kind] if kind else "an output"
        raise AadcacheError(
            f"{path} exists, and is not {noun} as aadcache writes it, so it is left alone. "
            "Choose another --output, or delete that file first."
        )


def _check_suffix(path: Path, kind: Kind) -> None:
    suffix = path.suffix.lower()
    if suffix in _FORMAT_SUFFIXES and suffix not in _SUFFIXES[kind]:
        raise AadcacheError(
            f"aadcache cannot write {_NOUNS[kind]} as {suffix}. "
            f"End the name of --output in one of: {', '.join(_SUFFIXES[kind])}."
        )


def _check_writable(path: Path) -> None:
    nearest = next(folder for folder in path.resolve().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise _refusal(path, f"cannot be written, since {nearest} is not a writable folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise _refusal(path, "is read-only")


def _same_file(path: Path, other: str | Path) -> bool:
    try:
        return path.samefile(other)
    except OSError:  # one of them is not there yet
        return os.path.realpath(path) == os.path.realpath(other)


def _protected_place(folder: Path) -> str | None:
    """Which part of aadcache's own storage this folder is, if any."""
    if (folder / "config.json").exists() and (folder / "model.safetensors").exists():
        return "the folder of a run or a model"
    if re.fullmatch(r"[0-9a-f]{12}", folder.name) and (folder.parent / ".lock").exists():
        return "a run's folder"
    for outer in (folder, *folder.parents):
        if outer.name in ("cache", "weights") and _is_data_folder(outer.parent):
            return f"aadcache's folder {outer}"
    return None


def _is_data_folder(folder: Path) -> bool:
    """Writing a cache leaves a lock file beside it."""
    locks = (folder / "cache").glob(".*.lock")
    return any(lock.with_name(f"{lock.stem[1:]}.h5").exists() for lock in locks)


def _refusal(path: Path, cause: str) -> AadcacheError:
    return AadcacheError(f"{path} {cause}. Choose another --output.")
