"""The table of methods. Reading it imports no torch, so a repeated `fit` stays quick.

Each method is a module with `MODEL`, its `Model` class. If that is a `Network` and the plain
gradient loop will do, that is all; otherwise the module also has
`fit(data, settings, device) -> [(model, details)]`, with one pair for each of the settings.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from importlib import import_module
from typing import TYPE_CHECKING

from aadcache.protocol.settings import Settings

if TYPE_CHECKING:
    import numpy as np

    from aadcache.training.data import Shape, TrainingData
    from aadcache.training.model import Fitted, Model

_LOOP = ("lambda_", "lr", "epochs", "batch_size", "sampling", "seed")


@dataclass(frozen=True)
class Method:
    name: str
    revision: int
    """Raise this when a change alters the method's results, so that old runs are not reused."""
    uses: tuple[str, ...]

    @property
    def stacks(self) -> bool:
        return "epochs" in self.uses

    def resolve(self, settings: Settings) -> Settings:
        """Reset what this method ignores, so that a sweep over it makes no duplicate runs."""
        unused = {f.name: f.default for f in fields(Settings) if f.name not in self.uses}
        return replace(settings, **{**unused, "method": self.name})  # type: ignore[arg-type]

    def fit(
        self, data: "TrainingData", settings: Sequence[Settings], device: str
    ) -> list["Fitted"]:
        import torch
        from threadpoolctl import threadpool_limits

        from aadcache.training.loop import fit_network

        module = import_module(f"{__name__}.{self.name}")
        # The other methods compute in NumPy, which should take no more cores than torch may.
        cores = nullcontext() if self.stacks else threadpool_limits(torch.get_num_threads(), "blas")
        with torch.enable_grad(), cores:
            if hasattr(module, "fit"):
                return module.fit(data, settings, device)
            return fit_network(module.MODEL, data, settings, device)

    def load(self, shape: "Shape", tensors: Mapping[str, "np.ndarray"]) -> "Model":
        return import_module(f"{__name__}.{self.name}").MODEL.from_tensors(shape, tensors)


METHODS = {
    method.name: method
    for method in (
        Method("aad", 1, _LOOP),
        Method("traditional", 1, _LOOP),
        Method("mtl", 1, _LOOP),
        Method("db", 1, _LOOP),
        Method("mam", 1, _LOOP),
        Method("groupdro", 1, _LOOP),
        Method("adversarial", 1, _LOOP),
        Method("linear", 1, ("sampling",)),
        Method("dfr", 1, ("seed",)),
        Method("leace", 1, ("sampling",)),
        Method("auto", 1, ()),
    )
}
