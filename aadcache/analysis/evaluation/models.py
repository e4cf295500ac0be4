"""A stored run's model, applied to the rows of a cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from aadcache.analysis.comparison import Notes
from aadcache.analysis.evaluation.recipes import feature_reader, other_features
from aadcache.errors import AadcacheError
from aadcache.store.cache import Cache
from aadcache.store.runs import Run
from aadcache.training.fingerprinting import ReadFeatures, in_batches
from aadcache.training.lookup import load_model
from aadcache.training.method import Method
from aadcache.training.novelty import TrainingRange
from aadcache.training.predictor import Predicted

if TYPE_CHECKING:
    from aadcache.training.model import TrainedModel

_RANGE_SAMPLE_ROWS = 2000
_NOTABLY_FAR = 0.05
_MOSTLY_FAR = 0.5


@dataclass(frozen=True, kw_only=True, eq=False)
class AppliedModel:
    run: Run
    cache: Cache
    read: ReadFeatures
    trained: "TrainedModel"

    @classmethod
    def of(cls, run: Run, cache: Cache, own_methods: Sequence[Method], notes: Notes) -> Self:
        read = feature_reader(run, cache, notes)
        return cls(run=run, cache=cache, read=read, trained=load_model(run, own_methods))

    def predict(self, places: np.ndarray, target: str) -> Predicted:
        """For the rows at these places in the cache."""
        number = self.run.task.targets.index(target)
        batches = [self.trained.predict(self.read(rows))[number] for rows in in_batches(places)]
        predicted = Predicted.concatenate(batches)
        undefined = places[predicted.classes < 0]
        if len(undefined):
            raise AadcacheError(
                f"Run {self.run.id} gives no probabilities for {len(undefined):,} rows of the "
                f"cache '{self.cache.name}', such as {self.cache.labels['file'][undefined[0]]}. "
                "Check their features."
            )
        return predicted

    def check_range(self, notes: Notes) -> None:
        """Imported features have no recipe, so lying far from training is taken for another one."""
        training_range = TrainingRange.of_run(self.run)
        if training_range is None:
            return
        sample = np.arange(0, self.cache.rows, self.cache.rows // _RANGE_SAMPLE_ROWS + 1)
        share = training_range.is_far(self.read(sample)).mean()
        finding = f"{share:.0%} of its rows lie far from the training features"
        if share > _MOSTLY_FAR and self.cache.recipe.is_imported:
            evidence = f"{finding}, as with another backbone, layer, scaling or order of columns"
            raise other_features(self.run, self.cache, evidence)
        if share > _NOTABLY_FAR:
            notes.warnings.append(
                f"The cache is unlike what run {self.run.id} was trained on: {finding}."
            )
