"""The charts of a model's probabilities: how true they are, and what a threshold can trade."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from aadcache.analysis import calibration, thresholds
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.metrics.grouping import Rate
from aadcache.reporting import wording
from aadcache.reporting.charts.canvas import MUTED, Canvas, short
from aadcache.reporting.charts.palette import Palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 8
_MARGIN = 8
"""In points of accuracy."""
_RARE_ERRORS = 1.0
"""A chosen error rate, in percent, below which its axis is logarithmic."""


def reliability(
    comparison: Comparison, entries: Sequence[Entry], palette: Palette, canvas: Canvas
) -> "Figure | None":
    """A panel for each of the largest groups, with a curve for each model."""
    main, class_ = comparison.main, comparison.class_of_interest
    curves = {
        (entry, result.group): result.curve
        for entry in entries
        for result in calibration.by_group(comparison, entry)
        if result.class_ == class_ and result.curve
    }
    by_size = sorted({group for _, group in curves}, key=lambda group: -main.rows[group].sum())
    groups = sorted(by_size[:_MOST_PANELS])
    if not groups:
        return None

    columns = max(canvas.panels_in_a_row, 2)
    height = min(0.4 + canvas.width / columns, 2.8)
    figure, panels = canvas.panels(len(groups), height=height, sharey=True, columns=columns)
    for place, (axes, group) in enumerate(zip(panels, groups, strict=True)):
        axes.plot([0, 100], [0, 100], color=MUTED, linewidth=0.7, linestyle=":")
        for entry in entries:
            curve, colour, label = curves[entry, group], palette.colour(entry), short(entry.label)
            axes.plot(curve.predicted, curve.observed, "o-", ms=3, color=colour, label=label)
        title = f"{short(main.groups[group], 18)}\n{main.rows[group].sum():,} rows"
        axes.set_title(title, fontsize="medium")
        axes.set_xlabel(f"Predicted {short(main.classes[class_], 8)} (%)")
        axes.set_ylabel("Observed (%)" if place % columns == 0 else "")
    canvas.legend(panels[0])
    return figure


def threshold(
    comparison: Comparison, entries: Sequence[Entry], palette: Palette, canvas: Canvas
) -> "Figure":
    """Overall accuracy against the worst cell. With two classes, also their error rates."""
    has_two_classes = len(comparison.main.classes) == 2
    figure, panels = canvas.panels(2 if has_two_classes else 1, height=2.8)
    trade_offs = {entry: thresholds.trade_off(comparison, entry) for entry in entries}

    for entry, trade_off in trade_offs.items():
        points = [*trade_off.curve, trade_off.chosen]
        accuracies = [point.accuracy for point in points]
        worst_cells = [point.worst_cell for point in points]
        _draw_curve(panels[-1], accuracies, worst_cells, palette.colour(entry), short(entry.label))
    panels[-1].set_xlim(left=_least_accuracy_of_interest(trade_offs.values()))
    panels[-1].set_xlabel("Overall accuracy (%)")
    panels[-1].set_ylabel(f"Accuracy in the worst {wording.unit(comparison)} (%)")
    panels[-1].set_title("Up and right is better")
    if has_two_classes:
        _draw_errors(panels[0], comparison, trade_offs, palette)
    canvas.legend(panels[-1], "The dot is the rule in use")
    return figure


def _least_accuracy_of_interest(trade_offs: Iterable[thresholds.TradeOff]) -> float | None:
    """Well to the left of the chosen rules and of the best worst cells, all rules are bad."""
    accuracies = []
    for trade_off in trade_offs:
        fairest = max(trade_off.curve, key=lambda point: point.worst_cell)
        accuracies += [fairest.accuracy, trade_off.chosen.accuracy]
    least = min(accuracies) - _MARGIN
    return least if least > 0 else None


def _draw_errors(
    axes: "Axes",
    comparison: Comparison,
    trade_offs: dict[Entry, thresholds.TradeOff],
    palette: Palette,
) -> None:
    positive = comparison.class_of_interest
    negative = 1 - positive
    for entry, trade_off in trade_offs.items():
        points = [*trade_off.curve, trade_off.chosen]
        false_alarms = [point.errors_by_class[negative] for point in points]
        misses = [point.errors_by_class[positive] for point in points]
        _draw_curve(axes, false_alarms, misses, palette.colour(entry), None)

    chosen = [trade_off.chosen.errors_by_class[negative] for trade_off in trade_offs.values()]
    if 0 < min(chosen) < _RARE_ERRORS:
        axes.set_xscale("log", nonpositive="mask")
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(_axis_label(comparison, negative))
    axes.set_ylabel(_axis_label(comparison, positive))
    axes.set_title("Down and left is better")


def _axis_label(comparison: Comparison, class_: int) -> str:
    mistakes = short(wording.mistakes(comparison, Rate("recall", class_)), 36)
    return f"{wording.capitalised(mistakes)} (%)"


def _draw_curve(
    axes: "Axes", across: Sequence[float], up: Sequence[float], colour: str, label: str | None
) -> None:
    """The last point is the rule in use. It is marked, and is no part of the line."""
    axes.plot(across[:-1], up[:-1], color=colour, linewidth=1.4, label=label)
    axes.plot(across[-1], up[-1], "o", color=colour, ms=8, markeredgecolor="white", zorder=3)
    axes.grid(visible=True, alpha=0.3)
