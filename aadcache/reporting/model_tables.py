"""The tables that have a row for each model. Each is a view of the frames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from aadcache.analysis import findings, frames
from aadcache.analysis.backbones import BackboneComparison
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.gate import Outcome
from aadcache.analysis.groupings import NO_ATTRIBUTE
from aadcache.analysis.pooling import group_by, setting_of
from aadcache.analysis.trends import Trend
from aadcache.errors import listing
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.rates import HIGHER_IS_BETTER, FigureName
from aadcache.metrics.verdicts import METRICS, ONE_SEED
from aadcache.reporting import paper
from aadcache.reporting.blocks import Best, Table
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
_MOST_GROUP_COLUMNS = 8
_MOST_GROUP_COLUMNS_AFTER_A_FIT = 3


def accuracy(comparison: Comparison, *, published: bool = False, bare: bool = False) -> Table:
    """The paper's Tables 2 and 3, with the figures that they lack. `bare` is for a fit's end."""
    main = comparison.main
    groups = _group_columns(comparison, _MOST_GROUP_COLUMNS_AFTER_A_FIT if bare else None)
    means, _ = _by_model(comparison, groups)
    header = ["model", *groups, *_figures(main).values()]
    labels = map(_marked_label, comparison.selected)
    rows = [
        [label, *(number(one, 2) for one in row)] for label, row in zip(labels, means, strict=True)
    ]
    title = f"Accuracy across {main.name} (%)"
    if bare:
        return Table(title, header, rows)

    note = small_cells(main)
    if experiment := paper.experiment(comparison) if published else None:
        for method in paper.methods_in(comparison):
            figures = experiment.accuracy_of(method)
            values = [*map(figures.by_group.get, groups), figures.overall, figures.dob]
            row = [f"{method} (published)", *(number(value, 2) for value in values)]
            rows.append(row + [UNDEFINED] * (len(header) - len(row)))
        note += f" Published: {paper.CITATION}, Table {experiment.table}. n/a: not available."
    legend = _LEGEND if comparison.attrs else ""
    for place, column in _best_cells(comparison, means, digits=2):
        rows[place][column] = Best(rows[place][column])
    return Table(title, header, rows, note=note.strip(), legend=legend, name="accuracy")


def over_seeds(comparison: Comparison) -> Table:
    """The table of accuracies as papers print it."""
    groups = _group_columns(comparison)
    means, spreads = _by_model(comparison, groups)
    rows = [
        [_marked_label(entry), *map(plus_or_minus, mean, spread)]
        for entry, mean, spread in zip(comparison.selected, means, spreads, strict=True)
    ]
    counts = sorted({len(entry.predictions) for entry in comparison.selected})
    several = " or ".join(str(count) for count in counts if count > 1)
    note = f"Over {several} seeds, which are repeats of the training."
    if 1 in counts:
        note += " A model without ± was trained once."
    if comparison.attrs:
        note += " DoB: Degree of Bias. EO: equalised odds. DP: demographic parity."
    title = "Accuracy and gaps (%): mean ± standard deviation over seeds"
    header = ["model", *groups, *_figures(comparison.main).values()]
    for place, column in _best_cells(comparison, means, digits=1):
        rows[place][column] = Best(rows[place][column])
    return Table(title, header, rows, note=note, name="results")


def intervals(comparison: Comparison, grouping: Grouping) -> Table:
    summary = frames.summary(comparison, grouping=grouping)
    columns = {"model": list(map(_marked_label, comparison.selected))}
    note = ""
    for name, heading in _figures(grouping).items():
        columns[heading] = _with_intervals(summary, name)
        if name == "dob":
            floors = zip(summary["noise_floor_mean"], summary["noise_floor_95"], strict=True)
            columns["noise floor"] = [f"{number(mean)} / {number(high)}" for mean, high in floors]
            note = (
                "Noise floor: the mean / 95th percentile of the Degree of Bias that chance alone "
                "would give, if all groups were equally accurate. "
            )
    if grouping is not comparison.main:  # the main one's are named under the accuracy table
        note += small_cells(grouping)
    title = f"Across {grouping.name}, with 95% intervals over test subjects"
    return Table.of_columns(title, columns, note=note.strip(), name=f"intervals {grouping.name}")


def requirements(outcomes: Sequence[Outcome]) -> Table:
    """What else holds a requirement back is in the opening."""
    has_splits = len({outcome.comparison for outcome in outcomes}) > 1
    rows = []
    for one in outcomes:
        split = f", split {one.entry.run.task.split_seed}" if has_splits else ""
        figure = ranged(one.value, one.low, one.high)
        more = f"{one.more_subjects:,}" if one.more_subjects else ""
        rows.append([one.entry.label + split, one.requirement.text, one.status, figure, more])
    header = ["model", "requirement", "result", "measured", "more subjects needed"]
    note = "A requirement is met only if its whole 95% interval meets it, on complete evidence."
    return Table("Requirements", header, rows, labels=3, note=note)


def verdicts(comparison: Comparison) -> Table:
    frame = frames.verdicts(comparison)
    rows = []
    for one in frame.itertuples():
        models = [one.model, one.against] if one.metric == METRICS[0] else ["", ""]
        metric = _METRIC_NAMES[one.metric] + (" *" if one.left_out else "")
        verdict = f"{one.verdict} ({one.note})" if one.note else one.verdict
        rows.append([*models, metric, verdict, ranged(one.difference, one.low, one.high, "+")])

    notes = [
        "The 95% intervals count test subjects and seeds. The verdicts are also corrected for the "
        f"{len(frame)} comparisons (Holm's method), so an interval can exclude 0 where "
        "the models are not distinguishable. Accuracy gap: the best group minus the worst."
    ]
    if (frame["note"] == ONE_SEED).any():
        notes.append("One seed: about these trained models only. Use --seeds 5 to judge methods.")
    if left_out := dict.fromkeys(f"({name})" for names in frame["left_out"] for name in names):
        notes.append(
            "* Among the larger groups or cells only. These are too small to prove it: "
            f"{listing(left_out, 6)}."
        )
    header = ["model", "against", "metric", "verdict", "difference"]
    return Table("Paired differences", header, rows, labels=4, note=" ".join(notes))


def settings(comparison: Comparison) -> Table:
    """Every setting, with the spread over its seeds."""
    summary = frames.summary(comparison, comparison.stored)
    marks = summary["put_forward"].map({True: " *", False: "  "})
    columns = {
        "model": list(map(_marked_label, comparison.stored)),
        "seeds": list(map(str, summary["seeds"])),
        "validation worst cell": list(summary["validation_worst_cell"].map(number) + marks),
    }
    for name, heading in _figures(comparison.main).items():
        columns[heading] = list(map(plus_or_minus, summary[name], summary[f"{name}_seed_sd"]))
    note = "* Selected for its method, by the worst cell on validation rows."
    if by_class := [entry.label for entry in comparison.selected if entry.validated_by_class]:
        note += f" For want of labels there, the worst class chose {listing(by_class)}."
    title = "Every setting: mean ± standard deviation over seeds"
    return Table.of_columns(title, columns, note=note, name="settings")


def splits(family: Sequence[Comparison]) -> Table:
    """The range of each figure, for the settings that were fitted on several splits."""
    summary = pd.concat([frames.summary(one, one.stored) for one in family])
    setting = [str(setting_of(entry.run)) for one in family for entry in one.stored]
    figures = _figures(family[0].main)
    rows = []
    for _, of_setting in summary.groupby(np.array(setting), sort=False):
        if len(of_setting) > 1:
            values = of_setting[list(figures)].to_numpy()
            ranges = [f"{number(np.min(one))} to {number(np.max(one))}" for one in values.T]
            rows.append([max(of_setting["model"], key=len), str(len(of_setting)), *ranges])
    note = "Splits share rows, so they are not independent and are not averaged."
    return Table(
        "Lowest to highest over splits", ["model", "splits", *figures.values()], rows, note=note
    )


def trend(comparison: Comparison, found: Trend) -> Table:
    rows = []
    for name, entry_at in found.series.items():
        texts = _with_intervals(frames.summary(comparison, list(entry_at.values())), "worst_cell")
        text_at = dict(zip(entry_at, texts, strict=True))
        rows.append([name, *(text_at.get(point, "") for point in found.points)])
    header = ["model", *(f"{found.axis}={point}" for point in found.points)]
    return Table(f"Worst cell against {found.axis_name}, with 95% intervals", header, rows)


def backbones(compared: BackboneComparison) -> Table:
    frame = pd.DataFrame(compared.records())
    rows = []
    by_result = frame.groupby(["model", "cache", "layer"], sort=False)
    for result, (_, results) in zip(compared.results, by_result, strict=True):
        row = [result.model, str(result.source)]
        for one in results[results["metric"].isin(["accuracy", "worst_cell"])].itertuples():
            row += [number(one.value), ""]
            if not pd.isna(one.against):
                word = one.verdict if one.verdict in ("better", "worse") else "unclear"
                mark = "*" if one.left_out else ""
                row[-1] = f"{word}{mark} {ranged(one.difference, one.low, one.high, '+')}"
        rows.append(row)

    tested = frame.dropna(subset="against")
    notes = [
        "Each model is paired with the same method on the first features, on the same test rows. "
        f"The verdicts are corrected for {len(tested)} comparisons (Holm), which the JSON lists. "
        "Unclear: not distinguishable."
    ]
    if any(tested["left_out"]):
        notes.append("* Among the larger cells only.")
    if (tested["note"] == ONE_SEED).any():
        notes.append("With one seed, a verdict is about the trained models only.")
    header = [
        "model",
        "features",
        "overall",
        "against the first",
        "worst cell",
        "against the first",
    ]
    return Table("Each method on each backbone (%)", header, rows, labels=2, note=" ".join(notes))


def _figures(grouping: Grouping) -> dict[FigureName, str]:
    """Without an attribute there are no gaps to show."""
    if grouping.name == NO_ATTRIBUTE:
        return {"accuracy": "overall", "worst_cell": "worst class"}
    return _FIGURES


def _marked_label(entry: Entry) -> str:
    return f"{entry.label} (did not learn)" if findings.did_not_learn(entry) else entry.label


def _with_intervals(summary: pd.DataFrame, name: FigureName) -> list[str]:
    return list(map(ranged, summary[name], summary[f"{name}_low"], summary[f"{name}_high"]))


def _group_columns(comparison: Comparison, most: int | None = None) -> Sequence[str]:
    groups = comparison.main.groups
    return groups if comparison.attrs and len(groups) <= (most or _MOST_GROUP_COLUMNS) else []


def _by_model(comparison: Comparison, groups: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The means and the spreads over seeds, of these groups and then of the figures."""
    summary, of_groups = frames.summary(comparison), frames.groups(comparison)

    def table(suffix: str) -> np.ndarray:
        accuracies = of_groups[f"accuracy{suffix}"].to_numpy().reshape(len(summary), -1)
        figures = summary[[name + suffix for name in _figures(comparison.main)]]
        return np.column_stack([accuracies[:, : len(groups)], figures])

    return table(""), table("_seed_sd")


def _best_cells(
    comparison: Comparison, means: np.ndarray, digits: int
) -> frozenset[tuple[int, int]]:
    """The cells that hold their column's best figure, as it is printed.

    Models are rivals only under one skew and one number of labels. One that always predicts the
    same class has no gaps, and one that did not learn has them by luck, so neither is a rival.
    """
    signs = [1 if name in HIGHER_IS_BETTER else -1 for name in _figures(comparison.main)]
    merits = means * ([1] * (means.shape[1] - len(signs)) + signs)
    entries = comparison.selected
    rivals = [
        one for one in entries if not one.has_constant_seed and not findings.did_not_learn(one)
    ]

    cells = set()
    for same_condition in group_by(rivals, lambda entry: entry.condition):
        rows = [entries.index(entry) for entry in same_condition]
        for column in range(means.shape[1]) if len(rows) > 1 else []:
            best = number(abs(np.fmax.reduce(merits[rows, column])), digits)
            printed = {row: number(means[row, column], digits) for row in rows}
            cells |= {(row, column + 1) for row in rows if printed[row] == best != UNDEFINED}
    return frozenset(cells)
