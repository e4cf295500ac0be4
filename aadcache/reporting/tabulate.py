"""The tables that break a model down by group, class or band."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from aadcache.analysis import breakdowns, error_rates
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.metrics.grouping import Grouping
from aadcache.reporting import paper
from aadcache.reporting.blocks import Table
from aadcache.reporting.numbers import number, ranged


def groups(comparison: Comparison, grouping: Grouping, entries: Sequence[Entry]) -> Table:
    """A row for each group, and a column for each model."""
    sizes = grouping.rows.sum(axis=1)
    rows = [[name, f"{size:,}"] for name, size in zip(grouping.groups, sizes, strict=True)]
    for entry in entries:
        column = breakdowns.by_group(comparison.estimate(entry, grouping), entry.scores)
        for row, figures in zip(rows, column, strict=True):
            text = ranged(figures.accuracy, figures.low, figures.high)
            if figures.auc is not None:
                text += f", AUC {number(figures.auc)}"
            row.append(text)
    header = [grouping.name, "rows", *(entry.label for entry in entries)]
    title = f"Accuracy of each group of {grouping.name}, with 95% intervals"
    legend = ""
    if any(entry.scores is not None for entry in entries):
        legend = (
            "Area under the curve (AUC): how often a positive row outscores a negative one. "
            "50 is chance."
        )
    return Table(title, header, rows, legend=legend, name=f"groups {grouping.name}")


def match_errors(comparison: Comparison, entries: Sequence[Entry]) -> Table:
    """The two error rates of face verification, in each group."""
    main, match = comparison.main, comparison.class_of_interest
    rows = []
    for entry in entries:
        estimate = comparison.estimate(entry)
        false_matches = error_rates.in_each_group(estimate, main.recalls[1 - match])
        false_non_matches = error_rates.in_each_group(estimate, main.recalls[match])
        for group, name in enumerate(main.groups):
            row = [entry.label, name]
            for errors in (false_matches[group], false_non_matches[group]):
                row += [f"{errors.rows:,}", ranged(errors.value, errors.low, errors.high)]
            rows.append(row)
    header = ["model", main.name, "pairs of two people", "false matches"]
    header += ["pairs of one person", "false non-matches"]
    title = "False-match and false-non-match rates (%), with 95% intervals"
    return Table(title, header, rows, labels=2, name="match errors")


def cells(comparison: Comparison, grouping: Grouping, entries: Sequence[Entry]) -> Table:
    """A row for each group and class, and a column for each model."""
    rows = [
        [grouping.groups[group], grouping.classes[class_], f"{size:,}"]
        for (group, class_), size in np.ndenumerate(grouping.rows)
    ]
    for entry in entries:
        column = breakdowns.by_cell(comparison.estimate(entry, grouping))
        for row, figures in zip(rows, column, strict=True):
            rates = (figures.recall, figures.false_positive_rate, figures.precision)
            row.append(" /".join(f"{number(rate):>5}" for rate in rates))
    title = f"Recall / false-positive rate / precision by {grouping.name}"
    header = [grouping.name, comparison.target, "rows", *(entry.label for entry in entries)]
    legend = (
        "Recall: the share of the class that is found. False-positive rate: the share of other "
        "rows that are called the class. Precision: how often that call is right."
    )
    return Table(title, header, rows, labels=2, legend=legend, name=f"cells {grouping.name}")


def confusion(comparison: Comparison, entries: Sequence[Entry]) -> Table:
    """The paper's Table 4."""
    main = comparison.main
    rows = []
    for entry in entries:
        matrix = main.confusion(entry.predictions)
        for group, truth in np.ndindex(main.rows.shape):
            shares = [number(share) for share in matrix[group, truth]]
            rows.append([entry.label, main.groups[group], main.classes[truth], *shares])
    rows += _published_confusion(comparison)
    header = ["model", main.name, "truth", *(f"predicted {name}" for name in main.classes)]
    title = "Confusion matrices by group (% of each row)"
    return Table(title, header, rows, labels=3, name="confusion")


def _published_confusion(comparison: Comparison) -> list[list[str]]:
    experiment = paper.experiment(comparison)
    if not experiment:
        return []
    main = comparison.main
    rows = []
    for method in paper.methods_in(comparison):
        for group, truth in product(main.groups, main.classes):
            published = experiment.confusion_of(method, group, truth)
            if published:
                shares = [number(published.get(name), 2) for name in main.classes]
                rows.append([f"{method} (published)", group, truth, *shares])
    return rows


def bands(comparison: Comparison, entry: Entry) -> Table:
    found, by = comparison.bands[entry], comparison.by_name
    rows = [
        [
            one.band,
            f"{one.best_rows:,}",
            number(one.best_accuracy),
            f"{one.worst_rows:,}",
            number(one.worst_accuracy),
            ranged(one.gap, one.low, one.high, "+"),
        ]
        for one in found.gaps
    ]
    notes = []
    if len(comparison.main.groups) > 2:
        notes.append("These two groups differ most surely. The intervals allow for that choice.")
    if found.rows_without_band:
        notes.append(f"{found.rows_without_band:,} of their rows have no {by}.")
    title = f"{entry.label}: {found.best} minus {found.worst}, within bands of {by}"
    header = [by, f"{found.best} rows", found.best, f"{found.worst} rows", found.worst, "gap"]
    return Table(title, header, rows, note=" ".join(notes))


def probes(comparison: Comparison) -> Table:
    rows = []
    for entry, probe in comparison.probes.items():
        for attr, before in probe.before.auc.items():
            after = probe.after.auc[attr]
            values = (before.linear, after.linear, before.mlp, after.mlp)
            rows.append([entry.label, attr, *(number(value, 2) for value in values)])
    header = ["model", "attribute", "linear before", "linear after", "MLP before", "MLP after"]
    legend = (
        "Each figure is an area under the curve (AUC): 0.5 is chance, and 1 is perfect. A probe is "
        "linear, or a multilayer perceptron (MLP). Before: it reads the features. After: it reads "
        "what the main head reads."
    )
    title = "How well probes read the attribute"
    return Table(title, header, rows, labels=2, legend=legend, name="probes")
