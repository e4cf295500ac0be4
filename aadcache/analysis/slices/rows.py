"""A run's held-out rows, joined to its cache, in a half to search and a half to confirm."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from aadcache.analysis.sources.from_runs import places_in_cache
from aadcache.protocol import split
from aadcache.protocol.split import Identities
from aadcache.store.cache import Cache
from aadcache.store.runs import Run, column_prefix

FEWEST_ROWS = 10
"""A condition or a slice needs this many rows."""
_CONFIRMING_SHARE = 0.5
_MOST_SEARCHED = 30_000
_SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Held-out rows. Each array has an entry for every row."""

    places: np.ndarray
    """The row's number in the cache."""
    subjects: np.ndarray
    """Rows that are linked by a subject or an image have the same number."""
    truth: np.ndarray
    """The true class, as its place among the run's classes. So is `predicted`."""
    predicted: np.ndarray
    scores: np.ndarray
    """How strongly the model favours each class, with the shape (row, class)."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return type(self)(**{name: values[chosen] for name, values in vars(self).items()})

    @property
    def correct(self) -> np.ndarray:
        return self.truth == self.predicted

    @property
    def subject_count(self) -> int:
        return len(np.unique(self.subjects))

    @property
    def class_count(self) -> int:
        return self.scores.shape[1]


def held_out_halves(run: Run, cache: Cache, target: str) -> tuple[Rows, Rows]:
    """The rows to search, and the rows to confirm on. No subject is in both.

    Validation rows may have shaped the model, so they are searched but confirm nothing.
    """
    predictions = run.predictions()
    prefix = column_prefix(run.task.targets, target)
    classes = pd.Index(run.record.categories[target])
    places = places_in_cache(run, cache, predictions)
    identities = Identities.of(cache.labels.iloc[places])
    predicted = classes.get_indexer(predictions[f"{prefix}prediction"])
    probabilities = predictions[[f"{prefix}p_{name}" for name in classes]].to_numpy(float)
    rows = Rows(
        places=places,
        subjects=identities.units,
        truth=classes.get_indexer(predictions[f"{prefix}truth"]),
        predicted=predicted,
        scores=_scores(probabilities, predicted),
    )

    names = split.unit_names(identities.units, identities.images, identities.subjects)
    keys = split.shuffle_keys(names, run.task.split_seed, "slices")
    test = np.flatnonzero(predictions["split"] == "test")
    # Shuffled, so that the first files of a slice are a fair sample of it.
    test = test[np.argsort(split.shuffle_keys(identities.images[test], 0, "order"), kind="stable")]
    drawn = split.hold_out(rows.subjects[test], rows.truth[test], keys[test], _CONFIRMING_SHARE)
    confirming = rows[test[drawn]]
    searched = rows[~np.isin(rows.subjects, confirming.subjects)]
    if len(searched) > _MOST_SEARCHED:
        sample = np.random.default_rng(0).choice(len(searched), _MOST_SEARCHED, replace=False)
        searched = searched[sample]
    return searched, confirming


def _scores(probabilities: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Centred log-probabilities. For a model that has none, 1 for the predicted class."""
    if np.isfinite(probabilities).all():
        scores = np.log(probabilities.clip(min=_SMALLEST_PROBABILITY))
    else:
        scores = (predicted[:, None] == np.arange(probabilities.shape[1])).astype(float)
    return scores - scores.mean(axis=1, keepdims=True)
