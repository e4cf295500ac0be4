"""Models that were tested on the same rows, and every figure about them."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from aadcache.metrics import verdicts
from aadcache.metrics.bands import Bands, within_bands
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping, Rate
from aadcache.metrics.rates import area_under_curve
from aadcache.protocol.groups import combine
from aadcache.protocol.limits import MAX_CELLS, MAX_GROUPS
from aadcache.protocol.settings import Sampling
from aadcache.store.probe_record import ProbeRecord
from aadcache.store.runs import Run

Record = dict[str, Any]
_NEGATIVE_AND_POSITIVE = (["0", "1"], ["-1", "1"], ["false", "true"], ["no", "yes"])


@dataclass(kw_only=True, eq=False)
class Entry:
    """One model: a method at one setting with all its seeds, or a column of an audited table."""

    label: str
    predictions: np.ndarray
    """(seed, row) class numbers."""
    runs: Sequence[Run] = ()
    setting: Hashable = None
    """What identifies it from split to split."""
    put_forward: bool = True
    """False for a setting that lost to another of its method on the validation rows."""
    validation_worst_cell: float = np.nan
    references: list["Entry"] = field(default_factory=list)
    scores: np.ndarray | None = None
    """Of the last class."""

    @property
    def lone_seed(self) -> bool:
        return len(self.runs) == 1 and "seed" in self.runs[0].record.uses

    @property
    def method(self) -> str | None:
        return self.runs[0].settings.method if self.runs else None

    @property
    def sampling(self) -> Sampling | None:
        """None if the model is not trained by sampling."""
        if self.runs and "sampling" in self.runs[0].record.uses:
            return self.runs[0].settings.sampling
        return None

    @property
    def is_plain_training(self) -> bool:
        return (self.method, self.sampling) == ("traditional", "natural")

    @property
    def lacks_like_baseline(self) -> bool:
        """Whether it is compared with `traditional` only under other samplings than its own."""
        if self.sampling is None or self.method == "traditional":
            return False
        samplings = [other.sampling for other in self.references if other.method == "traditional"]
        return bool(samplings) and self.sampling not in samplings


def groupings(
    rows: pd.DataFrame, truth: pd.Series, attrs: Sequence[str], others: Sequence[str] = ()
) -> list[Grouping]:
    """By `attrs` together, then by each attribute alone, then by their intersections."""
    known = rows.get("subject", pd.Series("", rows.index))
    names = np.where(known != "", "s" + known, "f" + rows["file"])
    subject = pd.factorize(names)[0]
    every = list(dict.fromkeys([*attrs, *others]))
    wanted = [tuple(attrs), *combinations(every, 1), *combinations(every, 2), tuple(every)]
    classes = truth.cat.categories.tolist()
    result: list[Grouping] = []
    for columns in dict.fromkeys(wanted):
        group, groups = combine([rows[name] for name in columns])
        if len(columns) == 1:  # a group with no test rows is shown as such
            group, groups = rows[columns[0]].cat.codes, rows[columns[0]].cat.categories.tolist()
        if not result or (1 < len(groups) <= min(MAX_GROUPS, MAX_CELLS // len(classes))):
            result.append(
                Grouping(
                    name=" × ".join(columns),
                    classes=classes,
                    groups=groups,
                    truth=np.asarray(truth.cat.codes, int),
                    group=np.asarray(group, int),
                    subject=subject,
                )
            )
    return result


@dataclass(kw_only=True, eq=False)
class Comparison:
    target: str
    key: Record
    """What sets it apart from the report's other comparisons."""
    family: Hashable = None
    """Comparisons of one family differ only in their split."""
    rows: pd.DataFrame
    groupings: list[Grouping]
    entries: list[Entry]
    about: list[str] = field(default_factory=list)
    """Sentences on the data and the split."""
    warnings: list[str] = field(default_factory=list)
    by: pd.Series | None = None
    named_positive: int | None = None
    """The class that the user called positive."""
    _estimates: dict[tuple[Entry, str], Estimate] = field(default_factory=dict)

    @property
    def main(self) -> Grouping:
        return self.groupings[0]

    @cached_property
    def shown(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.put_forward]

    @cached_property
    def lead(self) -> Entry:
        """The model that the finding is about. It is never picked by its test figures."""

        def rank(entry: Entry) -> tuple[bool, ...]:
            method = entry.method
            return (
                bool(entry.runs and entry.runs[0].record.own_method),
                method == "auto",
                method == "aad",
                method != "traditional",
                bool(entry.references),
            )

        return max(self.shown, key=rank)

    @cached_property
    def featured(self) -> list[Entry]:
        """The models whose gains the finding states: the lead, and AAD if that is another."""
        aad = [entry for entry in self.shown if entry.method == "aad"]
        return [self.lead] if self.lead in aad else [self.lead, *aad[:1]]

    @cached_property
    def positive(self) -> int | None:
        """Of two classes, the one that counts as positive, if that is known."""
        if self.named_positive is not None:
            return self.named_positive
        names = [name.casefold() for name in self.main.classes]
        return 1 if names in _NEGATIVE_AND_POSITIVE else None

    def estimate(self, entry: Entry, grouping: Grouping | None = None) -> Estimate:
        grouping = grouping or self.main
        return self._estimates.setdefault(
            (entry, grouping.name), Estimate(grouping, entry.predictions)
        )

    def summary(self, entry: Entry, grouping: Grouping) -> Record:
        estimate = self.estimate(entry, grouping)
        recall = estimate.rates.recall
        group, kind = np.unravel_index(np.nan_to_num(recall, nan=np.inf).argmin(), recall.shape)
        record: Record = {
            "model": entry.label,
            "attribute": grouping.name,
            "seeds": len(entry.predictions),
            "put_forward": entry.put_forward,
            "validation_worst_cell": entry.validation_worst_cell,
            "worst_cell_name": f"{grouping.groups[group]}, {grouping.classes[kind]}",
            **estimate.figures,
        }
        for name, values in estimate.seed_figures.items():
            record[f"{name}_seed_sd"] = float(values.std(ddof=1)) if len(values) > 1 else np.nan
        if entry.put_forward:
            for name, (low, high) in estimate.intervals.items():
                record |= {f"{name}_low": low, f"{name}_high": high}
            record["noise_floor_mean"], record["noise_floor_95"] = estimate.noise_floor
        return record

    def by_group(self, entry: Entry, grouping: Grouping) -> list[Record]:
        estimate = self.estimate(entry, grouping)
        accuracy = estimate.accuracy
        low, high = accuracy.lower(), accuracy.upper()
        records = []
        for g, name in enumerate(grouping.groups):
            record = {
                "model": entry.label,
                "attribute": grouping.name,
                "group": name,
                "rows": int(grouping.rows[g].sum()),
                "subjects": int(grouping.group_subjects[g]),
                "effective_subjects": accuracy.subjects[g],
                "accuracy": accuracy.value[g],
                "low": low[g],
                "high": high[g],
            }
            if entry.scores is not None:
                member = grouping.group == g
                record["auc"] = area_under_curve(grouping.truth[member] == 1, entry.scores[member])
            records.append(record)
        return records

    def by_cell(self, entry: Entry, grouping: Grouping) -> list[Record]:
        estimate = self.estimate(entry, grouping)
        columns = {}
        for kind in ("recall", "false_positive_rate"):
            rates = estimate.proportions([Rate(kind, c) for c in range(len(grouping.classes))])
            columns[kind] = rates.value.T
            columns[f"{kind}_low"], columns[f"{kind}_high"] = rates.lower().T, rates.upper().T
        columns["precision"] = estimate.rates.precision
        return [
            {
                "model": entry.label,
                "attribute": grouping.name,
                "group": grouping.groups[g],
                "class": grouping.classes[c],
                "rows": int(grouping.rows[g, c]),
                **{name: values[g, c] for name, values in columns.items()},
            }
            for g, c in np.ndindex(grouping.rows.shape)
        ]

    @cached_property
    def verdicts(self) -> list[Record]:
        tests = [(e, r, m) for e in self.shown for r in e.references for m in verdicts.METRICS]
        results = [
            verdicts.compare(
                self.estimate(a), self.estimate(b), metric, lone_seed=a.lone_seed or b.lone_seed
            )
            for a, b, metric in tests
        ]
        return [
            {"model": entry.label, "against": reference.label, **asdict(result)}
            | {"left_out": list(result.left_out)}
            for (entry, reference, _), result in zip(
                tests, verdicts.corrected(results), strict=True
            )
        ]

    @cached_property
    def bands(self) -> dict[Entry, Bands]:
        if self.by is None:
            return {}
        found = {entry: within_bands(self.estimate(entry), self.by.array) for entry in self.shown}
        return {entry: bands for entry, bands in found.items() if bands}

    def probes(self) -> list[Record]:
        return [
            {
                "model": entry.label,
                "attribute": attr,
                "rows": probe.rows,
                "linear_before": probe.before.auc[attr].linear,
                "linear_after": probe.after.auc[attr].linear,
                "mlp_before": probe.before.auc[attr].mlp,
                "mlp_after": probe.after.auc[attr].mlp,
            }
            for entry, probe in self.probed.items()
            for attr in probe.before.auc
        ]

    @cached_property
    def probed(self) -> dict[Entry, ProbeRecord]:
        """The results of each model's first seed that has any."""
        found = {e: next(filter(None, (run.probe() for run in e.runs)), None) for e in self.shown}
        return {entry: probe for entry, probe in found.items() if probe}

    def tables(self) -> dict[str, list[Record]]:
        pairs = [(entry, grouping) for grouping in self.groupings for entry in self.shown]
        losers = [(entry, self.main) for entry in self.entries if not entry.put_forward]
        return {
            "summary": [self.summary(*pair) for pair in pairs + losers],
            "groups": [record for pair in pairs for record in self.by_group(*pair)],
            "cells": [record for pair in pairs for record in self.by_cell(*pair)],
            "verdicts": self.verdicts,
            "bands": [
                {"model": entry.label, "best": bands.best, "worst": bands.worst, **line}
                for entry, bands in self.bands.items()
                for line in bands.table.to_dict("records")
            ],
            "probes": self.probes(),
        }
