"""One model's figures for each group, and for each cell. All are in percent."""

from dataclasses import dataclass

import numpy as np

from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Rate
from aadcache.metrics.rates import area_under_curve


@dataclass(frozen=True, kw_only=True)
class GroupFigures:
    group: str
    rows: int
    subjects: int
    effective_subjects: float
    accuracy: float
    low: float
    high: float
    """`low` and `high` are the accuracy's 95% interval."""
    auc: float | None
    """None if the model has no scores."""


@dataclass(frozen=True, kw_only=True)
class CellFigures:
    group: str
    class_: str
    rows: int
    recall: float
    recall_low: float
    recall_high: float
    false_positive_rate: float
    false_positive_rate_low: float
    false_positive_rate_high: float
    precision: float


def by_group(estimate: Estimate, scores: np.ndarray | None) -> list[GroupFigures]:
    grouping, accuracy = estimate.grouping, estimate.accuracy
    low, high = accuracy.lower(), accuracy.upper()
    result = []
    for group, name in enumerate(grouping.groups):
        auc = None
        if scores is not None:
            in_group = grouping.group == group
            auc = area_under_curve(grouping.truth[in_group] == 1, scores[in_group])
        figures = GroupFigures(
            group=name,
            rows=int(grouping.rows[group].sum()),
            subjects=int(grouping.group_subjects[group]),
            effective_subjects=accuracy.subjects[group],
            accuracy=accuracy.value[group],
            low=low[group],
            high=high[group],
            auc=auc,
        )
        result.append(figures)
    return result


def by_cell(estimate: Estimate) -> list[CellFigures]:
    grouping = estimate.grouping
    classes = range(len(grouping.classes))
    recall = estimate.proportions(grouping.recalls)
    false_positives = estimate.proportions([Rate("false_positive_rate", one) for one in classes])
    recall_low, recall_high = recall.lower(), recall.upper()
    false_positives_low, false_positives_high = false_positives.lower(), false_positives.upper()
    return [
        CellFigures(
            group=grouping.groups[group],
            class_=grouping.classes[class_],
            rows=int(grouping.rows[group, class_]),
            recall=float(recall.value[class_, group]),
            recall_low=float(recall_low[class_, group]),
            recall_high=float(recall_high[class_, group]),
            false_positive_rate=float(false_positives.value[class_, group]),
            false_positive_rate_low=float(false_positives_low[class_, group]),
            false_positive_rate_high=float(false_positives_high[class_, group]),
            precision=float(estimate.rates.precision[group, class_]),
        )
        for group, class_ in np.ndindex(grouping.rows.shape)
    ]
