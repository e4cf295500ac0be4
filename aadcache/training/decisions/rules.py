"""From calibrated held-out logits to the rule that meets an operating point.

A rule adds an offset to each class's calibrated logit, and predicts the highest. With two classes
that is a threshold. Where the model guesses the group already, the offsets may follow that guess.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from aadcache.errors import AadcacheError
from aadcache.metrics.figures import average, headline
from aadcache.metrics.grouping import Grouping
from aadcache.protocol.operating_points import OperatingPoint
from aadcache.protocol.settings import Settings
from aadcache.store.records import DecisionRecord
from aadcache.training.data import cell_sizes, cell_weights
from aadcache.training.predictor import HeldOut

_FEWEST_LABELLED_ROWS = 100
"""Where only some held-out rows have the attribute, fewer than these cannot place a threshold."""
_FEWEST_ROWS_IN_A_CELL = 5
_MOST_LOSS_IN_WORST_CELL = 3
"""In points, against the method's own rule: the most that a narrow gap may cost."""
_CANDIDATES = 60
_GENERATIONS = 50


class Rule(NamedTuple):
    offsets: np.ndarray
    """(guessed group, class). A model that guesses no group has one row."""
    explanation: str


def merits(calibrated: Any, guesses: Any, offsets: Any, guess_offsets: Any) -> Any:
    """A rule predicts the class with the highest merit. This takes arrays or tensors alike."""
    if guess_offsets is None:
        return calibrated + offsets
    return calibrated + offsets + guesses @ guess_offsets


def with_rule(
    decision: DecisionRecord, held_out: HeldOut, settings: Settings, classes: Sequence[str]
) -> DecisionRecord:
    """The decision's calibration, with the rule that the settings ask for, if that can be met."""
    calibration = replace(decision, offsets=[], guess_offsets=[], rule="")
    if not settings.operating_point:
        return calibration
    point = OperatingPoint.parse(settings.operating_point)
    logits = calibration.slope * held_out.logits.astype(float) + calibration.intercepts
    held_out = held_out._replace(logits=logits)
    if point.goal == "accuracy":
        rule = Rule(np.zeros((1, len(classes))), "It predicts the most probable class.")
    elif point.goal == "worst-cell":
        rule = _for_worst_cell(held_out)
    elif point.goal == "gap":
        rule = _within_gap(held_out, point, own_offsets=-np.array(calibration.intercepts))
    else:
        rule = _for_rate(held_out, point, classes, settings.positive)

    if len(rule.offsets) == 1:
        return replace(calibration, offsets=rule.offsets[0].tolist(), rule=rule.explanation)
    return replace(
        calibration,
        offsets=[0.0] * len(classes),
        guess_offsets=rule.offsets.tolist(),
        rule=f"{rule.explanation} Its threshold follows the guessed group.",
    )


def _for_rate(
    held_out: HeldOut, point: OperatingPoint, classes: Sequence[str], positive: str
) -> Rule:
    """Move one class's threshold until its false positives, or its misses, are few enough."""
    index = classes.index(positive)
    best_other = np.delete(held_out.logits, index, axis=1).max(axis=1)
    margins = held_out.logits[:, index] - best_other
    is_positive = held_out.labels == index

    # The errors are negatives above the threshold for `fpr`, and positives below it for `recall`.
    at_risk, sign = (~is_positive, 1) if point.goal == "fpr" else (is_positive, -1)
    weights, units = held_out.weights[at_risk], held_out.units[at_risk]
    highest = highest_allowed(sign * margins[at_risk], weights, units, point)
    # The step is larger than float32's rounding, so that tied rows stay on their side.
    threshold = sign * (highest + 1e-4 * (1 + abs(highest)))

    offsets = np.zeros((1, len(classes)))
    offsets[0, index] = -threshold
    flagged = held_out.weights * (margins > threshold)
    recall, false_positives = (
        f"{flagged[rows].sum() / held_out.weights[rows].sum():.1%}" if rows.any() else "none"
        for rows in (is_positive, ~is_positive)
    )
    return Rule(
        offsets,
        f"At {point}, it found {recall} of the held-out rows of {positive}, and took "
        f"{false_positives} of the others for {positive}.",
    )


