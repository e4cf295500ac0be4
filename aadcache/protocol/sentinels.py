"""Refusing features in which a value such as -999 stands for a failure.

One such row inflates every feature's scale, and standardising then flattens all the other rows.
Being large is not enough to be refused, since real features have heavy tails. There must be a wide
gap to the other rows, and a well-known code, a row that is huge in most of its features, or a
gap far wider than the column's own tail explains.
"""

from collections.abc import Callable, Iterator

import numpy as np

from aadcache.errors import AadcacheError, listing

Reader = Callable[[np.ndarray], np.ndarray]
"""Gives the features of these row numbers."""

_NINES = [10.0**digits - 1 for digits in range(2, 10)]
_LIMITS_OF_TYPES = [32767, 32768, 65504, 65535, 2**31, 2**32]
_CODES = np.array([*_NINES, 999.9, 9999.9, *_LIMITS_OF_TYPES], np.float32)
_FILL_VALUES_FROM = 1e15  # such as 1e20, and float32's largest

_CODE_GAP = 5
"""A code is refused when it lies this many times its column's range beyond that range."""
_TOP_CODE_GAP = 100
"""The same for a positive code in a column that is mostly zero. It may be a real value that was
capped, as capital gains are at 99999 in census data."""
_ROW_GAP = 30
"""A row is refused when most of it is this many times larger than any value in ordinary rows."""
_ISOLATED_GAP = 100
"""A value is refused when it is this many times further from its column's median than the rest."""
_NORMAL_TAIL = 3
"""The furthest of some normal values is about this many times as far out as the 80th centile.
The gap that is needed grows in step with a column's tail beyond that."""
_MIN_ISOLATED_SIZE = 99  # so that a probability near 1 among many near 0 is not suspected
_MAX_ISOLATED_SHARE = 0.1
_MIN_VALUES_FOR_A_TAIL = 50
_MIN_ROW_WIDTH = 8
_BATCH_VALUES = 1 << 22
_SAMPLE_ROWS = 500
_REMEDY = "Compute those rows again, fill in the values, or drop the rows with their labels."


def check_no_sentinels(read: Reader, rows: int, width: int, what: str) -> None:
    """`what` starts the message, as in "The features". Ordinary features are read only once."""
    lowest = np.full(width, np.inf, np.float32)
    highest = np.full(width, -np.inf, np.float32)
    peaks = np.empty(rows, np.float32)
    for numbers, batch in _batches(read, np.arange(rows), width):
        lowest = np.minimum(lowest, batch.min(axis=0))
        highest = np.maximum(highest, batch.max(axis=0))
        peaks[numbers] = np.abs(batch).max(axis=1)

    columns_with_codes = np.flatnonzero(_is_code(lowest) | _is_code(highest))
    rows_with_codes = _rows_with_codes(read, rows, width, columns_with_codes)
    found = np.union1d(rows_with_codes, _huge_rows(read, peaks, width))
    if len(found):
        example = _most_suspect_value(read(found[:1])[0])
        raise AadcacheError(
            f"{what} have values such as {example:g}, far beyond all the others, "
            f"in {len(found):,} of their rows: {listing(found)} (counting from 0). They look like "
            f"codes for a failure or a missing value, and would spoil the fit. {_REMEDY}"
        )

    suspects = _far_reaching_columns(read, rows, lowest, highest)
    for column, values in _whole_columns(read, rows, width, suspects):
        found = _isolated_rows(values)
        if len(found):
            raise AadcacheError(
                f"{what} have values such as {values[found[0]]:g} in column {column}, far beyond "
                f"the rest of it, in {len(found):,} of their rows: {listing(found)} (counting "
                f"from 0). They look like codes for a failure, and would spoil the fit. {_REMEDY}"
            )


def _most_suspect_value(row: np.ndarray) -> float:
    """The row's largest code, or its largest value if it holds no code."""
    values = row.astype(np.float32)
    if _is_code(values).any():
        values = values[_is_code(values)]
    return max(values, key=abs)


