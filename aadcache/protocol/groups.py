"""From columns to groups: choosing rows with `keep`, and making bands with `cut`.

A *bin* is a range that the data itself holds, such as `20-29`. A *band* is one that a cut makes.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.errors import AadcacheError, one_of
from aadcache.tables.cells import find_bins

Rules = str | Iterable[str] | Mapping[str, Any] | None
"""`"age=26"`, a list of such texts, or a mapping such as `{"age": [5, 13]}`."""

JOIN = " / "
"""Stands between the values of a combined group, as in `Asian / young`."""

# A request past these sizes is a mistake, or would never finish.
MAX_CLASSES = 1000
MAX_GROUPS = 200
MAX_CELLS = 10_000
MAX_RUNS = 10_000
MAX_UNCUT_NUMBERS = 20
"""A numeric attribute with more distinct values than this needs a cut."""

_RANGE = re.compile(r"(?P<low>-?\d+(?:\.\d+)?)?\.\.(?P<high>-?\d+(?:\.\d+)?)?")


@dataclass(frozen=True)
class Cut:
    """Where a column of numbers is cut into bands."""

    edges: tuple[float, ...]
    names: tuple[str, ...] | None = None
    """Words for the bands, such as young and old, where a data set has them."""

    @property
    def bands(self) -> list[str]:
        return list(self.names or _band_names(self.edges))

    def apply(self, values: pd.Series) -> pd.Categorical:
        return grouped(values, self.edges, self.names)

    def splits_bin(self, values: pd.Series) -> np.ndarray:
        """Which values are bins with an edge inside, as 20-29 has 26."""
        return _in_two_bands(*_spans(values), self.edges)


def parse_keep(rules: Rules, table: pd.DataFrame) -> dict[str, str]:
    """For each column, a range such as `5..13`, or its wanted values sorted and comma-separated."""
    parsed = {}
    for name, text in rules_by_column(rules, table, "--keep").items():
        if bounds := _range(text):
            _check_keeps_whole_bins(table[name], *bounds)
            parsed[name] = text
            continue
        present = sorted(set(table[name]) - {""})
        wanted = [text] if text in present else _split_values(text)  # a value may have a comma
        values = {one_of(name, value.strip(), present) for value in wanted}
        parsed[name] = ",".join(sorted(values))
    return parsed


def parse_cuts(rules: Rules, table: pd.DataFrame) -> dict[str, tuple[float, ...]]:
    """For each column, the edges between its bands in rising order."""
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
            least, greatest = bounds
            low, high = _spans(table[name])
            mask &= (low >= least) & (high <= greatest)
        else:
            mask &= table[name].isin([text, *_split_values(text)]).to_numpy()
    return mask


def describe_keep(keep: Mapping[str, str]) -> list[str]:
    """A clause for each rule."""
    return [f"{name} = {values}" for name, values in keep.items()]


def admitted(rule: str, names: Sequence[str], cut: Cut | None) -> list[str]:
    """Those of a column's values, or of the bands of its cut, that a rule of --keep can leave."""
    if cut is None:
        values = pd.DataFrame({"value": pd.Series(names, dtype=object)})
        return values["value"][kept(values, {"value": rule})].tolist()
    bounds = _range(rule)
    spans = [bounds] if bounds else zip(*_spans(pd.Series(_split_values(rule))), strict=True)
    reached = set()
    for span in spans:
        first, last = np.searchsorted(cut.edges, span, side="right")  # the bands of its two ends
        reached.update(cut.bands[first : last + 1])
    return [name for name in names if name in reached or name not in cut.bands]


def grouped(
    values: pd.Series, edges: Sequence[float] | None = None, names: Sequence[str] | None = None
) -> pd.Categorical:
    """A column as categories in their natural order, with empty labels missing."""
    if edges is None:
        codes, texts = pd.factorize(values.where(values != ""))
        found = pd.Categorical.from_codes(codes, pd.Index(texts.tolist(), dtype=object))
        return found.reorder_categories(_in_order(found.categories.tolist()))
    low, high = _spans(values)
    codes = np.searchsorted(edges, low, side="right")
    across = _in_two_bands(low, high, edges)
    if across.any():
        raise AadcacheError(
            f"The cut of '{values.name}' falls inside its bin {values[across].iloc[0]}. "
            "Cut where a bin starts."
        )
    bands = pd.Index(names or _band_names(edges), dtype=object)
    return pd.Categorical.from_codes(np.where(np.isnan(low), -1, codes), bands)


def can_cut(values: pd.Series) -> bool:
    """Whether a column holds numbers, or bins of numbers."""
    bins = find_bins(values.unique().tolist())
    return tables.is_numeric(values[~values.isin(bins.keys())])


def check_attribute(name: str, groups: pd.Categorical) -> None:
    """Refuse a column that has no values, or too many, to be a set of groups."""
    count = len(groups.categories)
    if not count:
        raise AadcacheError(f"'{name}' is empty in every row in use. Name another column.")
    if count > MAX_UNCUT_NUMBERS and tables.is_numeric(pd.Series(groups.categories)):
        raise AadcacheError(
            f"'{name}' is numeric, with {count:,} values. Cut it into bands, "
            f"as in --cut {name}={groups.categories[count // 2]}."
        )
    if count > MAX_GROUPS:
        raise AadcacheError(f"'{name}' has {count:,} groups, and the limit is {MAX_GROUPS}.")


