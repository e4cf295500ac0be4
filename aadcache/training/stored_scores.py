"""A run's `scores.safetensors`: all that is needed to give it another operating point."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from aadcache.training.predictor import HeldOut, Scores


class TargetScores(NamedTuple):
    """What `scores.safetensors` holds for each target."""

    held_out: HeldOut
    reported: Scores
    """Of the rows in `predictions.csv`, in that order."""


def encode_scores(targets: Sequence[TargetScores]) -> bytes:
    tensors = {}
    for index, target in enumerate(targets):
        for part, arrays in target._asdict().items():
            for name, values in arrays._asdict().items():
                tensors[f"{index}.{part}.{name}"] = np.ascontiguousarray(values)
    return save(tensors)


def decode_scores(content: bytes, target_count: int) -> list[TargetScores]:
    tensors = load(content)
    targets = []
    for index in range(target_count):
        held_out = HeldOut(*(tensors[f"{index}.held_out.{name}"] for name in HeldOut._fields))
        reported = Scores(*(tensors[f"{index}.reported.{name}"] for name in Scores._fields))
        targets.append(TargetScores(held_out, reported))
    return targets
