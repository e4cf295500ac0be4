"""What a method is, and the table of the built-in ones.

A built-in method is a `Model` class, and one line in the table. Reading the table imports no
PyTorch, so a repeated `fit` stays quick.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from aadcache.errors import AadcacheError
from aadcache.protocol.settings import LATEST_REVISION, SHARED, Option, Settings, Value, options_of
from aadcache.workers import blas_threads

if TYPE_CHECKING:
    import numpy as np

    from aadcache.store.records import OwnMethodRecord
    from aadcache.store.runs import Run
    from aadcache.training.data import Shape, TrainingData
    from aadcache.training.model import Model, TrainedModel
    from aadcache.training.predictor import Fitted

GRADIENT_SETTINGS = (*SHARED, "seed")
"""What a method uses if the gradient loop trains it."""


class Method(ABC):
    """What the rest of aadcache needs of a method, whether it is ours or a user's."""

    name: str
    revision: int = 1
    """Raised when a change alters the method's results, so that old runs are not reused."""
    uses: tuple[str, ...] = GRADIENT_SETTINGS
    """The shared settings that it uses, and `seed` if its result depends on that."""
    weighs_losses: bool = False
    """Whether its main loss is known to share weights with another, so that λ is worth tuning."""
    source: str = ""
    """For a user's own method, a random name for the version that one fit trains."""
    own_record: "OwnMethodRecord | None" = None

    @property
    def stacks(self) -> bool:
        """Whether several of its runs can be trained at once."""
        return self.uses == GRADIENT_SETTINGS and not self.source

    @abstractmethod
    def options(self) -> dict[str, Option]:
        """Its own options. Finding them may import PyTorch."""

    @abstractmethod
    def fit(
        self, data: "TrainingData", settings: Sequence[Settings], device: str
    ) -> list["Fitted"]:
        """One run for each of the settings, which share their `options`."""

    def load(
        self, shape: "Shape", options: Mapping[str, Value], tensors: Mapping[str, "np.ndarray"]
    ) -> "TrainedModel":
        """A stored run's model."""
        raise NotImplementedError


@dataclass(frozen=True)
class BuiltIn(Method):
    """A `Model` class of ours, which is imported only when it is needed."""

    name: str
    class_path: str
    """As `module:Class`, within `methods/`."""
    description: str
    """What a report calls it, for a reader who has never heard of it."""
    revision: int = 1
    uses: tuple[str, ...] = GRADIENT_SETTINGS
    weighs_losses: bool = False
    debiases: bool = True
    """False if it does nothing about bias beyond its sampling, and so can be a baseline."""

    @property
    def model_class(self) -> type["Model"]:
        return resolve_name(f"aadcache.training.methods.{self.class_path}")

    def options(self) -> dict[str, Option]:
        return options_of(self.model_class)

    def fit(
        self, data: "TrainingData", settings: Sequence[Settings], device: str
    ) -> list["Fitted"]:
        import torch

        from aadcache.training.gradient.schedules import Training

        build = partial(self.model_class, data.shape, **settings[0].options)
        if self.stacks:
            with torch.enable_grad():
                model = build()
                return model.fit_stack(Training(model, data, settings, device))
        # These compute in NumPy, which should take no more cores than PyTorch may.
        with torch.enable_grad(), blas_threads(torch.get_num_threads()):
            return [build().fit(data, one) for one in settings]

    def load(
        self, shape: "Shape", options: Mapping[str, Value], tensors: Mapping[str, "np.ndarray"]
    ) -> "TrainedModel":
        from aadcache.training.model import TrainedModel

        return TrainedModel.from_tensors(self.model_class(shape, **options), tensors)


_BUILT_IN = (
    BuiltIn("aad", "aad:Aad", "Attention Aware Debiasing", weighs_losses=True),
    BuiltIn(
        "traditional",
        "baselines:Traditional",
        "a small network with no debiasing of its own",
        debiases=False,
    ),
    BuiltIn("mtl", "baselines:Mtl", "multi-task learning", weighs_losses=True),
    BuiltIn("db", "db:DiversityBlocks", "Diversity Blocks"),
    BuiltIn("mam", "baselines:Mam", "Attention Aware Debiasing without its attribute branch"),
    BuiltIn("groupdro", "baselines:GroupDro", "group distributionally robust optimisation"),
    BuiltIn("adversarial", "baselines:Adversarial", "adversarial debiasing", weighs_losses=True),
    BuiltIn(
        "linear",
        "linear:Linear",
        "logistic regression",
        revision=2,
        uses=("sampling",),
        debiases=False,
    ),
    BuiltIn("dfr", "dfr:Dfr", "deep feature reweighting", revision=2, uses=("seed",)),
    BuiltIn(
        "leace", "leace:Leace", "least-squares concept erasure", revision=2, uses=("sampling",)
    ),
    BuiltIn("jtt", "jtt:Jtt", "Just Train Twice", revision=2, uses=()),
    BuiltIn("auto", "auto:Auto", "aadcache's own debiasing method", revision=3, uses=()),
    BuiltIn(
        "original", "linear:Original", "your own classifier, as it is", uses=(), debiases=False
    ),
)
METHODS = {method.name: method for method in _BUILT_IN}

DEFAULT_METHOD = "aad"
"""What `fit` trains unless it is told otherwise. A report always states its gains."""
BASELINE_METHOD = "traditional"
"""What the others are compared with: the same head, with no debiasing."""
ORIGINAL_METHOD = "original"
"""The classifier that a cache has kept. Wherever it is present, it takes the baseline's place."""
RECOMMENDED_METHOD = "auto"
"""What a report opens with, unless a user's own method is there."""
FIRST_IN_TABLES = ("traditional", "mtl", "db", "mam", "aad")
"""The paper's order. The other methods follow by name."""


class CodeDiffers(AadcacheError):
    """A user's code does not compute what it did when the run was trained."""


def of_earlier_revision(run: "Run") -> bool:
    """Whether the command that made this run may give another result today."""
    method = METHODS.get(run.settings.method)
    if method and run.record.revision < method.revision:
        return True
    return run.task.revision < LATEST_REVISION
