"""Reading a model's answers in the truth's words, and refusing those in another coding.

A *coding* is a choice of words for the classes, such as 0/1 or Man/Woman. `check_coding` refuses
two mismatches: *swapped* words, and *unknown* ones that seem to be other names for classes.
A word is *settled* once a rule of --map names it, and is then read as that rule says.
"""

import shlex
from collections.abc import Collection, Mapping, Sequence
from statistics import NormalDist

import numpy as np
import pandas as pd

from aadcache.analysis.comparison import Notes, subjects_per_class
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import groups
from aadcache.protocol.coding import recode_flags, renamed, spelled_as, split_renaming
from aadcache.protocol.groups import MAX_CLASSES

_MIN_ROWS = 3  # fewer rows with a value that the truth lacks are plain errors
_SHARE_OF_A_SYNONYM = 1 / 3
_NOTABLE_SHARE = 0.05
_MAX_SUGGESTED = 20
_FAR_BELOW = 0.8  # of the accuracy by chance: 40% for two classes
_SIGNIFICANCE = 0.001
_DRAWS = 10_000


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
            spellings = spelled_as([typed], classes) or spelled_as([typed], [old])
            if typed and not spellings:
                raise AadcacheError(
                    f"--map gives '{old}' the name '{typed}', which is no class of the truth. "
                    f"Choose from: {listing(classes, 20)}."
                )
            new = spellings[typed] if typed else ""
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
    final = {*cut.bands, ""}  # a band already, or no prediction
    uncut = pd.Series([value for value in values if meanings[value] not in final], dtype=object)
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
    written: pd.Series,
    meanings: Mapping[str, str],
    rows: pd.DataFrame,
    truth: pd.Series,
    rules: Sequence[str],
    notes: Notes,
) -> None:
    """`written` is a model's answers, under its name. `meanings` has the truth's word for each."""
    model, predicted = str(written.name), renamed(written, meanings)
    classes = truth.cat.categories.tolist()
    unknown = sorted(set(predicted.unique()) - set(classes))
    is_unknown = predicted.isin(unknown)
    is_mostly_other_words = len(unknown) > 2 * len(classes) and is_unknown.mean() > 0.5
    if len(unknown) > MAX_CLASSES or is_mostly_other_words:
        raise _other_words(model, unknown, str(truth.name), classes)

    # A row for each true class, and a column for each class and each unknown value.
    values = pd.Index([*classes, *unknown])
    confusion = np.zeros((len(classes), len(values)), int)
    np.add.at(confusion, (truth.cat.codes, values.get_indexer(predicted)), 1)
    counts = pd.DataFrame(confusion, truth.cat.categories, values)

    settled = {old for rule in rules for old in split_renaming(rule, meanings)[0]}
    if swap := find_swap(confusion, subjects_per_class(rows, truth)):
        swapped = {values[value]: classes[meant] for value, meant in swap.items()}
        finding = (
            f"'{model}' is far below chance on {listing(sorted(swapped.values()), 5)}, so its "
            f"codes look swapped: it is right in {(predicted == truth).mean():.1%} of the rows, "
            f"and would be in {(renamed(predicted, swapped) == truth).mean():.1%} if so."
        )
        keeping = {word: meanings[word] for word in written.unique() if meanings[word] in swapped}
        if not settled.issuperset(keeping):
            swapping = {word: swapped[value] for word, value in keeping.items()}
            raise AadcacheError(
                f"{finding}\nTo swap them, give {map_flags(swapping)}\n"
                f"To keep them, give {map_flags(keeping)}\n"
                "--map applies to every column of predictions."
            )
        notes.warnings.append(f"{finding} They are read as --map says.")
    if not unknown:
        return
    unsettled = [value for value in unknown if value not in settled]
    if _is_another_coding(counts, unsettled):
        raise _another_coding(model, str(truth.name), counts, unsettled)
    sentence = (
        f"'{model}' says {listing(unknown, 5)} in {is_unknown.sum():,} of the rows. "
        f"'{truth.name}' never does, so that counts as an error."
    )
    (notes.warnings if is_unknown.mean() >= _NOTABLE_SHARE else notes.about).append(sentence)


