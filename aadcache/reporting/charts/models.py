"""The charts that compare models and follow their training."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from aadcache.analysis import frames
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.pooling import group_by
from aadcache.analysis.trends import Trend
from aadcache.metrics.rates import FigureName
from aadcache.reporting import paper
from aadcache.reporting.charts.canvas import Canvas, short
from aadcache.reporting.charts.palette import Palette
from aadcache.training.methods import DEFAULT_METHOD

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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


def error_bars(comparison: Comparison, palette: Palette, canvas: Canvas) -> "Figure":
    entries = comparison.selected[:_MOST_ROWS]
    summary = frames.summary(comparison, entries)
    titles: dict[FigureName, str] = {
        "accuracy": "Accuracy (%)",
        "worst_cell": "Worst cell (%)",
        "dob": "Degree of Bias (bar: chance)",
    }
    if not comparison.attrs:
        titles = {"accuracy": "Accuracy (%)", "worst_cell": "Worst class (%)"}
    figure, panels = canvas.panels(len(titles), height=0.7 + 0.3 * len(entries), sharey=True)
    places = np.arange(len(entries))
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        colours = list(map(palette.colour, entries))
        axes.hlines(places, summary[f"{name}_low"], summary[f"{name}_high"], colours)
        axes.scatter(summary[name], places, s=25, c=colours, zorder=2)
        axes.set_title(title)
        axes.grid(axis="x", alpha=0.3)
    if comparison.attrs:
        panels[2].barh(places, summary["noise_floor_95"], color=_LIGHT_GREY)
    panels[0].set_yticks(places, [canvas.wrapped(entry.label) for entry in entries])
    panels[0].set_ylim(len(entries) - 0.4, -0.6)  # the first model is at the top
    return figure


def trend(comparison: Comparison, found: Trend, palette: Palette, canvas: Canvas) -> "Figure":
    """A line for each method. The lines are shifted a little, so that intervals do not overlap."""
    series = list(found.series.items())
    figure, (axes,) = canvas.panels(1, height=2.8)
    for index, (name, entry_at) in enumerate(series):
        shift = 0.2 * (index - (len(series) - 1) / 2) / len(series)
        places = [found.points.index(point) + shift for point in entry_at]
        summary = frames.summary(comparison, list(entry_at.values()))
        values, low, high = (summary[f"worst_cell{end}"] for end in ("", "_low", "_high"))
        margins = [values - low, high - values]
        label = short(name, 48)
        style = _style(palette.colour(next(iter(entry_at.values()))), index)
        axes.errorbar(places, values, margins, ms=4, elinewidth=0.8, label=label, **style)
    axes.set_xticks(range(len(found.points)), found.points)
    axes.set(xlabel=found.axis_name.capitalize(), ylabel="Worst cell (%)")
    axes.grid(axis="y", alpha=0.3)
    canvas.legend(axes)
    return figure


def trade_off(comparison: Comparison, palette: Palette, canvas: Canvas) -> "Figure":
    """A model's other settings are drawn small, in its colour."""
    figure, panels = canvas.panels(2, height=2.6, sharey=True)
    gaps: dict[FigureName, str] = {
        "accuracy_gap": "Best minus worst group (points)",
        "equalized_odds_gap": "Equalised-odds gap (points)",
    }
    for axes, (gap, label) in zip(panels, gaps.items(), strict=True):
        for index, entries in enumerate(group_by(comparison.entries, palette.name)):
            summary = frames.summary(comparison, entries)
            axes.scatter(
                summary[gap],
                summary["accuracy"],
                s=[45 if entry.selected else 10 for entry in entries],
                label=short(palette.name(entries[0])),
                alpha=0.8,
                **_style(palette.colour(entries[0]), index),
            )
        _, right = axes.get_xlim()
        axes.set(xlabel=label, ylabel="Accuracy (%)", xlim=(0, 1.05 * right))
    all_are_selected = all(entry.selected for entry in comparison.entries)
    canvas.legend(panels[0], None if all_are_selected else "large: selected")
    return figure


