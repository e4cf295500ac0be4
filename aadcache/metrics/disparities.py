"""Finding the differences between groups that are more than chance, in any rate.

A difference is *sure*, or *supported*, if its lower confidence bound is above zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import ACCURACY, Grouping, Rate
from aadcache.metrics.proportions import ERROR_RATE, all_pairs, count_pairs, difference_lower
from aadcache.metrics.verdicts import FEWEST_JUDGED

_MOST_NAMED = 2  # of the best supported gaps across the main attribute
_MAIN_SHARE = 0.7
"""The share of the allowed false alarms that the main attribute gets, if there are others."""


@dataclass(frozen=True, kw_only=True)
class Gap:
    """One rate in two groups. In the results of `find_gaps`, it is how often the model is wrong."""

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


def supported_disparities(
    estimate: Estimate, error_rate: float = ERROR_RATE, among: np.ndarray | None = None
) -> list[Gap]:
    """For each rate that differs beyond chance, its best supported pair of groups; largest first.

    They are ranked by their lower bounds, so the wide but uncertain gap of a tiny group does not
    hide a certain one between large groups. A fair model has one at most `error_rate` of the time.
    `among` is a mask of the groups to look at. The correction still counts all pairs.
    """
    grouping = estimate.grouping
    rates = [*grouping.odds, ACCURACY, *grouping.selections]
    measured = estimate.proportions(rates)
    pairs = count_pairs(measured)
    if not pairs:
        return []

    found = []
    for index, rate in enumerate(rates):
        groups = measured[index]
        bounds = np.nan_to_num(difference_lower(*all_pairs(groups), error_rate / pairs))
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
    """The sure gaps across the attribute, best supported first, or else the widest that was seen.

    `estimates` are one model's under each grouping, the main one first. A sure gap under another
    grouping follows, if it is larger.
    """
    main, *others = estimates
    error_rate = main_error_rate(len(estimates))
    on_main = sure_gaps(main, error_rate)[:_MOST_NAMED]
    # The gap between the two largest groups touches the most people.
    is_largest = np.isin(range(len(main.grouping.groups)), main.grouping.rows.sum(1).argsort()[-2:])
    on_main += sure_gaps(main, error_rate, among=is_largest)[:1]

    found: list[Gap] = []
    for gap in on_main or _widest_seen(main):
        if not any(_tell_the_same(gap, earlier) for earlier in found):
            found.append(gap)

    elsewhere = []
    for estimate in others:
        elsewhere += sure_gaps(estimate, (ERROR_RATE - error_rate) / len(others))
    surest = max([*on_main[:1], *elsewhere], key=lambda gap: gap.at_least, default=None)
    if surest and surest.grouping is not main.grouping:
        found.append(surest)
    return found


def main_error_rate(groupings: int) -> float:
    """The groupings share the allowed false alarms, so that more attributes raise no more."""
    return ERROR_RATE * _MAIN_SHARE if groupings > 1 else ERROR_RATE


def sure_gaps(estimate: Estimate, error_rate: float, among: np.ndarray | None = None) -> list[Gap]:
    """Those of the supported disparities that are in errors, each with the two groups' errors."""
    gaps = []
    for one in supported_disparities(estimate, error_rate, among):
        # The accuracy on pairs of people only follows from how many of each kind were drawn.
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
