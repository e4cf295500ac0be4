"""A built-in method: a `Model` class that is imported only when it is needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from aadcache.protocol.options import Option, Value, options_of
from aadcache.protocol.settings import Settings
from aadcache.training.method import GRADIENT_SETTINGS, Method

if TYPE_CHECKING:
    import numpy as np

    from aadcache.training.data import Shape, TrainingData
    from aadcache.training.model import Model, TrainedModel
    from aadcache.training.predictor import Fitted


@dataclass(frozen=True)
class BuiltIn(Method):
    name: str
    class_path: str
    """Its `Model` class, as `module.Class` within this package."""
    description: str
    """What a report calls it, for a reader who has never heard of it."""
    revision: int = 1
    uses: tuple[str, ...] = GRADIENT_SETTINGS
    stacks: bool = True
    debiases: bool = True
    """False if it does nothing about bias beyond its sampling, and so can be a baseline."""

    @property
    def model_class(self) -> type["Model"]:
        return resolve_name(f"{__package__}.{self.class_path}")

    def options(self) -> dict[str, Option]:
        return options_of(self.model_class)

    def fit(
        self, data: "TrainingData", settings: Sequence[Settings], device: str
    ) -> list["Fitted"]:
        import torch
        from threadpoolctl import threadpool_limits

        from aadcache.training.gradient.recipes import Training

        def build() -> "Model":
            return self.model_class(data.shape, **settings[0].options)

        if self.stacks:
            with torch.enable_grad():
                model = build()
                return model.fit_stack(Training(model, data, settings, device))
        # These compute in NumPy, which should take no more cores than PyTorch may.
        with torch.enable_grad(), threadpool_limits(torch.get_num_threads(), "blas"):
            return [build().fit(data, one) for one in settings]

    def load(
        self, shape: "Shape", options: Mapping[str, Value], tensors: Mapping[str, "np.ndarray"]
    ) -> "TrainedModel":
        from aadcache.training.model import TrainedModel

        return TrainedModel.from_tensors(self.model_class(shape, **options), tensors)
