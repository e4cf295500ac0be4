"""The result of `fit`, `report`, `probe` and `audit`: tables for programs, pages for people."""

import copy
import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from aadcache.analysis.comparison import Comparison, Record
from aadcache.errors import AadcacheError
from aadcache.reporting import findings, headline, layout, provenance, tabulate, text
from aadcache.reporting.blocks import Heading
from aadcache.reporting.formats import format_for
from aadcache.store.files import write_output
from aadcache.store.outputs import check_output
from aadcache.tables.writing import to_csv


class Report:
    """Every table is a DataFrame of test figures in percent, NaN where undefined."""

    def __init__(
        self,
        comparisons: Sequence[Comparison],
        *,
        faces: bool = False,
        failures: Mapping[str, str] | None = None,
    ) -> None:
        self._comparisons, self._faces = comparisons, faces
        self.failures = dict(failures or {})
        """Why each run that diverged did so, by its id."""

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each run (and each of its targets), or for each audited model."""
        return pd.DataFrame(self._runs)

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each model and attribute, over its seeds, with intervals and noise floor."""
        return self._frame("summary")

    @property
    def groups(self) -> pd.DataFrame:
        """Each group's accuracy and interval."""
        return self._frame("groups")

    @property
    def cells(self) -> pd.DataFrame:
        """Recall, false-positive rate and precision of each class in each group."""
        return self._frame("cells")

    @property
    def verdicts(self) -> pd.DataFrame:
        """Paired differences: better, worse or not distinguishable."""
        return self._frame("verdicts")

    @property
    def bands(self) -> pd.DataFrame:
        """The gap within each band of `by`."""
        return self._frame("bands")

    @property
    def probes(self) -> pd.DataFrame:
        """The probes' AUC, from 0 to 1, before and after each model."""
        return self._frame("probes")

    def render(self, format: str = "text", *, brief: bool = False) -> str:
        """As text, json, csv, markdown, latex or html. `brief` keeps only the overview."""
        format = format_for(None, format)
        if self._faces and format != "html" and not brief:
            raise AadcacheError("--faces needs --format html.")
        if format == "json":
            return json.dumps(_plain(self._document()), indent=1, allow_nan=False) + "\n"
        if format == "csv":
            return self._csv()
        renderer = import_module(f"aadcache.reporting.{'page' if format == 'html' else format}")
        return (
            renderer.render(layout.blocks(self._comparisons, brief=brief, faces=self._faces)) + "\n"
        )

    def render_probes(self) -> str:
        """Only the probes' tables, as text."""
        probed = [comparison for comparison in self._comparisons if comparison.probed]
        return (
            text.render(
                b for c in probed for b in (Heading(provenance.title(c)), tabulate.probes(c))
            )
            + "\n"
        )

    def save(self, output: str | Path, format: str | None = None) -> None:
        """Write the report, by default in the format that the file's name suggests."""
        check_output(output, kind="report")
        write_output(output, self.render(format_for(output, format)))

    def without_faces(self) -> "Report":
        """The same report, for the formats that cannot show photos."""
        plain = copy.copy(self)
        plain._faces = False
        return plain

    def __repr__(self) -> str:
        return self.render(brief=True)

    @cached_property
    def _tables(self) -> list[dict[str, list[Record]]]:
        return [comparison.tables() for comparison in self._comparisons]

    def _frame(self, name: str) -> pd.DataFrame:
        pairs = zip(self._comparisons, self._tables, strict=True)
        return pd.DataFrame([{**c.key, **record} for c, tables in pairs for record in tables[name]])

    @cached_property
    def _runs(self) -> list[Record]:
        records = []
        for comparison in self._comparisons:
            for entry in comparison.entries:
                estimate = comparison.estimate(entry)
                for seed, accuracy in enumerate(estimate.by_seed.accuracy):
                    described = entry.runs[seed].describe() if entry.runs else _audited(entry.label)
                    records.append(
                        {
                            **described,
                            **comparison.key,
                            "model": entry.label,
                            "put_forward": entry.put_forward,
                            "n_test": len(comparison.rows),
                            **{name: float(v[seed]) for name, v in estimate.seed_figures.items()},
                            "groups": dict(
                                zip(comparison.main.groups, accuracy.tolist(), strict=True)
                            ),
                        }
                    )
        return records

    def _document(self) -> Record:
        comparisons = [
            {
                **comparison.key,
                "finding": " ".join(headline.paragraphs(comparison)),
                "about": provenance.about(comparison),
                "warnings": [*provenance.warnings(comparison), *findings.cautions(comparison)],
                **tables,
            }
            for comparison, tables in zip(self._comparisons, self._tables, strict=True)
        ]
        return {"runs": self._runs, "comparisons": comparisons}

    def _csv(self) -> str:
        rows = []
        for record in self._runs:
            row = {name: value for name, value in record.items() if name != "groups"}
            row["attrs"] = " × ".join(record["attrs"])
            rows.append(row | {f"accuracy.{g}": value for g, value in record["groups"].items()})
        return to_csv(pd.DataFrame(rows))


def _audited(label: str) -> Record:
    return {
        "id": label,
        "cache": None,
        "method": label,
        "lambda": None,
        "seed": None,
        "n_train": None,
    }


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and math.isnan(value) else value
