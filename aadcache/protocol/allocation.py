"""Which rows are in use, and on which side. Each step returns a new `Allocation`."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from aadcache.protocol import split
from aadcache.protocol.identities import Identities

Side = Literal["train", "val", "test"]


@dataclass(frozen=True, kw_only=True)
class Allocation:
    """Each array has an entry for every row of the labels."""

    in_use: np.ndarray
    sides: np.ndarray
    left_out: dict[str, int] = field(default_factory=dict)
    """How many rows were left out, by reason. A row counts under the first reason that applied."""

    def rows_on(self, side: Side) -> np.ndarray:
        """The numbers of the rows that are in use on this side."""
        return np.flatnonzero(self.in_use & (self.sides == side))

    def without(self, unwanted: np.ndarray | pd.Series, reason: str) -> Self:
        """Leave out the rows where `unwanted` is true, and count them under the reason."""
        dropped = self.in_use & np.asarray(unwanted)
        if not dropped.any():
            return self
        count = self.left_out.get(reason, 0) + int(dropped.sum())
        return replace(
            self, in_use=self.in_use & ~dropped, left_out=self.left_out | {reason: count}
        )


@dataclass(frozen=True, kw_only=True)
class Splitter:
    """The steps that draw a stratified split."""

    identities: Identities
    strata: np.ndarray
    """Each row's stratum number. A row with -1 has none, and is never drawn."""
    seed: int

    def hold_out(self, allocation: Allocation, side: Side, share: float) -> Allocation:
        """Move a share of each stratum's units from the training side to `side`."""
        training = allocation.rows_on("train")
        pool = training[self.strata[training] >= 0]
        if not len(pool):
            return allocation

        units = self.identities.units[pool]
        names = split.unit_names(
            units, self.identities.images[pool], self.identities.subjects[pool]
        )
        keys = split.shuffle_keys(names, self.seed, side)
        chosen_units = units[split.hold_out(units, self.strata[pool], keys, share)]

        # A unit moves whole, with those of its rows that have no stratum.
        moved = np.isin(self.identities.units, chosen_units) & (allocation.sides == "train")
        sides = allocation.sides.copy()
        sides[moved] = side
        return replace(allocation, sides=sides)

    def balance(self, allocation: Allocation, side: Side) -> Allocation:
        """Subsample the strata on one side to the size of the smallest."""
        pool = allocation.rows_on(side)
        keys = split.shuffle_keys(self.identities.images[pool], self.seed, "balance")
        surplus = np.zeros(len(self.strata), bool)
        surplus[pool] = ~split.balance(self.strata[pool], keys)
        return allocation.without(surplus, "to balance the split")
