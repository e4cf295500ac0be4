"""The formats of a report, which one a destination gets, and what can be rendered in them."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from aadcache.errors import AadcacheError, one_of
from aadcache.reporting.render import latex, markdown, text
from aadcache.reporting.render.blocks import Block
from aadcache.store.outputs import check_output, write_output
from aadcache.tables.writing import to_csv

FORMATS = {
    "text": ".txt",
    "json": ".json",
    "csv": ".csv",
    "markdown": ".md",
    "latex": ".tex",
    "html": ".html",
}
_FORMAT_OF_SUFFIX = {suffix: format for format, suffix in FORMATS.items()}
_FORMAT_OF_SUFFIX |= {".markdown": "markdown", ".htm": "html"}
del _FORMAT_OF_SUFFIX[".txt"]  # a file of any of these formats may be called a text file


class Document(ABC):
    """A result that has every format. Printing it shows its overview."""

    _has_faces: bool

    def render(self, format: str = "text", *, brief: bool = False) -> str:
        """Give the whole document as a string.

        Args:
            format: `"text"`, `"json"`, `"csv"`, `"markdown"`, `"latex"` or `"html"`.
            brief: Keep only a report's opening and main table, as the terminal does without
                `--details`. JSON and CSV are always whole.

        Example:
            >>> aadcache.report().render("markdown").splitlines()[0]
            '## table: gender across ethnicity'
        """
        format = format_for(None, format)
        check_destinations([None], format, faces=self._has_faces and not brief)
        if format == "json":
            return json.dumps(_nan_to_none(self._json()), indent=1, allow_nan=False) + "\n"
        if format == "csv":
            return to_csv(self._csv())
        if format == "html":
            from aadcache.reporting.render import page  # Jinja loads slowly

            return page.render(self._blocks(brief)) + "\n"
        renderer = {"text": text.render, "markdown": markdown.render, "latex": latex.render}[format]
        return renderer(self._blocks(brief)) + "\n"

    def save(
        self, output: str | Path, format: str | None = None, *, overwrite: bool = False
    ) -> None:
        """Write the document to a file.

        Args:
            output: The file. It may replace an earlier output that nobody has edited.
            format: As for `render`. By default the one that the suffix stands for, or else text.
            overwrite: Replace a file that aadcache did not write, or that has been edited since.

        Example:
            >>> aadcache.report().save("runs.csv")
            >>> pd.read_csv("runs.csv")["method"].tolist()
            ['linear']
        """
        content = self.render(format_for(output, format))
        write_output(output, content, kind="report", overwrite=overwrite)

    def __repr__(self) -> str:
        return self.render(brief=True)

    @abstractmethod
    def _blocks(self, brief: bool) -> Iterable[Block]: ...

    @abstractmethod
    def _json(self) -> dict[str, Any]: ...

    @abstractmethod
    def _csv(self) -> pd.DataFrame: ...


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


def _nan_to_none(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _nan_to_none(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_nan_to_none(item) for item in value]
    if isinstance(value, float) and math.isnan(value):
        return None
    return value
