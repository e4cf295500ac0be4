"""A cache's own logits as a source of predictions: the user's model, which `--classes` kept.

For `audit`, they become a column of the cache's labels, and then go the way of any table.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from aadcache.analysis.comparison import Comparison, subjects_per_class
from aadcache.analysis.sources import from_table
from aadcache.analysis.sources.codings import find_swap
from aadcache.analysis.sources.scores import ModelColumns
from aadcache.analysis.sources.scoring import Request, as_categories
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import split
from aadcache.protocol.coding import spelled_as
from aadcache.protocol.experiment import given_sides
from aadcache.protocol.fates import Fate
from aadcache.protocol.operating_points import positive_class
from aadcache.protocol.settings import Task
from aadcache.store.cache import Cache
from aadcache.store.records import LOGITS
from aadcache.store.skips import labels_with_skipped
from aadcache.training.methods import ORIGINAL_METHOD
from aadcache.training.plan import experiment_of

UNKNOWN_TRAINING_ROWS = (
    "aadcache cannot know which rows your model was trained on, and those would flatter it. "
    "Leave them out of the labels, or mark them as `train` in a `split` column."
)


@dataclass(frozen=True, kw_only=True)
class CachedModel:
    name: str
    rows: pd.DataFrame
    """The cache's labels and then its skipped images, with the predicted class as `original`."""
    probabilities: pd.DataFrame
    """A column for each class. A skipped image has NaN."""

    @classmethod
    def of(cls, cache: Cache) -> Self:
        classes, labels = cache.recipe.classes, labels_with_skipped(cache)
        logits = _logits(cache, LOGITS)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = pd.DataFrame(odds / odds.sum(axis=1, keepdims=True), columns=classes)
        places = _logits(cache, cache.recipe.deciding_layer).argmax(axis=1)
        predicted = pd.Series(np.array(classes, object)[places], dtype=object)

        rows = labels.rename(columns={ORIGINAL_METHOD: f"{ORIGINAL_METHOD}_label"})
        rows[ORIGINAL_METHOD] = predicted.reindex(rows.index, fill_value="")
        return cls(name=cache.name, rows=rows, probabilities=probabilities.reindex(rows.index))

    def comparison(
        self,
        rows: pd.DataFrame,
        request: Request,
        target: str,
        attrs: Sequence[str],
        subjects: Sequence[str],
        models: ModelColumns,
    ) -> Comparison:
        """As `from_table.comparison`, where `rows` are this model's after any recoding."""
        classes = list(self.probabilities)
        is_skipped = self.probabilities.isna().any(axis=1).to_numpy()
        if models.scores:  # the user wants another threshold than the model's own
            named = classes[-1] if request.positive is None else request.positive
            positive = positive_class(named, classes, "A threshold")
            request = replace(request, positive=positive)
            scores = self.probabilities[positive].map(repr).mask(is_skipped, "")
            rows = rows.assign(**{ORIGINAL_METHOD: scores.astype(object)})
        else:
            models = replace(models, probabilities=self.probabilities)

        is_copy = np.pad(_copies(rows[~is_skipped], target, attrs, request), (0, is_skipped.sum()))
        fates = {Fate.SKIPPED: is_skipped, Fate.COPY: is_copy}
        found = from_table.comparison(rows, request, target, attrs, subjects, models, fates)
        (entry,) = found.entries
        entry.cache = self.name
        if (
            entry.scores is None
            and entry.probabilities is not None
            and len(found.main.classes) == 2
        ):
            entry.scores = entry.probabilities[0, :, 1]
        found.notes.about.insert(0, f"The classifier that is kept in the cache '{self.name}'.")
        if given_sides(rows) is None and not found.ledger.rows(Fate.TRAINING):
            found.notes.warnings.append(UNKNOWN_TRAINING_ROWS)
        return found


def check_original(cache: Cache, task: Task) -> None:
    """Refuse `--method original` unless the cache's classifier predicts the task's classes."""
    predicted = _logits(cache, cache.recipe.deciding_layer).argmax(axis=1)
    if len(task.targets) > 1:
        raise AadcacheError("Your model predicts one thing. Give --method original one --target.")
    experiment, target, names = experiment_of(cache, task), task.targets[0], cache.recipe.classes
    classes = experiment.rows[target].cat.categories
    meanings = spelled_as(names, classes)
    if len(meanings) < len(names):
        raise AadcacheError(
            f"Your model predicts {listing(names)}, but '{target}' has {listing(classes)}. Check "
            "--target and --keep, or give the labels the model's words with --recode."
        )

    train = experiment.side("train")
    truth = train[target].cat.remove_unused_categories()
    present = truth.cat.categories
    values = present.append(classes.difference(present))
    place_of_output = values.get_indexer([meanings[name] for name in names])
    confusion = np.zeros((len(present), len(values)), int)
    np.add.at(confusion, (truth.cat.codes, place_of_output[predicted[train.index]]), 1)
    if swap := find_swap(confusion, subjects_per_class(train, truth)):
        order = [values[swap.get(place, place)] for place in place_of_output]
        raise AadcacheError(
            "Your model is far below chance on the training rows, so the order of its classes "
            f"looks swapped. Extract again with --classes {','.join(order)} --replace"
        )


def _logits(cache: Cache, layer: str) -> np.ndarray:
    """(row, class). A single output is the logit of the second class."""
    if not cache.recipe.classes:
        raise AadcacheError(
            f"The cache '{cache.name}' holds no classifier of yours. Extract with your --backbone "
            "and --weights, and name the classifier's outputs with --classes."
        )
    logits = cache.features(layer, np.arange(cache.rows)).astype(float)
    if logits.shape[1] > 1:
        return logits
    if logits.min() >= 0 and logits.max() <= 1:
        raise AadcacheError(
            f"In the cache '{cache.name}', your model's one output always lies from 0 to 1, so it "
            "seems to be a probability and not a logit. Extract with a model that ends before that."
        )
    return np.column_stack([np.zeros(len(logits)), logits])


def _copies(rows: pd.DataFrame, target: str, attrs: Sequence[str], request: Request) -> np.ndarray:
    """As in a fit, one row of an image stays, or none if their labels differ."""
    cuts, identities, sides = request.cuts, split.Identities.of(rows), given_sides(rows)
    labels = pd.DataFrame(
        {
            name: as_categories(rows[name], cuts.get(name), name == target)
            for name in (target, *attrs)
        }
    )
    sides = np.full(len(rows), "test") if sides is None else np.asarray(sides)
    conflicting = split.conflicting_copies(labels, identities)
    return conflicting | split.further_copies(labels, identities, sides)
