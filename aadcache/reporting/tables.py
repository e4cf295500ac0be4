"""The tables of a report. Most of their figures come from the DataFrames of `analysis.frames`."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import pandas as pd

from aadcache.analysis import findings, frames
from aadcache.analysis.comparison import NO_ATTRIBUTE, Comparison, Entry
from aadcache.analysis.gate import Outcome
from aadcache.analysis.pooling import group_by, setting_of
from aadcache.analysis.trends import BackboneComparison, Trend
from aadcache.errors import listing
from aadcache.metrics.figures import HIGHER_IS_BETTER, FigureName
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.verdicts import METRICS, ONE_SEED, UNDECIDED
from aadcache.protocol.fates import Fate
from aadcache.reporting import paper
from aadcache.reporting.cautions import small_cells
from aadcache.reporting.render.blocks import Best, Table
from aadcache.reporting.wording import FIGURE_WORDS, UNDEFINED, number, plus_or_minus, ranged

_MOST_GROUP_COLUMNS = 8


def accuracy(
    comparison: Comparison, *, published: bool = False, most_groups: int = _MOST_GROUP_COLUMNS
) -> Table:
    """The paper's Tables 2 and 3, with the figures that they lack."""
    header, rows = _of_models(comparison, most_groups, lambda mean, _: number(mean, 2))
    note, legend = small_cells(comparison.main), ""
    if published and (experiment := paper.experiment(comparison)):
        for method in paper.methods_in(comparison):
            figures = experiment.accuracy.get(method, {})
            texts = [number(figures.get(heading), 2) for heading in header[1:]]
            rows.append([f"{method} (published)", *texts])
        note += f" Published: {paper.CITATION}, Table {experiment.table}. n/a: not available."
    if comparison.attrs:
        legend = " ".join(figure.legend for figure in FIGURE_WORDS.values() if figure.legend)
        legend += " For the Degree of Bias and the gaps, lower is better."
    title = f"Accuracy across {comparison.main.name} (%)"
    return Table(title, header, rows, note=note.strip(), legend=legend, name="accuracy")


def over_seeds(comparison: Comparison) -> Table:
    """The table of accuracies as papers print it."""
    header, rows = _of_models(comparison, _MOST_GROUP_COLUMNS, plus_or_minus)
    counts = sorted({len(entry.predictions) for entry in comparison.best_settings})
    several = " or ".join(str(count) for count in counts if count > 1)
    note = f"Over {several} seeds, which are repeats of the training."
    if 1 in counts:
        note += " A model without ± was trained once."
    if comparison.attrs:
        note += " DoB: Degree of Bias. EO: equalised odds. DP: demographic parity."
    title = "Accuracy and gaps (%): mean ± standard deviation over seeds"
    return Table(title, header, rows, note=note, name="results")


def intervals(comparison: Comparison, grouping: Grouping) -> Table:
    summary = frames.summary(comparison, grouping=grouping)
    columns = {"model": list(map(_marked_label, comparison.best_settings))}
    note = ""
    for name, heading in _headings(grouping).items():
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
    """A row for each model and requirement. The report's opening says why one is not met."""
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
        models = [one.model, one.against] if one.metric == METRICS[0] else ["", ""]  # named once
        metric = one.metric.replace("equalized_", "equalised-").replace("_", " ")
        metric += " *" if one.left_out else ""
        verdict = f"{one.verdict} ({one.note})" if one.note else one.verdict
        rows.append([*models, metric, verdict, ranged(one.difference, one.low, one.high, "+")])
    header = ["model", "against", "metric", "verdict", "difference"]
    note = "Accuracy gap: the best group minus the worst. " + _on_verdicts(frame)
    return Table("Paired differences", header, rows, labels=4, note=note)


def backbones(compared: BackboneComparison) -> Table:
    rows = []
    for result in compared.results:
        row = [result.model, str(result.source)]
        for metric in ("accuracy", "worst_cell"):
            row += [number(result.estimate.figures[metric]), ""]
            if one := result.verdicts.get(metric):
                word = "unclear" if one.verdict == UNDECIDED else one.verdict
                mark = "*" if one.left_out else ""
                row[-1] = f"{word}{mark} {ranged(one.difference, one.low, one.high, '+')}"
        rows.append(row)
    header = ["model", "features", "overall", "against the first"]
    header += ["worst cell", "against the first"]
    note = (
        "Each model is paired with the same method on the first features, on the same test rows. "
        "The JSON has the verdicts on the gaps too. Unclear: not distinguishable. "
    )
    note += _on_verdicts(pd.DataFrame(compared.records()).dropna(subset="against"))
    return Table("Each method on each backbone (%)", header, rows, labels=2, note=note)


