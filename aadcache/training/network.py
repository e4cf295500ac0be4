"""Models that the gradient loop trains."""

from collections.abc import Sequence

from torch import Tensor

from aadcache.protocol.settings import Settings
from aadcache.training.batches import Batch
from aadcache.training.data import TrainingData
from aadcache.training.loop import Loop
from aadcache.training.model import Model
from aadcache.training.predictor import Fitted


class Network(Model):
    """Its code counts axes from the end, so it serves a stack of runs as it does a single one."""

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """The losses by name. Training minimises their sum, with λ as the weight of `main`."""
        return {"main": batch.cross_entropy(self(batch.features))}

    def fit(self, data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
        loop = Loop(self, data, settings, device)
        return loop.results(loop.train())
