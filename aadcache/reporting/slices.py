"""The result of `slices`: a table for programs, and a page for people."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from aadcache.analysis.slices.finding import SliceSearch
from aadcache.errors import AadcacheError
from aadcache.reporting import slice_layout
from aadcache.reporting.faces import Photos
from aadcache.reporting.formats import format_for
from aadcache.store.outputs import write_output
from aadcache.tables.writing import to_csv

_CSV_COLUMNS = [
    *("description", "kind", "class", "rows", "subjects"),
    *("accuracy", "low", "high", "others_accuracy"),
]


class SliceReport:
    """Where one model fails. Printing it shows the slices as text.

    Example:
        >>> aadcache.slices(run_id)
        Where run ... fails
        ...
    """

    def __init__(self, searches: Sequence[SliceSearch], photos: Photos | None = None) -> None:
        self._searches = searches
        self._photos = photos

    @property
    def slices(self) -> pd.DataFrame:
        """A row for each confirmed slice, worst first, with the keys of the JSON as columns."""
        return pd.DataFrame(self._records(), columns=[*_CSV_COLUMNS, "target", "traits", "files"])

    def render(self, format: str = "text") -> str:
        """Give the slices as a string.

        Args:
            format: `"text"`, `"json"`, `"csv"`, `"markdown"`, `"latex"` or `"html"`.

        Returns:
            The whole document.

        Example:
            >>> aadcache.slices(run_id).render("csv").split(",")[:2]
            ['description', 'kind']
        """
        format = format_for(None, format)
        if self._photos and format != "html":
            raise AadcacheError("--faces needs --format html.")
        if format == "json":
            return self._json()
        if format == "csv":
            return to_csv(self.slices[_CSV_COLUMNS])
        return self._document(format)

    def save(
        self, output: str | Path, format: str | None = None, *, overwrite: bool = False
    ) -> None:
        """Write the slices to a file.

        Args:
            output: The file. It may replace an earlier output that nobody has edited.
            format: As for `render`. By default the one that the suffix stands for, or else text.
            overwrite: Replace a file that aadcache did not write, or that has been edited since.

        Example:
            >>> aadcache.slices(run_id).save("slices.html")
        """
        content = self.render(format_for(output, format))
        write_output(output, content, kind="report", overwrite=overwrite)

    def __repr__(self) -> str:
        return self._document("text")

    def _document(self, format: str) -> str:
        module_name = "page" if format == "html" else format
        renderer = import_module(f"aadcache.reporting.render.{module_name}")
        return renderer.render(slice_layout.blocks(self._searches, self._photos)) + "\n"

    def _records(self) -> list[dict[str, Any]]:
        found = [(one, search) for search in self._searches for one in search.slices]
        found.sort(key=lambda pair: pair[0].evidence.accuracy)
        records = []
        for one, search in found:
            description = slice_layout.description(one, search)
            if len(self._searches) > 1:
                description += f" (predicting {search.target})"
            records.append(
                {
                    "description": description,
                    "kind": one.kind,
                    "target": search.target,
                    "class": one.truth,
                    "rows": len(one.rows),
                    "subjects": one.rows.subject_count,
                    "accuracy": one.evidence.accuracy,
                    "low": one.evidence.low,
                    "high": one.evidence.high,
                    "others_accuracy": one.evidence.others,
                    "traits": [asdict(trait) for trait in one.traits],
                    "files": one.files,
                }
            )
        return records

    def _json(self) -> str:
        run = self._searches[0].run
        searches = [
            {
                "target": search.target,
                "searched_rows": len(search.searched),
                "confirming_rows": len(search.confirming),
                "tested": search.tested,
                "warnings": search.ledger.problems,
            }
            for search in self._searches
        ]
        document = {
            "run": run.id,
            "cache": run.cache.name,
            "searches": searches,
            "slices": self._records(),
        }
        return json.dumps(document, indent=1, allow_nan=False) + "\n"
