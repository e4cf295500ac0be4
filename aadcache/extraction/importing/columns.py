"""Which columns of a table are the features, and in which order a model takes them."""

import re
from collections.abc import Sequence

from aadcache.errors import AadcacheError, listing, one_of


def numbered_alike(names: Sequence[str]) -> bool:
    """Whether the names differ only in the number that ends them, as `f0` and `f1` do."""
    return len(set(map(_stem, names))) == 1 and all(name != _stem(name) for name in names)


def feature_columns(names: Sequence[str], key: str | None) -> list[str]:
    """The columns that are named `key` and a number. Without a key, all must be named alike.

    Which numeric columns are labels cannot be guessed, and a label among the features would leak.
    """
    stems = list(dict.fromkeys(map(_stem, names)))
    if key is None and len(stems) > 1:
        raise AadcacheError(
            f"The features have columns of several kinds ({listing(stems)}). "
            "Give --key the start that the feature columns' names share."
        )
    if key is None:
        return list(names)
    stem = one_of("key", key, stems)
    return [name for name in names if _stem(name) == stem]


def check_same_columns(given: Sequence[str], trained: Sequence[str], where: str) -> None:
    given_names, trained_names = set(given), set(trained)
    problems = []
    if missing := [name for name in trained if name not in given_names]:
        problems.append(f"Missing: {listing(missing, 5)}.")
    if foreign := [name for name in given if name not in trained_names]:
        problems.append(f"Not trained on: {listing(foreign, 5)}.")
    if problems:
        raise AadcacheError(
            f"{where} does not have the feature columns that the run was trained on. "
            f"{' '.join(problems)} Rename or drop columns, or pick the features with --key."
        )


def check_numbered_in_order(names: Sequence[str], where: str) -> None:
    """Refuse `f0, f10, f2` for a run that holds no names, and so takes columns by position."""
    matches = [re.search(r"\d+$", name) for name in names]
    numbers = [int(match.group()) for match in matches if match]
    if numbered_alike(names) and numbers != sorted(numbers):
        raise AadcacheError(
            f"{where} has its columns out of numeric order ({listing(names, 5)}), and the run "
            "holds no column names to match them by. Sort them by number, or give an array with "
            "the columns in the order that the run was trained on."
        )


def _stem(name: str) -> str:
    """The name without the number that ends it."""
    return re.sub(r"\d+$", "", name)
