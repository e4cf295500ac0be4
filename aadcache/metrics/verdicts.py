"""Paired comparisons of two models on the same test rows.

A metric is written as the greatest of some linear contrasts, which can each be tested as a mean
can. The worst cell is the greatest of the cells' negated recalls. A gap is the greatest of the
signed differences between two groups. In this form, lower is always better.

`compare` tests all the contrasts, and then smaller sets without the smallest cells. It keeps the
surest result, and corrects for that choice. `corrected` then allows for the number of verdicts.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Final, Literal, Self

import numpy as np

from aadcache.metrics.estimates import Estimate
from aadcache.metrics.figures import FIGURES, FigureName
from aadcache.metrics.grouping import ACCURACY, Grouping, Rate
from aadcache.metrics.proportions import ALPHA, EACH_SIDE, difference_lower

FEWEST_JUDGED = 10
"""A verdict needs groups or cells of this many effective subjects."""
_SIZES_TRIED = (FEWEST_JUDGED, 20, 40, 80)  # the fewest effective subjects of a cell, in each set
METRICS: tuple[FigureName, ...] = ("accuracy", "worst_cell", "accuracy_gap", "equalized_odds_gap")
UNDECIDED: Final = "not distinguishable"
TOO_FEW: Final = "too few test subjects"
ONE_SEED: Final = "one seed"
_CLEAR = 1e-4
"""A p-value that survives any usual correction."""


@dataclass(frozen=True, kw_only=True)
class Contrasts:
    """Each contrast is one rate in a group minus that in another, or one group's negated rate."""

    rates: list[Rate]
    rate: np.ndarray
    """Each contrast's place in `rates`."""
    groups: np.ndarray
    """With the shape (term, contrast). Two terms mean `a - b`, and one term means `-a`."""

    @classmethod
    def among(cls, rates: list[Rate], members: np.ndarray, *, is_gap: bool) -> Self:
        """From a mask, with the shape (rate, group), of the members that take part."""
        if is_gap:
            different = ~np.eye(members.shape[1], dtype=bool)
            members = members[:, :, None] & members[:, None, :] & different
        rate, *groups = np.nonzero(members)
        return cls(rates=rates, rate=rate, groups=np.array(groups))

    def __len__(self) -> int:
        return len(self.rate)

    @property
    def is_gap(self) -> bool:
        return len(self.groups) == 2

    @property
    def signs(self) -> np.ndarray:
        """Each term's sign, as a column."""
        return np.array([[1], [-1]] if self.is_gap else [[-1]])

    def only(self, chosen: np.ndarray | list[int]) -> Self:
        return replace(self, rate=self.rate[chosen], groups=self.groups[:, chosen])

    def signed_sum(self, values: np.ndarray) -> np.ndarray:
        """From (..., rate, group) values, those of each contrast."""
        return (self.signs * values[..., self.rate, self.groups]).sum(axis=-2)

    def plain_sum(self, values: np.ndarray) -> np.ndarray:
        """From (..., rate, group) values such as variances, the sum over each contrast's groups."""
        return values[..., self.rate, self.groups].sum(axis=-2)

    def members(self, groups: int) -> np.ndarray:
        """Which (rate, group) take part in any contrast."""
        members = np.zeros((len(self.rates), groups), bool)
        members[self.rate, self.groups] = True
        return members

    def by_seed(self, estimate: Estimate) -> np.ndarray:
        """The contrasts' values, with the shape (seed, contrast)."""
        values = np.stack([rate.pick(estimate.by_seed) for rate in self.rates], axis=1)
        return self.signed_sum(values)

    def greatest(self, estimate: Estimate) -> float:
        """The metric as a loss: the mean of each seed's greatest contrast."""
        return float(self.by_seed(estimate).max(axis=1).mean())

    def lower(self, estimate: Estimate, alpha: float) -> np.ndarray:
        """A lower confidence bound for each contrast."""
        terms = estimate.proportions(self.rates)[self.rate, self.groups]
        if self.is_gap:
            return difference_lower(terms[0], terms[1], alpha)
        return -terms[0].upper(alpha)


def every_contrast(estimate: Estimate, rates: list[Rate], *, is_gap: bool) -> Contrasts:
    """The contrasts among all the groups that have a figure."""
    return Contrasts.among(rates, np.isfinite(estimate.proportions(rates).value), is_gap=is_gap)


