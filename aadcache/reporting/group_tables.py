"""The tables that break the models down by group, class or band. Each is a view of the frames."""

from collections.abc import Sequence
from itertools import product

import pandas as pd

from aadcache.analysis import frames
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.metrics.grouping import Grouping
from aadcache.protocol.fates import Fate
from aadcache.reporting import paper
from aadcache.reporting.blocks import Table
from aadcache.reporting.numbers import number, ranged


def groups(comparison: Comparison, grouping: Grouping, entries: Sequence[Entry]) -> Table:
    """A row for each group, and a column for each model."""
    frame = frames.groups(comparison, entries, grouping)
    texts = list(map(ranged, frame["accuracy"], frame["low"], frame["high"]))
    legend = ""
    if "auc" in frame:
        aucs = ["" if pd.isna(auc) else f", AUC {number(auc)}" for auc in frame["auc"]]
        texts = [text + auc for text, auc in zip(texts, aucs, strict=True)]
        legend = (
            "Area under the curve (AUC): how often a positive row outscores a negative one. "
            "50 is chance."
        )
    header = [grouping.name, "rows", *(entry.label for entry in entries)]
    rows = _side_by_side(frame, ["group"], texts)
    title = f"Accuracy of each group of {grouping.name}, with 95% intervals"
    return Table(title, header, rows, legend=legend, name=f"groups {grouping.name}")


def cells(comparison: Comparison, grouping: Grouping, entries: Sequence[Entry]) -> Table:
    """A row for each group and class, and a column for each model."""
    frame = frames.cells(comparison, entries, grouping)
    rates = frame[["recall", "false_positive_rate", "precision"]].to_numpy()
    texts = [" /".join(f"{number(rate):>5}" for rate in of_cell) for of_cell in rates]
    header = [grouping.name, comparison.target, "rows", *(entry.label for entry in entries)]
    rows = _side_by_side(frame, ["group", "class"], texts)
    title = f"Recall / false-positive rate / precision by {grouping.name}"
    legend = (
        "Recall: the share of the class that is found. False-positive rate: the share of other "
        "rows that are called the class. Precision: how often that call is right."
    )
    return Table(title, header, rows, labels=2, legend=legend, name=f"cells {grouping.name}")


def match_errors(comparison: Comparison, entries: Sequence[Entry]) -> Table:
    """The two error rates of face verification, in each group."""
    frame, main = frames.cells(comparison, entries), comparison.main
    match = comparison.class_of_interest
    genuine, others = (frame[frame["class"] == main.classes[one]] for one in (match, 1 - match))
    rows = []
    for one, other_rows in zip(genuine.itertuples(), others["rows"], strict=True):
        rate = one.false_positive_rate, one.false_positive_rate_low, one.false_positive_rate_high
        misses = 100 - one.recall, 100 - one.recall_high, 100 - one.recall_low
        rows.append(
            [
                one.model,
                one.group,
                f"{other_rows:,}",
                ranged(*rate),
                f"{one.rows:,}",
                ranged(*misses),
            ]
        )
    header = ["model", main.name, "pairs of two people", "false matches"]
    header += ["pairs of one person", "false non-matches"]
    title = "False-match and false-non-match rates (%), with 95% intervals"
    return Table(title, header, rows, labels=2, name="match errors")


def confusion(comparison: Comparison, entries: Sequence[Entry]) -> Table:
    """The paper's Table 4."""
    main, frame = comparison.main, frames.confusion(comparison, entries)
    rows = [[*labels, *map(number, shares)] for labels, shares in frame.iterrows()]
    if experiment := paper.experiment(comparison):
        for method, group, truth in product(
            paper.methods_in(comparison), main.groups, main.classes
        ):
            if published := experiment.confusion_of(method, group, truth):
                shares = [number(published.get(name), 2) for name in main.classes]
                rows.append([f"{method} (published)", group, truth, *shares])
    header = ["model", main.name, "truth", *(f"predicted {name}" for name in main.classes)]
    title = "Confusion matrices by group (% of each row)"
    return Table(title, header, rows, labels=3, name="confusion")


def bands(comparison: Comparison, entry: Entry) -> Table:
    found, by = comparison.bands[entry], comparison.by_name
    frame = frames.bands(comparison)
    rows = []
    for one in frame[frame["model"] == entry.label].itertuples():
        best = [f"{one.best_rows:,}", number(one.best_accuracy)]
        worst = [f"{one.worst_rows:,}", number(one.worst_accuracy)]
        rows.append([one.band, *best, *worst, ranged(one.gap, one.low, one.high, "+")])
    notes = []
    if len(comparison.main.groups) > 2:
        notes.append("These two groups differ most surely. The intervals allow for that choice.")
    if found.rows_without_band:
        notes.append(f"{found.rows_without_band:,} of their rows have no {by}.")
    title = f"{entry.label}: {found.best} minus {found.worst}, within bands of {by}"
    header = [by, f"{found.best} rows", found.best, f"{found.worst} rows", found.worst, "gap"]
    return Table(title, header, rows, note=" ".join(notes))


def probes(comparison: Comparison) -> Table:
    frame = frames.probes(comparison).drop(columns="rows")
    rows = [
        [model, attr, *(number(auc, 2) for auc in aucs)] for model, attr, *aucs in frame.to_numpy()
    ]
    header = ["model", "attribute", "linear before", "linear after", "MLP before", "MLP after"]
    legend = (
        "Each figure is an area under the curve (AUC): 0.5 is chance, and 1 is perfect. A probe is "
        "linear, or a multilayer perceptron (MLP). Before: it reads the features. After: it reads "
        "what the main head reads."
    )
    title = "How well probes read the attribute"
    return Table(title, header, rows, labels=2, legend=legend, name="probes")


def calibration(comparison: Comparison, entries: Sequence[Entry]) -> Table:
    frame = frames.calibration(comparison, entries).drop(columns="attribute")
    rows = [
        [model, group, class_, f"{size:,}", *map(number, figures)]
        for model, group, class_, size, *figures in frame.to_numpy()
    ]
    header = ["model", comparison.main.name, comparison.target, "rows"]
    header += ["predicted", "observed", "error"]
    legend = (
        "Predicted: the mean probability of the class. Observed: its real share. Error: the mean "
        "distance between the two within up to ten bins of probability (expected calibration "
        "error). Chance alone gives a small group some error."
    )
    title = "Calibration by group (%)"
    return Table(title, header, rows, labels=3, legend=legend, name="calibration")


def ledger(comparison: Comparison) -> Table:
    """A row for each group, and a column for each fate that any row met."""
    frame = frames.ledger(comparison)
    counts = frame.pivot_table("rows", "group", "fate", aggfunc="sum", fill_value=0)
    fates = [str(fate) for fate in reversed(Fate) if fate in counts]
    unnamed = "(not known)" if comparison.attrs else "all"
    rows = [
        [group or unnamed, *(f"{count:,}" for count in of_group)]
        for group, of_group in counts[fates].iterrows()
    ]
    return Table("What became of every row", [comparison.main.name, *fates], rows, name="ledger")


def _side_by_side(frame: pd.DataFrame, keys: list[str], texts: Sequence[str]) -> list[list[str]]:
    """From a text for each row of the frame, table rows that have one for each model."""
    of_first_model = frame[frame["model"] == frame["model"].iloc[0]]
    count = len(of_first_model)
    return [
        [*labels, f"{size:,}", *texts[place::count]]
        for place, (*labels, size) in enumerate(of_first_model[[*keys, "rows"]].to_numpy())
    ]
