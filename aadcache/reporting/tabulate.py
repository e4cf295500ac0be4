"""The tables of a report."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import product

import numpy as np

from aadcache.analysis import breakdowns
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.groupings import NO_ATTRIBUTE
from aadcache.analysis.requirements import Outcome
from aadcache.errors import listing
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.rates import FigureName
from aadcache.metrics.verdicts import METRICS, ONE_SEED, Verdict
from aadcache.reporting import paper
from aadcache.reporting.blocks import Table
from aadcache.reporting.cautions import small_cells
from aadcache.reporting.gains import METRIC_NAMES
from aadcache.reporting.numbers import UNDEFINED, number, ranged

_FIGURES: dict[FigureName, str] = {
    "accuracy": "overall",
    "dob": "DoB",
    "worst_cell": "worst cell",
    "equalized_odds_gap": "EO gap",
    "demographic_parity_gap": "DP gap",
}
"""The figures that the tables show, with their headings."""
_MOST_GROUP_COLUMNS = 8


def _figures(grouping: Grouping) -> dict[FigureName, str]:
    """Without an attribute there are no gaps to show."""
    if grouping.name == NO_ATTRIBUTE:
        return {"accuracy": "overall", "worst_cell": "worst class"}
    return _FIGURES


def accuracy(comparison: Comparison, published: bool) -> Table:
    """The paper's Tables 2 and 3, with the figures that they lack."""
    main = comparison.main
    groups = main.groups if comparison.attrs and len(main.groups) <= _MOST_GROUP_COLUMNS else []
    header = ["model", *groups, *_figures(main).values()]
    rows = []
    for entry in comparison.selected:
        estimate = comparison.estimate(entry)
        values = list(estimate.rates.accuracy[: len(groups)])
        values += [estimate.figures[name] for name in _figures(main)]
        rows.append([entry.label, *(number(value, 2) for value in values)])
    legend = "EO: equalised odds. DP: demographic parity." if comparison.attrs else ""
    note = f"{legend} {small_cells(main)}".strip()

    experiment = paper.experiment(comparison) if published else None
    if experiment:
        for method in paper.methods_in(comparison):
            figures = experiment.accuracy_of(method)
            values = [figures.by_group.get(name) for name in groups]
            values += [figures.overall, figures.dob]
            row = [f"{method} (published)", *(number(value, 2) for value in values)]
            row += [UNDEFINED] * (len(header) - len(row))
            rows.append(row)
        note += f" Published: {paper.CITATION}, Table {experiment.table}. n/a: not available."
    return Table(f"Accuracy across {main.name} (%)", header, rows, note=note)


def intervals(comparison: Comparison, grouping: Grouping) -> Table:
    header = ["model", *_figures(grouping).values()]
    has_dob = "DoB" in header
    after_dob = list(_FIGURES).index("dob") + 2  # the model's name comes first
    if has_dob:
        header.insert(after_dob, "noise floor")
    rows = []
    for entry in comparison.selected:
        estimate = comparison.estimate(entry, grouping)
        row = [entry.label]
        row += [
            ranged(estimate.figures[name], *estimate.intervals[name]) for name in _figures(grouping)
        ]
        if has_dob:
            floor = estimate.noise_floor
            row.insert(after_dob, f"{number(floor.mean)} / {number(floor.percentile_95)}")
        rows.append(row)

    note = ""
    if has_dob:
        note = (
            "Noise floor: the mean / 95th percentile of DoB if all groups were equally accurate. "
        )
    if grouping is not comparison.main:  # the main one's are named under the accuracy table
        note += small_cells(grouping)
    title = f"Across {grouping.name}, with 95% intervals over test subjects"
    return Table(title, header, rows, note=note)


def requirements(outcomes: Sequence[Outcome]) -> Table:
    rows = []
    for outcome in outcomes:
        figure = ranged(outcome.value, outcome.low, outcome.high)
        more = f"{outcome.more_subjects:,}" if outcome.more_subjects else ""
        rows.append([outcome.entry.label, outcome.requirement.text, outcome.status, figure, more])
    header = ["model", "requirement", "result", "measured", "more subjects needed"]
    note = " ".join(dict.fromkeys(outcome.note for outcome in outcomes if outcome.note))
    return Table("Requirements", header, rows, labels=3, note=note)


