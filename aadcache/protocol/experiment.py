"""Applying a task to a cache's labels: which rows, in which groups, on which side.

A task names the targets, the attributes and the rows to use. `prepare` takes four steps:

1. turn those columns into categories, and refuse any whose meaning is unclear;
2. leave out the rows that are unwanted, repeated or unlabelled;
3. draw the sides (train, val, test) that the data lacks, and balance or skew them;
4. with --labelled, hide the attribute on all but a few of the rows that are not for testing.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.protocol import coding, groups, questions, skew, split
from aadcache.protocol.settings import DatasetDefaults, Task
from aadcache.protocol.split import Allocation, Identities, Side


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

    def is_tested_by(self, attrs: Sequence[str]) -> bool:
        """Whether the test rows have these attributes. Only with --describe may they not."""
        return bool(self.side("test")[list(attrs)].notna().to_numpy().all())

    def group_numbers(self, attrs: Sequence[str]) -> pd.Series:
        """Each row's combination of the attributes, numbered alike on all sides; -1 if unknown."""
        if not attrs:
            return pd.Series(-1, self.rows.index)
        if len(attrs) == 1:  # a group that is only described has a number too
            return self.rows[attrs[0]].cat.codes.astype(np.int64)
        numbers, _ = groups.combine([self.rows[name] for name in attrs])
        return pd.Series(numbers, self.rows.index)

    def digest(self, *sides: str) -> str:
        """A checksum of which files are on these sides, whatever their order."""
        rows = self.side(*sides)
        pairs = zip(rows["file"].tolist(), rows["split"].tolist(), strict=True)
        lines = sorted(f"{file}\t{side}" for file, side in pairs)
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def prepare(labels: pd.DataFrame, task: Task, protocol: DatasetDefaults) -> Experiment:
    """Group, filter, deduplicate and split the rows, and refuse what cannot be trained."""
    labels = labels_of(labels, task)
    others = [name for name in protocol.attrs if name in labels and name not in task.targets]
    reported = tuple(dict.fromkeys([*task.attrs, *others]))
    balanced_over = balanced_columns(task, protocol)
    rows = grouped_rows(labels, [*task.targets, *reported, *balanced_over], task, protocol)
    kept = groups.kept(labels, task.keep)
    _ask_what_is_unclear(labels[kept], rows[kept], task, reported)

    # The paper's protocol always draws its own split.
    given = None if task.protocol == "paper" else given_sides(labels)
    sides = np.full(len(rows), "train", object) if given is None else given
    identities = Identities.of(labels)
    allocation = Allocation(identities, sides, task.split_seed)
    overlap, is_copy = _leave_out_unusable(rows, allocation, task, kept, balanced_over)
    check_columns(_with_groups_in_use(rows[allocation.in_use], task), task.targets, task.attrs)
    _draw_split(rows, allocation, task, balanced_over, draws_test=given is None)
    if task.labelled is not None:
        rows = _with_few_labels(rows, allocation, task, task.labelled)

    # Training visits rows by position, so they get an order that ignores the table's.
    used = allocation.shuffled(np.flatnonzero(allocation.in_use), "order", seed=0)
    rows.insert(1, "split", pd.Series(allocation.sides, dtype=object))
    rows = _with_groups_in_use(rows.iloc[used], task)
    if not (rows["split"] == "test").any():
        raise AadcacheError("There are no test rows. Check the split column, or bring more data.")
    check_cells(rows, task.targets, task.attrs)
    return Experiment(
        rows=rows,
        reported=reported,
        units=identities.units,
        unit="subject" if (identities.subjects[used] != "").any() else "image",
        given=given is not None,
        left_out=allocation.left_out,
        overlap=overlap,
        is_copy=is_copy,
    )


def labels_of(labels: pd.DataFrame, task: Task) -> pd.DataFrame:
    """The recoded labels. An attribute that is only described gets an empty column."""
    labels = coding.recoded(labels, task.recodes)
    if task.descriptions and task.attrs[0] not in labels:
        return labels.assign(**{task.attrs[0]: ""})
    return labels


