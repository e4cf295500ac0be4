"""Applying a task to a cache's labels: which rows, in which groups, on which side."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.protocol import coding, groups, split
from aadcache.protocol.checks import check_cells, check_columns, check_strata
from aadcache.protocol.settings import Protocol, Task


@dataclass(frozen=True, kw_only=True)
class Experiment:
    rows: pd.DataFrame
    """The rows in use, indexed by their place in the cache: `file`, `split`, `subject` where
    known, every target and attribute as a category, and `<column>.value` behind each cut."""
    reported: tuple[str, ...]
    """The task's attributes, then the protocol's other ones."""
    units: np.ndarray
    """For every row of the cache, a number that it shares with the rows it may not part from."""
    unit: Literal["subject", "image"]
    given: bool
    """Whether the split came with the data."""
    left_out: dict[str, int]
    overlap: dict[str, int]

    def side(self, *names: str) -> pd.DataFrame:
        return self.rows[self.rows["split"].isin(names)]

    def digest(self, *sides: str) -> str:
        rows = self.side(*sides)
        lines = sorted(
            map("\t".join, zip(rows["file"].tolist(), rows["split"].tolist(), strict=True))
        )
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def prepare(labels: pd.DataFrame, task: Task, protocol: Protocol) -> Experiment:
    """Group, filter, deduplicate and split the rows, and refuse what cannot be trained."""
    paper = task.protocol == "paper"
    others = [a for a in protocol.attrs if a in labels and a not in task.targets]
    reported = tuple(dict.fromkeys([*task.attrs, *others]))
    balanced_over = [protocol.target, *protocol.attrs] if paper else []
    rows = _group(labels, [*task.targets, *reported, *balanced_over], task, protocol)

    left_out: dict[str, int] = {}
    in_use = np.ones(len(rows), bool)

    def leave_out(reason: str, mask: np.ndarray | pd.Series) -> None:
        dropped = in_use & np.asarray(mask)
        if dropped.any():
            left_out[reason] = left_out.get(reason, 0) + int(dropped.sum())
        in_use[dropped] = False

    def text(name: str) -> np.ndarray:
        return labels[name].to_numpy(object) if name in labels else np.full(len(rows), "", object)

    if "subject" in labels:
        coding.check_subjects(labels["subject"])
    hashes, subjects = text("sha256"), text("subject")
    identities = np.where(hashes == "", text("file"), hashes)
    units = split.link_units(identities, subjects)
    own_sides = None if paper else given_sides(labels)
    given = own_sides is not None
    sides = np.full(len(rows), "train", object) if own_sides is None else own_sides

    wanted = groups.kept(labels, task.keep)
    needed = list(dict.fromkeys([*task.targets, *task.attrs, *balanced_over]))
    disputed, extra = _copies(rows[needed].assign(_kept=wanted), hashes, text("file"), sides)
    leave_out("outside the kept groups", ~wanted)
    leave_out("copies of one image with different labels", disputed)
    leave_out("with no split", sides == "")
    overlap = _overlap(in_use, sides, images=hashes, subjects=subjects) if given else {}
    leave_out("further copies of one image", extra)
    for name in (*task.targets, *balanced_over):
        leave_out(f"with no {name}", rows[name].isna())
    if not in_use.any():
        raise AadcacheError(f"No rows are left: {_counted(left_out)}.")
    check_columns(_used(rows[in_use]), task.targets, task.attrs)

    strata = np.full(len(rows), -1)
    stratum_columns = balanced_over or [*task.targets, *task.attrs]
    strata[in_use], names = groups.combine([rows.loc[in_use, c] for c in stratum_columns])

    def carve(side: str, share: float) -> None:
        pool = np.flatnonzero(in_use & (sides == "train") & (strata >= 0))
        if len(pool):
            unit_names = split.unit_names(units[pool], identities[pool], subjects[pool])
            keys = split.shuffle_keys(unit_names, task.split_seed, side)
            chosen = pool[split.hold_out(units[pool], strata[pool], keys, share)]
            sides[np.isin(units, units[chosen]) & (sides == "train")] = side

    def even_out(side: str) -> None:
        pool = np.flatnonzero(in_use & (sides == side))
        check_strata(_used(rows.loc[in_use, balanced_over]), names, strata[pool], side)
        keys = split.shuffle_keys(identities[pool], task.split_seed, "balance")
        surplus = np.zeros(len(rows), bool)
        surplus[pool] = ~split.balance(strata[pool], keys)
        leave_out("to balance the split", surplus)

    if not given:
        carve("test", split.TEST_SHARE)
    if paper:
        even_out("test")
        even_out("train")
    if task.validation and not (in_use & (sides == "val")).any():
        carve("val", task.validation)
        if paper:
            even_out("val")
            even_out("train")
    for name in task.attrs:  # such rows can train the main task, but not be scored by group
        leave_out(f"held out with no {name}", rows[name].isna() & (sides != "train"))

    rows.insert(1, "split", pd.Series(sides, dtype=object))
    # Training visits rows by position, so fix an order that the table's own cannot change.
    used = np.flatnonzero(in_use)
    keys = split.shuffle_keys(identities[used], 0, "order")
    rows = _used(rows.iloc[used[np.argsort(keys, kind="stable")]])
    if not (rows["split"] == "test").any():
        raise AadcacheError("There are no test rows. Check the split column, or bring more data.")
    check_cells(rows, task.targets, task.attrs)
    return Experiment(
        rows=rows,
        reported=reported,
        units=units,
        unit="subject" if (subjects[in_use] != "").any() else "image",
        given=given,
        left_out=left_out,
        overlap=overlap,
    )


def given_sides(labels: pd.DataFrame) -> np.ndarray | None:
    """Each row's side of the split that came with the data, or None if none did."""
    if "split" not in labels:
        return None
    sides = coding.read_sides(labels["split"])
    return sides if (sides != "").any() else None


