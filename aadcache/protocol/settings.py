"""The typed settings of a run, and the defaults that a data set brings."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, get_args

from aadcache.errors import AadcacheError
from aadcache.protocol.options import About, Search, Value, options_of

ProtocolName = Literal["paper", "all"]
Sampling = Literal["groups", "cells", "natural"]
Recipe = Literal["paper", "adaptive"]
PROTOCOLS: tuple[ProtocolName, ...] = get_args(ProtocolName)

LATEST_REVISION = 3
"""The revision of what all methods share. It is part of a task, and so of a run's id.

1. The first release.
2. Every subject has the same chance of being held out, however many images it has. A target such
   as `NA` is missing, and no longer a class.
3. Probabilities are calibrated.
"""


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How a data set is used unless the user says otherwise."""

    target: str = "gender"
    attrs: tuple[str, ...] = ()
    """The attributes that every report covers. The first is the default to train against."""
    cuts: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    band_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    paper_keep: Mapping[str, str] | None = None
    """The rows that the paper uses, or None if it does not cover this data set."""
    lambda_: float = 6.0

    def names_for(
        self, column: str, cuts: Mapping[str, tuple[float, ...]]
    ) -> tuple[str, ...] | None:
        """Words such as young and old apply only to the protocol's own cut."""
        return self.band_names.get(column) if cuts.get(column) == self.cuts.get(column) else None


@dataclass(frozen=True, kw_only=True)
class Task:
    """What to learn, and from which rows. Runs with one task share their data and split."""

    layer: str
    targets: tuple[str, ...]
    attrs: tuple[str, ...]
    protocol: ProtocolName
    keep: dict[str, str]
    cuts: dict[str, tuple[float, ...]]
    split_seed: int
    validation: float
    standardize: bool
    revision: int = 1
    """Of what all methods share, such as the split: see `LATEST_REVISION`."""
    skew: float | None = None
    """The training rows are thinned until this share of each group is one class."""
    labelled: int | None = None
    """How many training and validation rows keep their attribute. None means all."""
    recodes: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each column, the values that are renamed before `keep` and `cuts` apply."""

    def __post_init__(self) -> None:
        if not 0 <= self.validation < 1:
            raise AadcacheError("--validation is a share of the training rows, from 0 to under 1.")
        if self.split_seed < 0:
            raise AadcacheError("--split-seed must not be negative.")
        if not self.attrs and (self.skew is not None or self.labelled is not None):
            raise AadcacheError("--skew and --labelled need an attribute. Name one with --attr.")
        if both := set(self.targets) & set(self.attrs):
            raise AadcacheError(
                f"'{both.pop()}' is both the target and the attribute. "
                "Name another column with --target or --attr."
            )


_LAMBDA = About("The main loss's weight.  [default: 6; 2 for UTKFace]", "λ", has_flag=True)
_LR = About("The learning rate.  [default: 0.001]", has_flag=True)
_EPOCHS = About(
    "Passes over the training rows.  [default: chosen; 10 for the paper]", has_flag=True
)
_BATCH_SIZE = About(
    "Rows in each step.  [default: chosen; 50 for the paper]", "batch", has_flag=True
)
_SAMPLING = About("What to even out: groups (the default), cells, or natural.", has_flag=True)

_LARGEST_COUNT = 10_000_000

CHOSEN_FROM_THE_ROWS = ("epochs", "batch_size", "weight_decay")
"""The adaptive recipe chooses these where the user gives none. They are then None."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to learn it. A setting that the method does not use stays at its default.

    A setting that several methods share is declared here, once. One that a single method has is a
    keyword of that method's class. A new one's default must mean "as before it existed".
    """

    method: str = ""
    lambda_: Annotated[float, _LAMBDA, Search(1, 2, 6, 12)] = 6.0
    lr: Annotated[float, _LR, Search(0.0003, 0.001, 0.003)] = 0.001
    epochs: Annotated[int | None, _EPOCHS] = 10
    batch_size: Annotated[int | None, _BATCH_SIZE] = 50
    sampling: Annotated[Sampling, _SAMPLING] = "groups"
    recipe: Annotated[Recipe, About("How to train.")] = "paper"
    weight_decay: Annotated[float | None, About("Decoupled."), Search(0, 1, 3, 10, 30)] = 0.0
    seed: int = 0
    options: dict[str, Value] = field(default_factory=dict, hash=False)
    """The method's own options, where they differ from its defaults."""
    source: str = ""
    """For a user's own method, a random name for the version that one fit trained."""
    operating_point: str = ""
    """How probabilities become decisions, as `fpr=0.01`. Empty for the method's own rule."""
    positive: str = ""
    """The class that the operating point is about, if it is about one."""

    def __post_init__(self) -> None:
        for name in ("lambda_", "lr", "epochs", "batch_size"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise AadcacheError(f"{flag(name)} must be a positive number.")
        for name in ("epochs", "batch_size"):
            if (getattr(self, name) or 0) > _LARGEST_COUNT:
                raise AadcacheError(f"{flag(name)} may be at most {_LARGEST_COUNT:,}.")
        if self.weight_decay is not None and self.weight_decay < 0:
            raise AadcacheError("--set weight_decay must not be negative.")

    def flags(self, uses: Iterable[str]) -> list[str]:
        """These shared settings, and the method's changed options, as words for `fit`."""
        words = []
        for name in uses:
            if name not in SHARED or getattr(self, name) is None:
                continue
            text = plain(getattr(self, name))
            has_flag = SHARED[name].about.has_flag
            words += [flag(name), text] if has_flag else ["--set", f"{name}={text}"]
        for name, value in self.options.items():
            words += ["--set", f"{name}={plain(value)}"]
        if self.operating_point:
            words += ["--operating-point", self.operating_point]
        if self.positive:
            words += ["--positive", self.positive]
        return words

    def for_training(self) -> "Settings":
        """Without the operating point, which has no effect on training."""
        return replace(self, operating_point="", positive="")


SHARED = {name: option for name, option in options_of(Settings).items() if option.about.help}
"""The settings that several methods share, by name."""


def usual_settings(protocol: ProtocolName) -> Settings:
    """How a gradient method is trained under this protocol, unless the user says otherwise."""
    if protocol == "paper":
        return Settings()
    return Settings(recipe="adaptive", epochs=None, batch_size=None, weight_decay=None)


def whole_number(name: str, value: Any) -> int:
    """A setting as a plain int, which hashes alike whether or not it came from NumPy."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise AadcacheError(f"{flag(name)} takes one whole number, not {value!r}.")
    return int(value)


def plain(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def flag(name: str) -> str:
    """The command-line flag of a setting."""
    return "--" + name.strip("_").replace("_", "-")