def given_sides(labels: pd.DataFrame) -> np.ndarray | None:
    """Each row's side of the split that came with the data, or None if none did."""
    if "split" not in labels:
        return None
    sides = coding.read_sides(labels["split"])
    return sides if (sides != "").any() else None


def balanced_columns(task: Task, protocol: DatasetDefaults) -> list[str]:
    """The paper's protocol evens out their combinations, so every row needs them all."""
    return [protocol.target, *protocol.attrs] if task.protocol == "paper" else []


def grouped_rows(
    labels: pd.DataFrame, names: Sequence[str], task: Task, protocol: DatasetDefaults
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


def check_columns(rows: pd.DataFrame, targets: Sequence[str], attrs: Sequence[str]) -> None:
    """Refuse a target or an attribute that has too few or too many values."""
    for name in (*targets, *attrs):
        values = rows[name].cat.categories
        if len(values) < 2:
            raise AadcacheError(
                f"'{name}' has only one {'class' if name in targets else 'group'} in the rows in "
                f"use ({listing(values)}). At least two are needed: check --keep and --cut."
            )
        if name not in targets:
            groups.check_attribute(name, rows[name].array)
        elif len(values) > groups.MAX_CLASSES:
            raise AadcacheError(
                f"'{name}' has {len(values):,} classes, and the limit is {groups.MAX_CLASSES:,}. "
                f"If it is numeric, use --cut {name}=NUMBER."
            )


def check_cells(rows: pd.DataFrame, targets: Sequence[str], attrs: Sequence[str]) -> None:
    """Refuse too many cells, or a class with no training row. A cell may well have none."""
    group_count = len(groups.combine([rows[name] for name in attrs])[1]) if attrs else 1
    train = rows[rows["split"] == "train"]
    for target in targets:
        classes = rows[target].cat.categories
        groups.check_size(group_count, len(classes))
        absent = classes[~classes.isin(train[target].unique())]
        if len(absent):
            raise AadcacheError(
                f"No training rows have {target} {listing(absent, 5)}. "
                "Leave such classes out with --keep, or merge them with --recode or --cut."
            )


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


def _leave_out_unusable(
    rows: pd.DataFrame,
    allocation: Allocation,
    task: Task,
    kept: np.ndarray,
    balanced_over: Sequence[str],
) -> tuple[dict[str, int], np.ndarray]:
    """Drop unwanted, repeated and unlabelled rows. Gives the overlap, and which rows are copies."""
    identities, sides = allocation.identities, allocation.sides
    needed = list(dict.fromkeys([*task.targets, *task.attrs, *balanced_over]))
    compared = rows[needed].assign(_kept=kept)  # copies must also agree on passing --keep
    if task.labelled is not None and (sides == "test").any():
        # A label that may be hidden must not decide which training images stay.
        is_tested = pd.Series(identities.images).isin(identities.images[sides == "test"])
        compared = _without_attribute(compared, ~is_tested.to_numpy(), task)
    conflicting = split.conflicting_copies(compared, identities)
    further = split.further_copies(compared, identities, sides)

    allocation.leave_out(~kept, "outside the kept groups")
    allocation.leave_out(conflicting, "copies of one image with different labels")
    allocation.leave_out(sides == "", "with no split")
    overlap = allocation.overlap()  # before the further copies go, and with them that of images
    allocation.leave_out(further, "further copies of one image")
    for name in (*task.targets, *balanced_over):
        allocation.leave_out(rows[name].isna(), f"with no {name}")
    if not allocation.in_use.any():
        reasons = [f"{count:,} {reason}" for reason, count in allocation.left_out.items()]
        raise AadcacheError(f"No rows are left: {'; '.join(reasons)}.")
    return overlap, conflicting | further


def _draw_split(
    rows: pd.DataFrame,
    allocation: Allocation,
    task: Task,
    balanced_over: list[str],
    *,
    draws_test: bool,
) -> None:
    """Draw the test and validation rows that the data lacks, then balance or skew them."""
    has_attribute = _has_attribute(rows, task)
    # Words can stand in for every label. The model is then tested, but not by group.
    can_be_tested = allocation.rows_on("train" if draws_test else "test")
    tested_attrs = (
        () if task.descriptions and not has_attribute[can_be_tested].any() else task.attrs
    )

    stratified_by = balanced_over or task.targets + tested_attrs
    strata, _ = groups.combine([rows[name] for name in stratified_by])
    if draws_test:
        allocation.hold_out("test", split.TEST_SHARE, strata)
    if balanced_over:
        _balance(rows[balanced_over], allocation, strata, ["test", "train"])

    lacks_labels = task.labelled is not None or not has_attribute[allocation.rows_on("train")].any()
    draws_validation = task.validation > 0 and not len(allocation.rows_on("val"))
    if draws_validation and lacks_labels:  # stratify by class alone
        classes, _ = groups.combine([rows[name] for name in task.targets])
        allocation.hold_out("val", task.validation, classes)
    elif draws_validation:
        allocation.hold_out("val", task.validation, strata)
        if balanced_over:
            _balance(rows[balanced_over], allocation, strata, ["val", "train"])

    # A row with no attribute can train the main task, but cannot be scored by group.
    # Where labels are scarce, a validation row does without: it is scored by its class.
    needs_attribute = np.isin(allocation.sides, ["test"] if lacks_labels else ["val", "test"])
    for name in tested_attrs:
        allocation.leave_out(rows[name].isna() & needs_attribute, f"held out with no {name}")
    if task.skew is not None:
        sides: list[Side] = ["train", "val"] if draws_validation else ["train"]
        skew.thin(rows, allocation, task, task.skew, sides)


def _balance(
    columns: pd.DataFrame, allocation: Allocation, strata: np.ndarray, sides: Sequence[Side]
) -> None:
    """Give each of these sides equally many rows for every combination of the columns."""
    in_use = _without_unused_categories(columns[allocation.in_use])
    combinations = product(*(in_use[name].cat.categories for name in columns))
    expected = [groups.JOIN.join(combination) for combination in combinations]
    for side in sides:
        on_side = columns.iloc[allocation.rows_on(side)]
        _, present = groups.combine([on_side[name] for name in columns])
        if empty := [name for name in expected if name not in present]:
            raise AadcacheError(
                f"The paper's protocol balances over {listing(columns)}, but there are no {side} "
                f"rows for {listing(empty)}. Use --protocol all, or more data."
            )
        allocation.balance(side, strata)


def _with_few_labels(
    rows: pd.DataFrame, allocation: Allocation, task: Task, count: int
) -> pd.DataFrame:
    """The rows, with the attribute on only `count` of those that are not for testing.

    They are chosen by hash, so a larger count keeps the rows of a smaller one.
    """
    hidden = allocation.sides != "test"
    candidates = np.flatnonzero(allocation.in_use & hidden & _has_attribute(rows, task))
    if count > len(candidates):
        raise AadcacheError(
            f"--labelled {count} is more than the {len(candidates):,} training and "
            "validation rows that have the attribute. Lower it, or write `all`."
        )
    hidden[allocation.shuffled(candidates, "labelled")[:count]] = False
    return _without_attribute(rows, hidden, task)


def _has_attribute(rows: pd.DataFrame, task: Task) -> np.ndarray:
    return rows[list(task.attrs)].notna().all(axis=1).to_numpy()


def _without_attribute(rows: pd.DataFrame, hidden: np.ndarray, task: Task) -> pd.DataFrame:
    """Blank the attributes where `hidden` is true, and the numbers that they were cut from."""
    rows = rows.copy()
    for name in task.attrs:
        rows[name] = rows[name].mask(hidden)
        if f"{name}.value" in rows:
            rows[f"{name}.value"] = rows[f"{name}.value"].mask(hidden, "")
    return rows


def _with_groups_in_use(rows: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Without the categories that no row has, unless they are groups that words describe."""
    in_use = _without_unused_categories(rows)
    if task.descriptions:
        column = rows[task.attrs[0]].cat
        labelled = [group for group in column.categories if group in task.descriptions]
        described = pd.Index(dict.fromkeys([*labelled, *task.descriptions]).keys(), dtype=object)
        in_use[task.attrs[0]] = column.set_categories(described)
    return in_use


def _without_unused_categories(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.copy()
    for name in rows.select_dtypes("category"):
        rows[name] = rows[name].cat.remove_unused_categories()
    return rows
