"""An audit's scores. Each is a model with a threshold, or belongs to a column of predictions."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.analysis.comparison import Comparison, Entry, Notes, subjects_per_class
from aadcache.analysis.sources.codings import map_flags, ranks_backwards
from aadcache.analysis.sources.scoring import Answers, Request
from aadcache.analysis.sources.sides import Sides
from aadcache.errors import AadcacheError, listing
from aadcache.metrics.figures import area_under_curve
from aadcache.protocol.coding import renamed
from aadcache.protocol.operating_points import OperatingPoint, positive_class
from aadcache.training.decisions.rules import highest_allowed

_DEFAULT_THRESHOLD = 0.5
_INFINITY = re.compile(r"inf(inity)?$", re.IGNORECASE)
_DECIDING_AUC = 99.9
"""How well a model's own score tells its predictions apart, even if it was rounded."""

Scores = Mapping[str, np.ndarray]
"""Each column's numbers, for every row of the table."""


@dataclass(frozen=True)
class ModelColumns:
    """The columns that hold the audited models, and how their scores are turned into classes."""

    predictions: Sequence[str]
    scores: Sequence[str]
    threshold: float | None
    operating_point: OperatingPoint | None
    probabilities: pd.DataFrame | None = None
    """For a lone column of predictions, a column for each of the model's classes."""

    def __post_init__(self) -> None:
        point, threshold = self.operating_point, self.threshold
        if point and (self.predictions or threshold is not None):
            raise AadcacheError(
                "--operating-point chooses each model's threshold, so every model must be a "
                "--score. Leave out --prediction and --threshold."
            )
        if point and not point.needs_positive:
            raise AadcacheError("In an audit, --operating-point takes fpr=0.01 or recall=0.95.")
        if threshold is not None and not self.scores:
            raise AadcacheError("--threshold has no effect without --score. Leave it out.")
        if threshold is not None and not np.isfinite(threshold):
            raise AadcacheError(f"--threshold must be a finite number, not {threshold}.")

    @property
    def scores_are_models(self) -> bool:
        """Without a threshold, as many scores as predictions belong to those instead."""
        are_paired = len(self.scores) == len(self.predictions) and self.threshold is None
        return bool(self.scores) and not are_paired


def read_scores(values: pd.Series) -> np.ndarray:
    """NaN where a score is missing. Infinite ones, as log-odds can be, rank beyond all others."""
    # `tables.numbers` refuses the word, but reads a number this large as infinite.
    overflowing = {text: _INFINITY.sub("1e999", text) for text in values.unique()}
    return tables.numbers(renamed(values, overflowing))


def as_models(
    models: ModelColumns,
    scores: Scores,
    truth: pd.Series,
    subjects: pd.Series,
    match: str | None,
    sides: Sides,
    request: Request,
    notes: Notes,
) -> list[Answers]:
    """A model for each column, which decides by a threshold.

    For pairs, an operating point is about the class `match`, even if a high score is a distance.
    A row whose entry in `subjects` is empty counts as a subject of its own.
    """
    high, low = _two_classes(truth[sides.audited], request)
    point = models.operating_point
    # `high` is the class of a high score. `merits` are scores turned to be high for `positive`.
    positive, negative, sign = (low, high, -1) if point and match == low else (high, low, 1)
    answers = []
    for name, values in scores.items():
        entry, merits, origin = Entry(label=name), sign * values, ""
        if point:
            entry.operating_point, entry.positive = str(point), positive
            # A recall is a share of the positive rows, and a false-positive rate of the negative.
            limited = truth.notna() & ((truth == positive) == (point.goal == "recall"))
            threshold, origin = _threshold_at(point, merits, limited, subjects, sides, notes)
        else:
            threshold = _given_threshold(name, values[sides.audited], models.threshold, notes)
        reach = f"{sign * threshold:g} or {'more' if sign > 0 else 'less'}"
        notes.about.append(f"In '{name}', {reach} counts as {positive}.{origin}")
        classes = np.select([np.isnan(merits), merits >= threshold], ["", positive], negative)
        answers.append(Answers(entry, [pd.Series(classes, truth.index, dtype=object)]))
    return answers


def give_to_models(
    models: ModelColumns, scores: Scores, comparison: Comparison, request: Request
) -> None:
    """Hand each model its scores on the scored rows, once they are known to be that model's."""
    truth = comparison.rows[comparison.target]
    positive = comparison.main.classes.index(_two_classes(truth, request)[0])
    tested = {name: values[comparison.rows.index] for name, values in scores.items()}
    for name, values in tested.items():
        _check_direction(name, values, positive, comparison, request)
    if len(scores) == len(models.predictions):
        _check_pairing(models, tested, positive, comparison)

    for entry, values in zip(comparison.entries[-len(scores) :], tested.values(), strict=True):
        entry.scores = values if positive == 1 else -values
        is_similarity = comparison.main.partner is not None  # that of a pair is no probability
        if _could_be_probabilities(values) and not is_similarity:
            # With the shape (seed, row, class). Classes without test rows come last, and get 0.
            entry.probabilities = np.zeros((1, len(values), len(comparison.main.classes)))
            entry.probabilities[0, :, positive] = values
            entry.probabilities[0, :, 1 - positive] = 1 - values


