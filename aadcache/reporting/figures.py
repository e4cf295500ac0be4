"""The figures of the HTML page. Each function gives a list of (data URI, text)."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from aadcache.analysis.comparison import Comparison, Entry
from aadcache.reporting import paper
from aadcache.reporting.blocks import printable

Images = list[tuple[str, str]]
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MARKERS = "os^Dv"
_MOST_ROWS = 40
_styled = matplotlib.rc_context(
    {
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "aadcache",
    }
)


@_styled
def error_bars(comparison: Comparison) -> Images:
    entries = comparison.shown[:_MOST_ROWS]
    records = [comparison.summary(entry, comparison.main) for entry in entries]
    figure, panels = _figure(3, 1.0 + 0.27 * len(entries), sharey=True)
    titles = {
        "accuracy": "Accuracy (%)",
        "worst_cell": "Worst cell (%)",
        "dob": "DoB (grey: noise floor)",
    }
    places = np.arange(len(entries))
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        value, low, high = np.array(
            [[r[name + end] for r in records] for end in ("", "_low", "_high")]
        )
        axes.errorbar(
            value, places, xerr=[value - low, high - value], fmt="o", color=_COLOURS[0], ms=4
        )
        axes.set_title(title)
        axes.grid(axis="x", alpha=0.3)
    panels[2].barh(places, [record["noise_floor_95"] for record in records], color="#dde1e7")
    panels[0].set_yticks(places, [_short(entry.label) for entry in entries])
    panels[0].set_ylim(len(entries) - 0.4, -0.6)
    return _encode(figure)


@_styled
def trade_off(comparison: Comparison) -> Images:
    def kind(entry: Entry) -> str:
        return entry.runs[0].settings.method if entry.runs else entry.label

    figure, panels = _figure(2, 3.2, sharey=True)
    gaps = {
        "accuracy_gap": "Best minus worst group (points)",
        "equalized_odds_gap": "Equalised-odds gap (points)",
    }
    for axes, (gap, label) in zip(panels, gaps.items(), strict=True):
        for index, name in enumerate(dict.fromkeys(map(kind, comparison.entries))):
            entries = [entry for entry in comparison.entries if kind(entry) == name]
            figures = [comparison.estimate(entry).figures for entry in entries]
            axes.scatter(
                [f[gap] for f in figures],
                [f["accuracy"] for f in figures],
                s=[45 if entry.put_forward else 10 for entry in entries],
                label=_short(name) if axes is panels[0] else None,
                alpha=0.8,
                **_look(index),
            )
        axes.set(xlabel=label, xlim=(0, 1.05 * axes.get_xlim()[1]))
    panels[0].set_ylabel("Accuracy (%)")
    swept = len(comparison.shown) < len(comparison.entries)
    figure.legend(loc="outside right upper", title="large: put forward" if swept else None)
    return _encode(figure)


@_styled
def tsne(comparison: Comparison) -> Images:
    """The paper's Figure 6."""
    probed = comparison.probed

    def interest(entry: Entry) -> tuple[bool, ...]:
        changed = probed[entry].before != probed[entry].after
        return changed, entry is comparison.lead, entry.runs[0].settings.method == "aad"

    entry = max(probed, key=interest)
    probe = probed[entry]
    if not (probe.before.tsne and probe.after.tsne):
        return []
    target, attr = list(probe.labels)[:2]
    views = [("before", attr, "Features"), ("after", attr, "After"), ("after", target, "After")]
    figure, panels = _figure(3, 3.6)
    for axes, (when, column, title) in zip(panels, views, strict=True):
        result = probe.before if when == "before" else probe.after
        points, labels = np.array(result.tsne), np.array(probe.labels[column])
        for index, name in enumerate(np.unique(labels)[:20]):
            look = _look(index + 2 * (column == target))
            x, y = points[labels == name].T
            axes.scatter(x, y, s=7, linewidths=0, label=_short(name), **look)
        model = f" {entry.label}" * (when == "after")
        axes.set(title=_short(f"{title}{model}, by {column}", 44), xticks=[], yticks=[])
        axes.legend(
            ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0), markerscale=2, columnspacing=0.5
        )
    return _encode(figure)


@_styled
def ablation(comparison: Comparison) -> Images:
    """The paper's Figure 8."""
    entries = [e for e in comparison.shown if e.runs[0].settings.method in ("mam", "aad")][
        :_MOST_ROWS
    ]
    bars = [
        (e.label, *map(comparison.estimate(e).figures.get, ("accuracy", "dob"))) for e in entries
    ]
    colours = [_COLOURS[entry.runs[0].settings.method == "mam"] for entry in entries]
    if key := paper.experiment(comparison):
        for method in ("mam", "aad"):
            published = paper.accuracy(key, method)
            bars.append((f"{method} (published)", published["overall"], published["dob"]))
            colours.append("#aab1bb")
    figure, panels = _figure(2, 0.9 + 0.27 * len(bars), sharey=True)
    labels, *columns = zip(*bars, strict=True)
    for axes, values, title in zip(panels, columns, ("Accuracy (%)", "DoB"), strict=True):
        drawn = axes.barh(range(len(bars)), np.nan_to_num([v or 0 for v in values]), color=colours)
        axes.bar_label(
            drawn, ["not available" if v is None else f"{v:.2f}" for v in values], padding=3
        )
        axes.set_title(title)
        axes.margins(x=0.15)
    panels[0].set_yticks(range(len(bars)), list(map(_short, labels)))
    panels[0].invert_yaxis()
    return _encode(figure)


@_styled
def curves(comparison: Comparison) -> Images:
    entries = [entry for entry in comparison.shown if entry.runs[0].record.curves][:14]
    names = list(dict.fromkeys(name for entry in entries for name in entry.runs[0].record.curves))
    figure, panels = _figure(len(names), max(2.8, 0.22 * len(entries)))
    for axes, name in zip(panels, names, strict=True):
        for index, entry in enumerate(entries):
            if name in entry.runs[0].record.curves:
                losses = np.mean([run.record.curves[name] for run in entry.runs], axis=0)
                label = _short(entry.label) if name == "main" else None
                axes.plot(np.arange(len(losses)) + 1, losses, ms=3, label=label, **_look(index))
        axes.set(title=f"{name.capitalize()} cross-entropy", xlabel="Epoch", ylim=(0, None))
        axes.locator_params(axis="x", integer=True)
    figure.legend(loc="outside right upper")
    return _encode(figure)


def _figure(panels: int, height: float, sharey: bool = False) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure((9.6, height), layout="constrained")
    return figure, list(figure.subplots(1, panels, sharey=sharey, squeeze=False)[0])


def _look(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def _short(text: str, most: int = 32) -> str:
    # A legend would hide a label that starts with an underscore.
    text = " " * text.startswith("_") + printable(text)
    return text if len(text) <= most else text[: most - 1] + "…"


def _encode(figure: Figure) -> Images:
    with warnings.catch_warnings(action="ignore"):  # of missing glyphs: the browser sets the text
        figure.savefig(
            svg := io.BytesIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator"])
        )
    return [("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), "")]
