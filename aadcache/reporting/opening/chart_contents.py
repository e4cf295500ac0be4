"""Which models, rates and groups fit into the opening's chart."""

from dataclasses import dataclass

import numpy as np

from aadcache.analysis import error_rates, findings
from aadcache.analysis.changes import changes_to_lead
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.metrics.grouping import ACCURACY, Rate
from aadcache.reporting.opening.harm import gaps_to_name

_MOST_GROUPS = 7
_MOST_ROWS = 21
_MOST_PANELS = 8


@dataclass(frozen=True, kw_only=True)
class ChartContents:
    entries: list[Entry]
    """The lead model, and the one that the answers compare it with."""
    rates: list[Rate]
    groups: list[int]
    caption: str


def chart_contents(comparison: Comparison) -> ChartContents:
    """Where not all fit, those that the answers name come first, and then the largest."""
    main = comparison.main
    rates, groups = _named_in_answers(comparison)
    if comparison.match_class is None:  # overall errors depend on how the pairs were drawn
        rates.insert(0, ACCURACY)
    rates += [main.recalls[class_] for class_ in _largest_first(main.rows.sum(axis=0))]
    groups += _largest_first(main.rows.sum(axis=1))

    groups = list(dict.fromkeys(groups))[:_MOST_GROUPS]
    rates = list(dict.fromkeys(rates))[: min(_MOST_ROWS // len(groups), _MOST_PANELS)]

    caption = "Dots are error rates. Lines are 95% intervals, in which the true rate likely lies."
    if len(groups) < np.count_nonzero(main.rows.sum(axis=1)):
        caption += f" It shows {len(groups)} of the {len(main.groups)} groups."
    classes = sum(rate.kind == "recall" for rate in rates)
    if classes < np.count_nonzero(main.rows.sum(axis=0)):
        caption += f" It shows {classes} of the {len(main.classes)} classes."
    references = [change.reference for change in changes_to_lead(comparison)]
    return ChartContents(
        entries=[comparison.lead, *references[:1]],
        rates=sorted(rates),
        groups=sorted(groups),
        caption=caption,
    )


def _named_in_answers(comparison: Comparison) -> tuple[list[Rate], list[int]]:
    rates, groups = [], []
    for gap in gaps_to_name(comparison, findings.disparities(comparison)):
        if gap.grouping is comparison.main:
            rates.append(gap.errors.rate)
            groups += [gap.errors.higher_group, gap.errors.lower_group]
    worst = error_rates.in_worst_cell(comparison.estimate(comparison.lead))
    if worst:
        rates.append(worst.rate)
        groups.append(worst.group)
    return rates, groups


def _largest_first(sizes: np.ndarray) -> list[int]:
    """The places of the sizes that are not 0."""
    return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
