"""Telling a model whose codes are swapped from one that is merely poor.

A poor model is near chance. Only a good one, read the wrong way round, is far below it. Classes
are weighed alike, so that a constant answer is exactly at chance however rare its class is. Noise
is judged by the number of subjects, since one subject's rows may all be wrong together.
"""

from statistics import NormalDist

import numpy as np

_FAR_BELOW = 0.8  # of the accuracy by chance: 40% for two classes
_SIGNIFICANCE = 0.001
_DRAWS = 10_000


def find_swap(confusion: np.ndarray, subjects_per_class: np.ndarray) -> dict[int, int]:
    """The predicted values that seem to mean another class, each with that class.

    `confusion` counts (class, predicted value). Its first columns are the classes, in order.
    """
    if (confusion.diagonal() == confusion.max(axis=1)).all():
        return {}
    pairs = best_pairing(confusion)
    meanings = {value: meant for value, meant in pairs.items() if value != meant}
    gain = 0  # how many more rows would be right
    for value, meant in meanings.items():
        gain += confusion[meant, value] - confusion[meant, meant]
    if gain <= 0:
        return {}

    # The affected classes must be far below chance, either on average or over all their rows.
    affected = list(meanings.values())
    hits = confusion.diagonal()[affected]
    rows = confusion.sum(axis=1)[affected]
    mean_recall = (hits / rows).mean()
    pooled_recall = hits.sum() / rows.sum()
    chance = confusion.sum(axis=0)[affected] / confusion.sum()  # a blind guesser's recalls
    if min(mean_recall, pooled_recall) >= _FAR_BELOW * chance.mean():
        return {}

    # A blind guesser must almost never do as badly, with this many subjects.
    subjects = subjects_per_class[affected]
    guessed_hits = np.random.default_rng(0).binomial(subjects, chance, (_DRAWS, len(affected)))
    guessed_recall = (guessed_hits / subjects).mean(axis=1)
    p_value = (guessed_recall <= mean_recall + 1e-12).mean()
    return meanings if p_value <= _SIGNIFICANCE else {}


def best_pairing(confusion: np.ndarray) -> dict[int, int]:
    """For predicted values, the classes that give the best mean recall, each used once."""
    from scipy.optimize import linear_sum_assignment

    recall = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    recall += 1e-9 * np.eye(*recall.shape)  # in a tie, a value keeps its meaning
    classes, values = linear_sum_assignment(recall, maximize=True)
    return dict(zip(values.tolist(), classes.tolist(), strict=True))


def ranks_backwards(auc: float, subjects_per_class: np.ndarray) -> bool:
    """Whether an AUC, from 0 to 1, is far below one half, by the Mann-Whitney test."""
    first, second = subjects_per_class.astype(float)
    noise = np.sqrt((first + second + 1) / (12 * first * second))
    return auc < _FAR_BELOW / 2 and NormalDist(0.5, noise).cdf(auc) < _SIGNIFICANCE
