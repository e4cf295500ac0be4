"""The charts of a report. Each is a function that draws on a `Canvas`."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from aadcache.analysis import frames, probabilities
from aadcache.analysis.comparison import Comparison, Entry
from aadcache.analysis.pooling import group_by
from aadcache.analysis.trends import Trend
from aadcache.metrics.grouping import ACCURACY, Rate
from aadcache.reporting import paper, wording
from aadcache.reporting.render.canvas import MUTED, Canvas, series_name, short
from aadcache.training.methods import DEFAULT_METHOD

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GREY, _LIGHT_GREY = "#aab1bb", "#dde1e7"
_MARKERS = "os^Dv"
_MOST_ROWS = 40
_MOST_GROUPS = 7
_MOST_RATES = 3
_MOST_CALIBRATED_GROUPS = 8
_MOST_CURVES = 14
_MOST_LABELS = 20
_MARGIN_IN_POINTS = 8  # of accuracy, to the left of the rules that matter
_RARE_ERRORS = 1.0
"""A chosen error rate, in percent, below which its axis is logarithmic."""
_WIDEST_ERROR_CHART = 5.0
"""In inches, since the error rates stand beside the answers."""


def caption_of_errors(comparison: Comparison) -> str:
    text = "Dots are error rates. Lines are 95% intervals, in which the true rate likely lies."
    has_rows = comparison.main.rows > 0
    if has_rows.any(axis=1).sum() > _MOST_GROUPS or has_rows.any(axis=0).sum() >= _MOST_RATES:
        text += " It shows the groups and classes that the answers name, and the largest others."
    return text


def errors(comparison: Comparison, canvas: Canvas) -> None:
    """A panel for each kind of mistake, and in it a row for each group."""
    rates, groups = _what_to_show(comparison)
    entries = [comparison.selected_model, *comparison.selected_model.references[:1]]
    height = 0.65 + len(groups) * (0.3 if len(groups) <= 3 else 0.2)  # in inches
    panels = canvas.panels(len(rates), height=height, columns=1)
    canvas.figure.set_figwidth(min(canvas.width, _WIDEST_ERROR_CHART))

    shifts = [0.0] if len(entries) == 1 else [-0.17, 0.17]  # in rows, to keep two models apart
    for axes, rate in zip(panels, rates, strict=True):
        for entry, shift in zip(entries, shifts, strict=True):
            rows = _error_rates(comparison, entry, rate).iloc[groups]
            _draw_dots(axes, rows, shift, entry, entry is entries[0], canvas.colour(entry))
        _label_panel(axes, comparison, groups, rate)

    rights = [min(axes.get_xlim()[1], 102) for axes in panels]  # just past 100%
    for axes, right in zip(panels, rights, strict=True):
        # False matches are far rarer than false non-matches, so each needs a scale of its own.
        right = right if comparison.is_verification else max(rights)
        axes.set_xlim(-0.02 * right, right)
    panels[-1].set_xlabel("How often the model is wrong", color=MUTED)
    canvas.legend(panels[0])


def _what_to_show(comparison: Comparison) -> tuple[list[Rate], list[int]]:
    """The rates and groups to draw: those of the gaps, then the worst cell's, then the largest."""
    main = comparison.main
    # On pairs of people, overall errors only reflect how many pairs of each kind were drawn.
    rates, groups = [] if comparison.is_verification else [ACCURACY], []
    for gap in comparison.gaps:
        if gap.grouping is main:
            rates.append(gap.rate)
            groups += [gap.higher_group, gap.lower_group]
    recall = comparison.estimate(comparison.selected_model).rates.recall
    group, class_ = np.unravel_index(np.nan_to_num(recall, nan=np.inf).argmin(), recall.shape)
    rates += [Rate("recall", one) for one in (int(class_), *_largest_first(main.rows.sum(axis=0)))]
    groups += [int(group), *_largest_first(main.rows.sum(axis=1))]
    return (
        sorted(list(dict.fromkeys(rates))[:_MOST_RATES]),
        sorted(list(dict.fromkeys(groups))[:_MOST_GROUPS]),
    )


def _largest_first(sizes: np.ndarray) -> list[int]:
    """The places of the sizes that are not 0."""
    return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()


def _error_rates(comparison: Comparison, entry: Entry, rate: Rate) -> pd.DataFrame:
    """For each group, the error rate and the two ends of its interval."""
    if rate == ACCURACY:
        return 100 - frames.groups(comparison, [entry])[["accuracy", "high", "low"]]
    cells = frames.cells(comparison, [entry])
    cells = cells[cells["class"] == comparison.main.classes[rate.class_]]
    if rate.kind == "recall":
        return 100 - cells[["recall", "recall_high", "recall_low"]]
    return cells[[rate.kind, f"{rate.kind}_low", f"{rate.kind}_high"]]


