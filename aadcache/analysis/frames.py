"""A comparison as tidy frames. Every renderer reads its figures from here.

They come from the comparison's estimates, as the gate's do, so a figure has one value and one
interval wherever it appears. Figures are in percent, and NaN where they are undefined.
The columns are documented, so they keep their names.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from aadcache.analysis import probabilities as calibrating
from aadcache.analysis.comparison import Comparison, Entry
from aadcache.metrics.figures import area_under_curve
from aadcache.metrics.grouping import Grouping, Rate
from aadcache.protocol.groups import JOIN
from aadcache.store.runs import Run
from aadcache.training.methods import of_earlier_revision

Record = dict[str, Any]
NAMES = ("calibration", "summary", "groups", "cells", "verdicts", "bands", "probes", "ledger")
"""The frames that a `Report` and its JSON have for each comparison."""
Entries = Sequence[Entry] | None
"""By default, the best settings."""


def identity(comparison: Comparison) -> Record:
    """What sets a comparison apart from the others in its report."""
    record: Record = {"target": comparison.target, "attrs": list(comparison.attrs)}
    if comparison.tested_on:
        return record | {"tested_on": comparison.tested_on}
    if not comparison.is_of_stored_rows:
        return record
    run = comparison.run
    return {
        "cache": run.cache.name,
        "cache_digest": run.cache.digest,
        "cache_state": comparison.cache_state,
        "earlier_revision": of_earlier_revision(run),
        **record,
        "split_seed": run.task.split_seed,
    }


def every_frame(comparison: Comparison, name: str) -> pd.DataFrame:
    """One of a `Report`'s tables. A setting that was not the best is only in `summary`."""
    of_each_grouping = {"summary": summary, "groups": groups, "cells": cells}
    if name not in of_each_grouping:
        builders = (verdicts, bands, probes, calibration, ledger)
        return {builder.__name__: builder for builder in builders}[name](comparison)
    parts = [of_each_grouping[name](comparison, None, one) for one in comparison.groupings]
    rejected = [entry for entry in comparison.entries if not entry.is_best_setting]
    if name == "summary" and rejected:
        parts.append(summary(comparison, rejected))
    return pd.concat(parts, ignore_index=True)


def summary(
    comparison: Comparison, entries: Entries = None, grouping: Grouping | None = None
) -> pd.DataFrame:
    """A row for each model: its figures over the seeds, with their intervals."""
    records = []
    for entry in entries or comparison.best_settings:
        estimate = comparison.estimate(entry, grouping)
        record: Record = {
            "model": entry.label,
            "attribute": estimate.grouping.name,
            "seeds": len(entry.predictions),
            "put_forward": entry.is_best_setting,
            "validation_worst_cell": entry.validation_worst_cell,
            "worst_cell_name": estimate.worst_cell_name,
            **estimate.figures,
            **{f"{name}_seed_sd": spread for name, spread in estimate.seed_spread.items()},
        }
        if entry.is_best_setting or entry in comparison.judged:
            for name, (low, high) in estimate.intervals.items():
                record |= {f"{name}_low": low, f"{name}_high": high}
            record["noise_floor_mean"], record["noise_floor_95"] = estimate.noise_floor
        records.append(record)
    return pd.DataFrame(records)


def figures(comparison: Comparison, entry: Entry, grouping: Grouping | None = None) -> pd.Series:
    """One model's row of the summary."""
    return summary(comparison, [entry], grouping).iloc[0]


