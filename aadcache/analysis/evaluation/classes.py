"""Putting each model's classes into the words of the cache's labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from aadcache.analysis.audit import spelling
from aadcache.analysis.evaluation.columns import Cut
from aadcache.protocol import groups
from aadcache.store.runs import Run
from aadcache.training.predictor import Predicted


@dataclass(frozen=True, kw_only=True)
class Answers:
    """One run's predictions for some rows."""

    written: np.ndarray
    """The run's classes, as it names them."""
    meant: np.ndarray
    """What each of those means in the cache's words. "" stands for no answer."""
    predicted: Predicted

    def only(self, rows: np.ndarray) -> "Answers":
        classes, probabilities = self.predicted
        assert probabilities is not None  # only an estimator gives none, and it is never stored
        predicted = Predicted(classes[rows], probabilities[rows])
        return Answers(written=self.written, meant=self.meant, predicted=predicted)

    @property
    def classes(self) -> np.ndarray:
        """Each row's predicted class, in the cache's words."""
        return self.meant[self.predicted.classes]

    def probabilities(self, classes: pd.Index) -> np.ndarray | None:
        """(row, class). None if some of the probability belongs to none of these classes."""
        numbers = classes.get_indexer(self.meant)
        if (numbers < 0).any():
            return None
        belongs_to = numbers[:, np.newaxis] == np.arange(len(classes))
        return self.predicted.probabilities @ belongs_to


def meanings(
    run: Run, target: str, classes: Sequence[str], cut: Cut | None, renames: Mapping[str, str]
) -> np.ndarray:
    """For each of the run's classes, the cache's word for it, or else its own."""
    written = run.record.categories[target]
    meaning_of = {name: name for name in written} | spelling.find(written, classes)
    if cut and list(classes) == cut.bands:
        meaning_of |= _bands(written, Cut.of_run(run, target), cut)
    meaning_of |= renames
    return np.array([meaning_of[name] for name in written], object)


def _bands(written: Sequence[str], trained_cut: Cut | None, cut: Cut) -> dict[str, str]:
    """The band that each class lies in."""
    if trained_cut:  # the edges are the same, but one data set may have words for the bands
        return dict(zip(trained_cut.bands, cut.bands, strict=True))
    values = pd.Series(written, dtype=object, name="the predictions")
    if not groups.can_cut(values):
        return {}
    return dict(zip(written, cut.apply(values), strict=True))