def _draw_dots(
    axes: "Axes", rows: pd.DataFrame, shift: float, entry: Entry, is_selected: bool, colour: str
) -> None:
    """The selected model's dots are filled, and its figures stand to the right."""
    values, low, high = rows.to_numpy().T
    axes.errorbar(
        values,
        np.arange(len(rows)) + shift,
        xerr=np.clip([values - low, high - values], 0, None),
        fmt="o",
        markersize=5,
        color=colour,
        markerfacecolor=colour if is_selected else "white",
        linewidth=1.6 if is_selected else 1.1,
        label=short(entry.label, 40),
    )
    for place, value in enumerate(values if is_selected else []):
        text = "too few" if np.isnan(value) else wording.percent(value)
        axes.text(
            1.02, place, text, transform=axes.get_yaxis_transform(), va="center", color=colour
        )


def _label_panel(axes: "Axes", comparison: Comparison, groups: list[int], rate: Rate) -> None:
    title = wording.rows_of(comparison, rate)
    if comparison.is_verification:
        title = wording.mistakes(comparison, rate)
    axes.set_title(short(wording.capitalised(title), 40), loc="left", fontsize="medium", pad=3)
    labels = [short(comparison.main.groups[group], 18) for group in groups]
    axes.set_yticks(range(len(groups)), labels)
    axes.set_ylim(len(groups) - 0.5, -0.5)  # the first group is at the top
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.locator_params(axis="x", nbins=5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_facecolor("#f4f6f9")
    axes.grid(axis="x", color="white", linewidth=1.2)


def error_bars(comparison: Comparison, canvas: Canvas) -> None:
    titles = {"accuracy": "Accuracy (%)", "worst_cell": f"Worst {wording.unit(comparison)} (%)"}
    if comparison.attrs:
        titles["dob"] = "Degree of Bias (bar: chance)"
    _draw_intervals(_coloured_summary(comparison, comparison.best_settings, canvas), titles, canvas)


def ablation(comparison: Comparison, canvas: Canvas) -> None:
    """The paper's Figure 8: our models, then the published figures if there are any."""
    entries = [entry for entry in comparison.best_settings if entry.method in paper.ABLATION]
    summary = _coloured_summary(comparison, entries, canvas)
    if experiment := paper.experiment(comparison):
        for method in paper.ABLATION:
            figures = experiment.accuracy.get(method, {})
            row = {"accuracy": figures.get("overall", np.nan), "dob": figures.get("DoB", np.nan)}
            summary.loc[len(summary)] = {"model": f"{method} (published)", "colour": _GREY, **row}
    titles = {"accuracy": "Accuracy (%)", "dob": "Degree of Bias (bar: chance)"}
    _draw_intervals(summary, titles, canvas)


def trend(comparison: Comparison, found: Trend, canvas: Canvas) -> None:
    """A line for each method. The lines are shifted a little, so that intervals do not overlap."""
    (axes,) = canvas.panels(1, height=2.8)
    count = len(found.series)
    for index, (name, entry_at) in enumerate(found.series.items()):
        shift = 0.2 * (index - (count - 1) / 2) / count
        places = [found.points.index(point) + shift for point in entry_at]
        entries = list(entry_at.values())
        summary = frames.summary(comparison, entries)
        values, low, high = (summary[f"worst_cell{end}"] for end in ("", "_low", "_high"))
        margins = [values - low, high - values]
        style = _style(canvas.colour(entries[0]), index)
        axes.errorbar(places, values, margins, ms=4, elinewidth=0.8, label=short(name, 48), **style)
    axes.set_xticks(range(len(found.points)), found.points)
    axes.set(xlabel=found.axis_name.capitalize(), ylabel="Worst cell (%)")
    axes.grid(axis="y", alpha=0.3)
    canvas.legend(axes)


def trade_off(comparison: Comparison, canvas: Canvas) -> None:
    """Accuracy against the gaps. A losing setting is a small dot in its method's colour."""

    def drawn_as(entry: Entry) -> Entry:
        for one in [] if entry.is_best_setting else comparison.best_settings:
            is_of_method = one.method == entry.method and one.sampling == entry.sampling
            if is_of_method and one.operating_point == entry.operating_point:
                return one
        return entry

    series = group_by(comparison.entries, lambda entry: series_name(drawn_as(entry)))
    panels = canvas.panels(2, height=2.6, sharey=True)
    gaps = {
        "accuracy_gap": "Best minus worst group (points)",
        "equalized_odds_gap": "Equalised-odds gap (points)",
    }
    for axes, (gap, xlabel) in zip(panels, gaps.items(), strict=True):
        for index, entries in enumerate(series):
            summary, model = frames.summary(comparison, entries), drawn_as(entries[0])
            sizes = [45 if entry.is_best_setting else 10 for entry in entries]
            label, style = short(series_name(model)), _style(canvas.colour(model), index)
            axes.scatter(summary[gap], summary["accuracy"], sizes, label=label, alpha=0.8, **style)
        axes.set(xlabel=xlabel, ylabel="Accuracy (%)", xlim=(0, 1.05 * axes.get_xlim()[1]))
    all_are_selected = all(entry.is_best_setting for entry in comparison.entries)
    canvas.legend(panels[0], None if all_are_selected else "large: selected")


def threshold(comparison: Comparison, entries: Sequence[Entry], canvas: Canvas) -> None:
    """Overall accuracy against the worst cell. With two classes, also their error rates."""
    has_two_classes = len(comparison.main.classes) == 2
    panels = canvas.panels(2 if has_two_classes else 1, height=2.8)
    errors, accuracies = panels[0], panels[-1]
    classes = [1 - comparison.class_of_interest, comparison.class_of_interest]
    of_interest, false_alarms = [], []
    for entry in entries:
        found = probabilities.trade_off(comparison, entry)
        rules = [*found.curve, found.chosen]
        _draw_rules(accuracies, [(one.accuracy, one.worst_cell) for one in rules], entry, canvas)
        of_interest += [found.chosen, max(found.curve, key=lambda one: one.worst_cell)]
        if has_two_classes:
            _draw_rules(errors, [one.errors_by_class[classes] for one in rules], entry, canvas)
            false_alarms.append(found.chosen.errors_by_class[classes[0]])

    # Well to the left of the chosen rules and of the best worst cells, all rules are bad.
    left = min(one.accuracy for one in of_interest) - _MARGIN_IN_POINTS
    accuracies.set_xlim(left=left if left > 0 else None)
    ylabel = f"Accuracy in the worst {wording.unit(comparison)} (%)"
    accuracies.set(xlabel="Overall accuracy (%)", ylabel=ylabel, title="Up and right is better")
    if has_two_classes:
        mistakes = [wording.mistakes(comparison, Rate("recall", class_)) for class_ in classes]
        xlabel, ylabel = (f"{wording.capitalised(short(name, 36))} (%)" for name in mistakes)
        errors.set(xlabel=xlabel, ylabel=ylabel, title="Down and left is better")
        if 0 < min(false_alarms) < _RARE_ERRORS:
            errors.set_xscale("log", nonpositive="mask")
            errors.xaxis.set_major_formatter("{x:g}")
    canvas.legend(accuracies, "The dot is the rule in use")


def reliability(comparison: Comparison, entries: Sequence[Entry], canvas: Canvas) -> None:
    """A panel for each of the largest groups, with a curve for each model."""
    main, class_ = comparison.main, comparison.class_of_interest
    curves = {
        (entry, result.group): result.curve
        for entry in entries
        for result in probabilities.by_group(comparison, entry)
        if result.class_ == class_ and result.curve
    }
    by_size = sorted({group for _, group in curves}, key=lambda group: -main.rows[group].sum())
    groups = sorted(by_size[:_MOST_CALIBRATED_GROUPS])
    if not groups:
        return

    columns = max(canvas.panels_in_a_row, 2)
    height = min(0.4 + canvas.width / columns, 2.8)
    panels = canvas.panels(len(groups), height=height, sharey=True, columns=columns)
    for place, (axes, group) in enumerate(zip(panels, groups, strict=True)):
        axes.plot([0, 100], [0, 100], color=MUTED, linewidth=0.7, linestyle=":")
        for entry in entries:
            curve, colour, label = curves[entry, group], canvas.colour(entry), short(entry.label)
            axes.plot(curve.predicted, curve.observed, "o-", ms=3, color=colour, label=label)
        title = f"{short(main.groups[group], 18)}\n{main.rows[group].sum():,} rows"
        axes.set_title(title, fontsize="medium")
        axes.set_xlabel(f"Predicted {short(main.classes[class_], 8)} (%)")
        axes.set_ylabel("Observed (%)" if place % columns == 0 else "")
    canvas.legend(panels[0])


def tsne(comparison: Comparison, canvas: Canvas) -> None:
    """The paper's Figure 6. It shows a model that changes the features, if one was probed."""
    from matplotlib import colormaps

    def priority(entry: Entry) -> tuple[bool, ...]:
        changes_features = comparison.probes[entry].before != comparison.probes[entry].after
        return changes_features, entry is comparison.selected_model, entry.method == DEFAULT_METHOD

    entry = max(comparison.probes, key=priority)
    probe = comparison.probes[entry]
    if not probe.before.tsne or not probe.after.tsne:
        return
    target, attr, *_ = probe.labels
    views = [
        ("Features", probe.before, attr),
        (f"After {entry.label}", probe.after, attr),
        (f"After {entry.label}", probe.after, target),
    ]
    # Groups and classes get a palette of their own, so that they do not look like models.
    colours = colormaps["tab20b"](np.arange(20).reshape(5, 4).T.ravel())  # 5 hues, in 4 shades
    for axes, (title, view, column) in zip(canvas.panels(3, height=3.0), views, strict=True):
        points, labels = np.array(view.tsne), np.array(probe.labels[column])
        first_style = 2 if column == target else 0  # so that classes do not look like groups
        for index, name in enumerate(np.unique(labels)[:_MOST_LABELS], start=first_style):
            x, y = points[labels == name].T
            style = _style(colours[index % len(colours)], index)
            axes.scatter(x, y, s=7, linewidths=0, label=short(name), **style)
        axes.set(title=short(f"{title}, by {column}", 44), xticks=[], yticks=[])
        axes.legend(
            ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0), markerscale=2, columnspacing=0.5
        )