def _two_classes(truth: pd.Series, request: Request) -> tuple[str, str]:
    """The class that a high score means, and the other one."""
    classes = truth.cat.remove_unused_categories().cat.categories.tolist()
    if len(classes) != 2:
        raise AadcacheError(f"--score needs two classes, and there are {listing(classes)}.")
    positive = positive_class(request.positive, classes, "A high score")
    return positive, classes[1 - classes.index(positive)]


def _could_be_probabilities(scores: np.ndarray) -> bool:
    return not ((scores < 0) | (scores > 1)).any()


def _given_threshold(name: str, scores: np.ndarray, given: float | None, notes: Notes) -> float:
    scores = scores[~np.isnan(scores)]
    threshold = _DEFAULT_THRESHOLD if given is None else given
    if not len(scores):
        return threshold
    span = f"'{name}' runs from {scores.min():g} to {scores.max():g}"
    if given is None and not _could_be_probabilities(scores):
        raise AadcacheError(f"{span}, so it is no probability. Give --threshold.")
    if not scores.min() < threshold <= scores.max():
        notes.warnings.append(f"{span}, so a threshold of {threshold:g} gives every row one class.")
    return threshold


def _threshold_at(
    point: OperatingPoint,
    scores: np.ndarray,
    limited: pd.Series,
    subjects: pd.Series,
    sides: Sides,
    notes: Notes,
) -> tuple[float, str]:
    """The threshold that meets `point` on the `limited` rows, and a sentence on which were used.

    Those are the validation rows if there are any, else the training rows, else the audited ones.
    """
    usable = limited & ~np.isnan(scores)
    choices = {"validation": sides.validation, "training": sides.training & ~sides.audited}
    side = next((side for side, rows in choices.items() if (usable & rows).any()), "audited")
    chosen = usable & choices.get(side, sides.audited)
    at_risk, names = scores[chosen], subjects[chosen].to_numpy()
    weights, own_numbers = np.ones(len(at_risk)), -1 - np.arange(len(at_risk))
    units = np.where(names == "", own_numbers, pd.factorize(names)[0])
    if point.goal == "fpr":
        threshold = np.nextafter(highest_allowed(at_risk, weights, units, point), np.inf)
    else:
        threshold = -highest_allowed(-at_risk, weights, units, point)
    if side == "audited":
        notes.warnings.append(
            "The table has no validation or training rows, so the threshold was chosen on the "
            f"audited rows themselves. On new rows, {point} may not hold."
        )
    return float(threshold), f" That was chosen for {point}, on {len(at_risk):,} {side} rows."


def _check_direction(
    name: str, scores: np.ndarray, positive: int, comparison: Comparison, request: Request
) -> None:
    """Refuse scores that are clearly high for the wrong class, unless --map confirms them."""
    main = comparison.main
    auc = area_under_curve(main.truth == positive, scores)
    subjects = subjects_per_class(comparison.rows, comparison.rows[comparison.target])
    if not ranks_backwards(auc / 100, subjects):
        return
    named, other = main.classes[positive], main.classes[1 - positive]
    finding = (
        f"'{name}' is far below chance as a score for {named} (AUC {auc:.1f}), "
        f"so a high one seems to mean {other}."
    )
    if {f"{named}={named}", f"{other}={other}"} <= set(request.renames):
        comparison.notes.warnings.append(finding)
        return
    raise AadcacheError(
        f"{finding}\nIf it does, give --positive {shlex.quote(other)}\n"
        f"To keep it as it is, give {map_flags({named: named, other: other})}"
    )


def _check_pairing(
    models: ModelColumns, scores: Scores, positive: int, comparison: Comparison
) -> None:
    """A score belongs to the predictions beside it only if it decides them."""
    unpaired = [
        (entry, name)
        for entry, name in zip(comparison.entries, scores, strict=False)
        if not _decides(scores[name], entry, positive, comparison)
    ]
    if models.scores_are_models and not unpaired:
        raise AadcacheError(
            "--threshold has no effect beside --prediction, which already names each row's "
            "class. Leave it out, or give --score without --prediction."
        )
    if models.scores_are_models or not unpaired:
        return
    entry, name = unpaired[0]
    finding = f"'{name}' does not decide the prediction beside it, '{entry.label}'."
    low, high = scores[name].min(), scores[name].max()
    if 0.5 <= low <= high <= 1 or 50 <= low <= high <= 100:
        raise AadcacheError(
            f"{finding} It looks like the confidence in whichever class was predicted. Leave it "
            f"out, or give --score a column that is high for {comparison.main.classes[positive]}."
        )
    threshold = _DEFAULT_THRESHOLD if _could_be_probabilities(scores[name]) else "NUMBER"
    raise AadcacheError(
        f"{finding} If it is another kind of number, leave it out.\n"
        f"To judge it as a model of its own, give --threshold {threshold}"
    )


def _decides(scores: np.ndarray, entry: Entry, positive: int, comparison: Comparison) -> bool:
    """Whether some threshold gives the predictions. Each group may have its own."""
    predicted, group = entry.predictions[0], comparison.main.group
    is_tested_class = predicted < 2  # the truth's two classes are numbered first
    aucs = []
    for number in np.unique(group):
        rows = (group == number) & is_tested_class
        aucs.append(area_under_curve(predicted[rows] == positive, scores[rows]))
    if np.isnan(aucs).all():  # each group is given one class
        aucs = [area_under_curve(predicted[is_tested_class] == positive, scores[is_tested_class])]
    return bool(np.fmin.reduce(aucs) >= _DECIDING_AUC)
