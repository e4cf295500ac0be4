"""One model in a comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from aadcache.protocol.settings import Sampling
from aadcache.store.runs import Run
from aadcache.store.selection import request_of
from aadcache.training.methods import METHODS


@dataclass(kw_only=True, eq=False)
class Entry:
    """A method at one setting with all its seeds, or a column of an audited table."""

    label: str = ""
    """That of stored runs depends on the other entries, so it is given later."""
    predictions: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), int))
    """The predicted class numbers, with the shape (seed, test row), once the rows are chosen."""
    runs: Sequence[Run] = ()
    """One run for each seed. An audited model has none."""
    operating_point: str = ""
    """Empty if the model decides by its own rule."""
    positive: str = ""
    """The class that the operating point is about, as the test rows spell it."""
    redecided_from: "Entry | None" = None
    """For a reference that was put at another model's operating point, the stored one."""
    selected: bool = True
    """False if another setting of the same method did better on the validation rows."""
    validation_worst_cell: float = np.nan
    validated_by_class: bool = False
    """Whether that is the worst class, since too few validation rows have the attribute."""
    references: list["Entry"] = field(default_factory=list)
    """The models that this one is tested against."""
    scores: np.ndarray | None = None
    """An audited model's score for each row. A higher score means the second class."""
    read_probabilities: Callable[[], np.ndarray | None] | None = None
    """Called when `probabilities` is first asked for, since most reports do without them."""

    @classmethod
    def of_runs(cls, seeds: Sequence[Run]) -> "Entry":
        settings = seeds[0].settings
        return cls(runs=seeds, operating_point=settings.operating_point, positive=settings.positive)

    @cached_property
    def probabilities(self) -> np.ndarray | None:
        """With the shape (seed, test row, class), or None if unknown. They can be assigned."""
        return self.read_probabilities() if self.read_probabilities else None

    @cached_property
    def requested(self) -> str:
        """When `fit` was last asked for it. The runs of one command have the same time."""
        return max(request_of(run).time for run in self.runs)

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
        return (self.run.task.skew, self.run.task.labelled) if self.runs else (None, None)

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
        method = METHODS.get(self.method or "")
        return method is not None and not method.debiases and not self.is_own_method

    @property
    def is_plain_training(self) -> bool:
        """Whether it has neither a debiasing method nor even sampling."""
        return self.is_baseline and self.sampling == "natural"

    @property
    def has_constant_seed(self) -> bool:
        """One class for every row leaves no gaps, and is as accurate as that class is common."""
        return not np.ptp(self.predictions, axis=1).all()
