"""Making a run at another operating point from a stored one, without training."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from aadcache.errors import AadcacheError
from aadcache.protocol.operating_points import OperatingPoint
from aadcache.protocol.settings import Settings
from aadcache.store.run_folders import PREDICTIONS, SCORES
from aadcache.store.run_record import DecisionRecord, now
from aadcache.store.runs import Run, column_prefix, save_run
from aadcache.training.decisions import Decision
from aadcache.training.held_out import HeldOut
from aadcache.training.plan import PlannedRun
from aadcache.training.prediction_table import with_columns_replaced
from aadcache.training.rules import with_rule
from aadcache.training.stored_scores import decode_scores


def save_redecided(data: Path, trained: Run, wanted: PlannedRun) -> None:
    """`trained` differs from the wanted run only in its operating point."""
    contents = {name: trained.read(name) for name in trained.record.files}
    if SCORES not in contents:
        raise AadcacheError(
            "an operating point needs probabilities on held-out training rows, and this method "
            "gave none. It has too few rows, or is an estimator without predict_proba"
        )
    targets = trained.task.targets
    all_scores = decode_scores(contents[SCORES], len(targets))

    decisions, columns = [], {}
    for target, scores, old in zip(targets, all_scores, trained.record.decisions, strict=True):
        classes = trained.record.categories[target]
        decision = decision_at(wanted.settings, old, scores.held_out, classes)
        predicted = Decision(decision).predict(scores.reported)
        decisions.append(decision)
        class_names = np.array(classes, object)
        columns[f"{column_prefix(targets, target)}prediction"] = class_names[predicted.classes]

    contents[PREDICTIONS] = with_columns_replaced(contents[PREDICTIONS], columns)
    record = replace(
        trained.record, id=wanted.id, settings=wanted.settings, decisions=decisions, created=now()
    )
    save_run(data, record, contents)


def decision_at(
    settings: Settings, old: DecisionRecord, held_out: HeldOut, classes: list[str]
) -> DecisionRecord:
    """The old decision's calibration, with the rule that the settings ask for."""
    calibration = replace(old, offsets=[], guess_offsets=[], rule="")
    if not settings.operating_point:
        return calibration
    point = OperatingPoint.parse(settings.operating_point)
    return with_rule(calibration, held_out, point, classes, settings.positive)
