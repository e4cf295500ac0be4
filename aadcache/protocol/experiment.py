"""Applying a task to a cache's labels: which rows, in which groups, on which side."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.protocol import coding, copies, groups, hiding, questions, split
from aadcache.protocol.allocation import Allocation, Side, Splitter
from aadcache.protocol.checks import check_cells, check_columns, check_strata
from aadcache.protocol.identities import Identities
from aadcache.protocol.recoding import recoded
from aadcache.protocol.settings import Protocol, Task
from aadcache.protocol.skew import Skew


@dataclass(frozen=True, kw_only=True)
class Experiment:
    rows: pd.DataFrame
    """The rows in use, indexed by their place in the cache: `file`, `split`, `subject` where
    known, every target and attribute as a category, and `<column>.value` behind each cut."""
    reported: tuple[str, ...]
    """The task's attributes, then the protocol's other ones."""
    units: np.ndarray
    """For every row of the cache, its unit: rows linked by a subject or an image share one."""
    unit: Literal["subject", "image"]
    given: bool
    """Whether the split came with the data."""
    left_out: dict[str, int]
    """How many rows are not in use, by reason."""
    overlap: dict[str, int]
    """How many images and subjects a given split has on several sides."""
    is_copy: np.ndarray
    """For every row of the cache, whether it is left out as a copy of another."""

    def side(self, *names: str) -> pd.DataFrame:
        return self.rows[self.rows["split"].isin(names)]

    def group_numbers(self, attrs: Sequence[str]) -> pd.Series:
        """Each row's combination of the attributes, numbered alike on all sides; -1 if unknown."""
        if not attrs:
            return pd.Series(-1, self.rows.index)
        numbers, _ = groups.combine([self.rows[name] for name in attrs])
        return pd.Series(numbers, self.rows.index)

    def digest(self, *sides: str) -> str:
        """A checksum of which files are on these sides, whatever their order."""
        rows = self.side(*sides)
        pairs = zip(rows["file"].tolist(), rows["split"].tolist(), strict=True)
        lines = sorted(f"{file}\t{side}" for file, side in pairs)
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def prepare(labels: pd.DataFrame, task: Task, protocol: Protocol) -> Experiment:
    """Group, filter, deduplicate and split the rows, and refuse what cannot be trained."""
    labels = recoded(labels, task.recodes)
    reported = _reported_attrs(labels, task, protocol)
    balanced_over = balanced_columns(task, protocol)
    rows = grouped_rows(labels, [*task.targets, *reported, *balanced_over], task, protocol)
    kept = groups.kept(labels, task.keep)
    _ask_what_is_unclear(labels[kept], rows[kept], task, reported)
    identities = Identities.of(labels)

    # The paper's protocol always draws its own split.
    sides = None if task.protocol == "paper" else given_sides(labels)
    given = sides is not None
    if sides is None:
        sides = np.full(len(rows), "train", object)

    allocation, overlap, is_copy = _usable_rows(rows, kept, sides, identities, task, balanced_over)
    _check_usable(rows, allocation, task)
    allocation = _draw_split(rows, allocation, identities, task, balanced_over, given=given)
    rows = hiding.with_hidden_labels(rows, allocation, identities, task)

    used = _in_training_order(rows, allocation, identities)
    if not (used["split"] == "test").any():
        raise AadcacheError("There are no test rows. Check the split column, or bring more data.")
    check_cells(used, task.targets, task.attrs)
    has_subjects = (identities.subjects[allocation.in_use] != "").any()
    return Experiment(
        rows=used,
        reported=reported,
        units=identities.units,
        unit="subject" if has_subjects else "image",
        given=given,
        left_out=allocation.left_out,
        overlap=overlap,
        is_copy=is_copy,
    )


def given_sides(labels: pd.DataFrame) -> np.ndarray | None:
    """Each row's side of the split that came with the data, or None if none did."""
    if "split" not in labels:
        return None
    sides = coding.read_sides(labels["split"])
    return sides if (sides != "").any() else None


