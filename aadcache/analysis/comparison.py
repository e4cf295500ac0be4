"""The one table that every source gives: test rows, each model's predictions, and a ledger."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from aadcache.analysis.entries import Entry
from aadcache.analysis.ledger import Ledger
from aadcache.metrics.bands import Bands, within_bands
from aadcache.metrics.disparities import Gap, find_gaps
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.rates import FigureName
from aadcache.metrics.verdicts import METRICS, Verdict, compare, corrected
from aadcache.store.records import ProbeRecord
from aadcache.store.runs import Run


@dataclass
class Notes:
    about: list[str] = field(default_factory=list)
    """Sentences on which rows were scored, and how."""
    warnings: list[str] = field(default_factory=list)
    """Sentences on what may make the figures misleading."""


class PairedTest(NamedTuple):
    """The verdict on one model against another, in one metric."""

    entry: Entry
    reference: Entry
    result: Verdict


@dataclass(kw_only=True, eq=False)
class Comparison:
    """Models that were tested on the same rows. It is one section of a report."""

    target: str
    attrs: tuple[str, ...]
    rows: pd.DataFrame
    """The rows that were scored. The ledger accounts for all others."""
    groupings: list[Grouping]
    ledger: Ledger
    entries: list[Entry]
    selected_model: Entry
    """The model that the report opens with."""
    judged: list[Entry]
    """The models that must meet the requirements."""
    notes: Notes = field(default_factory=Notes)
    positive: int | None = None
    """The class that recall and the false-positive rate are about, if that is known."""
    is_verification: bool = False
    """Whether the rows are pairs of people, and the positive class is "the same person"."""
    by: pd.Series | None = None
    """Each row's band, if `--by` was given."""
    family: Hashable = None
    """Equal for comparisons that differ only in their split."""
    cache_state: str = ""
    """For runs on their stored test rows, what has become of their cache. Otherwise empty."""
    tested_on: str = ""
    """The cache that `evaluate` applied the models to. Otherwise empty."""
    _estimates: dict[tuple[Entry, str], Estimate] = field(default_factory=dict, init=False)

    @property
    def main(self) -> Grouping:
        """The grouping by `attrs` together."""
        return self.groupings[0]

    @property
    def lead(self) -> Entry:
        return self.selected_model

    @property
    def run(self) -> Run:
        """The selected model's first run. An audit has none."""
        return self.selected_model.run

    @property
    def is_of_stored_rows(self) -> bool:
        return bool(self.cache_state)

    @property
    def metrics(self) -> list[FigureName]:
        """What models are tested in. Without an attribute there are no gaps."""
        return [name for name in METRICS if self.attrs or not name.endswith("_gap")]

    @property
    def by_name(self) -> str:
        """The column that the bands come from."""
        return "" if self.by is None else str(self.by.name)

    @property
    def selected(self) -> list[Entry]:
        """The entries, without the settings that lost on the validation rows."""
        return [entry for entry in self.entries if entry.selected]

    @property
    def stored(self) -> list[Entry]:
        """The entries, without the references that were decided again for this report."""
        return [entry for entry in self.entries if not entry.redecided_from]

    @property
    def models(self) -> list[Entry]:
        """The entries that are both selected and stored: what a user could ship."""
        return [entry for entry in self.stored if entry.selected]

    @property
    def class_of_interest(self) -> int:
        """The positive class if that is known, or else the rarest that has test rows."""
        if self.positive is not None:
            return self.positive
        sizes = self.main.rows.sum(axis=0)
        return int(np.where(sizes > 0, sizes, np.inf).argmin())

    def estimate(self, entry: Entry, grouping: Grouping | None = None) -> Estimate:
        """A model's figures under a grouping, which by default is the main one."""
        grouping = grouping or self.main
        key = (entry, grouping.name)
        if key not in self._estimates:
            self._estimates[key] = Estimate(grouping, entry.predictions, self.positive)
        return self._estimates[key]

    @cached_property
    def paired_tests(self) -> list[PairedTest]:
        """Each selected model against each of its references, with one correction for all."""
        pairs = [(entry, reference) for entry in self.selected for reference in entry.references]
        return compare_pairs(pairs, self.estimate, self.metrics)

    @cached_property
    def gaps(self) -> list[Gap]:
        """Where the selected model serves one group worse than another."""
        return find_gaps(
            [self.estimate(self.selected_model, grouping) for grouping in self.groupings]
        )

    @cached_property
    def bands(self) -> dict[Entry, Bands]:
        """For each selected model that has a gap to measure, that gap within the bands of `by`."""
        if self.by is None:
            return {}
        found = {
            entry: within_bands(self.estimate(entry), self.by.array) for entry in self.selected
        }
        return {entry: bands for entry, bands in found.items() if bands}

    @cached_property
    def probes(self) -> dict[Entry, ProbeRecord]:
        """For each selected model that was probed on these rows, its first such seed's results."""
        found = {}
        for entry in self.models if self.is_of_stored_rows else []:
            probes = [probe for run in entry.runs if (probe := run.probe())]
            if probes:
                found[entry] = probes[0]
        return found


def compare_pairs(
    pairs: Sequence[tuple[Entry, Entry]],
    estimate: Callable[[Entry], Estimate],
    metrics: Sequence[FigureName],
) -> list[PairedTest]:
    """Test each model against its reference in each metric, with one correction for all."""
    tested, results = [], []
    for (entry, reference), metric in product(pairs, metrics):
        lone_seed = entry.lone_seed or reference.lone_seed
        results.append(compare(estimate(entry), estimate(reference), metric, lone_seed=lone_seed))
        tested.append((entry, reference))
    return [
        PairedTest(*pair, result) for pair, result in zip(tested, corrected(results), strict=True)
    ]
