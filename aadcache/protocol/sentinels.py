"""Refusing features in which a value such as -999 stands for a failure.

One such row inflates every feature's scale, and standardising then flattens all the other rows.
Being large is not enough to be refused, since real features have heavy tails. There must be a wide
gap to the other rows, and either a well-known code or a row that is huge in most of its features.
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
_MIN_ROW_WIDTH = 8
_BATCH_VALUES = 1 << 22


def check_no_sentinels(read: Reader, rows: int, width: int, what: str) -> None:
    """`what` starts the message, as in "The features". Ordinary features are read only once."""
    lowest, highest = np.full(width, np.inf, np.float32), np.full(width, -np.inf, np.float32)
    peaks = np.empty(rows, np.float32)
    for numbers, batch in _batches(read, np.arange(rows), width):
        lowest = np.minimum(lowest, batch.min(axis=0))
        highest = np.maximum(highest, batch.max(axis=0))
        peaks[numbers] = np.abs(batch).max(axis=1)

    suspects = np.flatnonzero(_is_code(lowest) | _is_code(highest))
    found = np.union1d(
        _rows_with_codes(read, rows, width, suspects), _huge_rows(read, peaks, width)
    )
    if len(found):
        example = read(found[:1])[0].astype(np.float32)
        candidates = example[_is_code(example)] if _is_code(example).any() else example
        raise AadcacheError(
            f"{what} have values such as {max(candidates, key=abs):g}, far beyond all the others, "
            f"in {len(found):,} of their rows: {listing(found)} (counting from 0). They look like "
            "codes for a failure or a missing value, and would spoil the fit. Compute those rows "
            "again, fill in the values, or drop the rows with their labels."
        )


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
    zeros, codes = np.zeros(len(columns)), np.zeros(len(columns))
    for _, batch in _batches(read, np.arange(rows), width):
        values = batch[:, columns]
        real = ~_is_code(values)
        lowest = np.minimum(lowest, values.min(axis=0, where=real, initial=np.inf))
        highest = np.maximum(highest, values.max(axis=0, where=real, initial=-np.inf))
        zeros += (values == 0).sum(axis=0)
        codes += (~real).sum(axis=0)

    varies = highest > lowest  # in a column that is otherwise constant, a code flattens nothing
    columns, lowest, highest = columns[varies], lowest[varies], highest[varies]
    gap_above = np.where(zeros[varies] > rows / 2, _TOP_CODE_GAP, _CODE_GAP)
    gap_above = np.where(codes[varies] > rows / 2, np.inf, gap_above)  # such as 999 for "never"
    floor = lowest - _CODE_GAP * (highest - lowest)
    ceiling = highest + gap_above * (highest - lowest)
    found = []
    for numbers, batch in _batches(read, np.arange(rows), width):
        values = batch[:, columns]
        found.append(numbers[((values < floor) | (values > ceiling)).any(axis=1)])
    return np.concatenate(found)


def _huge_rows(read: Reader, peaks: np.ndarray, width: int) -> np.ndarray:
    """`peaks` holds each row's largest absolute value. Most rows are taken to be ordinary."""
    upper_half = np.sort(peaks)[len(peaks) // 2 :].astype(float)
    below, above = upper_half[:-1], upper_half[1:]
    gaps = np.flatnonzero((below > 0) & (above > _ROW_GAP * below))
    if width < _MIN_ROW_WIDTH or not len(gaps):
        return np.empty(0, int)
    ceiling = _ROW_GAP * below[gaps[0]]
    found = [
        numbers[(np.abs(batch) > ceiling).mean(axis=1) > 0.5]
        for numbers, batch in _batches(read, np.flatnonzero(peaks > ceiling), width)
    ]
    return np.concatenate([np.empty(0, int), *found])
