"""The formats of a report, and which one a destination gets."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from aadcache.errors import AadcacheError, one_of
from aadcache.store.outputs import check_output

FORMATS = {
    "text": ".txt",
    "json": ".json",
    "csv": ".csv",
    "markdown": ".md",
    "latex": ".tex",
    "html": ".html",
}
# .txt is not here, since a file of any of these formats may be called a text file.
_FORMAT_OF_SUFFIX = {
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".markdown": "markdown",
    ".tex": "latex",
    ".html": "html",
    ".htm": "html",
}


def format_named_by(output: str | Path | None) -> str | None:
    """The format that a file's suffix stands for, if there is one."""
    return _FORMAT_OF_SUFFIX.get(Path(output or "").suffix.lower())


def format_for(output: str | Path | None, format: str | None) -> str:
    """The format that is asked for, else the one that the file's suffix stands for, else text."""
    named = format_named_by(output)
    chosen = one_of("format", format or named or "text", FORMATS)
    if named not in (None, chosen):
        raise AadcacheError(
            f"The name {output} says {named}, but the format is {chosen}. "
            f"End the name in {FORMATS[chosen]}, or leave the format out."
        )
    return chosen


def check_destinations(
    outputs: Sequence[str | Path | None],
    format: str | None,
    *,
    inputs: Iterable[object] = (),
    by: str | None = None,
    faces: bool = False,
    overwrite: bool = False,
) -> None:
    """Refuse, before any work, what could not be written or shown. `None` stands for stdout."""
    inputs = list(inputs)
    for output in outputs:
        if output is not None:
            check_output(output, inputs, kind="report", overwrite=overwrite)
    formats = {format_for(output, format) for output in outputs}
    if faces and "html" not in formats:
        raise AadcacheError("--faces needs --format html.")
    if by and formats == {"csv"}:
        raise AadcacheError(
            "The CSV has a row for each run, and no place for the bands of --by. "
            "Choose another --format, such as json."
        )
