"""The rows on which a pilot run is scored."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from aadcache.training import pilot
from aadcache.training.data import TrainingData
from aadcache.training.descent import Objective
from aadcache.training.layers import row_losses
from aadcache.training.predictor import Scores, StandIn

_ROWS_AT_ONCE = 512


class PilotRows:
    """Its held-out rows, followed by a sample of its training rows for the calibration's sake."""

    def __init__(self, data: TrainingData, held_out: np.ndarray, device: str) -> None:
        self.held_out = held_out
        self.may_train = pilot.trains_without(data, held_out)
        self._seen = pilot.seen_rows(data, held_out)
        self._data = data
        features = data.features(np.concatenate([held_out, self._seen]))
        self._features = torch.from_numpy(features).to(device)

    @torch.no_grad()
    def logits(self, model: nn.Module, objective: Objective, runs: int | None) -> list[np.ndarray]:
        """Each target's (run, row, class) logits. `runs` is None for a single ordinary module."""
        model.eval()
        by_batch = []
        for batch in self._features.split(_ROWS_AT_ONCE):
            if runs is None:
                by_batch.append([logits[None] for logits in objective.logits(model, batch)])
            else:
                by_batch.append(list(objective.logits(model, batch.expand(runs, -1, -1))))
        model.train()
        by_target = zip(*by_batch, strict=True)
        return [torch.cat(parts, dim=1).float().cpu().numpy() for parts in by_target]

    def held_out_losses(
        self, logits: Sequence[np.ndarray], offsets: Sequence[np.ndarray]
    ) -> np.ndarray:
        """(run, row). `offsets` has a (run, 1 + group, class) table for each target, or none."""
        rows = self.held_out
        adjusted = [torch.tensor(of_target[:, : len(rows)]) for of_target in logits]
        for target, table in enumerate(offsets):
            adjusted[target] += torch.from_numpy(table[:, self._data.groups[rows] + 1])
        labels = torch.from_numpy(self._data.targets[rows]).expand(len(adjusted[0]), -1, -1)
        return row_losses(adjusted, labels).numpy()

    def stand_ins(self, logits: Sequence[np.ndarray], run: int) -> list[list[StandIn]]:
        """One for each target."""
        found = []
        for of_target in logits:
            unseen, seen = np.split(of_target[run].copy(), [len(self.held_out)])
            found.append([StandIn(self.held_out, Scores.of_logits(unseen), self._seen, seen)])
        return found
