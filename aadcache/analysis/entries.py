"""One model in a comparison."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from aadcache.protocol.settings import Sampling
from aadcache.store.runs import Run
from aadcache.training.methods import METHODS


def does_no_debiasing(run: Run) -> bool:
    method = METHODS.get(run.settings.method)
    return method is not None and not method.debiases and run.record.own_method is None


@dataclass(kw_only=True, eq=False)
class Entry:
    """A method at one setting with all its seeds, or a column of an audited table."""

    label: str
    predictions: np.ndarray
    """The predicted class numbers, with the shape (seed, test row)."""
    runs: Sequence[Run] = ()
    """One run for each seed. An audited model has none."""
    setting: Hashable = None
    """Equal for the entries of different splits that were trained in the same way."""
    selected: bool = True
    """False if another setting of the same method did better on the validation rows."""
    validation_worst_cell: float = np.nan
    validated_by_class: bool = False
    """Whether that is the worst class, since too few validation rows have the attribute."""
    references: list["Entry"] = field(default_factory=list)
    """The models that this one is tested against."""
    scores: np.ndarray | None = None
    """An audited model's score for each row. A higher score means the last class."""
    read_probabilities: Callable[[], np.ndarray | None] | None = None
    """Called when `probabilities` is first asked for, since most reports do without them."""

    @cached_property
    def probabilities(self) -> np.ndarray | None:
        """With the shape (seed, test row, class), or None if unknown. They can be assigned."""
        return self.read_probabilities() if self.read_probabilities else None

    @property
    def run(self) -> Run:
        """The first seed's run. The others differ from it only in their seed."""
        return self.runs[0]

    @property
    def method(self) -> str | None:
        """None for an audited model."""
        return self.run.settings.method if self.runs else None

    @property
    def sampling(self) -> Sampling | None:
        """None if the model is not trained by sampling."""
        if self.runs and "sampling" in self.run.record.uses:
            return self.run.settings.sampling
        return None

    @property
    def condition(self) -> tuple[float | None, int | None]:
        """Its skew and its number of labels. Models are rivals only under one condition."""
        return self.run.task.skew, self.run.task.labelled

    @property
    def operating_point(self) -> str:
        """Empty if the model decides by its own rule."""
        return self.run.settings.operating_point if self.runs else ""

    @property
    def lone_seed(self) -> bool:
        """Whether its training is random, and was done only once."""
        return len(self.runs) == 1 and "seed" in self.run.record.uses

    @property
    def is_own_method(self) -> bool:
        return bool(self.runs) and self.run.record.own_method is not None

    @property
    def is_baseline(self) -> bool:
        """Whether its method does nothing about bias beyond its sampling."""
        return bool(self.runs) and does_no_debiasing(self.run)

    @property
    def is_plain_training(self) -> bool:
        """Whether it has neither a debiasing method nor even sampling."""
        return self.is_baseline and self.sampling == "natural"
