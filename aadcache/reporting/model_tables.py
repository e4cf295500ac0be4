"""The tables that have a row for each model."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from aadcache.analysis import findings
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.groupings import NO_ATTRIBUTE
from aadcache.analysis.pooling import group_by
from aadcache.analysis.requirements import Outcome
from aadcache.errors import listing
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.rates import FigureName
from aadcache.metrics.verdicts import METRICS, ONE_SEED, Verdict
from aadcache.reporting import paper
from aadcache.reporting.blocks import Table
from aadcache.reporting.cautions import small_cells
from aadcache.reporting.numbers import UNDEFINED, number, plus_or_minus, ranged

_FIGURES: dict[FigureName, str] = {
    "accuracy": "overall",
    "dob": "DoB",
    "worst_cell": "worst cell",
    "equalized_odds_gap": "EO gap",
    "demographic_parity_gap": "DP gap",
}
"""The figures that the tables show, with their headings."""
_METRIC_NAMES: dict[FigureName, str] = {
    "accuracy": "accuracy",
    "worst_cell": "worst cell",
    "accuracy_gap": "accuracy gap",
    "equalized_odds_gap": "equalised-odds gap",
}
_LEGEND = (
    "Worst cell: the lowest accuracy of any one group on any one true class. "
    "Degree of Bias (DoB): the standard deviation of the groups' accuracies. "
    "Equalised-odds (EO) gap: the widest gap between groups in any one kind of mistake. "
    "Demographic-parity (DP) gap: the widest gap in how often a class is predicted. "
    "For the last three, lower is better."
)
_HIGHER_IS_BETTER: tuple[FigureName, ...] = ("accuracy", "worst_cell")
_MOST_GROUP_COLUMNS = 8


def _figures(grouping: Grouping) -> dict[FigureName, str]:
    """Without an attribute there are no gaps to show."""
    if grouping.name == NO_ATTRIBUTE:
        return {"accuracy": "overall", "worst_cell": "worst class"}
    return _FIGURES


def accuracy(comparison: Comparison, published: bool) -> Table:
    """The paper's Tables 2 and 3, with the figures that they lack."""
    main, groups = comparison.main, _group_columns(comparison)
    header = ["model", *groups, *_figures(main).values()]
    rows = []
    for entry in comparison.selected:
        means = _by_seed(comparison, entry).mean(axis=0)
        rows.append([entry.label, *(number(mean, 2) for mean in means)])
    note = small_cells(main)
    bold = _best_cells(comparison, digits=2)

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
    return Table(
        f"Accuracy across {main.name} (%)",
        header,
        rows,
        note=note.strip(),
        legend=_LEGEND if comparison.attrs else "",
        name="accuracy",
        bold=bold,
    )


def over_seeds(comparison: Comparison) -> Table:
    """The table of accuracies as papers print it."""
    header = ["model", *_group_columns(comparison), *_figures(comparison.main).values()]
    rows = []
    for entry in comparison.selected:
        values = _by_seed(comparison, entry)
        means, spreads = values.mean(axis=0), np.full(values.shape[1], np.nan)
        if len(values) > 1:
            spreads = values.std(axis=0, ddof=1)
        rows.append([entry.label, *map(plus_or_minus, means, spreads)])

    counts = sorted({len(entry.predictions) for entry in comparison.selected} - {1})
    note = f"Over {' or '.join(map(str, counts))} seeds, which are repeats of the training."
    if any(len(entry.predictions) == 1 for entry in comparison.selected):
        note += " A model without ± was trained once."
    if comparison.attrs:
        note += " DoB: Degree of Bias. EO: equalised odds. DP: demographic parity."
    title = "Accuracy and gaps (%): mean ± standard deviation over seeds"
    bold = _best_cells(comparison, digits=1)
    return Table(title, header, rows, note=note, name="results", bold=bold)


def _group_columns(comparison: Comparison) -> Sequence[str]:
    groups = comparison.main.groups
    return groups if comparison.attrs and len(groups) <= _MOST_GROUP_COLUMNS else []


