"""The formats of a result, and where it is written."""

import copy
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from aadcache import __version__
from aadcache.errors import AadcacheError, one_of
from aadcache.progress import log
from aadcache.reporting.render import assets, latex, markdown, text
from aadcache.reporting.render.blocks import Block, Heading
from aadcache.reporting.render.canvas import Canvas
from aadcache.store.outputs import check_output, check_place, write_output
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
_FACES_NEED_HTML = "--faces needs --format html."


class Document(ABC):
    """A result that has every format. Printing it shows its overview."""

    _has_faces: bool
    _inputs: Sequence[Path] = ()
    """The files that it was made from, which it must never replace."""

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
        if self._has_faces and not brief and format != "html":
            raise AadcacheError(_FACES_NEED_HTML)
        if format == "json":
            return json.dumps(_nan_to_none(self._json()), indent=1, allow_nan=False) + "\n"
        if format == "csv":
            return to_csv(self._csv())
        renderers = {"text": text.render, "markdown": markdown.render, "latex": latex.render}
        return renderers.get(format, _html)(self._blocks(brief)) + "\n"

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
        check_place(Path(output), self._inputs)
        content = self.render(format_for(output, format))
        write_output(output, content, kind="report", overwrite=overwrite)

    def save_assets(self, folder: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write each table as a LaTeX fragment and as CSV, and each chart as PDF and PNG.

        Args:
            folder: Where the files go. It is made if need be. A file there is replaced only if
                it is an earlier asset that nobody has edited. Otherwise nothing is written.
                Unedited assets of the same sections that this report lacks are removed.
            overwrite: Replace files that aadcache did not write, or that have been edited since.

        Returns:
            The files that were written.

        Example:
            >>> files = aadcache.report().save_assets("paper")
            >>> sorted({file.suffix for file in files})
            ['.csv', '.pdf', '.png', '.tex']
        """
        return assets.save(self._blocks(brief=False), Path(folder), overwrite)

    def without_faces(self) -> Self:
        """Drop the photos of a report that was made with `faces=True`.

        Returns:
            A copy, which can be rendered in any format.

        Example:
            >>> aadcache.report().without_faces().save("report.txt")
        """
        document = copy.copy(self)
        document._has_faces = False
        return document

    def __repr__(self) -> str:
        return self.render(brief=True)

    @abstractmethod
    def _blocks(self, brief: bool) -> Iterable[Block]: ...

    @abstractmethod
    def _json(self) -> dict[str, Any]: ...

    @abstractmethod
    def _csv(self) -> pd.DataFrame: ...


@dataclass(frozen=True)
class Destination:
    """The files that a command or a pipeline's table writes its result to."""

    outputs: Sequence[str | Path]
    """Empty if the result is to be printed."""
    format: str | None
    assets: str | None
    overwrite: bool

    @classmethod
    def take(cls, flags: dict[str, Any], inputs: Sequence[object], overwrite: bool) -> Self:
        """Take it out of a command's flags, and refuse a bad one before any work."""
        given = flags.pop("output", [])
        outputs = given if isinstance(given, list) else [given]
        format, assets = flags.pop("format", None), flags.pop("assets", None)
        if overwrite and not (outputs or assets):
            raise AadcacheError("--overwrite needs a file to write, such as --output.")
        for output in outputs:
            check_output(output, inputs, kind="report", overwrite=overwrite)
        if assets:
            check_place(Path(assets, "*"))  # "*" stands for any new file in that folder

        formats = {format_for(output, format) for output in outputs or [None]}
        if flags.get("faces") and "html" not in formats:
            raise AadcacheError(_FACES_NEED_HTML)
        if flags.get("by") and formats == {"csv"}:
            raise AadcacheError(
                "The CSV has a row for each run, and no place for the bands of --by. "
                "Choose another --format, such as json."
            )
        return cls(outputs, format, assets, overwrite)

    def write(self, document: Document) -> None:
        for output in self.outputs:
            is_page = format_for(output, self.format) == "html"
            shown = document if is_page else document.without_faces()
            shown.save(output, self.format, overwrite=self.overwrite)
            log.info(f"Wrote {output}")
        if self.assets:
            files = document.save_assets(self.assets, overwrite=self.overwrite)
            log.info(f"Wrote {len(files)} files to {self.assets}")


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


def _html(content: Iterable[Block]) -> str:
    """One self-contained page, without scripts. The template has the markup."""
    from jinja2 import Environment, PackageLoader  # it loads slowly

    canvas = Canvas(width=9.6, font_size=9, panels_in_a_row=4)
    loader = PackageLoader("aadcache.reporting.render", "")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"kind": lambda block: type(block).__name__, "drawn": canvas.data_uri}
    blocks = list(content)
    sections = [block for block in blocks if isinstance(block, Heading) and block.level == 2]
    template = environment.get_template("page.html.jinja")
    return template.render(blocks=blocks, sections=sections, version=__version__)


def _nan_to_none(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _nan_to_none(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_nan_to_none(item) for item in value]
    if isinstance(value, float) and math.isnan(value):
        return None
    return value
