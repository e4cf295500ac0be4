"""Refusing predictions that use another coding than the truth, with the --map that mends it.

A stray is a predicted value that the truth never has.
"""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.analysis.audit.classes import Predictions
from aadcache.analysis.audit.notes import Notes
from aadcache.analysis.audit.spelling import map_flags
from aadcache.errors import AadcacheError, listing
from aadcache.metrics import swaps
from aadcache.protocol.limits import MAX_CLASSES

_MIN_ROWS = 3  # fewer rows with a value that the truth lacks are plain errors
_STAND_IN_SHARE = 1 / 3
_NOTABLE_SHARE = 0.05
_MAX_SUGGESTED = 20


def check_coding(
    truth: pd.Series,
    model: Predictions,
    subjects_per_class: np.ndarray,
    renamed: Collection[str],
    notes: Notes,
) -> None:
    """`renamed` holds the values that --map names. The user has settled what those mean."""
    classes = truth.cat.categories.tolist()
    strays = sorted(set(model.classes.unique()) - set(classes))
    is_stray = model.classes.isin(strays)
    strays_dominate = len(strays) > 2 * len(classes) and is_stray.mean() > 0.5
    if len(strays) > MAX_CLASSES or strays_dominate:
        raise AadcacheError(_too_many_values(truth, model, strays))

    counts = _confusion(truth, model.classes, [*classes, *strays])
    _check_not_swapped(counts, model, subjects_per_class, renamed, notes)
    if not strays:
        return
    unsettled = [value for value in strays if value not in renamed]
    if _is_another_coding(counts, unsettled):
        raise AadcacheError(_another_coding(str(truth.name), model, counts, unsettled))
    sentence = (
        f"'{model.name}' says {listing(strays, 5)} in {is_stray.sum():,} of the rows. "
        f"'{truth.name}' never does, so that counts as an error."
    )
    if is_stray.mean() >= _NOTABLE_SHARE:
        notes.warnings.append(sentence)
    else:
        notes.about.append(sentence)


def _confusion(truth: pd.Series, predicted: pd.Series, values: list[str]) -> pd.DataFrame:
    """Counts with a row for each true class, and a column for each class and stray value."""
    classes = truth.cat.categories
    counts = np.zeros((len(classes), len(values)), int)
    np.add.at(counts, (truth.cat.codes, pd.Index(values).get_indexer(predicted)), 1)
    return pd.DataFrame(counts, index=classes, columns=values)


def _check_not_swapped(
    counts: pd.DataFrame,
    model: Predictions,
    subjects_per_class: np.ndarray,
    renamed: Collection[str],
    notes: Notes,
) -> None:
    swap = swaps.find_swap(counts.to_numpy(), subjects_per_class)
    if swap is None:
        return
    meanings = {
        counts.columns[value]: counts.index[meant] for value, meant in swap.meanings.items()
    }
    swapping = _as_written(model, meanings)
    keeping = _as_written(model, {value: value for value in meanings})
    finding = (
        f"'{model.name}' is far below chance on {listing(sorted(meanings.values()), 5)}, so its "
        f"codes look swapped: it is right in {swap.accuracy:.1%} of the rows, and would be in "
        f"{swap.swapped_accuracy:.1%} if so."
    )
    if keeping.keys() <= set(renamed):
        notes.warnings.append(f"{finding} They are read as --map says.")
        return
    raise AadcacheError(
        f"{finding}\nTo swap them, give {map_flags(swapping)}\n"
        f"To keep them, give {map_flags(keeping)}\n"
        "--map applies to every column of predictions."
    )


def _is_another_coding(counts: pd.DataFrame, strays: list[str]) -> bool:
    """Whether the stray values seem to be other names for the classes that are never predicted."""
    total, stray_rows = counts.to_numpy().sum(), counts[strays].to_numpy().sum()
    if stray_rows > total / 2:
        return True

    # Many rows have a stray, and many rows are of a class that is never predicted.
    unpredicted = counts.loc[_never_predicted(counts)]
    many = min(total / 5, max(_MIN_ROWS, _NOTABLE_SHARE * total))
    if stray_rows >= many and unpredicted.to_numpy().sum() >= many:
        return True

    # One rare class has two names: a good share of its rows have one stray, or the reverse.
    shared_rows = unpredicted[strays].to_numpy()
    rows_of_class = unpredicted.sum(axis=1).to_numpy()
    rows_of_stray = counts[strays].sum().to_numpy()
    rows_of_rarer = np.minimum.outer(rows_of_class, rows_of_stray)
    is_same = (shared_rows >= _MIN_ROWS) & (shared_rows >= _STAND_IN_SHARE * rows_of_rarer)
    return bool(is_same.any())


def _never_predicted(counts: pd.DataFrame) -> list[str]:
    predicted = counts.sum()
    return [name for name in counts.index if predicted[name] == 0]


def _another_coding(truth: str, model: Predictions, counts: pd.DataFrame, strays: list[str]) -> str:
    unpredicted = _never_predicted(counts)
    candidates = counts.loc[unpredicted or counts.index, strays]
    pairs = swaps.best_pairing(candidates.to_numpy())
    meanings = candidates.idxmax().to_dict()  # for the values that are left over
    meanings |= {strays[value]: candidates.index[meant] for value, meant in pairs.items()}

    lines = [f"'{model.name}' has {listing(strays, 8)}, which '{truth}' does not."]
    if unpredicted:
        lines[0] += f" Only '{truth}' has {listing(unpredicted, 8)}."
    if len(meanings) > _MAX_SUGGESTED:
        lines.append("Write both in the same words, or pair them with --map PREDICTED=CLASS.")
    else:
        lines += [
            f"To put them in the same words, as they agree best, give {map_flags(meanings)}",
            f"To count them as errors, give {map_flags({value: value for value in strays})}",
        ]
    return "\n".join(lines)


def _too_many_values(truth: pd.Series, model: Predictions, strays: list[str]) -> str:
    remedy = "Write both in the same words"
    if tables.is_numeric(model.classes):
        remedy += f", or if these are scores, give --score {model.name} in place of --prediction"
    return (
        f"'{model.name}' has {listing(strays, 5)}, but '{truth.name}' has "
        f"{listing(truth.cat.categories, 5)}. {remedy}."
    )


def _as_written(model: Predictions, meanings: Mapping[str, str]) -> dict[str, str]:
    """The same renames, from the values as the table has them."""
    pairs = set(zip(model.written, model.classes, strict=True))
    return {written: meanings[value] for written, value in pairs if value in meanings}