def contrasts_to_judge(models: list[Estimate], every: Contrasts) -> list[Contrasts]:
    """The sets of contrasts that a verdict on these models may rest on, the fullest first.

    Little can be proved of a small cell, so it would block what the large ones show. Each set
    leaves out the cells below some size, except those that a model clearly serves worst.
    """
    measured = models[0].proportions(every.rates)
    subjects = np.where(np.isfinite(measured.value), measured.subjects, 0)

    sets: list[Contrasts] = []
    for fewest in _SIZES_TRIED:
        members = subjects >= fewest
        core = Contrasts.among(every.rates, members, is_gap=every.is_gap)
        if not len(core):
            break
        has_small_member = every.plain_sum(np.where(members, 0, 1)) > 0
        others = every.only(has_small_member)
        alpha = ALPHA / max(len(others), 1)  # Bonferroni
        for model in models:
            greatest = core.by_seed(model).mean(axis=0).max()
            clearly_worse = others.only(others.lower(model, alpha) > greatest)
            members |= clearly_worse.members(groups=members.shape[1])
        contrasts = Contrasts.among(every.rates, members, is_gap=every.is_gap)
        if not sets or len(contrasts) < len(sets[-1]):
            sets.append(contrasts)
    return sets


@dataclass(frozen=True, kw_only=True)
class Verdict:
    metric: FigureName
    difference: float
    """The model's figure minus the reference's. `low` and `high` are its 95% interval."""
    low: float = np.nan
    high: float = np.nan
    p_value: float = 1.0
    verdict: Literal["better", "worse", "not distinguishable"] = UNDECIDED
    note: Literal["", "too few test subjects", "one seed"] = ""
    left_out: tuple[str, ...] = ()
    """The small groups or cells that the verdict and the difference do not cover."""

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"left_out": list(self.left_out)}


def compare(
    model: Estimate, reference: Estimate, metric: FigureName, *, lone_seed: bool
) -> Verdict:
    """Test one metric.

    `lone_seed` says that one of the two is trained at random, and was trained once. The verdict
    is then about these trained models and not about their methods, and is marked so.
    """
    model, reference = model.behind(metric), reference.behind(metric)
    rates = FIGURES[metric].rests_on(model.grouping, 0)  # none of METRICS has a positive class
    every = every_contrast(model, rates, is_gap=metric.endswith("_gap"))
    sets = contrasts_to_judge([model, reference], every)
    if not sets:
        difference = model.figures[metric] - reference.figures[metric]
        return Verdict(metric=metric, difference=difference, note=TOO_FEW)

    # A set without the small cells is shown only where it tells what the full set cannot.
    chosen = _test(model, reference, metric, every)
    for contrasts in sets:
        if chosen.p_value <= _CLEAR:
            break
        if len(contrasts) == len(every):
            continue
        verdict = _test(model, reference, metric, contrasts)
        winner, loser = (model, reference) if verdict.verdict == "better" else (reference, model)
        # The small cells need not prove the verdict, but their figures must not contradict it.
        small_cells_agree = _cautious_loss(winner, every) < contrasts.greatest(loser)
        is_surer = verdict.p_value < min(chosen.p_value, ALPHA / len(sets))
        if small_cells_agree and is_surer:
            chosen = replace(verdict, left_out=_left_out(model.grouping, every, contrasts))
    p_value = min(chosen.p_value * len(sets), 1.0)  # Bonferroni, for the choice among the sets
    return replace(chosen, p_value=p_value, note=ONE_SEED if lone_seed else "")


