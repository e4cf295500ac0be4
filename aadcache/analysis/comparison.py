"""The one table that every source gives: test rows, each model's predictions, and a ledger.

A comparison's models narrow down in three steps, none of which looks at a test figure:

- the *entries* are all of them, with one for each setting of each method;
- the *best settings* are the entries that no other setting of their method beat on validation rows;
- the *selected model* is the one best setting that the report opens with.

Apart from that, the *judged* entries are those that --require applies to.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, product

import numpy as np
import pandas as pd

from aadcache.analysis.ledger import Ledger
from aadcache.metrics.bands import Bands, within_bands
from aadcache.metrics.disparities import Gap, find_gaps
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.figures import FigureName
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.verdicts import METRICS, Verdict, compare, corrected
from aadcache.protocol.groups import MAX_CELLS, MAX_GROUPS, combine
from aadcache.protocol.settings import Sampling
from aadcache.store.records import ProbeRecord
from aadcache.store.runs import Run
from aadcache.store.selection import request_of
from aadcache.training.methods import METHODS, ORIGINAL_METHOD

NO_ATTRIBUTE = "all rows"
"""The name of the grouping that has one group, for runs with no attribute."""


@dataclass
class Notes:
    about: list[str] = field(default_factory=list)
    """Sentences on which rows were scored, and how."""
    warnings: list[str] = field(default_factory=list)
    """Sentences on what may make the figures misleading."""


@dataclass(kw_only=True, eq=False)
class Entry:
    """A method at one setting with all its seeds, or a column of an audited table."""

    label: str = ""
    """Its name in a report. For stored runs, `pooling.label_entries` fills it in later."""
    predictions: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), int))
    """The predicted class numbers, with the shape (seed, test row), once the rows are chosen."""
    runs: Sequence[Run] = ()
    """One run for each seed. An audited model has none."""
    cache: str = ""
    """For an audited model, the cache that keeps its logits, if any."""
    operating_point: str = ""
    """Empty if the model decides by its own rule."""
    positive: str = ""
    """The class that the operating point is about, as the test rows spell it."""
    redecided_from: "Entry | None" = None
    """For a reference that was put at another model's operating point, the stored one."""
    is_best_setting: bool = True
    """False if another setting of the same method did better on the validation rows."""
    validation_worst_cell: float = np.nan
    validated_by_class: bool = False
    """Whether that is the worst class, since too few validation rows have the attribute."""
    references: list["Entry"] = field(default_factory=list)
    """The models that this one is tested against."""
    scores: np.ndarray | None = None
    """An audited model's score for each row. A higher score means the second class."""
    read_probabilities: Callable[[], np.ndarray | None] | None = None
    """Called when `probabilities` is first asked for, since most reports do without them."""

    @classmethod
    def of_runs(cls, seeds: Sequence[Run]) -> "Entry":
        settings = seeds[0].settings
        return cls(runs=seeds, operating_point=settings.operating_point, positive=settings.positive)

    @cached_property
    def probabilities(self) -> np.ndarray | None:
        """With the shape (seed, test row, class), or None if unknown. They can be assigned."""
        return self.read_probabilities() if self.read_probabilities else None

    @cached_property
    def requested(self) -> str:
        """When `fit` was last asked for it. The runs of one command have the same time."""
        return max(request_of(run).time for run in self.runs)

    @property
    def run(self) -> Run:
        """The first seed's run. The others differ from it only in their seed."""
        return self.runs[0]

    @property
    def method(self) -> str | None:
        """None for an audited model."""
        return self.run.settings.method if self.runs else None

    @property
    def sampling(self) -> Sampling | None:
        """None if the model is not trained by sampling."""
        if self.runs and "sampling" in self.run.record.uses:
            return self.run.settings.sampling
        return None

    @property
    def condition(self) -> tuple[float | None, int | None]:
        """The --skew and --labelled of its training, which models must share to be rivals."""
        return (self.run.task.skew, self.run.task.labelled) if self.runs else (None, None)

    @property
    def lone_seed(self) -> bool:
        """Whether its training is random, and was done only once."""
        return len(self.runs) == 1 and "seed" in self.run.record.uses

    @property
    def is_own_method(self) -> bool:
        return bool(self.runs) and self.run.record.own_method is not None

    @property
    def is_original(self) -> bool:
        """Whether it is a run of the user's own classifier."""
        return self.method == ORIGINAL_METHOD

    @property
    def is_baseline(self) -> bool:
        """Whether its method does nothing about bias beyond its sampling."""
        method = METHODS.get(self.method or "")
        return method is not None and not method.debiases and not self.is_own_method

    @property
    def is_plain_training(self) -> bool:
        """Whether it has neither a debiasing method nor even sampling."""
        return self.is_baseline and self.sampling == "natural"

    @property
    def has_constant_seed(self) -> bool:
        """Whether a seed predicts one class for every row, which can look fair and accurate."""
        return not np.ptp(self.predictions, axis=1).all()


