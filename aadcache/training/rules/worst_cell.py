"""The rule with the best worst cell, and which held-out rows can speak for the cells."""

import numpy as np

from aadcache.protocol.sampling import cell_sizes, cell_weights
from aadcache.training.predictor import HeldOut
from aadcache.training.rules.rule import Rule

FEWEST_LABELLED_ROWS = 100
"""Where only some held-out rows have the attribute, fewer than these cannot place a threshold."""
_FEWEST_ROWS_IN_A_CELL = 5


def for_worst_cell(held_out: HeldOut) -> Rule:
    has_groups = can_tell_groups(held_out)
    rows = in_sizeable_cells(held_out, has_groups)
    offsets, worst = equalizing_offsets(rows)
    kind = "cell" if has_groups else "class"
    return Rule(
        offsets,
        f"Its threshold lifts the worst {kind}, which held-out rows put at {worst:.0%}.",
    )


def equalizing_offsets(rows: HeldOut) -> tuple[np.ndarray, float]:
    """The offsets with the best worst cell, and that cell's accuracy."""
    from aadcache.training.rules.equalize import equalize, score_deviation  # it imports PyTorch

    # The search starts from even classes, which is near the answer.
    class_totals = np.bincount(rows.labels, rows.weights, rows.logits.shape[1])
    to_even = -np.log(np.where(class_totals > 0, class_totals, class_totals.max()))
    to_even -= to_even.mean()
    scores = rows.logits + to_even
    deviation = score_deviation(scores, cell_weights(rows.labels, rows.groups, "cells"))
    guesses = guess_weights(rows)
    equalized = equalize(scores / deviation, guesses, rows.labels, rows.groups)
    return to_even + deviation * equalized.shift, equalized.worst_cell


def can_tell_groups(held_out: HeldOut) -> bool:
    known = held_out.groups[held_out.groups >= 0]
    are_enough = len(known) == len(held_out.groups) or len(known) >= FEWEST_LABELLED_ROWS
    return are_enough and len(np.unique(known)) > 1


def in_sizeable_cells(held_out: HeldOut, has_groups: bool) -> HeldOut:
    """Without rows of unknown group, and without cells so small that a rule would chase noise."""
    if not has_groups:
        held_out = held_out._replace(groups=np.zeros_like(held_out.groups))
    sizes = cell_sizes(held_out.labels, held_out.groups + 1)[held_out.groups + 1, held_out.labels]
    is_known = held_out.groups >= 0
    kept = is_known & (sizes >= _FEWEST_ROWS_IN_A_CELL)
    if len(np.unique(held_out.labels[kept])) < 2:
        kept = is_known
    return HeldOut(*(values[kept] for values in held_out))


def guess_weights(rows: HeldOut) -> np.ndarray:
    """(row, guessed group) weights for a rule's rows of offsets. Each row's sum is 1."""
    if not rows.guesses.size:
        return np.ones((len(rows.labels), 1))
    return rows.guesses.astype(float)
