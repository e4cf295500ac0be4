"""The charts that compare models and follow their training."""

from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.pooling import group_by
from aadcache.analysis.trends import Trend
from aadcache.metrics.rates import FigureName
from aadcache.reporting import paper
from aadcache.reporting.drawing import row_of_panels, short, styled
from aadcache.reporting.palette import Palette
from aadcache.reporting.study_tables import AXIS_NAMES
from aadcache.training.methods import DEFAULT_METHOD

_LABEL_COLOURS = matplotlib.colormaps["tab20b"](np.arange(20).reshape(5, 4).T.ravel())
"""For groups and classes, so that they do not look like models."""
_GREY, _LIGHT_GREY = "#aab1bb", "#dde1e7"
_MARKERS = "os^Dv"
_MOST_ROWS = 40
_MOST_CURVES = 14
_MOST_LABELS = 20


class _Bar(NamedTuple):
    label: str
    accuracy: float | None
    dob: float | None
    colour: str


@styled
def error_bars(comparison: Comparison, palette: Palette) -> Figure:
    entries = comparison.selected[:_MOST_ROWS]
    estimates = [comparison.estimate(entry) for entry in entries]
    titles: dict[FigureName, str] = {
        "accuracy": "Accuracy (%)",
        "worst_cell": "Worst cell (%)",
        "dob": "Degree of Bias (bar: chance alone)",
    }
    if not comparison.attrs:
        titles = {"accuracy": "Accuracy (%)", "worst_cell": "Worst class (%)"}
    figure, panels = row_of_panels(len(titles), height=1.0 + 0.27 * len(entries), sharey=True)
    places = np.arange(len(entries))
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        for place, entry, estimate in zip(places, entries, estimates, strict=True):
            colour = palette.colour(entry)
            axes.plot(estimate.intervals[name], [place, place], color=colour)
            axes.plot(estimate.figures[name], place, "o", color=colour, ms=5)
        axes.set_title(title)
        axes.grid(axis="x", alpha=0.3)
    if comparison.attrs:
        floors = [estimate.noise_floor.percentile_95 for estimate in estimates]
        panels[2].barh(places, floors, color=_LIGHT_GREY)
    panels[0].set_yticks(places, [short(entry.label, 48) for entry in entries])
    panels[0].set_ylim(len(entries) - 0.4, -0.6)  # the first model is at the top
    return figure


@styled
def trend(comparison: Comparison, found: Trend, palette: Palette) -> Figure:
    """A line for each method. The lines are shifted a little, so that intervals do not overlap."""
    series = list(found.series.items())
    figure, (axes,) = row_of_panels(1, height=3.4)
    for index, (name, entry_at) in enumerate(series):
        shift = 0.2 * (index - (len(series) - 1) / 2) / len(series)
        places = [found.points.index(point) + shift for point in entry_at]
        estimates = [comparison.estimate(entry) for entry in entry_at.values()]
        values = np.array([estimate.figures["worst_cell"] for estimate in estimates])
        low, high = np.array([estimate.intervals["worst_cell"] for estimate in estimates]).T
        margins = [values - low, high - values]
        label = short(name, 48)
        style = _style(palette.colour(next(iter(entry_at.values()))), index)
        axes.errorbar(places, values, margins, ms=4, elinewidth=0.8, label=label, **style)
    axes.set_xticks(range(len(found.points)), found.points)
    axes.set(xlabel=AXIS_NAMES[found.axis].capitalize(), ylabel="Worst cell (%)")
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside right upper")
    return figure


@styled
def trade_off(comparison: Comparison, palette: Palette) -> Figure:
    """A model's other settings are drawn small, in its colour."""
    figure, panels = row_of_panels(2, height=3.2, sharey=True)
    gaps: dict[FigureName, str] = {
        "accuracy_gap": "Best minus worst group (points)",
        "equalized_odds_gap": "Equalised-odds gap (points)",
    }
    for axes, (gap, label) in zip(panels, gaps.items(), strict=True):
        for index, entries in enumerate(group_by(comparison.entries, palette.name)):
            estimates = [comparison.estimate(entry) for entry in entries]
            axes.scatter(
                [estimate.figures[gap] for estimate in estimates],
                [estimate.figures["accuracy"] for estimate in estimates],
                s=[45 if entry.selected else 10 for entry in entries],
                label=short(palette.name(entries[0])) if axes is panels[0] else None,
                alpha=0.8,
                **_style(palette.colour(entries[0]), index),
            )
        _, right = axes.get_xlim()
        axes.set(xlabel=label, xlim=(0, 1.05 * right))
    panels[0].set_ylabel("Accuracy (%)")
    legend_title = "large: selected" if comparison.has_rejected_settings else None
    figure.legend(loc="outside right upper", title=legend_title)
    return figure