def verdicts(comparison: Comparison) -> Table:
    rows = []
    for test in comparison.paired_tests:
        result = test.result
        is_first_of_pair = result.metric == METRICS[0]
        models = [test.entry.label, test.reference.label] if is_first_of_pair else ["", ""]
        metric = METRIC_NAMES[result.metric]
        if result.left_out:
            metric += " *"
        verdict = f"{result.verdict} ({result.note})" if result.note else result.verdict
        difference = ranged(result.difference, result.low, result.high, "+")
        rows.append([*models, metric, verdict, difference])
    header = ["model", "against", "metric", "verdict", "difference"]
    note = _note_on_verdicts([test.result for test in comparison.paired_tests])
    return Table("Paired differences", header, rows, labels=4, note=note)


def _note_on_verdicts(results: Sequence[Verdict]) -> str:
    notes = [
        "The 95% intervals count test subjects and seeds. The verdicts are also corrected for the "
        f"{len(results)} comparisons (Holm). Accuracy gap: the best group minus the worst."
    ]
    if any(result.note == ONE_SEED for result in results):
        notes.append("One seed: about these trained models only. Use --seeds 5 to judge methods.")
    left_out = [f"({name})" for result in results for name in result.left_out]
    if left_out:
        names = listing(dict.fromkeys(left_out), 6)
        notes.append(
            f"* Among the larger groups or cells only. These are too small to prove it: {names}."
        )
    return " ".join(notes)


def settings(comparison: Comparison) -> Table:
    """Every setting, with the spread over its seeds."""
    header, note = ["model", "seeds"], ""
    if comparison.has_rejected_settings:
        header.append("val. worst")
        note = "* Selected for its method, by the worst cell on validation rows."
        by_class = [entry.label for entry in comparison.selected if entry.validated_by_class]
        if by_class:
            note += f" For want of labels there, the worst class chose {listing(by_class)}."
    header += _figures(comparison.main).values()

    rows = []
    for entry in comparison.entries:
        row = [entry.label, str(len(entry.runs))]
        if comparison.has_rejected_settings:
            mark = "*" if entry.selected else " "
            row.append(f"{number(entry.validation_worst_cell)} {mark}")
        row += [
            _mean_and_spread(comparison.estimate(entry), name) for name in _figures(comparison.main)
        ]
        rows.append(row)
    return Table("Every setting: mean ± standard deviation over seeds", header, rows, note=note)


def _mean_and_spread(estimate: Estimate, name: FigureName) -> str:
    mean = number(estimate.figures[name])
    if len(estimate.predictions) == 1:
        return mean
    return f"{mean} ± {number(estimate.seed_spread[name])}"


def splits(family: Sequence[Comparison]) -> Table:
    """The range of each figure, for the settings that were fitted on several splits."""
    estimates_of: dict[Hashable, list[Estimate]] = defaultdict(list)
    labels_of: dict[Hashable, list[str]] = defaultdict(list)
    for comparison in family:
        for entry in comparison.entries:
            estimates_of[entry.setting].append(comparison.estimate(entry))
            labels_of[entry.setting].append(entry.label)

    rows = []
    for setting, estimates in estimates_of.items():
        if len(estimates) == 1:
            continue
        fullest_label = max(labels_of[setting], key=len)
        row = [fullest_label, str(len(estimates))]
        for name in _figures(family[0].main):
            values = [estimate.figures[name] for estimate in estimates]
            row.append(f"{number(np.min(values))} to {number(np.max(values))}")
        rows.append(row)
    header = ["model", "splits", *_figures(family[0].main).values()]
    note = "Splits share rows, so they are not independent and are not averaged."
    return Table("Lowest to highest over splits", header, rows, note=note)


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
    return Table(f"Accuracy of each group of {grouping.name}, with 95% intervals", header, rows)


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
    return Table(title, header, rows, labels=2)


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
    return Table("Confusion matrices by group (% of each row)", header, rows, labels=3)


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
    note = "0.5 is chance. Before: the features. After: what the main head reads."
    return Table("How well probes read the attribute (AUC)", header, rows, labels=2, note=note)
