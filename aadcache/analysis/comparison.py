"""Models that were tested on the same rows."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from aadcache.analysis import selection
from aadcache.analysis.entries import Entry
from aadcache.metrics.bands import Bands, within_bands
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.rates import FigureName
from aadcache.metrics.verdicts import METRICS, Verdict, compare, corrected
from aadcache.protocol.operating_points import usual_positive
from aadcache.protocol.settings import Task
from aadcache.store.probe_record import ProbeRecord
from aadcache.store.run_record import CacheReference, RunRecord
from aadcache.store.runs import Run


@dataclass(frozen=True, kw_only=True)
class PairedTest:
    """The verdict on one model against another, in one metric."""

    entry: Entry
    reference: Entry
    result: Verdict


@dataclass(kw_only=True, eq=False)
class Comparison:
    """What a comparison of stored runs and one of an audited table have in common."""

    target: str
    attrs: tuple[str, ...]
    rows: pd.DataFrame
    """The test rows."""
    groupings: list[Grouping]
    entries: list[Entry]
    family: Hashable = None
    """Equal for comparisons that differ only in their split."""
    by: pd.Series | None = None
    """Each row's band, if `--by` was given."""
    named_positive: int | None = None
    """The class that the user called positive."""
    is_verification: bool = False
    """Whether the rows are pairs of people, and the positive class is "the same person"."""
    _estimates: dict[tuple[Entry, str], Estimate] = field(default_factory=dict, init=False)

    @property
    def main(self) -> Grouping:
        """The grouping by `attrs` together."""
        return self.groupings[0]

    @property
    def metrics(self) -> list[FigureName]:
        """What models are tested in. Without an attribute there are no gaps."""
        return [name for name in METRICS if self.attrs or not name.endswith("_gap")]

    @property
    def tested_on(self) -> str:
        """The cache that `evaluate` applied the models to. Empty in any other comparison."""
        return ""

    @property
    def by_name(self) -> str:
        """The column that the bands come from."""
        return "" if self.by is None else str(self.by.name)

    @cached_property
    def selected(self) -> list[Entry]:
        """The entries, without the settings that lost on the validation rows."""
        return [entry for entry in self.entries if entry.selected]

    @property
    def has_rejected_settings(self) -> bool:
        return len(self.selected) < len(self.entries)

    @cached_property
    def lead(self) -> Entry:
        return selection.lead_model(self.selected)

    @cached_property
    def featured(self) -> list[Entry]:
        return selection.featured_models(self.selected)

    @cached_property
    def positive(self) -> int | None:
        """Of two classes, the one that counts as positive, if that is known."""
        if self.named_positive is not None:
            return self.named_positive
        return usual_positive(self.main.classes)

    @property
    def match_class(self) -> int | None:
        """In face verification, the class of the pairs that show one person twice."""
        return self.positive if self.is_verification else None

    @cached_property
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
            self._estimates[key] = Estimate(grouping, entry.predictions)
        return self._estimates[key]

    @cached_property
    def paired_tests(self) -> list[PairedTest]:
        """Each selected model against each of its references, with one correction for all."""
        tests = []
        for entry in self.selected:
            for reference in entry.references:
                tests += self._test_each_metric(entry, reference)
        results = corrected([test.result for test in tests])
        return [replace(test, result=result) for test, result in zip(tests, results, strict=True)]

    def verdicts(self, entry: Entry, reference: Entry) -> list[Verdict]:
        """The corrected verdict in each metric."""
        return [
            test.result
            for test in self.paired_tests
            if test.entry is entry and test.reference is reference
        ]

    @cached_property
    def bands(self) -> dict[Entry, Bands]:
        """For each selected model that has a gap to measure, that gap within the bands of `by`."""
        if self.by is None:
            return {}
        found = {}
        for entry in self.selected:
            bands = within_bands(self.estimate(entry), self.by.array)
            if bands:
                found[entry] = bands
        return found

    @cached_property
    def probes(self) -> dict[Entry, ProbeRecord]:
        """For each selected model that has been probed, the results of its first such seed."""
        found = {}
        for entry in self.selected:
            for run in entry.runs:
                probe = run.probe()
                if probe:
                    found[entry] = probe
                    break
        return found

    def _test_each_metric(self, entry: Entry, reference: Entry) -> list[PairedTest]:
        lone_seed = entry.lone_seed or reference.lone_seed
        tests = []
        for metric in self.metrics:
            result = compare(
                self.estimate(entry), self.estimate(reference), metric, lone_seed=lone_seed
            )
            tests.append(PairedTest(entry=entry, reference=reference, result=result))
        return tests


@dataclass(kw_only=True, eq=False)
class RunComparison(Comparison):
    """A comparison of stored runs."""

    record: RunRecord
    """The first run's record. Read from it only what all runs on these test rows share."""
    cache_state: str
    """What has become of the cache since the runs: see `store.cache_state`."""
    earlier_revision: bool
    """Whether an earlier revision of aadcache made the runs."""
    is_of_named_runs: bool = False
    """Whether the user named each run, rather than taking all that are stored."""

    @property
    def task(self) -> Task:
        """The runs may differ in `layer`, `standardize`, `validation`, `skew` and `labelled`."""
        return self.record.task

    @property
    def cache(self) -> CacheReference:
        return self.record.cache

    @property
    def runs(self) -> list[Run]:
        return [run for entry in self.entries for run in entry.runs]


@dataclass(kw_only=True, eq=False)
class TableComparison(Comparison):
    """A comparison of the models in an audited table."""

    about: list[str]
    """Sentences on which rows were scored, and how."""
    warnings: list[str]
    """Sentences on what may make the figures misleading."""
