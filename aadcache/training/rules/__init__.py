"""Finding the rule that meets an operating point, on held-out training rows.

A rule adds an offset to each class's calibrated logit, and predicts the highest. With two classes
that is a threshold. Where the model guesses the group already, the offsets may follow that guess.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from aadcache.protocol.operating_points import OperatingPoint
from aadcache.store.run_record import DecisionRecord
from aadcache.training.predictor import HeldOut
from aadcache.training.rules.gap import within_gap
from aadcache.training.rules.rates import for_rate
from aadcache.training.rules.rule import Rule
from aadcache.training.rules.worst_cell import for_worst_cell


def with_rule(
    calibration: DecisionRecord,
    held_out: HeldOut,
    point: OperatingPoint,
    classes: Sequence[str],
    positive: str,
) -> DecisionRecord:
    """The calibration, with the rule that meets this point. An unreachable point is refused."""
    logits = calibration.slope * held_out.logits.astype(float) + calibration.intercepts
    held_out = held_out._replace(logits=logits)
    if point.goal == "accuracy":
        rule = Rule(np.zeros((1, len(classes))), "It predicts the most probable class.")
    elif point.goal == "worst-cell":
        rule = for_worst_cell(held_out)
    elif point.goal == "gap":
        rule = within_gap(held_out, point)
    else:
        rule = for_rate(held_out, point, classes, positive)

    if len(rule.offsets) == 1:
        return replace(calibration, offsets=rule.offsets[0].tolist(), rule=rule.explanation)
    return replace(
        calibration,
        offsets=[0.0] * len(classes),
        guess_offsets=rule.offsets.tolist(),
        rule=f"{rule.explanation} Its threshold follows the guessed group.",
    )
