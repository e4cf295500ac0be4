"""Whether held-out scores speak for `auto`'s lifted model, or it should keep the plain one.

Each check gives its doubt as the end of a sentence, or "" if it has none.
"""

import numpy as np
import pandas as pd

_FEWEST_SUBJECTS = 12
_MOST_LOSS_OF_ACCURACY = 0.08


def too_few_subjects(labels: np.ndarray, groups: np.ndarray, units: np.ndarray) -> str:
    """The lifted model is built around its cells' held-out scores, and a few cannot place it."""
    fewest = pd.Series(units).groupby([groups, labels]).nunique().min()
    if fewest >= _FEWEST_SUBJECTS:
        return ""
    return f"lifting needs {_FEWEST_SUBJECTS} subjects in every cell, and one has {fewest}"


def did_worse(lifted: np.ndarray, plain: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> str:
    """From the two models' held-out (row, class) logits. A row without a true group has -1."""
    predicted = pd.DataFrame({"lifted": lifted.argmax(axis=1), "plain": plain.argmax(axis=1)})
    is_right = predicted.eq(labels, axis=0)
    accuracy = is_right.mean()
    if accuracy["plain"] - accuracy["lifted"] > _MOST_LOSS_OF_ACCURACY:
        return "lifting the worst cell cost too much accuracy"

    if (groups < 0).any():  # the rarest cells have the fewest labels, so theirs would be no test
        return ""
    # A small cell's accuracy is noisy, so the lifted model has the benefit of one standard error.
    by_cell = is_right.groupby([groups, labels])
    at_best = by_cell["lifted"].mean() + by_cell["lifted"].sem()
    if at_best.min() < by_cell["plain"].mean().min():
        return "that had the better worst cell on held-out rows"
    return ""