def _group(
    labels: pd.DataFrame, names: Sequence[str], task: Task, protocol: Protocol
) -> pd.DataFrame:
    rows = labels[[name for name in ("file", "subject") if name in labels]].copy()
    for name in dict.fromkeys(names):
        band_names = protocol.names_for(name, task.cuts)
        values = labels[name]
        if name in task.targets:
            values = values.mask(coding.is_missing(values), "")
        rows[name] = groups.grouped(values, task.cuts.get(name), band_names)
    return rows.assign(**{f"{name}.value": labels[name] for name in task.cuts})


def _used(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.copy()
    for name in rows.select_dtypes("category"):
        rows[name] = rows[name].cat.remove_unused_categories()
    return rows


def _copies(
    labels: pd.DataFrame, hashes: np.ndarray, files: np.ndarray, sides: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose copies disagree, and all copies but one: the best labelled, held out if any."""
    disputed, extra = np.zeros((2, len(labels)), bool)
    places = np.flatnonzero(pd.Series(hashes).duplicated(keep=False) & (hashes != ""))
    copies = labels.iloc[places]
    differ = copies.groupby(hashes[places], observed=True).transform("nunique") > 1
    disputed[places] = differ.any(axis=1)
    rank = pd.Index(["test", "val", "train", ""]).get_indexer(sides[places])
    places = places[
        np.lexsort((files[places].astype(str), rank, copies.isna().sum(axis=1), rank == 3))
    ]
    extra[places] = pd.Series(hashes[places]).duplicated()
    return disputed, extra


def _overlap(in_use: np.ndarray, sides: np.ndarray, **ties: np.ndarray) -> dict[str, int]:
    counts = {}
    for kind, values in ties.items():
        known = in_use & (values != "")
        pairs = pd.DataFrame({"tie": values[known], "side": sides[known]}).drop_duplicates()
        if count := pairs["tie"][pairs["tie"].duplicated()].nunique():
            counts[kind] = int(count)
    return counts


def _counted(counts: dict[str, int]) -> str:
    return "; ".join(f"{count:,} {reason}" for reason, count in counts.items())
