"""The charts of each group: its error rates, and how true its probabilities are."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aadcache.analysis import frames, probabilities
from aadcache.analysis.comparison import Comparison, Entry
from aadcache.metrics.grouping import ACCURACY, Rate
from aadcache.reporting import wording
from aadcache.reporting.render.canvas import MUTED, Canvas, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDEST = 5.0
"""In inches, since the error rates stand beside the answers."""
_MOST_GROUPS = 7
_MOST_RATES = 3
_MOST_CALIBRATED_GROUPS = 8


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
    height = 0.65 + len(groups) * (0.3 if len(groups) <= 3 else 0.2)
    panels = canvas.panels(len(rates), height=height, columns=1)
    canvas.figure.set_figwidth(min(canvas.width, _WIDEST))

    shifts = [0.0] if len(entries) == 1 else [-0.17, 0.17]
    for axes, rate in zip(panels, rates, strict=True):
        for entry, shift in zip(entries, shifts, strict=True):
            rows = _error_rates(comparison, entry, rate).iloc[groups]
            _draw_dots(
                axes, rows, shift, entry, entry is comparison.selected_model, canvas.colour(entry)
            )
        _label_panel(axes, comparison, groups, rate)

    rights = [min(axes.get_xlim()[1], 102) for axes in panels]
    for axes, right in zip(panels, rights, strict=True):
        # False matches are far rarer than false non-matches, so each needs a scale of its own.
        right = right if comparison.is_verification else max(rights)
        axes.set_xlim(-0.02 * right, right)
    panels[-1].set_xlabel("How often the model is wrong", color=MUTED)
    canvas.legend(panels[0])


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


def _what_to_show(comparison: Comparison) -> tuple[list[Rate], list[int]]:
    """Where not all fit, those that the answers name come first, and then the largest."""
    main = comparison.main
    # Overall errors depend on how the pairs were drawn.
    rates, groups = [] if comparison.is_verification else [ACCURACY], []
    for gap in comparison.gaps:
        if gap.grouping is main:
            rates.append(gap.rate)
            groups += [gap.worse, gap.better]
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
    axes: "Axes", rows: pd.DataFrame, shift: float, entry: Entry, is_lead: bool, colour: str
) -> None:
    """The lead model's dots are filled, and its figures stand to the right."""
    values, low, high = rows.to_numpy().T
    axes.errorbar(
        values,
        np.arange(len(rows)) + shift,
        xerr=np.clip([values - low, high - values], 0, None),
        fmt="o",
        markersize=5,
        color=colour,
        markerfacecolor=colour if is_lead else "white",
        linewidth=1.6 if is_lead else 1.1,
        label=short(entry.label, 40),
    )
    for place, value in enumerate(values if is_lead else []):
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
