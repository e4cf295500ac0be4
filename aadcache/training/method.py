"""What the rest of aadcache needs of a method, whether it is ours or a user's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from aadcache.errors import AadcacheError
from aadcache.protocol.options import Option, Value
from aadcache.protocol.settings import SHARED, Settings

if TYPE_CHECKING:
    import numpy as np

    from aadcache.store.run_record import OwnMethodRecord
    from aadcache.training.data import Shape, TrainingData
    from aadcache.training.model import TrainedModel
    from aadcache.training.predictor import Fitted

GRADIENT_SETTINGS = (*SHARED, "seed")
"""What a method uses if the gradient loop trains it."""


class CodeDiffers(AadcacheError):
    """A user's code does not compute what it did when the run was trained."""


class Method(ABC):
    name: str
    revision: int
    """Raised when a change alters the method's results, so that old runs are not reused."""
    uses: tuple[str, ...]
    """The shared settings that it uses, and `seed` if its result depends on that."""
    stacks: bool = False
    """Whether several of its runs can be trained at once."""
    source: str = ""
    """For a user's own method, a random name for the version that one fit trains."""
    own_record: "OwnMethodRecord | None" = None

    @abstractmethod
    def options(self) -> dict[str, Option]:
        """Its own options. Finding them may import PyTorch."""

    @abstractmethod
    def fit(
        self, data: "TrainingData", settings: Sequence[Settings], device: str
    ) -> list["Fitted"]:
        """One run for each of the settings, which share their `options`."""

    @abstractmethod
    def load(
        self, shape: "Shape", options: Mapping[str, Value], tensors: Mapping[str, "np.ndarray"]
    ) -> "TrainedModel":
        """A stored run's model."""


class Trial(NamedTuple):
    """A method at one setting and seed. With a task, this makes a run."""

    method: Method
    settings: Settings