def corrected(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Holm's correction. What does not survive it is not distinguishable."""
    result = list(verdicts)
    tested = [index for index, verdict in enumerate(verdicts) if verdict.note != TOO_FEW]
    tested.sort(key=lambda index: verdicts[index].p_value)
    adjusted = 0.0
    for rank, index in enumerate(tested):
        scaled = verdicts[index].p_value * (len(tested) - rank)
        adjusted = min(max(adjusted, scaled), 1.0)
        word = verdicts[index].verdict if adjusted < ALPHA else UNDECIDED
        result[index] = replace(verdicts[index], p_value=adjusted, verdict=word)
    return result


def _test(
    model: Estimate, reference: Estimate, metric: FigureName, contrasts: Contrasts
) -> Verdict:
    """Test both directions. The excess is the model's loss minus the reference's."""
    excess = contrasts.greatest(model) - contrasts.greatest(reference)
    p_better, most_excess = _advantage(model, reference, contrasts)
    p_worse, most_saved = _advantage(reference, model, contrasts)
    difference = excess
    low = max(min(-most_saved, excess), -100)
    high = min(max(most_excess, excess), 100)
    if not contrasts.is_gap:  # an accuracy is the negated loss
        difference = 0.0 - excess  # unlike `-excess`, this is never -0.0
        low, high = -high, -low
    one_sided_p_value = p_better if excess < 0 else p_worse
    return Verdict(
        metric=metric,
        difference=difference,
        low=low,
        high=high,
        p_value=min(2 * one_sided_p_value, 1.0),
        verdict="better" if excess < 0 else "worse",
    )


def _cautious_loss(estimate: Estimate, contrasts: Contrasts) -> float:
    """The worse of the loss as observed, and the loss of the smoothed rates.

    Smoothing adds half a right and half a wrong subject, so seven of eight is 83%, and not 88%.
    """
    measured = estimate.proportions(contrasts.rates)
    smoothed = (measured.value * measured.subjects + 50) / (measured.subjects + 1)
    return max(contrasts.greatest(estimate), float(contrasts.signed_sum(smoothed).max()))


def _left_out(grouping: Grouping, every: Contrasts, contrasts: Contrasts) -> tuple[str, ...]:
    """The names of the groups, or cells, that count towards the metric but are in no contrast."""
    groups = len(grouping.groups)
    names = []
    for index, group in np.argwhere(every.members(groups) & ~contrasts.members(groups)):
        rate, name = contrasts.rates[index], grouping.groups[group]
        names.append(name if rate == ACCURACY else f"{name}, {grouping.classes[rate.class_]}")
    return tuple(dict.fromkeys(names))


def _advantage(model: Estimate, rival: Estimate, contrasts: Contrasts) -> tuple[float, float]:
    """The one-sided p-value that the model's loss is the lower, and an upper bound on its excess.

    The model is better only if every one of its contrasts is below the rival's greatest. That is
    an intersection-union test, so only the choice of the greatest needs correcting for.
    """
    from scipy.special import stdtr, stdtrit

    own = contrasts.by_seed(model)
    rivals_greatest = int(contrasts.by_seed(rival).mean(axis=0).argmax())
    greatest = contrasts.only([rivals_greatest])
    rivals = greatest.by_seed(rival)
    excess = own.mean(axis=0) - rivals.mean(axis=0)

    # One more subject might have gone the other way, so a few discordant rows never decide.
    # A person in many pairs would sway only some of them, which `heavy_share` allows for.
    measured = model.proportions(contrasts.rates)
    share_of_subject = 1 / measured.subjects.clip(min=1)
    heavy_share = np.maximum(measured.heavy_share, rival.proportions(contrasts.rates).heavy_share)
    one_subject = 100 * _joint_size(np.minimum(share_of_subject, heavy_share), contrasts, greatest)
    subjects = 1 / _joint_size(share_of_subject, contrasts, greatest)
    over_subjects = _paired_variance(model, contrasts, rival, greatest) + one_subject**2

    # Add each side's variance over its seeds. The degrees of freedom are Welch-Satterthwaite's.
    variance = over_subjects
    uncertainty = over_subjects**2 / np.maximum(subjects - 1, 1)
    for seeds in (own, rivals):
        if len(seeds) > 1:
            over_seeds = seeds.var(axis=0, ddof=1) / len(seeds)
            variance = variance + over_seeds
            uncertainty = uncertainty + over_seeds**2 / (len(seeds) - 1)
    standard_error, freedom = np.sqrt(variance), variance**2 / uncertainty

    # A gap's contrasts come in mirrored pairs, of which only one can be the greatest.
    choices = len(contrasts) // 2 if contrasts.is_gap else len(contrasts)
    corrected_excess = excess + one_subject / 2  # a continuity correction
    p_values = stdtr(freedom, corrected_excess / standard_error)
    bounds = corrected_excess + stdtrit(freedom, 1 - EACH_SIDE / choices) * standard_error
    return float(p_values.max() * choices), float(bounds.max())


def _joint_size(sizes: np.ndarray, contrasts: Contrasts, greatest: Contrasts) -> np.ndarray:
    """The root sum of squares of (rate, group) sizes in each contrast, or the rival's if larger."""
    squares = sizes**2
    return np.sqrt(np.maximum(contrasts.plain_sum(squares), greatest.plain_sum(squares)))


def _paired_variance(
    model: Estimate, contrasts: Contrasts, rival: Estimate, greatest: Contrasts
) -> np.ndarray:
    """The variance over test subjects of each of the model's contrasts minus the rival's one."""
    clusters = model.grouping.clusters
    signs = np.zeros(clusters.groups + 1)
    signs[greatest.groups] = greatest.signs
    rivals = signs[clusters.group] * _residuals(rival, contrasts.rates[greatest.rate[0]])
    rivals_variance = clusters.covariances(rivals, rivals).sum(axis=1, keepdims=True)

    # The first axis holds the different estimates of `Clusters.covariances`.
    variances = np.zeros((len(rivals_variance), len(contrasts.rates), clusters.groups))
    covariances = np.zeros_like(variances)
    for index in np.unique(contrasts.rate):
        own = _residuals(model, contrasts.rates[index])
        variances[:, index] = clusters.covariances(own, own)
        covariances[:, index] = clusters.covariances(own, rivals)
    # Var(A - B) = Var(A) + Var(B) - 2 Cov(A, B)
    both = contrasts.plain_sum(variances) + rivals_variance
    return (both - 2 * contrasts.signed_sum(covariances)).max(axis=0).clip(min=0)


def _residuals(estimate: Estimate, rate: Rate) -> np.ndarray:
    counted, outcomes = estimate.grouping.events(rate, estimate.predictions)
    return estimate.grouping.clusters.residuals(counted, 100 * outcomes.mean(axis=0))
