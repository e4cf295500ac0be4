"""Reading a model's answers in the truth's words, and refusing those in another coding.

A stray is a predicted value that the truth never has.
"""

import shlex
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.analysis.comparison import Notes
from aadcache.analysis.groupings import subjects_per_class
from aadcache.errors import AadcacheError, listing
from aadcache.metrics import swaps
from aadcache.protocol import groups
from aadcache.protocol.limits import MAX_CLASSES
from aadcache.protocol.recoding import recode_flags, renamed, spelled_as, split_renaming

_MIN_ROWS = 3  # fewer rows with a value that the truth lacks are plain errors
_STAND_IN_SHARE = 1 / 3
_NOTABLE_SHARE = 0.05
_MAX_SUGGESTED = 20


def parse_map(
    rules: Sequence[str], predicted: Collection[str], classes: Collection[str], notes: Notes
) -> dict[str, str]:
    """The new name of each predicted value that a rule such as `Man=male` names.

    A new name is a class, or the value itself to say that it is meant, or "" for no prediction.
    """
    renames: dict[str, str] = {}
    for rule in rules:
        if "=" not in rule:
            raise AadcacheError(f"--map takes PREDICTED=CLASS, as in Man=male; not '{rule}'.")
        olds, typed = split_renaming(rule, predicted)
        if not olds:
            raise AadcacheError(
                f"--map {rule} names a value that is never predicted. The predictions have "
                f"{listing(sorted(predicted), 20)}."
            )
        for old in olds:
            new = _new_name(old, typed, classes)
            if renames.setdefault(old, new) != new:
                raise AadcacheError(f"--map gives '{old}' two names. Keep one.")
    changes = [f"{old} as {new or 'missing'}" for old, new in renames.items() if old != new]
    if changes:
        notes.about.append(f"Predictions are read with {listing(changes)}.")
    return renames


def meanings_of(
    written: pd.Series, classes: Sequence[str], cut: groups.Cut | None, renames: Mapping[str, str]
) -> dict[str, str]:
    """The truth's word for each of a model's values. Numbers are cut as the truth is."""
    values = written.unique().tolist()
    meanings = {value: value for value in values} | spelled_as(values, classes) | dict(renames)
    if cut is None:
        return meanings
    settled = {*cut.bands, ""}
    uncut = pd.Series([value for value in values if meanings[value] not in settled], dtype=object)
    # 0 and 1 are codes for the bands, unless the first edge lies between them.
    are_codes = set(uncut) <= {"0", "1"} and not 0 < cut.edges[0] <= 1
    if len(uncut) and (are_codes or not groups.can_cut(uncut)):
        raise AadcacheError(
            f"'{written.name}' has {listing(sorted(uncut), 5)}, but the truth is cut into "
            f"{listing(cut.bands)}. Say which band each value means, as in "
            f"{map_flags({min(uncut): cut.bands[0]})}."
        )
    return meanings | dict(zip(uncut, cut.apply(uncut.rename(written.name)), strict=True))


def map_flags(renames: Mapping[str, str]) -> str:
    """The flags for these renames, ready to paste into a shell."""
    return " ".join(f"--map {shlex.quote(f'{old}={new}')}" for old, new in sorted(renames.items()))


def check_coding(
    model: str,
    written: pd.Series,
    meanings: Mapping[str, str],
    rows: pd.DataFrame,
    truth: pd.Series,
    rules: Sequence[str],
    notes: Notes,
) -> None:
    """`rules` are those of --map. The user has settled what the values in them mean."""
    classes, predicted = truth.cat.categories.tolist(), renamed(written, meanings)
    strays = sorted(set(predicted.unique()) - set(classes))
    is_stray = predicted.isin(strays)
    strays_dominate = len(strays) > 2 * len(classes) and is_stray.mean() > 0.5
    if len(strays) > MAX_CLASSES or strays_dominate:
        raise AadcacheError(_too_many_values(model, truth, strays))

    counts = _confusion(truth, predicted, [*classes, *strays])
    settled = {old for rule in rules for old in split_renaming(rule, meanings)[0]}
    if swap := swaps.find_swap(counts.to_numpy(), subjects_per_class(rows, truth)):
        spoken = {value: meanings[value] for value in written.unique()}
        _refuse_unless_settled(model, swap, counts, spoken, settled, notes)
    if not strays:
        return
    unsettled = [value for value in strays if value not in settled]
    if _is_another_coding(counts, unsettled):
        raise AadcacheError(_another_coding(model, str(truth.name), counts, unsettled))
    sentence = (
        f"'{model}' says {listing(strays, 5)} in {is_stray.sum():,} of the rows. "
        f"'{truth.name}' never does, so that counts as an error."
    )
    (notes.warnings if is_stray.mean() >= _NOTABLE_SHARE else notes.about).append(sentence)


