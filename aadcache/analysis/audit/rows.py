"""Who each audited row shows, and which groups it is in."""

import numpy as np
import pandas as pd

from aadcache.analysis.audit.notes import Notes
from aadcache.analysis.audit.pairs import describe_pairs
from aadcache.analysis.audit.request import Request
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import coding, groups
from aadcache.protocol.limits import check_size


def group_rows(table: pd.DataFrame, request: Request, notes: Notes) -> pd.DataFrame:
    """`file`, `subject` if known, and a category for each attribute and for --by.

    Rows with no value of an attribute are left out.
    """
    rows = pd.DataFrame({"file": table.get("file", "")}, index=table.index, dtype=object)
    subjects = _subject_columns(table, request)
    for name in subjects:
        coding.check_subjects(table[name])
    if subjects:
        rows["subject"] = table[subjects[0]]

    for name in request.grouping_columns:
        rows[name] = groups.grouped(table[name], request.cuts.get(name))
        if rows[name].isna().all():
            raise AadcacheError(f"'{name}' is empty in the rows to audit. Name another column.")
    for name in request.attrs:
        unknown = rows[name].isna()
        if unknown.any():
            notes.about.append(f"Left out: {unknown.sum():,} with no {name}.")
            rows = rows[~unknown]
    if rows.empty:
        raise AadcacheError(f"No rows are left to audit. {' '.join(notes.about)}")

    rows = rows.copy()
    for name in request.grouping_columns:
        rows[name] = rows[name].cat.remove_unused_categories()
        groups.check_attribute(name, rows[name].array)
    return rows


def name_files(rows: pd.DataFrame) -> pd.DataFrame:
    """Give each row without a file its number, so that it counts as a subject of its own."""
    return rows.assign(file=rows["file"].where(rows["file"] != "", rows.index.astype(str)))


def check_groups(rows: pd.DataFrame, truth: pd.Series, request: Request, notes: Notes) -> None:
    """Refuse rows in which there is nothing to compare, or too much."""
    columns = [(truth, "class")]
    columns += [(rows[name], "group") for name in request.grouping_columns]
    for values, kind in columns:
        present = values.dropna().unique()
        if len(present) < 2:
            raise AadcacheError(
                f"'{values.name}' has only one {kind} ({listing(present)}); two are needed. "
                f"{' '.join(notes.about)}".strip()
            )
    _, names = groups.combine([rows[name] for name in request.attrs])
    check_size(len(names), len(truth.cat.categories))


def subjects_per_class(rows: pd.DataFrame, truth: pd.Series) -> np.ndarray:
    """How many independent units each class has: subjects where known, and else files."""
    units = "file " + rows["file"]
    if "subject" in rows:
        units = units.where(rows["subject"] == "", "subject " + rows["subject"])
    return units.groupby(truth, observed=False).nunique().to_numpy()


def describe_units(table: pd.DataFrame, request: Request, notes: Notes) -> str:
    """Say what counts as a subject, and warn if they look like several models' rows stacked."""
    subjects = _subject_columns(table, request)
    if request.rows_are_pairs:  # one file is rightly in many pairs
        return describe_pairs(table[subjects[0]], table[subjects[1]], notes)
    unit = "file" if "file" in table else "row"
    if subjects:
        unit = subjects[0]
    sentence = f"{len(table):,} rows, with intervals by {unit}."
    if "file" not in table:
        return sentence
    files = table["file"][table["file"] != ""]
    repeated = files[files.duplicated(keep=False)]
    if len(repeated) > len(table) / 2:
        notes.warnings.append(
            "Most files have several rows, and all are scored as one model's. If they come from "
            "several models, seeds or epochs, choose one with --keep."
        )
    if len(repeated):
        sentence += f" {len(repeated):,} of them share their file with another, and all count."
    return sentence


def _subject_columns(table: pd.DataFrame, request: Request) -> list[str]:
    """Those that the user named, or else `subject` if it has any names."""
    for name in request.subjects:
        if (table[name] == "").all():
            raise AadcacheError(f"'{name}' is empty in the rows to audit, so it names no subjects.")
    if request.subjects:
        return list(request.subjects)
    if "subject" in table and (table["subject"] != "").any():
        return ["subject"]
    return []
