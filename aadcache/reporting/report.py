"""The result of `fit`, `report`, `probe` and `audit`: tables for programs, pages for people."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from aadcache.analysis import frames, gate
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.frames import Record
from aadcache.analysis.gate import Requirement
from aadcache.analysis.trends import BackboneComparison, backbone_comparisons
from aadcache.reporting import cautions, layout, model_card, opening
from aadcache.reporting.render import text
from aadcache.reporting.render.blocks import Block
from aadcache.reporting.render.formats import Document


class Report(Document):
    """The figures of some models on their test rows.

    Every table is a DataFrame of figures in percent, with NaN where one is undefined. Printing a
    report shows its overview, and `render` and `save` give all of it.

    Attributes:
        failures: For each run that diverged, the reason, by the run's id.
        evaluation: The report of a pipeline's [evaluate] table. Its requirements count here too.

    Example:
        >>> report = aadcache.report()
        >>> report.summary[["model", "attribute", "seeds"]]
            model  attribute  seeds
        0  linear  ethnicity      1
    """

    def __init__(
        self,
        comparisons: Sequence[Comparison],
        *,
        faces: bool = False,
        failures: Mapping[str, str] | None = None,
        requirements: Sequence[Requirement] = (),
        inputs: Sequence[Path] = (),
    ) -> None:
        self._comparisons = comparisons
        self._has_faces = faces
        self._inputs = inputs
        self._outcomes = gate.check(comparisons, requirements)
        self.failures = dict(failures or {})
        self.evaluation: Report | None = None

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

    @property
    def backbones(self) -> pd.DataFrame:
        """Each method on each cache or layer with the same test rows, paired with the first."""
        return pd.DataFrame(self._backbone_records())

    @property
    def calibration(self) -> pd.DataFrame:
        """A class's mean probability in each group, its real share, and the calibration error."""
        return self._frame("calibration")

    @property
    def ledger(self) -> pd.DataFrame:
        """How many rows of each group and class were scored, and why the others were not."""
        return self._frame("ledger")

    @property
    def requirements(self) -> pd.DataFrame:
        """Each requirement on each judged model: met, failed or too little data."""
        return pd.DataFrame([outcome.record() for outcome in self._outcomes])

    @property
    def passed(self) -> bool | None:
        """Whether every requirement is met. None if none was given, since nothing is decided."""
        if not self._every_outcome:
            return None
        return all(outcome.status == "met" for outcome in self._every_outcome)

    def render_fit(self) -> str:
        """Give the few lines that `aadcache fit` ends with. This is for reports on stored runs.

        Returns:
            The main table, one verdict, what was left out, and the next command.

        Example:
            >>> aadcache.report().render_fit().splitlines()[-1]
            'Next: aadcache report --cache table'
        """
        return text.render(layout.after_a_fit(self._comparisons)) + "\n"

    def render_probes(self) -> str:
        """Give only the probes' tables, as `aadcache probe` prints them.

        Returns:
            The text. It is blank if no run has been probed.

        Example:
            >>> aadcache.report().render_probes().strip()
            ''
        """
        return text.render(layout.probes(self._comparisons)) + "\n"

    def _blocks(self, brief: bool) -> Iterator[Block]:
        yield from layout.sections(self._comparisons, self._every_outcome, brief, self._has_faces)
        yield from layout.backbones(self._backbones)
        if brief and self._comparisons:
            yield layout.HOW_TO_SEE_MORE

    @property
    def _every_outcome(self) -> list[gate.Outcome]:
        return self._outcomes + (self.evaluation._outcomes if self.evaluation else [])

    @cached_property
    def _runs(self) -> list[Record]:
        return [run for comparison in self._comparisons for run in frames.runs(comparison)]

    @cached_property
    def _backbones(self) -> list[BackboneComparison]:
        return backbone_comparisons(self._comparisons)

    def _backbone_records(self) -> list[Record]:
        return [record for compared in self._backbones for record in compared.records()]

    def _frame(self, name: str) -> pd.DataFrame:
        """The table of this name from all comparisons, with columns that tell them apart."""
        rows = []
        for comparison in self._comparisons:
            identity = frames.identity(comparison)
            records = frames.every_frame(comparison, name).to_dict("records")
            rows += [identity | record for record in records]
        return pd.DataFrame(rows)

    def _json(self) -> Record:
        comparisons = []
        for comparison in self._comparisons:
            record = frames.identity(comparison)
            record["finding"] = opening.finding(comparison)
            record["answers"] = [
                {"question": one.question, "answer": one.verdict, "detail": one.text}
                for one in opening.answers(comparison, self._every_outcome)
            ]
            record["about"] = model_card.about(comparison)
            record["warnings"] = cautions.warnings(comparison) + cautions.on_the_table(comparison)
            for name in frames.NAMES:
                record[name] = frames.every_frame(comparison, name).to_dict("records")
            comparisons.append(record)
        return {
            "runs": self._runs,
            "comparisons": comparisons,
            "backbones": self._backbone_records(),
            "requirements": [outcome.record() for outcome in self._outcomes],
            "passed": self.passed,
        }

    def _csv(self) -> pd.DataFrame:
        """A row for each run, with a column for each group's accuracy and each backbone verdict."""
        verdicts: dict[tuple[str, str], Record] = {}
        for compared in self._backbones:
            for result in compared.results:
                columns = {"against": str(result.against or "")}
                columns |= {metric: one.verdict for metric, one in result.verdicts.items()}
                named = {f"backbone.{name}": value for name, value in columns.items()}
                verdicts |= {(run.id, compared.first.target): named for run in result.entry.runs}
        rows = []
        for record in self._runs:
            row = dict(record)
            row["attrs"] = " × ".join(record["attrs"])
            for group, accuracy in row.pop("groups").items():
                row[f"accuracy.{group}"] = accuracy
            rows.append(row | verdicts.get((record["id"], record["target"]), {}))
        table = pd.DataFrame(rows)
        if "labelled" in table:  # a count, which gaps in the column would turn into a float
            table["labelled"] = table["labelled"].astype("Int64")
        return table
