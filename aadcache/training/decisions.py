"""From one target's logits to its probabilities and its predicted class."""

import numpy as np
import torch
from torch import Tensor, nn

from aadcache.store.run_record import DecisionRecord
from aadcache.training.predictor import Predicted, Scores
from aadcache.training.rules.rates import merits


class Decision(nn.Module):
    """A calibration and a rule. Training, `predict` and the ONNX file all decide through this."""

    intercepts: Tensor
    offsets: Tensor | None
    guess_offsets: Tensor | None

    def __init__(self, record: DecisionRecord) -> None:
        super().__init__()
        self.slope = record.slope
        self.register_buffer("intercepts", torch.tensor(record.intercepts or [0.0]))
        self.register_buffer("offsets", _tensor_or_none(record.offsets))
        self.register_buffer("guess_offsets", _tensor_or_none(record.guess_offsets))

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
        """As `forward`, on the CPU. An estimator's own rule need not follow its probabilities."""
        if scores.logits is None:
            return Predicted(scores.classes, None)
        outputs = self(torch.tensor(scores.logits), torch.tensor(scores.guesses))
        probabilities, classes = (output.numpy() for output in outputs)
        if self.offsets is None:
            classes = np.where(classes < 0, -1, scores.classes)
        return Predicted(classes, probabilities)


def _tensor_or_none(values: list) -> Tensor | None:
    return torch.tensor(values) if values else None
