"""Making a run at another operating point from a trained one. This needs no PyTorch."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from aadcache.errors import AadcacheError
from aadcache.protocol.operating_points import OperatingPoint
from aadcache.protocol.settings import Settings
from aadcache.store.run_folders import PREDICTIONS, SCORES
from aadcache.store.run_record import DecisionRecord, now, run_id
from aadcache.store.runs import Run, column_prefix, save_run
from aadcache.training.plan import PlannedRun
from aadcache.training.prediction_table import with_columns_replaced
from aadcache.training.predictor import HeldOut, Scores
from aadcache.training.rules import with_rule
from aadcache.training.rules.rule import merits
from aadcache.training.stored_scores import decode_scores

Outcomes = dict[str, str]
"""By run id: why the run failed, or "" if it is stored."""


def save_each_point(trained: Run, wanted: Sequence[PlannedRun]) -> Outcomes:
    """Store these runs, which differ from the trained one only in their operating point."""
    outcomes = {}
    for run in wanted:
        try:
            redecided = at_point_of(trained, run.settings)
        except AadcacheError as refusal:
            outcomes[run.id] = f"For {run.method.name}, {str(refusal).removesuffix('.')}"
        else:
            save_run(redecided)
            outcomes[run.id] = ""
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

    decisions, columns = [], {}
    for target, scores, old in zip(targets, all_scores, trained.record.decisions, strict=True):
        classes = trained.record.categories[target]
        decision = decision_at(settings, old, scores.held_out, classes)
        decisions.append(decision)
        predicted = np.array(classes, object)[_predicted_classes(decision, scores.reported)]
        columns[f"{column_prefix(targets, target)}prediction"] = predicted

    cache = trained.cache
    id_ = run_id(cache.name, cache.digest, trained.task, settings, trained.record.revision)
    record = replace(trained.record, id=id_, settings=settings, decisions=decisions, created=now())
    predictions = with_columns_replaced(trained.read(PREDICTIONS), columns)
    unsaved = {**trained.unsaved, PREDICTIONS: predictions}
    return Run(trained.path, record, trained.data, unsaved=unsaved)


def _predicted_classes(decision: DecisionRecord, scores: Scores) -> np.ndarray:
    """In float32, as the model itself decides."""
    if not decision.offsets:
        return scores.classes
    calibrated = decision.slope * _floats(scores.logits) + _floats(decision.intercepts)
    guess_offsets = _floats(decision.guess_offsets) if decision.guess_offsets else None
    return merits(calibrated, scores.guesses, _floats(decision.offsets), guess_offsets).argmax(-1)


def _floats(values: object) -> np.ndarray:
    return np.asarray(values, np.float32)


def decision_at(
    settings: Settings, old: DecisionRecord, held_out: HeldOut, classes: list[str]
) -> DecisionRecord:
    """The old decision's calibration, with the rule that the settings ask for."""
    calibration = replace(old, offsets=[], guess_offsets=[], rule="")
    if not settings.operating_point:
        return calibration
    point = OperatingPoint.parse(settings.operating_point)
    return with_rule(calibration, held_out, point, classes, settings.positive)
