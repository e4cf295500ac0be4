"""Paired comparisons of two models on the same test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import FEWEST_JUDGED
from aadcache.metrics.rates import Rates

METRICS = ("accuracy", "worst_cell", "accuracy_gap")
UNDECIDED = "not distinguishable"
_LEVEL = 0.05


@dataclass(frozen=True, kw_only=True)
class Verdict:
    metric: str
    difference: float
    low: float = np.nan
    high: float = np.nan
    p_value: float = 1.0
    verdict: str = UNDECIDED
    note: str = ""


def compare(model: Estimate, reference: Estimate, metric: str, *, lone_seed: bool) -> Verdict:
    """Test one metric. `lone_seed`: one of the two is trained at random, and was trained once.

    As a loss, each metric is the greatest of some signed, linear pieces: the cells' errors, or the
    differences between pairs of groups. A model is better only if every one of its pieces is
    below the other's greatest. That is an intersection-union test, so only the choice of the
    greatest needs correcting for.
    """
    difference = model.figures[metric] - reference.figures[metric]
    grouping = model.grouping
    subjects = {
        "accuracy": grouping.group_subjects.sum(keepdims=True),
        "worst_cell": grouping.cell_subjects[np.isfinite(model.rates.recall)],
        "accuracy_gap": grouping.group_subjects[np.isfinite(model.rates.accuracy)],
    }[metric]
    if np.isnan(difference) or subjects.min() < FEWEST_JUDGED:
        return Verdict(metric=metric, difference=difference, note="too few test subjects")

    p_better, most = _advantage(model, reference, metric, int(subjects.min()))
    p_worse, least = _advantage(reference, model, metric, int(subjects.min()))
    low, high = (-least, most) if metric == "accuracy_gap" else (-most, least)
    better = difference < 0 if metric == "accuracy_gap" else difference > 0
    return Verdict(
        metric=metric,
        difference=difference,
        low=max(min(low, difference), -100),
        high=min(max(high, difference), 100),
        p_value=1.0 if lone_seed else min(2 * (p_better if better else p_worse), 1.0),
        verdict="better" if better else "worse",
        note="one seed" if lone_seed else "",
    )


def corrected(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Holm's correction. What does not survive it is not distinguishable."""
    result, running = list(verdicts), 0.0
    for rank, index in enumerate(np.argsort([verdict.p_value for verdict in verdicts])):
        running = min(max(running, result[index].p_value * (len(result) - rank)), 1.0)
        word = result[index].verdict if running < _LEVEL else UNDECIDED
        result[index] = replace(result[index], p_value=running, verdict=word)
    return result


def _pieces(rates: Rates, metric: str, shown: Rates) -> np.ndarray:
    if metric == "accuracy":
        return -rates.overall[..., None]
    if metric == "worst_cell":
        return -rates.recall[..., np.isfinite(shown.recall)]
    accuracy = rates.accuracy[..., np.isfinite(shown.accuracy)]
    first, second = np.nonzero(~np.eye(accuracy.shape[-1], dtype=bool))
    return accuracy[..., first] - accuracy[..., second]


def _advantage(a: Estimate, b: Estimate, metric: str, subjects: int) -> tuple[float, float]:
    """The one-sided p-value that a's loss is below b's, and an upper bound on a's minus b's."""
    from scipy.special import stdtr, stdtrit

    own, other = (_pieces(model.by_seed, metric, a.rates) for model in (a, b))
    greatest = [other.mean(0).argmax()]
    excess = own.mean(0) - other.mean(0)[greatest]
    paired = (
        _pieces(a.resampled, metric, a.rates) - _pieces(b.resampled, metric, a.rates)[:, greatest]
    )
    # Welch and Satterthwaite: the test rows' variance, and each side's over seeds.
    parts = [(paired.var(0) + 1e-12, subjects - 1)]
    parts += [
        (s.var(0, ddof=1) / len(s), len(s) - 1) for s in (own, other[:, greatest]) if len(s) > 1
    ]
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    choices = other.shape[1] // 2 if metric == "accuracy_gap" else other.shape[1]
    # Half a subject is a continuity correction: a few discordant rows must not decide.
    p_value = stdtr(freedom, (excess + 50 / subjects) / np.sqrt(variance)).max() * choices
    bound = excess + stdtrit(freedom, 1 - _LEVEL / 2 / choices) * np.sqrt(variance)
    return float(p_value), float(bound.max())