def balanced_columns(task: Task, protocol: Protocol) -> list[str]:
    """The paper's protocol evens out their combinations, so every row needs them all."""
    return [protocol.target, *protocol.attrs] if task.protocol == "paper" else []


def _ask_what_is_unclear(
    labels: pd.DataFrame, rows: pd.DataFrame, task: Task, reported: Sequence[str]
) -> None:
    if "subject" in labels:
        coding.check_subjects(labels["subject"])
    else:  # only a cache of an earlier release can have this question open
        questions.check_subject_is_named(labels, questions.IMPORT_AGAIN, [*task.targets, *reported])
    questions.check_codes(labels, [*task.targets, *reported, *task.keep], task.recodes, task.keep)
    for name in task.targets:
        if name not in task.cuts:
            questions.check_classes(rows[name], task.recodes)


def _reported_attrs(labels: pd.DataFrame, task: Task, protocol: Protocol) -> tuple[str, ...]:
    others = [name for name in protocol.attrs if name in labels and name not in task.targets]
    return tuple(dict.fromkeys([*task.attrs, *others]))


def grouped_rows(
    labels: pd.DataFrame, names: Sequence[str], task: Task, protocol: Protocol
) -> pd.DataFrame:
    """The file and subject, the named columns as categories, and the values behind each cut."""
    rows = labels.filter(["file", "subject"]).copy()
    for name in dict.fromkeys(names):
        band_names = protocol.names_for(name, task.cuts)
        values = labels[name]
        if name in task.targets:
            values = values.mask(coding.is_missing(values), "")
        rows[name] = groups.grouped(values, task.cuts.get(name), band_names)
    for name in task.cuts:
        rows[f"{name}.value"] = labels[name]
    return rows


def _usable_rows(
    rows: pd.DataFrame,
    kept: np.ndarray,
    sides: np.ndarray,
    identities: Identities,
    task: Task,
    balanced_over: Sequence[str],
) -> tuple[Allocation, dict[str, int], np.ndarray]:
    """Leave out unwanted, repeated and unlabelled rows. Also give the overlap and the copies."""
    needed = list(dict.fromkeys([*task.targets, *task.attrs, *balanced_over]))
    compared = rows[needed].assign(_kept=kept)  # copies must also agree on passing --keep
    if task.labelled is not None and (sides == "test").any():
        # A label that may be hidden must not decide which training images stay.
        is_tested = pd.Series(identities.images).isin(identities.images[sides == "test"])
        compared = hiding.without_attribute(compared, ~is_tested.to_numpy(), task)
    conflicting = copies.conflicting_copies(compared, identities)
    further = copies.further_copies(compared, identities, sides)

    allocation = Allocation(in_use=np.ones(len(rows), bool), sides=sides)
    allocation = allocation.without(~kept, "outside the kept groups")
    allocation = allocation.without(conflicting, "copies of one image with different labels")
    allocation = allocation.without(sides == "", "with no split")
    # This is counted before the further copies go, since that removes the overlap of images.
    overlap = copies.count_overlap(identities, sides, allocation.in_use)
    allocation = allocation.without(further, "further copies of one image")
    for name in (*task.targets, *balanced_over):
        allocation = allocation.without(rows[name].isna(), f"with no {name}")
    return allocation, overlap, conflicting | further


def _check_usable(rows: pd.DataFrame, allocation: Allocation, task: Task) -> None:
    if not allocation.in_use.any():
        reasons = [f"{count:,} {reason}" for reason, count in allocation.left_out.items()]
        raise AadcacheError(f"No rows are left: {'; '.join(reasons)}.")
    check_columns(_without_unused_categories(rows[allocation.in_use]), task.targets, task.attrs)


