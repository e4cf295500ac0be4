"""The most accurate rule within an equalised-odds gap."""

import math
from typing import NamedTuple

import numpy as np

from aadcache.errors import AadcacheError
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.rates import average, headline
from aadcache.protocol.operating_points import OperatingPoint
from aadcache.protocol.sampling import cell_sizes
from aadcache.training.predictor import HeldOut
from aadcache.training.rules.rule import Rule, rounded_up
from aadcache.training.rules.worst_cell import (
    FEWEST_LABELLED_ROWS,
    can_tell_groups,
    equalizing_offsets,
    guess_weights,
    in_sizeable_cells,
)

_CANDIDATES = 60
_GENERATIONS = 50


def within_gap(held_out: HeldOut, point: OperatingPoint) -> Rule:
    """The most accurate rule within the gap, found by differential evolution."""
    from scipy.optimize import differential_evolution

    assert point.limit is not None
    if not can_tell_groups(held_out):
        raise AadcacheError(
            f"{point} cannot be reached: a gap needs held-out training rows of two groups, and "
            f"at least {FEWEST_LABELLED_ROWS} with the attribute."
        )
    search = _GapSearch(held_out)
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
            f"{point} cannot be reached, short of predicting one class nearly always. "
            f"The nearest point is {OperatingPoint('gap', rounded_up(gap))}.{advice}"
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


class _GapSearch:
    """A candidate is the flattened offsets, without those of the first class, which stay 0."""

    def __init__(self, held_out: HeldOut) -> None:
        self._rows = rows = in_sizeable_cells(held_out, has_groups=True)
        self._guesses = guess_weights(rows)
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
        # probable class's lead over chance, in mean recall.
        chance = 100 / len(np.unique(rows.labels))
        most_probable = self.measure(np.zeros((1, self._shape[0] * (self._shape[1] - 1))))
        self._least_mean_recall = (chance + most_probable.mean_recall[0]) / 2

    def offsets(self, candidates: np.ndarray) -> np.ndarray:
        """(candidate, guessed group, class)."""
        others = candidates.reshape(len(candidates), self._shape[0], -1)
        return np.pad(others, ((0, 0), (0, 0), (1, 0)))

    def first_candidates(self) -> np.ndarray:
        """Along and around the line from the most accurate rule to that of the best worst cell."""
        even, _ = equalizing_offsets(self._rows)
        direction = (even[:, 1:] - even[:, :1]).ravel()
        on_line = np.linspace(-0.5, 1.5, _CANDIDATES // 3 + 1)[:, None] * direction
        rng = np.random.default_rng(0)
        around = on_line.repeat(2, axis=0)
        around += rng.standard_normal(around.shape)
        return np.vstack([on_line, around])

    def measure(self, candidates: np.ndarray) -> _Figures:
        rows = self._rows
        merits = (rows.logits + self._guesses @ one for one in self.offsets(candidates))
        predictions = np.array([one.argmax(axis=1) for one in merits])
        rates = self._grouping.observed(predictions)
        return _Figures(
            accuracy=100 * np.average(predictions == rows.labels, axis=1, weights=rows.weights),
            gap=headline(rates)["equalized_odds_gap"],
            mean_recall=average(self._grouping.pooled.observed(predictions).recall[:, 0], -1),
        )

    def costs(self, candidates: np.ndarray, limit: float) -> np.ndarray:
        """Rules within the limit come first, by accuracy. Then the others, by gap."""
        figures = self.measure(np.atleast_2d(candidates))
        costs = np.where(figures.gap <= limit, -figures.accuracy, np.nan_to_num(figures.gap))
        shortfall = self._least_mean_recall - figures.mean_recall
        return np.where(shortfall > 0, 100 + shortfall, costs)