def settings(comparison: Comparison) -> Table:
    """Every setting, with the spread over its seeds."""
    summary = frames.summary(comparison, comparison.stored)
    marks = summary["put_forward"].map({True: "* ", False: ""})
    columns = {
        "model": list(map(_marked_label, comparison.stored)),
        "seeds": list(map(str, summary["seeds"])),
        "validation worst cell": list(marks + summary["validation_worst_cell"].map(number)),
    }
    for name, heading in _headings(comparison.main).items():
        columns[heading] = list(map(plus_or_minus, summary[name], summary[f"{name}_seed_sd"]))
    note = "* Selected for its method, by the worst cell on validation rows."
    if by_class := [entry.label for entry in comparison.best_settings if entry.validated_by_class]:
        note += f" For want of labels there, the worst class chose {listing(by_class)}."
    title = "Every setting: mean ± standard deviation over seeds"
    return Table.of_columns(title, columns, note=note, name="settings")


def splits(family: Sequence[Comparison]) -> Table:
    """The range of each figure, for the settings that were fitted on several splits."""
    summary = pd.concat([frames.summary(one, one.stored) for one in family])
    setting = [str(setting_of(entry.run)) for one in family for entry in one.stored]
    headings = _headings(family[0].main)
    rows = []
    for _, of_setting in summary.groupby(np.array(setting), sort=False):
        if len(of_setting) > 1:
            values = of_setting[list(headings)].to_numpy()
            ranges = [f"{number(np.min(one))} to {number(np.max(one))}" for one in values.T]
            rows.append([max(of_setting["model"], key=len), str(len(of_setting)), *ranges])
    header = ["model", "splits", *headings.values()]
    note = "Splits share rows, so they are not independent and are not averaged."
    return Table("Lowest to highest over splits", header, rows, note=note)


def trend(comparison: Comparison, found: Trend) -> Table:
    rows = []
    for name, entry_at in found.series.items():
        texts = _with_intervals(frames.summary(comparison, list(entry_at.values())), "worst_cell")
        text_at = dict(zip(entry_at, texts, strict=True))
        rows.append([name, *(text_at.get(point, "") for point in found.points)])
    header = ["model", *(f"{found.axis}={point}" for point in found.points)]
    return Table(f"Worst cell against {found.axis_name}, with 95% intervals", header, rows)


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
    false_matches = _with_intervals(genuine, "false_positive_rate")
    misses = 100 - genuine[["recall", "recall_high", "recall_low"]].to_numpy()
    columns = [genuine["model"], genuine["group"], map(_count, others["rows"]), false_matches]
    columns += [map(_count, genuine["rows"]), (ranged(*one) for one in misses)]
    header = ["model", main.name, "pairs of two people", "false matches"]
    header += ["pairs of one person", "false non-matches"]
    title = "False-match and false-non-match rates (%), with 95% intervals"
    return Table(title, header, list(zip(*columns, strict=True)), labels=2, name="match errors")


def confusion(comparison: Comparison, entries: Sequence[Entry]) -> Table:
    """The paper's Table 4."""
    main, frame = comparison.main, frames.confusion(comparison, entries)
    rows = [[*labels, *map(number, shares)] for labels, shares in frame.iterrows()]
    if experiment := paper.experiment(comparison):
        methods = paper.methods_in(comparison)
        for method, group, truth in product(methods, main.groups, main.classes):
            recalls = experiment.recall.get((method, group), {})
            if truth in recalls:
                shares = dict.fromkeys(recalls, 100 - recalls[truth]) | {truth: recalls[truth]}
                texts = [number(shares.get(name), 2) for name in main.classes]
                rows.append([f"{method} (published)", group, truth, *texts])
    header = ["model", main.name, "truth", *(f"predicted {name}" for name in main.classes)]
    title = "Confusion matrices by group (% of each row)"
    return Table(title, header, rows, labels=3, name="confusion")


def bands(comparison: Comparison, entry: Entry) -> Table:
    found, by = comparison.bands[entry], comparison.by_name
    rows = []
    for one in found.gaps:
        best = [_count(one.best_rows), number(one.best_accuracy)]
        worst = [_count(one.worst_rows), number(one.worst_accuracy)]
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
    records = frames.probes(comparison).drop(columns="rows").to_numpy()
    rows = [[model, attr, *(number(auc, 2) for auc in aucs)] for model, attr, *aucs in records]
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
        [model, group, class_, _count(size), *map(number, figures)]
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
    """A row for each group, and a column for each fate: scored, or a reason why not."""
    frame = frames.ledger(comparison)
    counts = frame.pivot_table("rows", "group", "fate", aggfunc="sum", fill_value=0)
    fates = [str(fate) for fate in reversed(Fate) if fate in counts]
    unnamed = "(not known)" if comparison.attrs else "all"
    rows = [[group or unnamed, *map(_count, row)] for group, row in counts[fates].iterrows()]
    return Table("What became of every row", [comparison.main.name, *fates], rows, name="ledger")