PairedTest = tuple[Entry, Entry, Verdict]
"""A model, its reference, and the verdict in one metric."""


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
    """For runs on their stored test rows: current, older, missing or unreadable. Else empty."""
    tested_on: str = ""
    """The cache that `evaluate` applied the models to. Otherwise empty."""
    _estimates: dict[tuple[Entry, str], Estimate] = field(default_factory=dict, init=False)

    @property
    def main(self) -> Grouping:
        """The grouping by `attrs` together."""
        return self.groupings[0]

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
    def best_settings(self) -> list[Entry]:
        """The entries, without the settings that lost on the validation rows."""
        return [entry for entry in self.entries if entry.is_best_setting]

    @property
    def stored(self) -> list[Entry]:
        """The entries, without the references that were decided again for this report."""
        return [entry for entry in self.entries if not entry.redecided_from]

    @property
    def models(self) -> list[Entry]:
        """The best settings that are stored: what a user could ship."""
        return [entry for entry in self.stored if entry.is_best_setting]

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
        """Each best setting against each of its references, with one correction for all."""
        pairs = [
            (entry, reference) for entry in self.best_settings for reference in entry.references
        ]
        return compare_pairs(pairs, self.estimate, self.metrics)

    @cached_property
    def gaps(self) -> list[Gap]:
        """Where the selected model serves one group worse than another."""
        return find_gaps(
            [self.estimate(self.selected_model, grouping) for grouping in self.groupings]
        )

    @cached_property
    def bands(self) -> dict[Entry, Bands]:
        """For each best setting that has a gap to measure, that gap within the bands of `by`."""
        if self.by is None:
            return {}
        found = {
            entry: within_bands(self.estimate(entry), self.by.array) for entry in self.best_settings
        }
        return {entry: bands for entry, bands in found.items() if bands}

    @cached_property
    def probes(self) -> dict[Entry, ProbeRecord]:
        """For each best setting that was probed on these rows, its first such seed's results."""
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
    return [(*pair, result) for pair, result in zip(tested, corrected(results), strict=True)]


def subjects_per_class(rows: pd.DataFrame, truth: pd.Series) -> np.ndarray:
    """For each class that has rows, how many subjects they show, or files where that is unknown."""
    subjects, _ = _subject_numbers(rows, None)
    return pd.Series(subjects, rows.index).groupby(truth, observed=True).nunique().to_numpy()


def groupings(
    rows: pd.DataFrame,
    truth: pd.Series,
    attrs: Sequence[str],
    others: Sequence[str] = (),
    *,
    partners: pd.Series | None = None,
) -> list[Grouping]:
    """Group by `attrs` together, then by each attribute alone, then by their intersections.

    `others` are further attributes to report on. The first grouping is the main one. Any other
    is left out if it has only one group, or too many. `partners` names each row's second subject,
    if the rows are pairs of people.
    """
    subject, partner = _subject_numbers(rows, partners)
    all_rows = Grouping(
        name=NO_ATTRIBUTE,
        classes=truth.cat.categories.tolist(),
        groups=["all"],
        truth=np.asarray(truth.cat.codes, int),
        group=np.zeros(len(rows), int),
        subject=subject,
        partner=partner,
    )

    def by(columns: Sequence[str]) -> Grouping:
        if len(columns) == 1:  # keep every group, so that one without test rows is shown as empty
            values = rows[columns[0]].cat
            codes, groups = np.asarray(values.codes, int), values.categories.tolist()
        else:
            codes, groups = combine([rows[name] for name in columns])
        return replace(all_rows, name=" × ".join(columns), groups=groups, group=codes)

    every = tuple(dict.fromkeys([*attrs, *others]))
    wanted = dict.fromkeys([tuple(attrs), *combinations(every, 1), *combinations(every, 2), every])
    main, *rest = (by(columns) if columns else all_rows for columns in wanted)
    most_groups = min(MAX_GROUPS, MAX_CELLS // len(main.classes))
    return [main, *(one for one in rest if 1 < len(one.groups) <= most_groups)]


def _subject_numbers(
    rows: pd.DataFrame, partners: pd.Series | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Numbers for each row's subject and partner. A person has the same number in either place.

    Where the person is unknown, the file counts as one.
    """
    columns = [rows.get("subject", pd.Series("", rows.index))]
    if partners is not None:
        columns.append(partners)
    names = [np.where(one != "", "subject " + one, "file " + rows["file"]) for one in columns]
    numbers, _ = pd.factorize(np.concatenate(names))
    subject, partner = np.split(numbers, [len(rows)])
    return subject, None if partners is None else partner
