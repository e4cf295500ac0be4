"""Finding the differences between groups that are more than chance, in any rate.

A gap is *sure* if its lower confidence bound is above zero. `sure_gaps` looks at every rate,
`sure_gaps_in_errors` keeps those that count mistakes, and `find_gaps` picks the ones to report.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import ACCURACY, Grouping, Rate
from aadcache.metrics.proportions import ALPHA, all_pairs, count_pairs, difference_lower
from aadcache.metrics.verdicts import FEWEST_JUDGED

_MOST_NAMED = 2  # of the best supported gaps across the main attribute
_MAIN_SHARE = 0.7
"""The share of the allowed false alarms that the main attribute gets, if there are others."""


@dataclass(frozen=True, kw_only=True)
class Gap:
    """One rate in two groups. In a gap in errors, an accuracy or recall is held as 100 minus it."""

    grouping: Grouping
    rate: Rate
    higher_group: int
    lower_group: int
    higher: float
    lower: float
    at_least: float = 0
    """A bound for the difference, which allows for the search over all rates and pairs."""

    @property
    def is_sure(self) -> bool:
        return self.at_least > 0

    @property
    def is_in_errors(self) -> bool:
        """A selection rate is no error rate: it differs for a perfect model, if the truths do."""
        return self.rate.kind != "selection_rate"

    def complement(self) -> "Gap":
        """The same disparity in 100 minus the rate, such as in errors in place of accuracy."""
        return replace(
            self,
            higher_group=self.lower_group,
            lower_group=self.higher_group,
            higher=100 - self.lower,
            lower=100 - self.higher,
        )


def sure_gaps(
    estimate: Estimate, alpha: float = ALPHA, among: np.ndarray | None = None
) -> list[Gap]:
    """For each rate that differs beyond chance, its best supported pair of groups; largest first.

    They are ranked by their lower bounds, so the wide but uncertain gap of a tiny group does not
    hide a certain one between large groups. A fair model has one at most `alpha` of the time.
    `among` is a mask of the groups to look at. The correction still counts all pairs.
    """
    grouping = estimate.grouping
    rates = [*grouping.odds, ACCURACY, *grouping.selections]  # odds: those of equalised odds
    measured = estimate.proportions(rates)
    pairs = count_pairs(measured)
    if not pairs:
        return []

    found = []
    for index, rate in enumerate(rates):
        groups = measured[index]
        bounds = np.nan_to_num(difference_lower(*all_pairs(groups), alpha / pairs))
        if among is not None:
            bounds *= np.outer(among, among)
        first, second = np.unravel_index(bounds.argmax(), bounds.shape)
        if bounds[first, second] > 0:
            disparity = Gap(
                grouping=grouping,
                rate=rate,
                higher_group=int(first),
                lower_group=int(second),
                higher=float(groups.value[first]),
                lower=float(groups.value[second]),
                at_least=float(bounds[first, second]),
            )
            found.append(disparity)
    return sorted(found, key=lambda disparity: -disparity.at_least)


def find_gaps(estimates: Sequence[Estimate]) -> list[Gap]:
    """The gaps to report. `estimates` are one model's under each grouping, the main one first.

    1. Take the two surest gaps across the main attribute, and the surest between its two largest
       groups. If there is none, take the widest that was seen.
    2. Drop those that repeat an earlier one.
    3. Add the surest gap under another grouping, if its lower bound is higher still.
    """
    main, *others = estimates
    alpha = main_alpha(len(estimates))
    on_main = sure_gaps_in_errors(main, alpha)[:_MOST_NAMED]
    # The gap between the two largest groups touches the most people.
    is_largest = np.isin(range(len(main.grouping.groups)), main.grouping.rows.sum(1).argsort()[-2:])
    on_main += sure_gaps_in_errors(main, alpha, among=is_largest)[:1]

    found: list[Gap] = []
    for gap in on_main or _widest_seen(main):
        if not any(_tell_the_same(gap, earlier) for earlier in found):
            found.append(gap)

    elsewhere = []
    for estimate in others:
        elsewhere += sure_gaps_in_errors(estimate, (ALPHA - alpha) / len(others))
    surest = max([*on_main[:1], *elsewhere], key=lambda gap: gap.at_least, default=None)
    if surest and surest.grouping is not main.grouping:
        found.append(surest)
    return found


def main_alpha(groupings: int) -> float:
    """The groupings share the allowed false alarms, so that more attributes raise no more."""
    return ALPHA * _MAIN_SHARE if groupings > 1 else ALPHA


def sure_gaps_in_errors(
    estimate: Estimate, alpha: float, among: np.ndarray | None = None
) -> list[Gap]:
    """Those of the sure gaps that are in errors, each with the two groups' errors."""
    gaps = []
    for one in sure_gaps(estimate, alpha, among):
        # In face verification, each row has a `partner`. The accuracy there only follows from how
        # many pairs of each kind were drawn.
        is_accuracy_of_pairs = one.rate == ACCURACY and estimate.grouping.partner is not None
        if one.is_in_errors and not is_accuracy_of_pairs:
            gaps.append(one if one.rate.kind == "false_positive_rate" else one.complement())
    return gaps


def _tell_the_same(one: Gap, other: Gap) -> bool:
    """Overall errors add nothing where one class's errors tell of the same two groups."""
    same_groups = (one.higher_group, one.lower_group) == (other.higher_group, other.lower_group)
    return same_groups and (one.rate == other.rate or ACCURACY in (one.rate, other.rate))


def _widest_seen(estimate: Estimate) -> list[Gap]:
    """The widest gap in any class's errors. Tiny cells count only if there are no others."""
    grouping = estimate.grouping
    recalls = estimate.proportions(grouping.recalls)
    for fewest in (FEWEST_JUDGED, 0):
        errors = np.where(recalls.subjects >= fewest, 100 - recalls.value, np.nan)
        comparable = np.flatnonzero(np.isfinite(errors).sum(axis=1) > 1)
        if not len(comparable):
            continue
        widths = np.nanmax(errors[comparable], axis=1) - np.nanmin(errors[comparable], axis=1)
        class_ = int(comparable[widths.argmax()])
        worse, better = int(np.nanargmax(errors[class_])), int(np.nanargmin(errors[class_]))
        gap = Gap(
            grouping=grouping,
            rate=Rate("recall", class_),
            higher_group=worse,
            lower_group=better,
            higher=float(errors[class_, worse]),
            lower=float(errors[class_, better]),
        )
        return [gap]
    return []
