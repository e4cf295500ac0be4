"""The typed settings of a run, and the defaults that a data set brings."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from aadcache.errors import AadcacheError

PROTOCOLS = ("paper", "all")
SAMPLINGS = ("groups", "cells", "natural")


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
    protocol: str
    keep: Mapping[str, str]
    cuts: Mapping[str, tuple[float, ...]]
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

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Task":
        cuts = {name: tuple(edges) for name, edges in stored["cuts"].items()}
        lists = {key: tuple(stored[key]) for key in ("targets", "attrs")}
        return cls(**{**stored, **lists, "cuts": cuts})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to learn it. A setting that the method does not use stays at its default."""

    method: str = "aad"
    lambda_: float = 6.0
    lr: float = 0.001
    epochs: int = 10
    batch_size: int = 50
    sampling: str = "groups"
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("lambda_", "lr", "epochs", "batch_size"):
            if not 0 < getattr(self, name) < math.inf:
                raise AadcacheError(f"{flag(name)} must be a positive number.")

    def flags(self, uses: Iterable[str]) -> str:
        """The method and these of its settings, as `fit` takes them."""
        pairs = [f"{flag(name)} {plain(getattr(self, name))}" for name in uses if name != "seed"]
        return " ".join([f"--method {self.method}", *pairs])


def whole_number(name: str, value: Any) -> int:
    """A setting as a plain int, which hashes alike whether or not it came from NumPy."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise AadcacheError(f"{flag(name)} takes one whole number, not {value!r}.")
    return int(value)


def real_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise AadcacheError(f"{flag(name)} takes numbers, not {value!r}.")
    return float(value)


def plain(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def flag(name: str) -> str:
    """The command-line flag of a setting."""
    return "--" + name.strip("_").replace("_", "-")