def _batches(read: Reader, rows: np.ndarray, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    step = max(_BATCH_VALUES // width, 1)
    for start in range(0, len(rows), step):
        numbers = rows[start : start + step]
        yield numbers, read(numbers).astype(np.float32, copy=False)


def _is_code(values: np.ndarray) -> np.ndarray:
    size = np.abs(values)
    # A plain 99 is too common a count or percentage to be suspected.
    return (np.isin(size, _CODES) & (values != 99)) | (size >= _FILL_VALUES_FROM)


def _rows_with_codes(read: Reader, rows: int, width: int, columns: np.ndarray) -> np.ndarray:
    """The rows in which one of these columns holds a code, far outside its other values."""
    if not len(columns):
        return np.empty(0, int)
    lowest, highest = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
    zero_counts, code_counts = np.zeros(len(columns)), np.zeros(len(columns))
    for _, batch in _batches(read, np.arange(rows), width):
        values = batch[:, columns]
        real = ~_is_code(values)
        lowest = np.minimum(lowest, values.min(axis=0, where=real, initial=np.inf))
        highest = np.maximum(highest, values.max(axis=0, where=real, initial=-np.inf))
        zero_counts += (values == 0).sum(axis=0)
        code_counts += (~real).sum(axis=0)

    varies = highest > lowest  # in a column that is otherwise constant, a code flattens nothing
    columns, lowest, highest = columns[varies], lowest[varies], highest[varies]
    gap_above = np.where(zero_counts[varies] > rows / 2, _TOP_CODE_GAP, _CODE_GAP)
    # A positive code that fills most of a column is a real value, such as 999 for "never".
    gap_above = np.where(code_counts[varies] > rows / 2, np.inf, gap_above)
    floor = lowest - _CODE_GAP * (highest - lowest)
    ceiling = highest + gap_above * (highest - lowest)
    found = []
    for numbers, batch in _batches(read, np.arange(rows), width):
        values = batch[:, columns]
        outside = (values < floor) | (values > ceiling)
        found.append(numbers[outside.any(axis=1)])
    return np.concatenate(found)


def _huge_rows(read: Reader, peaks: np.ndarray, width: int) -> np.ndarray:
    """The rows in which most values are far larger than any value of an ordinary row.

    `peaks` holds each row's largest absolute value. The lower half are taken to be ordinary.
    """
    upper_half = np.sort(peaks)[len(peaks) // 2 :].astype(float)
    below, above = upper_half[:-1], upper_half[1:]
    gaps = np.flatnonzero((below > 0) & (above > _ROW_GAP * below))
    if width < _MIN_ROW_WIDTH or not len(gaps):
        return np.empty(0, int)
    ceiling = _ROW_GAP * below[gaps[0]]
    is_huge = np.zeros(len(peaks), bool)
    for numbers, batch in _batches(read, np.flatnonzero(peaks > ceiling), width):
        share_above = (np.abs(batch) > ceiling).mean(axis=1)
        is_huge[numbers] = share_above > 0.5
    return np.flatnonzero(is_huge)


def _far_reaching_columns(
    read: Reader, rows: int, lowest: np.ndarray, highest: np.ndarray
) -> np.ndarray:
    """The columns that may hold an isolated value, going by their extremes and a sample of rows."""
    columns = np.flatnonzero(np.maximum(-lowest, highest) >= _MIN_ISOLATED_SIZE)
    if not len(columns):
        return columns
    numbers = np.random.default_rng(0).choice(rows, min(rows, _SAMPLE_ROWS), replace=False)
    sample = read(np.sort(numbers))[:, columns].astype(float)
    median = np.median(sample, axis=0)
    typical = np.median(np.abs(sample - median), axis=0)
    reach = np.maximum(median - lowest[columns], highest[columns] - median)
    return columns[reach > _ISOLATED_GAP * typical]


def _whole_columns(
    read: Reader, rows: int, width: int, columns: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Each column's number and values. Only a few columns are in memory at a time."""
    step = max(8 * _BATCH_VALUES // rows, 1)
    for start in range(0, len(columns), step):
        some = columns[start : start + step]
        parts = [batch[:, some] for _, batch in _batches(read, np.arange(rows), width)]
        yield from zip(some.tolist(), np.concatenate(parts).T, strict=True)


def _isolated_rows(values: np.ndarray) -> np.ndarray:
    """The few rows of one column that a very wide gap separates from all the others."""
    distances = np.abs(values.astype(float) - np.median(values))
    ordered = np.sort(distances[distances > 0])  # a sparse column's zeros say nothing of its tail
    if len(ordered) < _MIN_VALUES_FOR_A_TAIL:
        return np.empty(0, int)
    most_isolated = int(_MAX_ISOLATED_SHARE * len(ordered))
    furthest = ordered[-most_isolated - 1 :]
    below, above = furthest[:-1], furthest[1:]
    tail_weight = np.maximum(below / np.quantile(ordered, 0.8) / _NORMAL_TAIL, 1)
    gaps = np.flatnonzero(above > _ISOLATED_GAP * tail_weight * below)
    if not len(gaps):
        return np.empty(0, int)
    beyond_gap = distances >= above[gaps[0]]
    return np.flatnonzero(beyond_gap & (np.abs(values) >= _MIN_ISOLATED_SIZE))