def groups(
    comparison: Comparison, entries: Entries = None, grouping: Grouping | None = None
) -> pd.DataFrame:
    """A row for each model and group. `low` and `high` are the accuracy's interval."""
    grouping = grouping or comparison.main
    parts = []
    for entry in entries or comparison.best_settings:
        estimate = comparison.estimate(entry, grouping)
        accuracy, by_seed = estimate.accuracy, estimate.by_seed.accuracy
        columns = {
            "model": entry.label,
            "attribute": grouping.name,
            "group": grouping.groups,
            "rows": grouping.rows.sum(axis=1),
            "subjects": grouping.group_subjects,
            "effective_subjects": accuracy.subjects,
            "accuracy": accuracy.value,
            "low": accuracy.lower(),
            "high": accuracy.upper(),
            "accuracy_seed_sd": by_seed.std(axis=0, ddof=1) if len(by_seed) > 1 else np.nan,
        }
        if entry.scores is not None:
            members = (grouping.group == group for group in range(len(grouping.groups)))
            scores, is_second = entry.scores, grouping.truth == 1
            columns["auc"] = [area_under_curve(is_second[rows], scores[rows]) for rows in members]
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def cells(
    comparison: Comparison, entries: Entries = None, grouping: Grouping | None = None
) -> pd.DataFrame:
    """A row for each model, group and class."""
    grouping = grouping or comparison.main
    parts = []
    for entry in entries or comparison.best_settings:
        estimate = comparison.estimate(entry, grouping)
        columns = {
            "model": entry.label,
            "attribute": grouping.name,
            "group": [group for group in grouping.groups for _ in grouping.classes],
            "class": [*grouping.classes] * len(grouping.groups),
            "rows": grouping.rows.ravel(),
        }
        for kind in ("recall", "false_positive_rate"):
            rates = estimate.proportions([Rate(kind, one.class_) for one in grouping.recalls])
            columns[kind] = rates.value.T.ravel()
            columns[f"{kind}_low"] = rates.lower().T.ravel()
            columns[f"{kind}_high"] = rates.upper().T.ravel()
        columns["precision"] = estimate.rates.precision.ravel()
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def confusion(comparison: Comparison, entries: Sequence[Entry]) -> pd.DataFrame:
    """By model, group and true class, the share of rows that are given each class."""
    main = comparison.main
    index = pd.MultiIndex.from_product([[one.label for one in entries], main.groups, main.classes])
    shares = np.array([main.confusion(entry.predictions) for entry in entries])
    return pd.DataFrame(shares.reshape(len(index), -1), index, list(main.classes))


def verdicts(comparison: Comparison) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": entry.label, "against": reference.label, **result.record()}
        for entry, reference, result in comparison.paired_tests
    )


def bands(comparison: Comparison) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": entry.label, "best": found.best, "worst": found.worst, **asdict(gap)}
        for entry, found in comparison.bands.items()
        for gap in found.gaps
    )


def probes(comparison: Comparison) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "model": entry.label,
            "attribute": attr,
            "rows": probe.rows,
            "linear_before": before.linear,
            "linear_after": probe.after.auc[attr].linear,
            "mlp_before": before.mlp,
            "mlp_after": probe.after.auc[attr].mlp,
        }
        for entry, probe in comparison.probes.items()
        for attr, before in probe.before.auc.items()
    )


def calibration(comparison: Comparison, entries: Entries = None) -> pd.DataFrame:
    """This reads every run's probabilities."""
    main = comparison.main
    return pd.DataFrame(
        {
            "model": entry.label,
            "attribute": main.name,
            "group": main.groups[result.group],
            "class": main.classes[result.class_],
            "rows": result.rows,
            "mean_predicted": result.mean_predicted,
            "observed": result.observed,
            "calibration_error": result.error,
        }
        for entry in entries or comparison.best_settings
        for result in calibrating.by_group(comparison, entry)
    )


def ledger(comparison: Comparison) -> pd.DataFrame:
    """How many rows of each group and class met each fate. A missing label is ""."""
    records = [
        (JOIN.join(group) if any(group) else "", truth, str(fate), rows)
        for group, truth, fate, rows in comparison.ledger.counts
    ]
    return pd.DataFrame(records, columns=["group", "class", "fate", "rows"])


def runs(comparison: Comparison) -> list[Record]:
    """A record for each run, or for each audited model. An unused setting is None."""
    records = []
    for entry in comparison.stored:
        estimate = comparison.estimate(entry)
        for seed, accuracies in enumerate(estimate.by_seed.accuracy):
            if entry.runs:
                record = describe_run(entry.runs[seed])
            else:
                record = dict.fromkeys(("id", "cache", "method", "lambda", "seed", "n_train"))
                record["id"] = record["method"] = entry.label
            record |= identity(comparison)
            record["model"] = entry.label
            record["put_forward"] = entry.is_best_setting
            record["n_test"] = len(comparison.rows)
            for name, values in estimate.seed_figures.items():
                record[name] = float(values[seed])
            record["groups"] = dict(zip(comparison.main.groups, accuracies.tolist(), strict=True))
            records.append(record)
    return records


def describe_run(run: Run) -> Record:
    """What identifies a run, with how its training rows were thinned and labelled."""
    return run.describe() | {"skew": run.task.skew, "labelled": run.task.labelled}