def _draw_split(
    rows: pd.DataFrame,
    allocation: Allocation,
    identities: Identities,
    task: Task,
    balanced_over: list[str],
    *,
    given: bool,
) -> Allocation:
    """Draw the test and validation rows that the data lacks, then balance or skew them."""
    stratified_by = balanced_over or [*task.targets, *task.attrs]
    splitter = _splitter(rows[stratified_by], allocation, identities, task)
    if not given:
        allocation = splitter.hold_out(allocation, "test", split.TEST_SHARE)
    if balanced_over:
        allocation = _balanced(rows[balanced_over], allocation, splitter, ["test", "train"])

    has_attribute = hiding.has_attribute(rows, task)
    lacks_labels = task.labelled is not None or not has_attribute[allocation.rows_on("train")].any()
    draws_validation = task.validation > 0 and not len(allocation.rows_on("val"))
    if draws_validation and lacks_labels:
        by_target = _splitter(rows[list(task.targets)], allocation, identities, task)
        allocation = by_target.hold_out(allocation, "val", task.validation)
    elif draws_validation:
        allocation = splitter.hold_out(allocation, "val", task.validation)
        if balanced_over:
            allocation = _balanced(rows[balanced_over], allocation, splitter, ["val", "train"])

    # A row with no attribute can train the main task, but cannot be scored by group.
    # Where labels are scarce, a validation row does without: it is scored by its class.
    needs_attribute = np.isin(allocation.sides, ["test"] if lacks_labels else ["val", "test"])
    for name in task.attrs:
        unusable = rows[name].isna() & needs_attribute
        allocation = allocation.without(unusable, f"held out with no {name}")
    return _skewed(rows, allocation, identities, task, with_validation=draws_validation)


def _splitter(
    columns: pd.DataFrame, allocation: Allocation, identities: Identities, task: Task
) -> Splitter:
    """A splitter whose strata are the combinations of these columns."""
    in_use = columns[allocation.in_use]
    strata = np.full(len(columns), -1)
    strata[allocation.in_use] = groups.combine([in_use[name] for name in in_use])[0]
    return Splitter(identities=identities, strata=strata, seed=task.split_seed)


def _skewed(
    rows: pd.DataFrame,
    allocation: Allocation,
    identities: Identities,
    task: Task,
    *,
    with_validation: bool,
) -> Allocation:
    """Thin the training rows to the task's skew. Validation rows that we drew get the same."""
    if task.skew is None:
        return allocation
    keys = split.shuffle_keys(identities.images, task.split_seed, "skew")
    skew = Skew.of(task.skew, rows[task.targets[0]], [rows[name] for name in task.attrs], keys)
    training = allocation.rows_on("train")
    validation = allocation.rows_on("val") if with_validation else np.zeros(0, int)

    majority = skew.majority_classes(np.concatenate([training, validation]))
    surplus = skew.surplus(training, majority) | skew.surplus(validation, majority)
    allocation = allocation.without(surplus, "to skew the groups")
    skew.check(training, allocation.rows_on("train"))
    return allocation


def _balanced(
    columns: pd.DataFrame, allocation: Allocation, splitter: Splitter, sides: Sequence[Side]
) -> Allocation:
    """Give each of these sides equally many rows for every combination of the columns."""
    for side in sides:
        in_use = _without_unused_categories(columns[allocation.in_use])
        check_strata(in_use[allocation.sides[allocation.in_use] == side], side)
        allocation = splitter.balance(allocation, side)
    return allocation


def _in_training_order(
    rows: pd.DataFrame, allocation: Allocation, identities: Identities
) -> pd.DataFrame:
    """The rows in use, with their `split` column.

    Training visits rows by position, so they are shuffled in a way that ignores the table's order.
    """
    rows = rows.copy()
    rows.insert(1, "split", pd.Series(allocation.sides, dtype=object))
    used = np.flatnonzero(allocation.in_use)
    keys = split.shuffle_keys(identities.images[used], 0, "order")
    shuffled = used[np.argsort(keys, kind="stable")]
    return _without_unused_categories(rows.iloc[shuffled])


def _without_unused_categories(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.copy()
    for name in rows.select_dtypes("category"):
        rows[name] = rows[name].cat.remove_unused_categories()
    return rows