def curves(comparison: Comparison, canvas: Canvas) -> None:
    """A panel for each loss, with a curve for each model that has that loss."""
    entries = [entry for entry in comparison.models if entry.run.record.curves][:_MOST_CURVES]
    names = dict.fromkeys(name for entry in entries for name in entry.run.record.curves)
    panels = dict(zip(names, canvas.panels(len(names), height=2.4), strict=True))
    for index, entry in enumerate(entries):
        style = _style(canvas.colour(entry), index)
        for name in entry.run.record.curves:
            losses = np.mean([run.record.curves[name] for run in entry.runs], axis=0)
            epochs = np.arange(len(losses)) + 1
            panels[name].plot(epochs, losses, ms=3, label=short(entry.label), **style)
    for name, axes in panels.items():
        title = f"{name.capitalize()} cross-entropy"
        axes.set(title=title, xlabel="Epoch, or tenth", ylim=(0, None))
        axes.locator_params(axis="x", integer=True)
    canvas.legend(panels["main"])


def _coloured_summary(
    comparison: Comparison, entries: Sequence[Entry], canvas: Canvas
) -> pd.DataFrame:
    entries = entries[:_MOST_ROWS]
    return frames.summary(comparison, entries).assign(colour=list(map(canvas.colour, entries)))


def _draw_intervals(summary: pd.DataFrame, titles: dict[str, str], canvas: Canvas) -> None:
    """A panel for each figure, and in it a dot and its interval for each model."""
    places, colours = np.arange(len(summary)), list(summary["colour"])
    panels = canvas.panels(len(titles), height=0.7 + 0.3 * len(summary), sharey=True)
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        axes.hlines(places, summary[f"{name}_low"], summary[f"{name}_high"], colours)
        axes.scatter(summary[name], places, s=25, c=colours, zorder=2)
        if name == "dob":
            axes.barh(places, summary["noise_floor_95"], color=_LIGHT_GREY)
        axes.set_title(title)
        axes.grid(axis="x", alpha=0.3)
    letters = int(5 * canvas.width) + 4  # about a third of the width
    labels = [textwrap.fill(short(label, 2 * letters), letters) for label in summary["model"]]
    panels[0].set_yticks(places, labels)
    panels[0].set_ylim(len(summary) - 0.4, -0.6)  # the first model is at the top


def _draw_rules(axes: "Axes", points: Sequence[Any], entry: Entry, canvas: Canvas) -> None:
    """The last point is the rule in use. It is marked, and is no part of the line."""
    across, up = np.transpose(points)
    colour = canvas.colour(entry)
    axes.plot(across[:-1], up[:-1], color=colour, linewidth=1.4, label=short(entry.label))
    axes.plot(across[-1], up[-1], "o", color=colour, ms=8, markeredgecolor="white", zorder=3)
    axes.grid(visible=True, alpha=0.3)


def _style(colour: Any, index: int) -> dict[str, Any]:
    """The colour and marker of a series."""
    return {"color": colour, "marker": _MARKERS[index % len(_MARKERS)]}