def tsne(comparison: Comparison, canvas: Canvas) -> "Figure | None":
    """The paper's Figure 6. It shows a model that changes the features, if one was probed."""

    from matplotlib import colormaps

    # These are for groups and classes, so that they do not look like models.
    colours = colormaps["tab20b"](np.arange(20).reshape(5, 4).T.ravel())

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
    figure, panels = canvas.panels(3, height=3.0)
    for axes, (title, representation, column) in zip(panels, views, strict=True):
        points, labels = np.array(representation.tsne), np.array(probe.labels[column])
        first_style = 2 if column == target else 0  # so that classes do not look like groups
        for index, name in enumerate(np.unique(labels)[:_MOST_LABELS], start=first_style):
            x, y = points[labels == name].T
            style = _style(colours[index % len(colours)], index)
            axes.scatter(x, y, s=7, linewidths=0, label=short(name), **style)
        axes.set(title=short(f"{title}, by {column}", 44), xticks=[], yticks=[])
        axes.legend(
            ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0), markerscale=2, columnspacing=0.5
        )
    return figure


def ablation(comparison: Comparison, palette: Palette, canvas: Canvas) -> "Figure":
    """The paper's Figure 8."""
    bars = _ablation_bars(comparison, palette)
    places = range(len(bars))
    values_by_title = {
        "Accuracy (%)": [bar.accuracy for bar in bars],
        "Degree of Bias": [bar.dob for bar in bars],
    }
    figure, panels = canvas.panels(2, height=0.7 + 0.3 * len(bars), sharey=True)
    for axes, (title, values) in zip(panels, values_by_title.items(), strict=True):
        lengths = np.nan_to_num([value or 0 for value in values])
        texts = ["not available" if value is None else f"{value:.2f}" for value in values]
        drawn = axes.barh(places, lengths, color=[bar.colour for bar in bars])
        axes.bar_label(drawn, texts, padding=3)
        axes.set_title(title)
        axes.margins(x=0.3)
    panels[0].set_yticks(places, [canvas.wrapped(bar.label) for bar in bars])
    panels[0].invert_yaxis()
    return figure


def _ablation_bars(comparison: Comparison, palette: Palette) -> list[_Bar]:
    """Our models, then the published figures if there are any."""
    entries = [entry for entry in comparison.selected if entry.method in paper.ABLATION]
    bars = []
    for entry in entries[:_MOST_ROWS]:
        figures = frames.figures(comparison, entry)
        colour = palette.colour(entry)
        bars.append(_Bar(entry.label, figures["accuracy"], figures["dob"], colour))
    experiment = paper.experiment(comparison)
    if experiment:
        for method in paper.ABLATION:
            published = experiment.accuracy.get(method, {})
            bars.append(
                _Bar(f"{method} (published)", published.get("overall"), published.get("DoB"), _GREY)
            )
    return bars


def curves(comparison: Comparison, palette: Palette, canvas: Canvas) -> "Figure":
    """A panel for each loss, with a curve for each model that has that loss."""
    entries = [entry for entry in comparison.models if entry.run.record.curves]
    entries = entries[:_MOST_CURVES]
    loss_names = dict.fromkeys(name for entry in entries for name in entry.run.record.curves)
    figure, panels = canvas.panels(len(loss_names), height=2.4)
    for axes, name in zip(panels, loss_names, strict=True):
        for index, entry in enumerate(entries):
            if name not in entry.run.record.curves:
                continue
            losses = np.mean([run.record.curves[name] for run in entry.runs], axis=0)
            epochs = np.arange(len(losses)) + 1
            label = short(entry.label)
            axes.plot(epochs, losses, ms=3, label=label, **_style(palette.colour(entry), index))
        axes.set(
            title=f"{name.capitalize()} cross-entropy", xlabel="Epoch, or tenth", ylim=(0, None)
        )
        axes.locator_params(axis="x", integer=True)
    canvas.legend(panels[list(loss_names).index("main")])
    return figure


def _style(colour: Any, index: int) -> dict[str, Any]:
    """The colour and marker of a series."""
    return {"color": colour, "marker": _MARKERS[index % len(_MARKERS)]}