def _headings(grouping: Grouping) -> dict[FigureName, str]:
    """The figures that have a column. Without an attribute there are no gaps to show."""
    if grouping.name == NO_ATTRIBUTE:
        return {"accuracy": "overall", "worst_cell": "worst class"}
    return {name: figure.heading for name, figure in FIGURE_WORDS.items() if figure.heading}


def _marked_label(entry: Entry) -> str:
    return f"{entry.label} (did not learn)" if findings.did_not_learn(entry) else entry.label


def _count(rows: int) -> str:
    return f"{rows:,}"


def _with_intervals(frame: pd.DataFrame, name: FigureName) -> list[str]:
    return list(map(ranged, frame[name], frame[f"{name}_low"], frame[f"{name}_high"]))


def _on_verdicts(tests: pd.DataFrame) -> str:
    note = (
        "The 95% intervals count test subjects and seeds. The verdicts are also corrected for the "
        f"{len(tests)} comparisons (Holm's method), so an interval can exclude 0 where "
        "the models are not distinguishable."
    )
    if (tests["note"] == ONE_SEED).any():
        note += " One seed: about these trained models only. Use --seeds 5 to judge methods."
    if left_out := dict.fromkeys(f"({name})" for names in tests["left_out"] for name in names):
        note += " * Among the larger groups or cells only."
        note += f" These are too small to prove it: {listing(left_out, 6)}."
    return note


def _of_models(
    comparison: Comparison, most_groups: int, text_of: Callable[[float, float], str]
) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each model: the groups' accuracies if they fit, then the figures.

    `text_of` is given a mean and its standard deviation over seeds.
    """
    groups, headings = comparison.main.groups, _headings(comparison.main)
    groups = groups if comparison.attrs and len(groups) <= most_groups else []
    summary, by_group = frames.summary(comparison), frames.groups(comparison)

    def values(suffix: str) -> np.ndarray:
        accuracies = by_group["accuracy" + suffix].to_numpy().reshape(len(summary), -1)
        figures = summary[[name + suffix for name in headings]]
        return np.column_stack([accuracies[:, : len(groups)], figures])

    means, spreads = values(""), values("_seed_sd")
    texts = [list(map(text_of, *row)) for row in zip(means, spreads, strict=True)]
    signs = [1] * len(groups) + [1 if name in HIGHER_IS_BETTER else -1 for name in headings]
    _mark_best(texts, means * signs, comparison.best_settings)
    rows = [
        [_marked_label(one), *row] for one, row in zip(comparison.best_settings, texts, strict=True)
    ]
    return ["model", *groups, *headings.values()], rows


def _mark_best(texts: list[list[str]], merits: np.ndarray, entries: Sequence[Entry]) -> None:
    """Mark each column's best figure, and those that are printed the same.

    Models are rivals only under one skew and one number of labels. One that always predicts the
    same class has no gaps, and one that did not learn has them by luck, so neither is a rival.
    """
    rivals = [one for one in entries if not (one.has_constant_seed or findings.did_not_learn(one))]
    for same_skew_and_labels in group_by(rivals, lambda entry: entry.condition):
        rows = [entries.index(entry) for entry in same_skew_and_labels]
        for column in range(merits.shape[1]) if len(rows) > 1 else []:
            printed = [texts[row][column].split()[0] for row in rows]
            best = printed[np.nan_to_num(merits[rows, column], nan=-np.inf).argmax()]
            for row, mean in zip(rows, printed, strict=True):
                if mean == best != UNDEFINED:
                    texts[row][column] = Best(texts[row][column])


def _side_by_side(frame: pd.DataFrame, keys: list[str], texts: Sequence[str]) -> list[list[str]]:
    """Table rows with a column for each model. The frame and `texts` go model after model."""
    of_first_model = frame[frame["model"] == frame["model"].iloc[0]]
    count = len(of_first_model)
    return [
        [*labels, _count(size), *texts[place::count]]
        for place, (*labels, size) in enumerate(of_first_model[[*keys, "rows"]].to_numpy())
    ]
