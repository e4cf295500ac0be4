"""The labels that set a slice apart from the other rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aadcache.analysis.slices.candidates import Candidate
from aadcache.analysis.slices.conditions import Condition
from aadcache.analysis.slices.rows import Rows

_MOST_TRAITS = 3
_LEAST_SHARE = 50
_LEAST_EXCESS = 30


@dataclass(frozen=True, kw_only=True)
class Trait:
    """A label that most of a slice has. Shares are in percent."""

    label: str
    share: float
    others_share: float
    """Among the other rows, or those of the same class if the slice is confined to one."""

    @property
    def excess(self) -> float:
        return self.share - self.others_share


def traits_of(candidate: Candidate, conditions: Sequence[Condition], rows: Rows) -> list[Trait]:
    """The most telling first, with at most one for each column that does not define the slice."""
    is_other = np.ones(len(rows), bool)
    is_other[candidate.members] = False
    if candidate.truth is not None:
        is_other &= rows.truth == candidate.truth
    inside, outside = rows.places[candidate.members], rows.places[is_other]
    defining = {condition.column for condition in candidate.conditions}

    best_of_column: dict[str, Trait] = {}
    for condition in conditions:
        trait = Trait(
            label=condition.text,
            share=100 * float(condition.holds(inside).mean()),
            others_share=100 * float(condition.holds(outside).mean()),
        )
        is_telling = trait.share > _LEAST_SHARE and trait.excess >= _LEAST_EXCESS
        if condition.column in defining or not is_telling:
            continue
        if trait.excess >= best_of_column.get(condition.column, trait).excess:
            best_of_column[condition.column] = trait
    return sorted(best_of_column.values(), key=lambda trait: -trait.excess)[:_MOST_TRAITS]
