"""A model gives logits from standardised features. A trained model decides from raw ones."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor, nn

from aadcache.protocol.settings import Settings
from aadcache.store.records import DecisionRecord
from aadcache.training.data import Shape, TrainingData
from aadcache.training.decisions.rules import merits
from aadcache.training.predictor import Fitted, Predicted, Scores

if TYPE_CHECKING:
    from aadcache.training.gradient.batches import Batch
    from aadcache.training.gradient.schedules import Training

_ROWS_AT_ONCE = 1024


class Model(nn.Module):
    """A method's classifier. The further keywords of its constructor are the method's options.

    A subclass has `main`, a head for each target, and `encode` if those do not read the features
    as they are. The gradient loop trains it on its `loss`, unless it has a `fit` of its own.
    """

    main: nn.ModuleList
    evens_out_cells = False
    """Whether its loss weights all the cells alike, however their rows are drawn."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def encode(self, v: Tensor) -> Tensor:
        """What the main heads read, from standardised features."""
        return v

    @property
    def transforms_features(self) -> bool:
        """False if the heads read the features as they are."""
        return type(self).encode is not Model.encode

    def heads(self, z: Tensor) -> list[Tensor]:
        """The logits of each target."""
        return self.main(z)

    def guesses(self, v: Tensor) -> Tensor:
        """(row, group) probabilities that sum to 1, if the model guesses the group."""
        return v[:, :0]  # no columns: it makes no guess

    def forward(self, v: Tensor) -> list[Tensor]:
        return self.heads(self.encode(v))

    def loss(self, batch: "Batch") -> dict[str, Tensor]:
        """The losses by name. Axes are counted from the end, so that this serves a stack too."""
        return {"main": batch.cross_entropy(self(batch.features))}

    def total_loss(self, losses: dict[str, Tensor], lambda_: Tensor) -> Tensor:
        """What the gradient loop minimises."""
        others = [loss for name, loss in losses.items() if name != "main"]
        return sum(others, start=lambda_ * losses["main"])

    def fit_stack(self, training: "Training") -> list[Fitted]:
        """Train a run for each setting in the gradient loop. A method may do so in stages."""
        return training.results(training.train(self))

    def fit(self, data: TrainingData, settings: Settings) -> Fitted:
        """Train one run of a method that does without the gradient loop."""
        raise NotImplementedError

    def load_tensors(self, tensors: Mapping[str, np.ndarray]) -> Self:
        self.load_state_dict({name: torch.tensor(values) for name, values in tensors.items()})
        return self


class TrainedModel(nn.Module):
    """A model with the mean and scale of its training rows before it, and its decisions after."""

    mean: Tensor
    scale: Tensor

    def __init__(self, model: Model, mean: np.ndarray, scale: np.ndarray) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("scale", torch.tensor(scale))
        self.decide_by([DecisionRecord()] * len(model.shape.classes))

    def decide_by(self, records: Sequence[DecisionRecord]) -> Self:
        """Take on each target's calibration and operating point."""
        self.decisions = nn.ModuleList(map(Decision, records)).to(self.mean.device)
        return self.eval().requires_grad_(False)

    @classmethod
    def from_tensors(cls, model: Model, tensors: Mapping[str, np.ndarray]) -> Self:
        """The reverse of `tensors`."""
        weights = dict(tensors)
        mean, scale = weights.pop("mean"), weights.pop("scale")
        return cls(model.load_tensors(weights), mean, scale)

    def tensors(self) -> dict[str, np.ndarray]:
        state = {**self.model.state_dict(), "mean": self.mean, "scale": self.scale}
        return {name: values.cpu().contiguous().numpy() for name, values in state.items()}

    def forward(self, features: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each target's probabilities and classes, from raw (row, feature) features."""
        v = self._standardized(features)
        guesses = self.model.guesses(v)
        by_target = zip(self.decisions, self.model(v), strict=True)
        return [decision(logits, guesses) for decision, logits in by_target]

    def predict(self, features: np.ndarray) -> list[Predicted]:
        """As `forward`, for an array of any length."""
        by_target: list[list[Predicted]] = [[] for _ in self.decisions]
        for batch in self._batches(features):
            for parts, (probabilities, classes) in zip(by_target, self(batch), strict=True):
                parts.append(Predicted(classes.cpu().numpy(), probabilities.cpu().numpy()))
        return [Predicted.concatenate(parts) for parts in by_target]

    def probabilities(self, features: np.ndarray) -> list[np.ndarray]:
        """Each target's (row, class) probabilities."""
        return [np.asarray(target.probabilities) for target in self.predict(features)]

    def scores(self, features: np.ndarray, groups: np.ndarray | None = None) -> list[Scores]:
        """Each target's logits. Only a user's estimator ever reads `groups`."""
        by_target: list[list[Scores]] = [[] for _ in self.decisions]
        for batch in self._batches(features):
            v = self._standardized(batch)
            guesses = self.model.guesses(v).cpu().numpy()
            for parts, logits in zip(by_target, self.model(v), strict=True):
                parts.append(Scores.of_logits(logits.float().cpu().numpy(), guesses))
        return [Scores.concatenate(parts) for parts in by_target]

    def representation(self, features: np.ndarray) -> np.ndarray:
        """What the main heads read."""
        by_batch = [self.model.encode(self._standardized(b)) for b in self._batches(features)]
        return torch.cat(by_batch).cpu().numpy()

    def _standardized(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def _batches(self, features: np.ndarray) -> Iterator[Tensor]:
        for start in range(0, max(len(features), 1), _ROWS_AT_ONCE):
            batch = np.array(features[start : start + _ROWS_AT_ONCE], np.float32)
            yield torch.from_numpy(batch).to(self.mean)  # its device and its precision


class Decision(nn.Module):
    """A calibration and a rule. Training, `predict` and the ONNX file all decide through this."""

    intercepts: Tensor
    offsets: Tensor | None
    guess_offsets: Tensor | None

    def __init__(self, record: DecisionRecord) -> None:
        super().__init__()
        self.slope = record.slope
        self.register_buffer("intercepts", torch.tensor(record.intercepts or [0.0]))
        for name in ("offsets", "guess_offsets"):
            values = getattr(record, name)
            self.register_buffer(name, torch.tensor(values) if values else None)

    def forward(self, logits: Tensor, guesses: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities, and the classes. A row whose probabilities are NaN has class -1."""
        calibrated = self.slope * logits + self.intercepts
        probabilities = calibrated.softmax(-1)

        if self.offsets is None:
            classes = logits.argmax(-1)
        else:
            classes = merits(calibrated, guesses, self.offsets, self.guess_offsets).argmax(-1)
        return probabilities, classes.masked_fill(probabilities.sum(-1).isnan(), -1)

    def predict(self, scores: Scores) -> Predicted:
        """As `forward`, on the CPU. A user's estimator may have a rule of its own."""
        if scores.logits is None:
            return Predicted(scores.classes, None)
        outputs = self(torch.tensor(scores.logits), torch.tensor(scores.guesses))
        probabilities, classes = (output.numpy() for output in outputs)
        if self.offsets is None:
            classes = np.where(classes < 0, -1, scores.classes)
        return Predicted(classes, probabilities)
