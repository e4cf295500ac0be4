"""A stored run's model on the rows of a cache, which must hold the features that it knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aadcache.analysis.comparison import Notes
from aadcache.errors import AadcacheError, listing
from aadcache.extraction.importing.columns import check_numbered_in_order, check_same_columns
from aadcache.store.cache import Cache
from aadcache.store.runs import Run
from aadcache.training.fingerprinting import in_batches
from aadcache.training.methods import Method
from aadcache.training.methods.lookup import load_model
from aadcache.training.novelty import TrainingRange
from aadcache.training.predictor import Predicted

_MUST_MATCH = {
    "backbone": "backbone",
    "variant": "variant",
    "untrained": "untrained",
    "classes": "--classes",
    "weights_digest": "weights",
    "preprocessing": "preprocessing",
    "revision": "extraction revision",
}
"""The fields of a recipe that decide what a feature means, and what messages call them."""
_LONGEST_VALUE = 40  # characters in a message
_RANGE_SAMPLE_ROWS = 2000
_NOTABLY_FAR = 0.05  # this and the next are shares of the rows
_MOSTLY_FAR = 0.5


@dataclass(frozen=True, eq=False)
class AppliedModel:
    run: Run
    cache: Cache
    own_methods: Sequence[Method]

    def read(self, places: np.ndarray) -> np.ndarray:
        """The features of the rows at these places in the cache, as the run takes them."""
        features = self.cache.features(self.run.task.layer, places)
        return features if self._column_order is None else features[:, self._column_order]

    def predict(self, places: np.ndarray, target: str) -> Predicted:
        model, number = load_model(self.run, self.own_methods), self.run.task.targets.index(target)
        batches = [model.predict(self.read(rows))[number] for rows in in_batches(places)]
        predicted = Predicted.concatenate(batches)
        undefined = places[predicted.classes < 0]
        if len(undefined):
            raise AadcacheError(
                f"Run {self.run.id} gives no probabilities for {len(undefined):,} rows of the "
                f"cache '{self.cache.name}', such as {self.cache.labels['file'][undefined[0]]}. "
                "Check their features."
            )
        return predicted

    def check_recipe(self, notes: Notes) -> None:
        """Refuse features that mean something else, and note lesser differences."""
        cache, of_training = self.cache, self.run.cache
        if evidence := _difference(self.run, cache):
            raise self.other_features(evidence)
        given, trained = cache.recipe, of_training.recipe
        # A user's module can keep its name and weights, and yet compute something else.
        if given.computation != trained.computation:
            are_known = given.computation and trained.computation
            if are_known and cache.origin.torch == of_training.origin.torch:
                raise self.other_features("the module has the same weights, but other code")
            notes.warnings.append(
                "The caches were made under different versions of PyTorch or aadcache, so it "
                "cannot be checked that your module computed the same in both."
            )
        # Precision changes only the last digits. Alignment depends on what the photos need.
        if given.precision != trained.precision:
            notes.about.append(
                f"The features were computed at {given.precision}, and in training at "
                f"{trained.precision}."
            )
        if given.align != trained.align:
            notes.warnings.append(
                f"The images were extracted with --align {given.align}, and in training with "
                f"--align {trained.align}. If that frames the faces differently, it costs "
                "accuracy too."
            )
        elif given.detector_sha256 != trained.detector_sha256:
            notes.about.append("The faces were found by another detector than in training.")
        if given.is_imported and cache.digest != of_training.digest:
            notes.about.append(
                "Imported features do not say what computed them, so only their width, column "
                "names and range could be checked against training."
            )

    def check_range(self, notes: Notes) -> None:
        """Warn of rows far from training. If most are, refuse an import: its recipe is unknown."""
        training_range = TrainingRange.of_run(self.run)
        if training_range is None:
            return
        sample = np.arange(0, self.cache.rows, self.cache.rows // _RANGE_SAMPLE_ROWS + 1)
        share = training_range.is_far(self.read(sample)).mean()
        finding = f"{share:.0%} of its rows lie far from the training features"
        if share > _MOSTLY_FAR and self.cache.recipe.is_imported:
            evidence = f"{finding}, as with another backbone, layer, scaling or order of columns"
            raise self.other_features(evidence)
        if share > _NOTABLY_FAR:
            notes.warnings.append(
                f"The cache is unlike what run {self.run.id} was trained on: {finding}."
            )

    def other_features(self, evidence: str) -> AadcacheError:
        return AadcacheError(
            f"The cache '{self.cache.name}' holds features of another recipe than run "
            f"{self.run.id} was trained on: {evidence}. Make both caches in the same way, or fit "
            "a model on this one's features."
        )

    @cached_property
    def _column_order(self) -> list[int] | None:
        """Where each of the run's features lies in the cache. None if they go by position."""
        given, trained = self.cache.origin.feature_columns, self.run.cache.origin.feature_columns
        if given is None or given == trained:
            return None
        where = f"The cache '{self.cache.name}'"
        if trained is None:
            check_numbered_in_order(given, where)
            return None
        check_same_columns(given, trained, where)
        place = {name: number for number, name in enumerate(given)}
        return [place[name] for name in trained]


def _difference(run: Run, cache: Cache) -> str:
    """The first way in which the cache's recipe or layers are not the run's, or else ""."""
    for field, name in _MUST_MATCH.items():
        given, trained = getattr(cache.recipe, field), getattr(run.cache.recipe, field)
        if given == trained:
            continue
        if field == "preprocessing":
            name = next(key for key in given | trained if given.get(key) != trained.get(key))
            given, trained = given.get(name), trained.get(name)
        return f"{name} {str(given)[:_LONGEST_VALUE]}, not {str(trained)[:_LONGEST_VALUE]}"
    layer = run.task.layer
    if layer not in cache.widths:
        return f"it has the layers {listing(cache.widths)}, not {layer}"
    if cache.widths[layer] != run.cache.width:
        return f"{cache.widths[layer]:,} features a row, not {run.cache.width:,}"
    return ""
