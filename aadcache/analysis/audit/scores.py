"""Reading columns of scores, and turning them into classes."""

import re
import shlex
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.analysis.audit import spelling
from aadcache.analysis.audit.notes import Notes
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.metrics import swaps
from aadcache.metrics.rates import area_under_curve

DEFAULT_THRESHOLD = 0.5
_PLAINLY_ORDERED = (["0", "1"], ["-1", "1"], ["false", "true"])
_INFINITY = re.compile(r"inf(inity)?$", re.IGNORECASE)


def read_scores(values: pd.Series) -> np.ndarray:
    """NaN where a score is missing. Infinite ones, as log-odds can be, rank beyond all others."""
    # `tables.numbers` refuses the word, but reads a number this large as infinite.
    overflowing = {text: _INFINITY.sub("1e999", text) for text in values.unique()}
    return tables.numbers(spelling.respell(values, overflowing))


def positive_class(classes: Sequence[str], positive: str | None) -> int:
    """The place of the class that a high score means."""
    if len(classes) != 2:
        raise AadcacheError(f"--score needs two classes, and there are {listing(classes)}.")
    if positive is not None:
        meant = spelling.find([positive], classes).get(positive, positive)
        return classes.index(one_of("class", meant, classes))
    if list(classes) not in _PLAINLY_ORDERED:
        raise AadcacheError(
            f"Say with --positive which class a high score means: {listing(classes)}."
        )
    return 1


def could_be_probabilities(scores: np.ndarray) -> bool:
    return bool(0 <= scores.min() <= scores.max() <= 1)


def as_probabilities(scores: np.ndarray, positive: int, classes: int) -> np.ndarray:
    """With the shape (seed, row, class). Values that only predictions have come last, and get 0."""
    probabilities = np.zeros((1, len(scores), classes))
    probabilities[0, :, positive] = scores
    probabilities[0, :, 1 - positive] = 1 - scores
    return probabilities


def reach_threshold(
    name: str, scores: np.ndarray, threshold: float | None, notes: Notes
) -> np.ndarray:
    """Which rows count as the positive class."""
    span = f"'{name}' runs from {scores.min():g} to {scores.max():g}"
    if threshold is None and not could_be_probabilities(scores):
        raise AadcacheError(f"{span}, so it is no probability. Give --threshold.")
    threshold = DEFAULT_THRESHOLD if threshold is None else threshold
    positive = scores >= threshold
    if positive.all() or not positive.any():
        notes.warnings.append(f"{span}, so a threshold of {threshold:g} gives every row one class.")
    return positive


def check_direction(
    name: str,
    scores: np.ndarray,
    truth: pd.Series,
    positive: int,
    subjects_per_class: np.ndarray,
    confirmed: bool,
    notes: Notes,
) -> None:
    """Refuse scores that are clearly high for the wrong class, unless the user has `confirmed`."""
    auc = area_under_curve((truth.cat.codes == positive).to_numpy(), scores)
    if not swaps.ranks_backwards(auc / 100, subjects_per_class):
        return
    named, other = truth.cat.categories[[positive, 1 - positive]]
    finding = (
        f"'{name}' is far below chance as a score for {named} (AUC {auc:.1f}), "
        f"so a high one seems to mean {other}."
    )
    if confirmed:
        notes.warnings.append(finding)
        return
    raise AadcacheError(
        f"{finding}\nIf it does, give --positive {shlex.quote(other)}\n"
        f"To keep it as it is, give {spelling.map_flags({named: named, other: other})}"
    )


def check_renames(renames: Mapping[str, str]) -> None:
    """With scores alone, all that --map can do is confirm the classes as they are."""
    if any(old != new for old, new in renames.items()):
        raise AadcacheError(
            "--map renames the values of --prediction, and there is none. "
            "Say with --positive which class a high score means."
        )
