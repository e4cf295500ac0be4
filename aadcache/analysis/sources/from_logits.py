"""A cache's own logits as a source of predictions: the user's model, which `--classes` kept.

For `audit`, they become a column of the cache's labels, and then go the way of any table.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from aadcache.analysis.comparison import Comparison, Notes, subjects_per_class
from aadcache.analysis.sources import from_table
from aadcache.analysis.sources.codings import find_swap, meanings_of, parse_map
from aadcache.analysis.sources.scores import ModelColumns
from aadcache.analysis.sources.scoring import Request, as_categories
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import split
from aadcache.protocol.coding import spelled_as
from aadcache.protocol.experiment import given_sides
from aadcache.protocol.fates import Fate, Masks
from aadcache.protocol.operating_points import positive_class
from aadcache.protocol.settings import Task
from aadcache.store.cache import Cache
from aadcache.store.records import LOGITS, Fingerprints
from aadcache.store.runs import TRAINED_ON, Run, run_folders
from aadcache.store.skips import labels_with_skipped
from aadcache.training.fingerprinting import rows_among
from aadcache.training.methods import ORIGINAL_METHOD
from aadcache.training.plan import experiment_of

UNKNOWN_TRAINING_ROWS = (
    "aadcache cannot know which rows your model was trained on, and those would flatter it. "
    "Leave them out of the labels, or mark them as `train` in a `split` column."
)


@dataclass(frozen=True, kw_only=True)
class CachedModel:
    name: str
    source: str
    """The backbone, and its weights' file."""
    rows: pd.DataFrame
    """The cache's labels and then its skipped images, with the predicted class as `original`."""
    probabilities: pd.DataFrame
    """A column for each class. A skipped image has NaN."""
    seen: Masks

    @classmethod
    def of(cls, cache: Cache, data: Path) -> Self:
        classes, labels = cache.recipe.classes, labels_with_skipped(cache)
        logits = _logits(cache, LOGITS)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = pd.DataFrame(odds / odds.sum(axis=1, keepdims=True), columns=classes)
        places = _logits(cache, cache.recipe.deciding_layer).argmax(axis=1)
        predicted = pd.Series(np.array(classes, object)[places], dtype=object)

        rows = labels.rename(columns={ORIGINAL_METHOD: f"{ORIGINAL_METHOD}_label"})
        rows[ORIGINAL_METHOD] = predicted.reindex(rows.index, fill_value="")
        file = (
            "untrained weights" if cache.recipe.untrained else Path(cache.origin.weights or "").name
        )
        return cls(
            name=cache.name,
            source=f"{cache.recipe.backbone}, from {file}" if file else cache.recipe.backbone,
            rows=rows,
            probabilities=probabilities.reindex(rows.index),
            seen=_seen_by_its_run(cache, labels, data),
        )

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
        is_skipped = self.probabilities.isna().any(axis=1).to_numpy()
        is_copy = np.pad(_copies(rows[~is_skipped], target, attrs, request), (0, is_skipped.sum()))
        fates = {Fate.SKIPPED: is_skipped, Fate.COPY: is_copy, **self.seen}
        compare = partial(
            from_table.comparison, target=target, attrs=attrs, subjects=subjects, fates=fates
        )

        # Even for another threshold this comes first, since it asks about the classes' names.
        own_rule = ModelColumns([ORIGINAL_METHOD], [], None, None, self.probabilities)
        found = compare(rows, request, models=own_rule)
        probabilities, classes = found.entries[0].probabilities, found.main.classes
        is_binary = probabilities is not None and len(classes) == self.probabilities.shape[1] == 2
        if models.scores:
            if not is_binary:
                raise AadcacheError(
                    "A threshold is for a model of two classes, which are those of the truth. "
                    "Leave out --threshold and --operating-point."
                )
            meanings = self._meanings(classes, request, target)
            named = [*meanings.values()][-1] if request.positive is None else request.positive
            positive = positive_class(named, classes, "A threshold")
            scores = self.probabilities.rename(columns=meanings)[positive]
            rows = rows.assign(**{ORIGINAL_METHOD: scores.map(repr).mask(is_skipped, "")})
            # The names have been checked, and these rules say so.
            settled = [f"{name}={name}" for name in classes]
            found = compare(
                rows, replace(request, positive=positive, renames=settled), models=models
            )
        elif is_binary and probabilities is not None:
            found.entries[0].scores = probabilities[0, :, 1]

        found.entries[0].cache = self.name
        found.notes.about.insert(
            0, f"The classifier that the cache '{self.name}' keeps: {self.source}."
        )
        known_to_a_run = np.sum(self.seen.get(Fate.TRAINING, 0))
        if given_sides(rows) is None and found.ledger.rows(Fate.TRAINING) <= known_to_a_run:
            its_head = "The rows that its head was trained on are left out. " * bool(known_to_a_run)
            found.notes.warnings.append(f"{its_head}{UNKNOWN_TRAINING_ROWS}")
        return found

    def _meanings(self, classes: Sequence[str], request: Request, target: str) -> dict[str, str]:
        """The truth's word for each of the model's classes."""
        names = pd.Series(list(self.probabilities), dtype=object, name=ORIGINAL_METHOD)
        renames = parse_map(request.renames, set(names), classes, Notes())
        return meanings_of(names, classes, request.cuts.get(target), renames)


def _seen_by_its_run(cache: Cache, labels: pd.DataFrame, data: Path) -> Masks:
    """For our own export, the images and subjects that it learned from, if its run is stored."""
    folder = run_folders(data).get(cache.recipe.variant)
    if folder is None or TRAINED_ON not in (run := Run.load(folder)).record.files:
        return {}
    same_image, same_subject = rows_among(labels, Fingerprints.from_bytes(run.read(TRAINED_ON)))
    # Without one shared image, equal names of subjects may be a coincidence.
    return {Fate.TRAINING: same_image, Fate.TRAINED_SUBJECT: same_subject & same_image.any()}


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
