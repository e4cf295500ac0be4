"""Making a run at another operating point from a trained one's stored scores, without PyTorch."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from safetensors.numpy import load, save

from aadcache.errors import AadcacheError
from aadcache.protocol.settings import Settings
from aadcache.store.records import DecisionRecord, now, run_id
from aadcache.store.runs import PREDICTIONS, SCORES, Run, column_prefix, parse_predictions, save_run
from aadcache.tables.writing import csv_text
from aadcache.training.decisions.rules import merits, with_rule
from aadcache.training.predictor import HeldOut, Scores

Outcomes = dict[str, str]
"""By run id: why the run failed, or "" if it is stored."""


def save_each_point(trained: Run, wanted: Mapping[str, Settings]) -> Outcomes:
    """Store the runs with these ids, which differ from the trained one in their operating point."""
    outcomes = {}
    for id_, settings in wanted.items():
        try:
            redecided = at_point_of(trained, settings)
        except AadcacheError as refusal:
            outcomes[id_] = f"For {settings.method}, {str(refusal).removesuffix('.')}"
        else:
            save_run(redecided)
            outcomes[id_] = ""
    return outcomes


def at_point_of(trained: Run, wanted: Settings) -> Run:
    """The same model at the operating point of these settings. Nothing is stored."""
    point, positive = wanted.operating_point, wanted.positive
    settings = dataclasses.replace(trained.settings, operating_point=point, positive=positive)
    if settings == trained.settings:
        return trained
    if SCORES not in trained.file_names:
        raise AadcacheError(
            "an operating point needs probabilities on held-out training rows, and this method "
            "gave none. It has too few rows, or is an estimator without predict_proba"
        )
    targets = trained.task.targets
    all_scores = decode_scores(trained.read(SCORES), len(targets))

    decisions = []
    table = parse_predictions(trained.read(PREDICTIONS))  # as text, which the other columns keep
    for target, scores, old in zip(targets, all_scores, trained.record.decisions, strict=True):
        classes = trained.record.categories[target]
        decision = with_rule(old, scores.held_out, settings, classes)
        decisions.append(decision)
        predicted = np.array(classes, object)[_predicted_classes(decision, scores.reported)]
        table[f"{column_prefix(targets, target)}prediction"] = predicted

    cache = trained.cache
    id_ = run_id(cache.name, cache.digest, trained.task, settings, trained.record.revision)
    record = replace(trained.record, id=id_, settings=settings, decisions=decisions, created=now())
    rows = zip(*(table[name] for name in table), strict=True)
    predictions = csv_text(list(table), rows).encode()
    unsaved = {**trained.unsaved, PREDICTIONS: predictions}
    return Run(trained.path, record, trained.data, unsaved=unsaved)


def _predicted_classes(decision: DecisionRecord, scores: Scores) -> np.ndarray:
    """In float32, as the model itself decides."""
    if not decision.offsets:
        return scores.classes
    floats = partial(np.asarray, dtype=np.float32)
    calibrated = decision.slope * floats(scores.logits) + floats(decision.intercepts)
    guess_offsets = floats(decision.guess_offsets) if decision.guess_offsets else None
    return merits(calibrated, scores.guesses, floats(decision.offsets), guess_offsets).argmax(-1)


class TargetScores(NamedTuple):
    """What `scores.safetensors` holds for each target."""

    held_out: HeldOut
    reported: Scores
    """Of the rows in `predictions.csv`, in that order."""


def encode_scores(held_out: Sequence[HeldOut], reported: Sequence[Scores]) -> bytes:
    tensors = {}
    parts: dict[str, Sequence[HeldOut | Scores]] = {"held_out": held_out, "reported": reported}
    for part, by_target in parts.items():
        for index, arrays in enumerate(by_target):
            for name, values in arrays._asdict().items():
                tensors[f"{index}.{part}.{name}"] = np.ascontiguousarray(values)
    return save(tensors)


def decode_scores(content: bytes, target_count: int) -> list[TargetScores]:
    tensors = load(content)
    targets = []
    for index in range(target_count):
        # Before revision 4 no subjects were stored, and each row counted as one.
        rows = np.arange(len(tensors[f"{index}.held_out.labels"]))
        tensors.setdefault(f"{index}.held_out.units", rows)
        held_out = HeldOut(*(tensors[f"{index}.held_out.{name}"] for name in HeldOut._fields))
        reported = Scores(*(tensors[f"{index}.reported.{name}"] for name in Scores._fields))
        targets.append(TargetScores(held_out, reported))
    return targets