def check_size(groups: int, classes: int) -> None:
    if groups > MAX_GROUPS or classes > MAX_CLASSES or groups * classes > MAX_CELLS:
        raise AadcacheError(
            f"There are {groups:,} groups and {classes:,} classes. The limits are {MAX_GROUPS} "
            f"groups, {MAX_CLASSES:,} classes and {MAX_CELLS:,} cells. Use --keep or --cut."
        )


def combine(columns: Sequence[pd.Series]) -> tuple[np.ndarray, list[str]]:
    """Codes and names of the combinations that occur in categorical columns; -1 if unknown."""
    column_codes = np.array([column.cat.codes for column in columns], dtype=np.int64)
    known = (column_codes >= 0).all(axis=0)
    sizes = [max(len(column.cat.categories), 1) for column in columns]

    # Number every possible combination, then renumber those that occur from 0.
    numbers = np.ravel_multi_index(column_codes[:, known], sizes)
    occurring, renumbered = np.unique(numbers, return_inverse=True)
    codes = np.full(len(columns[0]), -1)
    codes[known] = renumbered

    places = np.unravel_index(occurring, sizes)
    values = [column.cat.categories[at] for column, at in zip(columns, places, strict=True)]
    return codes, [JOIN.join(combination) for combination in zip(*values, strict=True)]


def empty_cells(groups: Iterable[str], classes: Iterable[str], present: Iterable[str]) -> list[str]:
    """Each `(group, class)` that is not among the cells `present`, as `combine` names those."""
    present = set(present)
    return [
        f"({group}, {class_})"
        for group, class_ in product(groups, classes)
        if JOIN.join([group, class_]) not in present
    ]


def rules_by_column(rules: Rules, table: pd.DataFrame, flag: str) -> dict[str, str]:
    """The text after `=` in each rule, under the table's own name for its column."""
    if isinstance(rules, str):
        rules = [rules]
    elif isinstance(rules, Mapping):
        texts = {name: map(str, np.atleast_1d(values)) for name, values in rules.items()}
        rules = [f"{name}={','.join(values)}" for name, values in texts.items()]

    by_column = {}
    for rule in rules or ():
        written_name, _, text = rule.partition("=")
        if not text.strip():
            raise AadcacheError(f"{flag} takes COLUMN=VALUES, not '{rule}'.")
        name = tables.column(table, written_name)
        if name in by_column:
            raise AadcacheError(f"{flag} names '{name}' twice. Give one rule, with commas.")
        by_column[name] = text.strip()
    return dict(sorted(by_column.items()))


def _split_values(text: str) -> list[str]:
    """Split at the commas, except those inside a bin such as `(25, 32)`."""
    return re.split(r",(?! ?(?:-?[\d.]+|inf)[)\]])", text)


def _range(text: str) -> tuple[float, float] | None:
    """The two ends of `5..13`, `5..` or `..13`. None if the text is not a range."""
    match = _RANGE.fullmatch(text)
    if match is None:
        return None
    return float(match["low"] or "-inf"), float(match["high"] or "inf")


def _check_keeps_whole_bins(values: pd.Series, least: float, greatest: float) -> None:
    """A range that ends inside a bin would leave out the wanted rows of that bin."""
    for text, span in find_bins(values.unique().tolist()).items():
        if span.low < least < span.high or span.low < greatest < span.high:
            raise AadcacheError(
                f"The range to keep of '{values.name}' ends inside its bin {text}. "
                f'End it at an edge, or list the bins, as in --keep "{values.name}={text}".'
            )


def _spans(values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest number that each cell stands for. They differ for bins like 3-9."""
    bins = find_bins(values.unique().tolist())
    is_bin = values.isin(bins.keys()).to_numpy()
    exact = tables.numbers(values.mask(is_bin, ""))  # Adience has plain ages among its bins
    low = values.map({text: span.low for text, span in bins.items()}).to_numpy(float)
    high = values.map({text: span.high for text, span in bins.items()}).to_numpy(float)
    return np.where(is_bin, low, exact), np.where(is_bin, high, exact)


def _in_two_bands(low: np.ndarray, high: np.ndarray, edges: Sequence[float]) -> np.ndarray:
    return np.searchsorted(edges, low, side="right") != np.searchsorted(edges, high, side="right")


def _band_names(edges: Sequence[float]) -> list[str]:
    inner = [f"{low:.12g} to <{high:.12g}" for low, high in pairwise(edges)]
    return [f"<{edges[0]:.12g}", *inner, f">={edges[-1]:.12g}"]


def _in_order(texts: list[str]) -> list[str]:
    """Bins, and texts that start with a number, go by that number. The rest follow."""
    bins = find_bins(texts)

    def first_number(text: str) -> float:
        if number := re.match(r"-?\d+(\.\d+)?", text):
            return float(number[0])
        return bins[text].low if text in bins else np.inf

    return sorted(texts, key=lambda text: (first_number(text), text))
