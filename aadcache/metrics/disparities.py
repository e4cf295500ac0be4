"""Finding the differences between groups that are more than chance, in any rate."""

from dataclasses import dataclass, replace

import numpy as np

from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import ACCURACY, Rate
from aadcache.metrics.proportions import (
    EACH_SIDE,
    ERROR_RATE,
    all_pairs,
    count_pairs,
    difference_lower,
    difference_upper,
)


@dataclass(frozen=True, kw_only=True)
class Disparity:
    """One rate in two groups."""

    rate: Rate
    higher_group: int
    lower_group: int
    higher: float
    lower: float
    at_least: float
    at_most: float
    """Bounds for the difference. The lower one allows for the search over all rates and pairs."""

    @property
    def is_in_errors(self) -> bool:
        """A selection rate is no error rate: it differs for a perfect model, if the truths do."""
        return self.rate.kind != "selection_rate"

    def complement(self) -> "Disparity":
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
) -> list[Disparity]:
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
            disparity = Disparity(
                rate=rate,
                higher_group=int(first),
                lower_group=int(second),
                higher=float(groups.value[first]),
                lower=float(groups.value[second]),
                at_least=float(bounds[first, second]),
                at_most=float(difference_upper(groups[first], groups[second], EACH_SIDE)),
            )
            found.append(disparity)
    return sorted(found, key=lambda disparity: -disparity.at_least)
