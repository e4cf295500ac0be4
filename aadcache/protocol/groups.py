"""Choosing rows with `keep`, and turning numbers into bands with `cut`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.errors import AadcacheError, one_of
from aadcache.protocol.limits import MAX_GROUPS, MAX_UNCUT_NUMBERS

Rules = str | Iterable[str] | Mapping[str, Any] | None
"""`"age=26"`, a list of such texts, or a mapping such as `{"age": [5, 13]}`."""

JOIN = " / "
"""Stands between the values of a combined group, as in `Asian / young`."""

_BIN = re.compile(r"(\d+)-(\d+)|more than (\d+)")


def parse_keep(rules: Rules, table: pd.DataFrame) -> dict[str, str]:
    parsed = {}
    for name, text in rules_by_column(rules, table, "--keep").items():
        if _range(text) is None:
            present = sorted(set(table[name]) - {""})
            wanted = [text] if text in present else text.split(",")
            text = ",".join(sorted({one_of(name, value.strip(), present) for value in wanted}))
        parsed[name] = text
    return parsed


def parse_cuts(rules: Rules, table: pd.DataFrame) -> dict[str, tuple[float, ...]]:
    parsed = {}
    for name, text in rules_by_column(rules, table, "--cut").items():
        try:
            edges = np.asarray_chkfinite([float(edge) for edge in text.split(",")])
        except ValueError:
            raise AadcacheError(f"--cut takes numbers, as in {name}=5,13; not '{text}'.") from None
        parsed[name] = tuple(np.unique(edges).tolist())
    return parsed


def kept(table: pd.DataFrame, keep: Mapping[str, str]) -> np.ndarray:
    """Which rows pass every rule. A range includes both of its ends."""
    mask = np.ones(len(table), bool)
    for name, text in keep.items():
        if bounds := _range(text):
            low, high = _spans(table[name])
            mask &= (low >= bounds[0]) & (high <= bounds[1])
        else:
            mask &= table[name].isin([text, *text.split(",")]).to_numpy()
    return mask


def grouped(
    values: pd.Series, edges: Sequence[float] | None = None, names: Sequence[str] | None = None
) -> pd.Categorical:
    """A column as categories in their natural order, with empty labels missing."""
    if edges is None:
        codes, texts = pd.factorize(values.where(values != ""))
        found = pd.Categorical.from_codes(codes, pd.Index(texts.tolist(), dtype=object))
        return found.reorder_categories(sorted(found.categories, key=_natural_order))
    low, high = _spans(values)
    codes = np.searchsorted(edges, low, side="right")
    if (across := codes != np.searchsorted(edges, high, side="right")).any():
        raise AadcacheError(
            f"The cut of '{values.name}' falls inside its bin {values[across].iloc[0]}. "
            "Cut where a bin starts."
        )
    bands = pd.Index(names or _band_names(edges), dtype=object)
    return pd.Categorical.from_codes(np.where(np.isnan(low), -1, codes), bands)


def can_cut(values: pd.Series) -> bool:
    """Whether a column holds numbers, or bins of numbers."""
    return tables.is_numeric(values) or bool(_bins(values))


def check_attribute(name: str, groups: pd.Categorical) -> None:
    """Refuse a column that has too many values to be a set of groups."""
    count = len(groups.categories)
    if count > MAX_UNCUT_NUMBERS and tables.is_numeric(pd.Series(groups.categories)):
        raise AadcacheError(
            f"'{name}' is numeric, with {count:,} values. Cut it into bands, "
            f"as in --cut {name}={groups.categories[count // 2]}."
        )
    if count > MAX_GROUPS:
        raise AadcacheError(f"'{name}' has {count:,} groups, and the limit is {MAX_GROUPS}.")


def combine(columns: Sequence[pd.Series]) -> tuple[np.ndarray, list[str]]:
    """Codes and names of the combinations that occur in categorical columns; -1 if unknown."""
    parts = np.array([values.cat.codes for values in columns], dtype=np.int64)
    known = (parts >= 0).all(axis=0)
    sizes = [max(len(values.cat.categories), 1) for values in columns]
    found, inverse = np.unique(np.ravel_multi_index(parts[:, known], sizes), return_inverse=True)
    codes = np.full(parts.shape[1], -1)
    codes[known] = inverse
    names = [
        values.cat.categories[part].tolist()
        for values, part in zip(columns, np.unravel_index(found, sizes), strict=True)
    ]
    return codes, [JOIN.join(name) for name in zip(*names, strict=True)]


def rules_by_column(rules: Rules, table: pd.DataFrame, flag: str) -> dict[str, str]:
    """The text after `=` in each rule, under the table's own name for its column."""
    if isinstance(rules, Mapping):
        rules = [f"{k}={','.join(map(str, np.atleast_1d(v)))}" for k, v in rules.items()]
    pairs = {}
    for rule in [rules] if isinstance(rules, str) else rules or ():
        name, _, text = rule.partition("=")
        if not text.strip():
            raise AadcacheError(f"{flag} takes COLUMN=VALUES, not '{rule}'.")
        if (name := tables.column(table, name)) in pairs:
            raise AadcacheError(f"{flag} names '{name}' twice. Give one rule, with commas.")
        pairs[name] = text.strip()
    return dict(sorted(pairs.items()))


def _range(text: str) -> tuple[float, float] | None:
    match = re.fullmatch(r"(-?\d+(?:\.\d+)?)?\.\.(-?\d+(?:\.\d+)?)?", text)
    return (float(match[1] or "-inf"), float(match[2] or "inf")) if match else None


def _spans(values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest number that each cell stands for. They differ for bins like 3-9."""
    bins = _bins(values)
    if not bins:
        exact = tables.numbers(values)
        return exact, exact
    low = {text: float(match[1] or match[3]) for text, match in bins.items()}
    high = {text: float(match[2] or "inf") for text, match in bins.items()}
    return values.map(low).to_numpy(float), values.map(high).to_numpy(float)


def _bins(values: pd.Series) -> dict[str, re.Match[str]]:
    """Each distinct value as a bin, or nothing unless all that are not missing are bins."""
    texts = [text for text in values.unique().tolist() if text.casefold() not in tables.NO_NUMBER]
    bins = {text: match for text in texts if (match := _BIN.fullmatch(text))}
    return bins if len(bins) == len(texts) else {}


def _band_names(edges: Sequence[float]) -> list[str]:
    inner = [f"{low:.12g} to <{high:.12g}" for low, high in pairwise(edges)]
    return [f"<{edges[0]:.12g}", *inner, f">={edges[-1]:.12g}"]


def _natural_order(text: str) -> tuple[float, str]:
    number = re.match(r"-?\d+(\.\d+)?", text)
    return float(number[0]) if number else np.inf, text