def find_swap(confusion: np.ndarray, subjects_per_class: np.ndarray) -> dict[int, int]:
    """The predicted values that seem to mean another class, each with that class.

    A poor model is near chance. Only a good one, read the wrong way round, is far below it. Classes
    are weighed alike, so that a constant answer is exactly at chance however rare its class is.
    Noise is judged by the number of subjects, since one subject's rows may all be wrong together.

    `confusion` counts (class, predicted value). Its first columns are the classes, in order.
    """
    if (confusion.diagonal() == confusion.max(axis=1)).all():
        return {}
    pairs = _best_pairing(confusion)
    meanings = {value: meant for value, meant in pairs.items() if value != meant}
    gain = 0  # how many more rows would be right
    for value, meant in meanings.items():
        gain += confusion[meant, value] - confusion[meant, meant]
    if gain <= 0:
        return {}

    # The affected classes must be far below chance, either on average or over all their rows.
    affected = list(meanings.values())
    hits = confusion.diagonal()[affected]
    rows = confusion.sum(axis=1)[affected]
    mean_recall = (hits / rows).mean()
    pooled_recall = hits.sum() / rows.sum()
    chance = confusion.sum(axis=0)[affected] / confusion.sum()  # a blind guesser's recalls
    if min(mean_recall, pooled_recall) >= _FAR_BELOW * chance.mean():
        return {}

    # A blind guesser must almost never do as badly, with this many subjects.
    subjects = subjects_per_class[affected]
    guessed_hits = np.random.default_rng(0).binomial(subjects, chance, (_DRAWS, len(affected)))
    guessed_recall = (guessed_hits / subjects).mean(axis=1)
    p_value = (guessed_recall <= mean_recall + 1e-12).mean()
    return meanings if p_value <= _SIGNIFICANCE else {}


def _best_pairing(confusion: np.ndarray) -> dict[int, int]:
    """For predicted values, the classes that give the best mean recall, each used once."""
    from scipy.optimize import linear_sum_assignment

    recall = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    recall += 1e-9 * np.eye(*recall.shape)  # in a tie, a value keeps its meaning
    classes, values = linear_sum_assignment(recall, maximize=True)
    return dict(zip(values.tolist(), classes.tolist(), strict=True))


def ranks_backwards(auc: float, subjects_per_class: np.ndarray) -> bool:
    """Whether an AUC, from 0 to 1, is far below one half, by the Mann-Whitney test."""
    first, second = subjects_per_class.astype(float)
    noise = np.sqrt((first + second + 1) / (12 * first * second))
    return auc < _FAR_BELOW / 2 and NormalDist(0.5, noise).cdf(auc) < _SIGNIFICANCE


def _is_another_coding(counts: pd.DataFrame, unknown: list[str]) -> bool:
    """Whether the unknown values seem to be other names for classes that are never predicted."""
    total, unknown_rows = counts.to_numpy().sum(), counts[unknown].to_numpy().sum()
    if unknown_rows > total / 2:
        return True

    # Many rows have an unknown value, and many rows are of a class that is never predicted.
    unpredicted = counts.loc[_never_predicted(counts)]
    many = min(total / 5, max(_MIN_ROWS, _NOTABLE_SHARE * total))
    if unknown_rows >= many and unpredicted.to_numpy().sum() >= many:
        return True

    # One rare class has two names: a good share of its rows have one value, or the reverse.
    shared_rows = unpredicted[unknown].to_numpy()
    rows_of_class = unpredicted.sum(axis=1).to_numpy()
    rows_of_value = counts[unknown].sum().to_numpy()
    rows_of_rarer = np.minimum.outer(rows_of_class, rows_of_value)
    is_same = (shared_rows >= _MIN_ROWS) & (shared_rows >= _SHARE_OF_A_SYNONYM * rows_of_rarer)
    return bool(is_same.any())


def _never_predicted(counts: pd.DataFrame) -> list[str]:
    predicted = counts.sum()
    return [name for name in counts.index if predicted[name] == 0]


def _another_coding(
    model: str, truth: str, counts: pd.DataFrame, unknown: list[str]
) -> AadcacheError:
    unpredicted = _never_predicted(counts)
    candidates = counts.loc[unpredicted or counts.index, unknown]
    if max(candidates.shape) > _MAX_SUGGESTED:
        return _other_words(model, unknown, truth, candidates.index)
    lines = [f"'{model}' has {listing(unknown, 8)}, which '{truth}' does not."]
    if unpredicted:
        lines[0] += f" Only '{truth}' has {listing(unpredicted, 8)}."

    # The classes that the model mostly calls by an unknown name. Several may share one.
    commonest = {name: counts.loc[name].idxmax() for name in unpredicted}
    called = {name: value for name, value in commonest.items() if value in unknown}
    if len(set(called.values())) < len(called):
        lines.append(
            f"To merge the true classes as the model does, give {recode_flags(truth, called)}"
        )
    else:
        pairs = _best_pairing(candidates.to_numpy())
        meanings = candidates.idxmax().to_dict()  # for the values that are left over
        meanings |= {unknown[value]: candidates.index[meant] for value, meant in pairs.items()}
        lines.append(
            f"To put them in the same words, as they agree best, give {map_flags(meanings)}"
        )
    lines.append(f"To count them as errors, give {map_flags({value: value for value in unknown})}")
    return AadcacheError("\n".join(lines))


def _other_words(
    model: str, unknown: Sequence[str], truth: str, classes: Collection[str]
) -> AadcacheError:
    """For more values than a message can pair with the classes."""
    return AadcacheError(
        f"'{model}' has {listing(unknown, 8)}, but '{truth}' has {listing(classes, 8)}. Write both "
        "in the same words, with --map PREDICTED=CLASS or with --recode. An audit takes scores "
        "with --score, in place of --prediction."
    )