def highest_allowed(
    scores: np.ndarray, weights: np.ndarray, units: np.ndarray, point: OperatingPoint
) -> float:
    """The score above which few enough new rows will lie. Such rows are the errors.

    As in conformal prediction, a new subject is counted beside the known ones, with all its rows
    as errors. It is as large as the subject of an average row. `units` numbers the subjects.
    """
    assert point.limit is not None
    if not len(scores):
        raise AadcacheError(f"{point} cannot be reached: too few rows are held out to measure it.")
    negated, place = np.unique(-scores, return_inverse=True)
    totals = np.bincount(place, weights)
    above = np.cumsum(totals) - totals
    _, unit_of_row = np.unique(units, return_inverse=True)
    rows_of_unit = np.bincount(unit_of_row)
    new_subject = weights.mean() * rows_of_unit[unit_of_row].mean()
    error_rates = (above + new_subject) / (weights.sum() + new_subject)

    allowed = point.limit if point.goal == "fpr" else 1 - point.limit
    if allowed < error_rates[0] - 1e-12:
        least = _rounded_up(error_rates[0])
        nearest = OperatingPoint(point.goal, least if point.goal == "fpr" else 1 - least)
        known = f"{len(scores):,} held-out rows"
        if len(rows_of_unit) < len(scores):
            known += f" of {len(rows_of_unit):,} subjects"
        raise AadcacheError(
            f"{point} cannot be reached: {known} are too few to place such a "
            f"threshold. The nearest point is {nearest}."
        )
    return float(-negated[error_rates <= allowed + 1e-12][-1])


def _rounded_up(value: float) -> float:
    """To two significant digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / step) * step


def _for_worst_cell(held_out: HeldOut) -> Rule:
    kind = "cell"
    if not _can_tell_groups(held_out):
        kind, held_out = "class", held_out._replace(groups=np.zeros_like(held_out.groups))
    offsets, worst = _equalizing_offsets(_in_sizeable_cells(held_out))
    return Rule(
        offsets, f"Its threshold lifts the worst {kind}, which held-out rows put at {worst:.0%}."
    )


def _equalizing_offsets(rows: HeldOut) -> tuple[np.ndarray, float]:
    """The offsets with the best worst cell, and that cell's accuracy."""
    from aadcache.training.decisions.equalize import equalize, score_deviation  # it imports PyTorch

    # The search starts from even classes, which is near the answer.
    class_totals = np.bincount(rows.labels, rows.weights, rows.logits.shape[1])
    to_even = -np.log(np.where(class_totals > 0, class_totals, class_totals.max()))
    to_even -= to_even.mean()
    scores = rows.logits + to_even
    deviation = score_deviation(scores, cell_weights(rows.labels, rows.groups, "cells"))
    guesses = _guess_weights(rows)
    equalized = equalize(scores / deviation, guesses, rows.labels, rows.groups)
    return to_even + deviation * equalized.shift, equalized.worst_cell


def _can_tell_groups(held_out: HeldOut) -> bool:
    known = held_out.groups[held_out.groups >= 0]
    are_enough = len(known) == len(held_out.groups) or len(known) >= _FEWEST_LABELLED_ROWS
    return are_enough and len(np.unique(known)) > 1


def _in_sizeable_cells(held_out: HeldOut) -> HeldOut:
    """Without rows of unknown group, and without cells so small that a rule would chase noise."""
    sizes = cell_sizes(held_out.labels, held_out.groups + 1)[held_out.groups + 1, held_out.labels]
    is_known = held_out.groups >= 0
    kept = is_known & (sizes >= _FEWEST_ROWS_IN_A_CELL)
    if len(np.unique(held_out.labels[kept])) < 2:
        kept = is_known
    return HeldOut(*(values[kept] for values in held_out))


def _guess_weights(rows: HeldOut) -> np.ndarray:
    """(row, guessed group) weights for a rule's rows of offsets. Each row's sum is 1."""
    if not rows.guesses.size:
        return np.ones((len(rows.labels), 1))
    return rows.guesses.astype(float)