@styled
def tsne(comparison: Comparison) -> Figure | None:
    """The paper's Figure 6. It shows a model that changes the features, if one was probed."""

    def priority(entry: Entry) -> tuple[bool, ...]:
        probe = comparison.probes[entry]
        return probe.before != probe.after, entry is comparison.lead, entry.method == DEFAULT_METHOD

    entry = max(comparison.probes, key=priority)
    probe = comparison.probes[entry]
    if not probe.before.tsne or not probe.after.tsne:
        return None
    target, attr, *_ = probe.labels
    views = [
        ("Features", probe.before, attr),
        (f"After {entry.label}", probe.after, attr),
        (f"After {entry.label}", probe.after, target),
    ]
    figure, panels = row_of_panels(3, height=3.6)
    for axes, (title, representation, column) in zip(panels, views, strict=True):
        points, labels = np.array(representation.tsne), np.array(probe.labels[column])
        first_style = 2 if column == target else 0  # so that classes do not look like groups
        for index, name in enumerate(np.unique(labels)[:_MOST_LABELS], start=first_style):
            x, y = points[labels == name].T
            style = _style(_LABEL_COLOURS[index % len(_LABEL_COLOURS)], index)
            axes.scatter(x, y, s=7, linewidths=0, label=short(name), **style)
        axes.set(title=short(f"{title}, by {column}", 44), xticks=[], yticks=[])
        axes.legend(
            ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0), markerscale=2, columnspacing=0.5
        )
    return figure


@styled
def ablation(comparison: Comparison, palette: Palette) -> Figure:
    """The paper's Figure 8."""
    bars = _ablation_bars(comparison, palette)
    places = range(len(bars))
    values_by_title = {
        "Accuracy (%)": [bar.accuracy for bar in bars],
        "Degree of Bias": [bar.dob for bar in bars],
    }
    figure, panels = row_of_panels(2, height=0.9 + 0.27 * len(bars), sharey=True)
    for axes, (title, values) in zip(panels, values_by_title.items(), strict=True):
        lengths = np.nan_to_num([value or 0 for value in values])
        texts = ["not available" if value is None else f"{value:.2f}" for value in values]
        drawn = axes.barh(places, lengths, color=[bar.colour for bar in bars])
        axes.bar_label(drawn, texts, padding=3)
        axes.set_title(title)
        axes.margins(x=0.15)
    panels[0].set_yticks(places, [short(bar.label) for bar in bars])
    panels[0].invert_yaxis()
    return figure


def _ablation_bars(comparison: Comparison, palette: Palette) -> list[_Bar]:
    """Our models, then the published figures if there are any."""
    entries = [entry for entry in comparison.selected if entry.method in paper.ABLATION]
    bars = []
    for entry in entries[:_MOST_ROWS]:
        figures = comparison.estimate(entry).figures
        colour = palette.colour(entry)
        bars.append(_Bar(entry.label, figures["accuracy"], figures["dob"], colour))
    experiment = paper.experiment(comparison)
    if experiment:
        for method in paper.ABLATION:
            published = experiment.accuracy_of(method)
            bars.append(_Bar(f"{method} (published)", published.overall, published.dob, _GREY))
    return bars


@styled
def curves(comparison: Comparison, palette: Palette) -> Figure:
    """A panel for each loss, with a curve for each model that has that loss."""
    entries = [entry for entry in comparison.selected if entry.run.record.curves][:_MOST_CURVES]
    loss_names = dict.fromkeys(name for entry in entries for name in entry.run.record.curves)
    figure, panels = row_of_panels(len(loss_names), height=max(2.8, 0.22 * len(entries)))
    for axes, name in zip(panels, loss_names, strict=True):
        for index, entry in enumerate(entries):
            if name not in entry.run.record.curves:
                continue
            losses = np.mean([run.record.curves[name] for run in entry.runs], axis=0)
            epochs = np.arange(len(losses)) + 1
            label = short(entry.label) if name == "main" else None
            axes.plot(epochs, losses, ms=3, label=label, **_style(palette.colour(entry), index))
        axes.set(
            title=f"{name.capitalize()} cross-entropy", xlabel="Epoch, or tenth", ylim=(0, None)
        )
        axes.locator_params(axis="x", integer=True)
    figure.legend(loc="outside right upper")
    return figure


def _style(colour: Any, index: int) -> dict[str, Any]:
    """The colour and marker of a series."""
    return {"color": colour, "marker": _MARKERS[index % len(_MARKERS)]}
