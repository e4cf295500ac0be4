"""A comparison from any models' predictions or scores in a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.protocol import groups
from aadcache.protocol.limits import check_size
from aadcache.reporting.comparison import Comparison, Entry, groupings


def comparison(
    table: pd.DataFrame,
    *,
    truth: str,
    predictions: Sequence[str],
    scores: Sequence[str],
    positive: str | None,
    threshold: float | None,
    attrs: Sequence[str],
    keep: groups.Rules,
    cut: groups.Rules,
    by: str | None,
) -> Comparison:
    if truth in attrs:
        raise AadcacheError(f"'{truth}' is both the truth and an attribute.")
    cuts, rules = groups.parse_cuts(cut, table), groups.parse_keep(keep, table)
    about = []
    if "split" in table and "split" not in (*rules, *attrs) and (table["split"] == "test").any():
        rules["split"] = "test"
    wanted = groups.kept(table, rules)
    if not wanted.all():
        kept = "; ".join(f"{name} = {values}" for name, values in rules.items())
        about.append(f"Kept: {kept}, which leaves out {(~wanted).sum():,} rows.")
    for name in dict.fromkeys([truth, *predictions, *scores, *attrs]):
        if (empty := wanted & (table[name] == "").to_numpy()).any():
            about.append(f"Left out: {empty.sum():,} with no {name}.")
            wanted &= ~empty
    table = table[wanted].reset_index(drop=True)
    if table.empty:
        raise AadcacheError(f"No rows are left to audit. {' '.join(about)}")

    rows = pd.DataFrame({"file": table.get("file", "")}, table.index, dtype=object)
    rows["file"] = rows["file"].where(rows["file"] != "", table.index.astype(str))
    if "subject" in table:
        rows["subject"] = table["subject"]
    for name in dict.fromkeys([*attrs, *filter(None, [by])]):
        rows[name] = groups.grouped(table[name], cuts.get(name)).remove_unused_categories()
        groups.check_attribute(name, rows[name].array)
        if name in attrs and len(rows[name].cat.categories) < 2:
            raise AadcacheError(f"'{name}' has only one group ({rows[name][0]}); two are needed.")

    actual, *predicted = _classes(table, [truth, *predictions], cuts.get(truth))
    classes = actual.cat.categories.tolist()
    check_size(len(groups.combine([rows[name] for name in attrs])[1]), len(classes))
    entries = [
        Entry(label=str(p.name), predictions=p.cat.codes.to_numpy(int)[None]) for p in predicted
    ]
    if scores:
        side = _positive(classes, positive)
        for index, name in enumerate(scores):
            values = tables.numbers(table[name])
            if len(scores) != len(predictions):
                said = np.where(values >= _threshold(name, values, threshold), side, 1 - side)
                entries.append(Entry(label=name, predictions=said[None]))
            entries[index if len(scores) == len(predictions) else -1].scores = (
                values if side else -values
            )
        if len(scores) != len(predictions):
            at = 0.5 if threshold is None else threshold
            about.append(f"A score of {at:g} or more counts as {classes[side]}.")
    for entry in entries[1:]:
        entry.references = [entries[0]]

    unit = next((name for name in ("subject", "file") if name in table), "row")
    return Comparison(
        title=f"{truth} across {' × '.join(attrs)}",
        target=truth,
        key={"target": truth, "attrs": list(attrs)},
        rows=rows,
        groupings=groupings(rows, actual, attrs),
        entries=entries,
        about=[f"{len(rows):,} rows, resampled by {unit}.", *about],
        warnings=[],
        by=rows[by] if by else None,
    )


def _classes(
    table: pd.DataFrame, names: Sequence[str], edges: Sequence[float] | None
) -> list[pd.Series]:
    """The truth and the predictions, in one set of classes."""
    together = tables.one_spelling(pd.concat([table[name] for name in names], ignore_index=True))
    coded = groups.grouped(together, edges).remove_unused_categories()
    columns = [
        pd.Series(coded[i * len(table) : (i + 1) * len(table)], name=name)
        for i, name in enumerate(names)
    ]
    truths = set(columns[0].unique())
    if len(truths) < 2:
        raise AadcacheError(f"'{names[0]}' has only one class ({listing(truths)}); two are needed.")
    for column in columns[1:]:
        said = set(column.unique())
        # A stray class is the model's error. With a true one never said, it is another coding.
        if (said - truths and truths - said) or len(said - truths) > len(truths):
            raise AadcacheError(
                f"'{column.name}' has {listing(sorted(said), 5)}, but '{names[0]}' has "
                f"{listing(sorted(truths), 5)}. Write both in the same words, or use --score "
                "with --positive."
            )
    return columns


def _positive(classes: Sequence[str], positive: str | None) -> int:
    if len(classes) != 2:
        raise AadcacheError(f"--score needs two classes, and there are {listing(classes)}.")
    if positive is None and list(classes) not in (["0", "1"], ["-1", "1"], ["false", "true"]):
        raise AadcacheError(
            f"Say with --positive which class a high score means: {listing(classes)}."
        )
    return 1 if positive is None else list(classes).index(one_of("class", positive, classes))


def _threshold(name: str, values: np.ndarray, threshold: float | None) -> float:
    if threshold is None and not 0 <= values.min() <= values.max() <= 1:
        raise AadcacheError(
            f"'{name}' runs from {values.min():g} to {values.max():g}, so it is no probability. "
            "Give --threshold."
        )
    return 0.5 if threshold is None else threshold