def _within_gap(held_out: HeldOut, point: OperatingPoint, own_offsets: np.ndarray) -> Rule:
    """The most accurate rule within the gap, found by differential evolution.

    `own_offsets` undo the calibration's intercepts, and so give the method's own rule.
    """
    from scipy.optimize import differential_evolution

    assert point.limit is not None
    if not _can_tell_groups(held_out):
        raise AadcacheError(
            f"{point} cannot be reached: a gap needs held-out training rows of two groups, and "
            f"at least {_FEWEST_LABELLED_ROWS} with the attribute."
        )
    search = _GapSearch(held_out, own_offsets)
    start = search.first_candidates()
    spans = np.abs(start).max(axis=0) * 2 + 1

    def best_within(limit: float) -> np.ndarray:
        return differential_evolution(
            lambda candidates: search.costs(candidates.T, limit),
            bounds=list(zip(-spans, spans, strict=True)),
            init=start,
            maxiter=_GENERATIONS,
            tol=0,
            polish=False,
            seed=0,
            vectorized=True,
            updating="deferred",
        ).x

    best = best_within(point.limit)
    if not search.measure(best[None]).gap[0] <= point.limit:
        # This search does not depend on the limit, so any point that it names can be reached.
        best = best_within(0)
    figures = search.measure(best[None])
    gap = float(figures.gap[0])
    if not math.isfinite(gap):
        raise AadcacheError(f"{point} cannot be reached: too few rows are held out to measure it.")
    if gap > point.limit:
        advice = "" if held_out.guesses.size else " A method that guesses the group may get closer."
        raise AadcacheError(
            f"{point} cannot be reached, short of ruining a cell or a class. "
            f"The nearest point is {OperatingPoint('gap', _rounded_up(gap))}.{advice}"
        )
    sizes = cell_sizes(held_out.labels, held_out.groups + 1)[1:]
    return Rule(
        search.offsets(best[None])[0],
        f"At {point}, it had {figures.accuracy[0]:.1f}% accuracy and an equalised-odds gap of "
        f"{gap:.1f} points on the held-out rows that it was chosen on. Expect a wider gap on "
        f"new rows: the smallest cell had {sizes[sizes > 0].min():,} held-out rows.",
    )


class _Figures(NamedTuple):
    """Each has an entry for each candidate rule, in percent."""

    accuracy: np.ndarray
    gap: np.ndarray
    mean_recall: np.ndarray
    worst_cell: np.ndarray


class _GapSearch:
    """A candidate is the flattened offsets, without those of the first class, which stay 0."""

    def __init__(self, held_out: HeldOut, own_offsets: np.ndarray) -> None:
        self._rows = rows = _in_sizeable_cells(held_out)
        self._guesses = _guess_weights(rows)
        self._shape = (self._guesses.shape[1], rows.logits.shape[1])
        self._grouping = Grouping(
            name="",
            classes=[""] * self._shape[1],
            groups=[""] * (rows.groups.max() + 1),
            truth=rows.labels,
            group=rows.groups,
            subject=np.arange(len(rows.labels)),
        )
        # Always predicting one class has no gap at all. So a rule must keep half of the most
        # probable class's gain over chance, in mean recall.
        chance = 100 / len(np.unique(rows.labels))
        most_probable = self.measure(np.zeros((1, self._shape[0] * (self._shape[1] - 1))))
        self._least_mean_recall = (chance + most_probable.mean_recall[0]) / 2
        # Failing a class in every group narrows the gap too, so the worst cell must not pay for it.
        self._own = np.tile(own_offsets[1:] - own_offsets[0], (1, self._shape[0]))
        self._least_worst_cell = self.measure(self._own).worst_cell[0] - _MOST_LOSS_IN_WORST_CELL

    def offsets(self, candidates: np.ndarray) -> np.ndarray:
        """(candidate, guessed group, class)."""
        others = candidates.reshape(len(candidates), self._shape[0], -1)
        return np.pad(others, ((0, 0), (0, 0), (1, 0)))

    def first_candidates(self) -> np.ndarray:
        """The own rule, and rules near the line from the best accuracy to the best worst cell."""
        even, _ = _equalizing_offsets(self._rows)
        direction = (even[:, 1:] - even[:, :1]).ravel()
        on_line = np.linspace(-0.5, 1.5, _CANDIDATES // 3 + 1)[:, None] * direction
        rng = np.random.default_rng(0)
        around = on_line.repeat(2, axis=0)
        around += rng.standard_normal(around.shape)
        return np.vstack([self._own, on_line, around])

    def measure(self, candidates: np.ndarray) -> _Figures:
        rows = self._rows
        merits = (rows.logits + self._guesses @ one for one in self.offsets(candidates))
        predictions = np.array([one.argmax(axis=1) for one in merits])
        rates = self._grouping.observed(predictions)
        figures = headline(rates)
        return _Figures(
            accuracy=100 * np.average(predictions == rows.labels, axis=1, weights=rows.weights),
            gap=figures["equalized_odds_gap"],
            worst_cell=figures["worst_cell"],
            mean_recall=average(self._grouping.pooled.observed(predictions).recall[:, 0], -1),
        )

    def costs(self, candidates: np.ndarray, limit: float) -> np.ndarray:
        """Rules within the limit come first, by accuracy. Then the others, by gap."""
        figures = self.measure(np.atleast_2d(candidates))
        costs = np.where(figures.gap <= limit, -figures.accuracy, np.nan_to_num(figures.gap))
        shortfall = np.maximum(
            self._least_mean_recall - figures.mean_recall,
            self._least_worst_cell - figures.worst_cell,
        )
        return np.where(shortfall > 0, 100 + shortfall, costs)
