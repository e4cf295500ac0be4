"""The typed settings of a run, and the defaults that a data set brings."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

from aadcache.errors import AadcacheError
from aadcache.protocol.options import About, Search, Value, options_of

ProtocolName = Literal["paper", "all"]
Sampling = Literal["groups", "cells", "natural"]
PROTOCOLS: tuple[ProtocolName, ...] = get_args(ProtocolName)
SAMPLINGS: tuple[Sampling, ...] = get_args(Sampling)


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
    """Of the way in which the rows are chosen and split: see `protocol.revisions`."""

    def __post_init__(self) -> None:
        if not 0 <= self.validation < 1:
            raise AadcacheError("--validation is a share of the training rows, from 0 to under 1.")
        if self.split_seed < 0:
            raise AadcacheError("--split-seed must not be negative.")
        if both := set(self.targets) & set(self.attrs):
            raise AadcacheError(
                f"'{both.pop()}' is both the target and the attribute. "
                "Name another column with --target or --attr."
            )


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to learn it. A setting that the method does not use stays at its default.

    A setting that several methods share is declared here, once. One that a single method has is a
    keyword of that method's class. A new one's default must mean "as before it existed".
    """

    method: str = ""
    lambda_: Annotated[
        float, About("The main loss's weight; 2 for UTKFace.", "λ"), Search(1, 2, 6, 12)
    ] = 6.0
    lr: Annotated[float, About("The learning rate."), Search(0.0003, 0.001, 0.003, 0.01)] = 0.001
    epochs: Annotated[int, About("Passes over the training rows."), Search(5, 10, 20)] = 10
    batch_size: Annotated[int, About("Rows in each step.", "batch")] = 50
    sampling: Annotated[Sampling, About("What the batches even out.")] = "groups"
    seed: int = 0
    options: dict[str, Value] = field(default_factory=dict, hash=False)
    """The method's own options, where they differ from its defaults."""
    source: str = ""
    """For a user's own method, a digest of its code."""

    def __post_init__(self) -> None:
        for name in ("lambda_", "lr", "epochs", "batch_size"):
            if not 0 < getattr(self, name) < math.inf:
                raise AadcacheError(f"{flag(name)} must be a positive number.")

    def flags(self, uses: Iterable[str]) -> list[str]:
        """These shared settings, and the method's changed options, as words for `fit`."""
        words = []
        for name in uses:
            if name in SHARED:
                words += [flag(name), plain(getattr(self, name))]
        for name, value in self.options.items():
            words += ["--set", f"{name}={plain(value)}"]
        return words


SHARED = {name: option for name, option in options_of(Settings).items() if option.about.help}
"""The settings that several methods share, by name."""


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