def _new_name(old: str, typed: str, classes: Collection[str]) -> str:
    if not typed:
        return ""
    if found := spelled_as([typed], classes) or spelled_as([typed], [old]):
        return found[typed]
    raise AadcacheError(
        f"--map gives '{old}' the name '{typed}', which is no class of the truth. "
        f"Choose from: {listing(classes, 20)}."
    )


def _confusion(truth: pd.Series, predicted: pd.Series, values: list[str]) -> pd.DataFrame:
    """Counts with a row for each true class, and a column for each class and stray value."""
    classes = truth.cat.categories
    counts = np.zeros((len(classes), len(values)), int)
    np.add.at(counts, (truth.cat.codes, pd.Index(values).get_indexer(predicted)), 1)
    return pd.DataFrame(counts, index=classes, columns=values)


def _refuse_unless_settled(
    model: str,
    swap: swaps.Swap,
    counts: pd.DataFrame,
    meanings: Mapping[str, str],
    settled: Collection[str],
    notes: Notes,
) -> None:
    swapped = {counts.columns[value]: counts.index[meant] for value, meant in swap.meanings.items()}
    keeping = {written: value for written, value in meanings.items() if value in swapped}
    swapping = {written: swapped[value] for written, value in keeping.items()}
    finding = (
        f"'{model}' is far below chance on {listing(sorted(swapped.values()), 5)}, so its "
        f"codes look swapped: it is right in {swap.accuracy:.1%} of the rows, and would be in "
        f"{swap.swapped_accuracy:.1%} if so."
    )
    if keeping.keys() <= set(settled):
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


def _another_coding(model: str, truth: str, counts: pd.DataFrame, strays: list[str]) -> str:
    unpredicted = _never_predicted(counts)
    lines = [f"'{model}' has {listing(strays, 8)}, which '{truth}' does not."]
    if unpredicted:
        lines[0] += f" Only '{truth}' has {listing(unpredicted, 8)}."
    candidates = counts.loc[unpredicted or counts.index, strays]
    if max(candidates.shape) > _MAX_SUGGESTED:
        advice = "Write both in the same words, with --map PREDICTED=CLASS or with --recode."
        return f"{lines[0]}\n{advice}"

    # The classes that the model mostly calls by a stray's name. Several may share one.
    commonest = {name: counts.loc[name].idxmax() for name in unpredicted}
    called = {name: value for name, value in commonest.items() if value in strays}
    if len(set(called.values())) < len(called):
        lines.append(
            f"To merge the true classes as the model does, give {recode_flags(truth, called)}"
        )
    else:
        pairs = swaps.best_pairing(candidates.to_numpy())
        meanings = candidates.idxmax().to_dict()  # for the values that are left over
        meanings |= {strays[value]: candidates.index[meant] for value, meant in pairs.items()}
        lines.append(
            f"To put them in the same words, as they agree best, give {map_flags(meanings)}"
        )
    lines.append(f"To count them as errors, give {map_flags({value: value for value in strays})}")
    return "\n".join(lines)


def _too_many_values(model: str, truth: pd.Series, strays: list[str]) -> str:
    remedy = "Write both in the same words"
    if tables.is_numeric(pd.Series(strays)):
        remedy += f", or if these are scores, give --score {model} in place of --prediction"
    return (
        f"'{model}' has {listing(strays, 5)}, but '{truth.name}' has "
        f"{listing(truth.cat.categories, 5)}. {remedy}."
    )