def _by_seed(comparison: Comparison, entry: Entry) -> np.ndarray:
    """A model's row of the table of accuracies, with the shape (seed, column)."""
    estimate = comparison.estimate(entry)
    of_groups = estimate.by_seed.accuracy[:, : len(_group_columns(comparison))]
    figures = [estimate.seed_figures[name] for name in _figures(comparison.main)]
    return np.column_stack([of_groups, *figures])


def _best_cells(comparison: Comparison, digits: int) -> frozenset[tuple[int, int]]:
    """The cells that hold their column's best figure, as it is printed.

    Models are rivals only under one skew and one number of labels. One that always predicts the
    same class has no gaps, and is no rival.
    """
    signs = [1] * len(_group_columns(comparison))
    signs += [1 if name in _HIGHER_IS_BETTER else -1 for name in _figures(comparison.main)]
    constant = findings.constant_models(comparison)
    entries = [entry for entry in comparison.selected if entry not in constant]

    cells = set()
    for rivals in group_by(entries, lambda entry: entry.condition if entry.runs else None):
        if len(rivals) == 1:
            continue
        means = np.array([_by_seed(comparison, entry).mean(axis=0) for entry in rivals])
        for column, (values, sign) in enumerate(zip(means.T, signs, strict=True), start=1):
            best = sign * np.fmax.reduce(sign * values)
            for entry, value in zip(rivals, values, strict=True):
                if np.isfinite(value) and number(value, digits) == number(best, digits):
                    cells.add((comparison.selected.index(entry), column))
    return frozenset(cells)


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
            "Noise floor: the mean / 95th percentile of the Degree of Bias that chance alone would "
            "give, if all groups were equally accurate. "
        )
    if grouping is not comparison.main:  # the main one's are named under the accuracy table
        note += small_cells(grouping)
    title = f"Across {grouping.name}, with 95% intervals over test subjects"
    return Table(title, header, rows, note=note.strip(), name=f"intervals {grouping.name}")


def requirements(outcomes: Sequence[Outcome]) -> Table:
    rows = []
    for outcome in outcomes:
        figure = ranged(outcome.value, outcome.low, outcome.high)
        more = f"{outcome.more_subjects:,}" if outcome.more_subjects else ""
        rows.append([outcome.entry.label, outcome.requirement.text, outcome.status, figure, more])
    header = ["model", "requirement", "result", "measured", "more subjects needed"]
    if len({outcome.comparison for outcome in outcomes}) > 1:
        for row, outcome in zip(rows, outcomes, strict=True):
            row[0] += f", split {outcome.entry.run.task.split_seed}"
    notes = ["A requirement is met only if its whole 95% interval meets it."]
    notes += dict.fromkeys(outcome.note for outcome in outcomes if outcome.note)
    return Table("Requirements", header, rows, labels=3, note=" ".join(notes))


def verdicts(comparison: Comparison) -> Table:
    rows = []
    for test in comparison.paired_tests:
        result = test.result
        is_first_of_pair = result.metric == METRICS[0]
        models = [test.entry.label, test.reference.label] if is_first_of_pair else ["", ""]
        metric = _METRIC_NAMES[result.metric]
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
        f"{len(results)} comparisons (Holm's method), so an interval can exclude 0 where "
        "the models are not distinguishable. Accuracy gap: the best group minus the worst."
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
    header = ["model", "seeds", "validation worst cell", *_figures(comparison.main).values()]
    note = "* Selected for its method, by the worst cell on validation rows."
    by_class = [entry.label for entry in comparison.selected if entry.validated_by_class]
    if by_class:
        note += f" For want of labels there, the worst class chose {listing(by_class)}."

    rows = []
    for entry in comparison.entries:
        mark = "*" if entry.selected else " "
        row = [entry.label, str(len(entry.runs)), f"{number(entry.validation_worst_cell)} {mark}"]
        row += [
            _mean_and_spread(comparison.estimate(entry), name) for name in _figures(comparison.main)
        ]
        rows.append(row)
    return Table(
        "Every setting: mean ± standard deviation over seeds",
        header,
        rows,
        note=note,
        name="settings",
    )


def _mean_and_spread(estimate: Estimate, name: FigureName) -> str:
    return plus_or_minus(estimate.figures[name], estimate.seed_spread[name])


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
