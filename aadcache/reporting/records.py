"""A comparison as flat records: the rows of a `Report`'s DataFrames, its JSON and its CSV.

The keys here are documented, so they stay as they are.
"""

from collections.abc import Sequence
from dataclasses import asdict, fields
from itertools import product
from typing import Any

from aadcache.analysis import breakdowns, calibration
from aadcache.analysis.backbones import BackboneComparison
from aadcache.analysis.comparison import Comparison, RunComparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.requirements import Outcome
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.verdicts import Verdict
from aadcache.reporting.blocks import Answer
from aadcache.store.runs import Run

Record = dict[str, Any]


def identity(comparison: Comparison) -> Record:
    """What sets a comparison apart from the others in its report."""
    if not isinstance(comparison, RunComparison):
        record: Record = {"target": comparison.target, "attrs": list(comparison.attrs)}
        if comparison.tested_on:
            record["tested_on"] = comparison.tested_on
        return record
    return {
        "cache": comparison.cache.name,
        "cache_digest": comparison.cache.digest,
        "cache_state": comparison.cache_state,
        "earlier_revision": comparison.earlier_revision,
        "target": comparison.target,
        "attrs": list(comparison.attrs),
        "split_seed": comparison.task.split_seed,
    }


def describe_run(run: Run) -> Record:
    """What identifies a run, with how its training rows were thinned and labelled."""
    return run.describe() | {"skew": run.task.skew, "labelled": run.task.labelled}


def backbones(compared: BackboneComparison) -> list[Record]:
    """A record for each method, source and metric. The first source has no verdict."""
    first = compared.first
    records = []
    for result, metric in product(compared.results, first.metrics):
        verdict = result.verdicts.get(metric)
        record: Record = {
            "target": first.target,
            "attrs": list(first.attrs),
            "split_seed": first.task.split_seed,
            "model": result.model,
            "cache": result.source.cache,
            "layer": result.source.layer,
            "metric": metric,
            "value": result.estimate.figures[metric],
            "against": str(result.against) if result.against else None,
        }
        if verdict:
            record |= asdict(verdict) | {"left_out": list(verdict.left_out)}
        else:
            record |= {field.name: None for field in fields(Verdict) if field.name != "metric"}
        records.append(record)
    return records


def backbone_columns(comparisons: Sequence[BackboneComparison]) -> dict[tuple[str, str], Record]:
    """The verdicts on backbones as further columns of the CSV, by run id and target."""
    columns = {}
    for compared in comparisons:
        for result in compared.results:
            record: Record = {"backbone.against": str(result.against or "")}
            for metric, verdict in result.verdicts.items():
                record[f"backbone.{metric}"] = verdict.verdict
            for run in result.entry.runs:
                columns[run.id, compared.first.target] = record
    return columns


def requirement(outcome: Outcome) -> Record:
    return identity(outcome.comparison) | {
        "model": outcome.entry.label,
        "requirement": outcome.requirement.text,
        "value": outcome.value,
        "low": outcome.low,
        "high": outcome.high,
        "status": outcome.status,
        "more_subjects": outcome.more_subjects,
        "note": outcome.note,
    }


def runs(comparison: Comparison) -> list[Record]:
    """A record for each run, or for each audited model."""
    records = []
    for entry in comparison.entries:
        estimate = comparison.estimate(entry)
        for seed, accuracies in enumerate(estimate.by_seed.accuracy):
            record = describe_run(entry.runs[seed]) if entry.runs else _describe_audited(entry)
            record |= identity(comparison)
            record["model"] = entry.label
            record["put_forward"] = entry.selected
            record["n_test"] = len(comparison.rows)
            for name, values in estimate.seed_figures.items():
                record[name] = float(values[seed])
            record["groups"] = dict(zip(comparison.main.groups, accuracies.tolist(), strict=True))
            records.append(record)
    return records


def tables(comparison: Comparison) -> dict[str, list[Record]]:
    """The other tables, by name. A setting that was not selected is only in `summary`."""
    summary, groups, cells = [], [], []
    for grouping in comparison.groupings:
        for entry in comparison.selected:
            summary.append(_summary(comparison, entry, grouping))
            groups += _groups(comparison, entry, grouping)
            cells += _cells(comparison, entry, grouping)
    for entry in comparison.entries:
        if not entry.selected:
            summary.append(_summary(comparison, entry, comparison.main))
    return {
        "summary": summary,
        "groups": groups,
        "cells": cells,
        "verdicts": _verdicts(comparison),
        "bands": _bands(comparison),
        "probes": _probes(comparison),
    }


def calibration_by_group(comparison: Comparison) -> list[Record]:
    """Apart from `tables`, since it reads every run's probabilities."""
    main = comparison.main
    return [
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
        for entry in comparison.selected
        for result in calibration.by_group(comparison, entry)
    ]


def answer(answered: Answer) -> Record:
    return {"question": answered.question, "answer": answered.verdict, "detail": answered.text}


def _describe_audited(entry: Entry) -> Record:
    return {
        "id": entry.label,
        "cache": None,
        "method": entry.label,
        "lambda": None,
        "seed": None,
        "n_train": None,
    }


def _summary(comparison: Comparison, entry: Entry, grouping: Grouping) -> Record:
    estimate = comparison.estimate(entry, grouping)
    record: Record = {
        "model": entry.label,
        "attribute": grouping.name,
        "seeds": len(entry.predictions),
        "put_forward": entry.selected,
        "validation_worst_cell": entry.validation_worst_cell,
        "worst_cell_name": estimate.worst_cell_name,
    }
    for name, value in estimate.figures.items():
        record[name] = value
    for name, spread in estimate.seed_spread.items():
        record[f"{name}_seed_sd"] = spread
    if entry.selected:
        for name, (low, high) in estimate.intervals.items():
            record[f"{name}_low"] = low
            record[f"{name}_high"] = high
        record["noise_floor_mean"] = estimate.noise_floor.mean
        record["noise_floor_95"] = estimate.noise_floor.percentile_95
    return record


def _groups(comparison: Comparison, entry: Entry, grouping: Grouping) -> list[Record]:
    records = []
    for figures in breakdowns.by_group(comparison.estimate(entry, grouping), entry.scores):
        record = {"model": entry.label, "attribute": grouping.name, **vars(figures)}
        if figures.auc is None:
            del record["auc"]
        records.append(record)
    return records


def _cells(comparison: Comparison, entry: Entry, grouping: Grouping) -> list[Record]:
    records = []
    for figures in breakdowns.by_cell(comparison.estimate(entry, grouping)):
        record = {"model": entry.label, "attribute": grouping.name}
        for name, value in vars(figures).items():
            record["class" if name == "class_" else name] = value
        records.append(record)
    return records


def _verdicts(comparison: Comparison) -> list[Record]:
    records = []
    for test in comparison.paired_tests:
        record = {"model": test.entry.label, "against": test.reference.label, **asdict(test.result)}
        record["left_out"] = list(test.result.left_out)
        records.append(record)
    return records


def _bands(comparison: Comparison) -> list[Record]:
    return [
        {"model": entry.label, "best": bands.best, "worst": bands.worst, **asdict(gap)}
        for entry, bands in comparison.bands.items()
        for gap in bands.gaps
    ]


def _probes(comparison: Comparison) -> list[Record]:
    return [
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
    ]
