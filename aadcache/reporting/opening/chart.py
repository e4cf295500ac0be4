"""The chart beside the answers: each group's error rates, with intervals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from aadcache.analysis import error_rates
from aadcache.analysis.comparison import Comparison
from aadcache.metrics.grouping import ACCURACY, Rate
from aadcache.reporting.drawing import MUTED, short, styled
from aadcache.reporting.numbers import percent
from aadcache.reporting.opening import names
from aadcache.reporting.opening.chart_contents import ChartContents
from aadcache.reporting.palette import Palette

_WIDTH = 5.0
_HEIGHT_OF_TITLE = 0.36
_HEIGHT_OF_LEGEND_AND_AXIS = 0.75
_MOST_ROOMY_ROWS = 9


@styled
def error_rates_by_group(
    comparison: Comparison, contents: ChartContents, palette: Palette
) -> Figure:
    """A panel for each kind of mistake, and in it a row for each group."""
    panels, rows = len(contents.rates), len(contents.rates) * len(contents.groups)
    height_of_row = 0.36 if rows <= _MOST_ROOMY_ROWS else 0.19
    height = _HEIGHT_OF_LEGEND_AND_AXIS + panels * _HEIGHT_OF_TITLE + rows * height_of_row
    figure = Figure((_WIDTH, height), layout="constrained")
    # False matches are far rarer than false non-matches, so each needs a scale of its own.
    grid = figure.subplots(panels, sharex=comparison.match_class is None, squeeze=False)[:, 0]

    for axes, rate in zip(grid, contents.rates, strict=True):
        _draw_rate(axes, comparison, contents, rate, palette)
        _label_panel(axes, comparison, contents.groups, rate)
    for axes in grid:
        _, right = axes.get_xlim()
        axes.set_xlim(-0.02 * right, min(right, 102))
    grid[-1].set_xlabel("How often the model is wrong (further left is better)", color=MUTED)
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper left", ncols=2)
    return figure


def _draw_rate(
    axes: Axes, comparison: Comparison, contents: ChartContents, rate: Rate, palette: Palette
) -> None:
    """The lead model's dots are filled, and its figures stand to the right."""
    shifts = [0.0] if len(contents.entries) == 1 else [-0.17, 0.17]
    for entry, shift in zip(contents.entries, shifts, strict=True):
        of_all_groups = error_rates.in_each_group(comparison.estimate(entry), rate)
        errors = [of_all_groups[group] for group in contents.groups]
        values, low, high = np.array([(one.value, one.low, one.high) for one in errors]).T
        colour, is_lead = palette.colour(entry), entry is comparison.lead
        axes.errorbar(
            values,
            np.arange(len(errors)) + shift,
            xerr=np.clip([values - low, high - values], 0, None),
            fmt="o",
            markersize=5,
            color=colour,
            markerfacecolor=colour if is_lead else "white",
            linewidth=1.6 if is_lead else 1.1,
            label=short(entry.label, 30),
        )
        if is_lead:
            for place, value in enumerate(values):
                text = "too few" if np.isnan(value) else percent(value)
                beside = axes.get_yaxis_transform()
                axes.text(1.02, place, text, transform=beside, va="center", color=colour)


def _label_panel(axes: Axes, comparison: Comparison, groups: Sequence[int], rate: Rate) -> None:
    axes.set_title(_title(comparison, rate), loc="left", fontsize=9, fontweight="bold", pad=3)
    labels = [short(comparison.main.groups[group], 22) for group in groups]
    axes.set_yticks(range(len(groups)), labels)
    axes.set_ylim(len(groups) - 0.5, -0.5)  # the first group is at the top
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}%"))
    axes.locator_params(axis="x", nbins=5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_facecolor("#f4f6f9")
    axes.grid(axis="x", color="white", linewidth=1.2)


def _title(comparison: Comparison, rate: Rate) -> str:
    if rate == ACCURACY:
        return "All test rows"
    if comparison.match_class is not None:
        return names.usual_term(comparison, rate).capitalize()
    if rate.kind == "false_positive_rate":
        return short(f"Wrongly called {comparison.main.classes[rate.class_]}", 40)
    return f"When {short(names.condition(comparison, rate), 36)}"
