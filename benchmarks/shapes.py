"""Random made-up data sets, of every shape that users bring. Each follows from its number.

They have 300 to 300,000 training rows, 2 to 20 classes and 2 to 7 groups. Classes are skewed across
the groups, some cells are tiny or empty, and a few subjects may hold most of the rows. Every cell
that has training rows gets the same number of test rows, each of a new subject.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

TEST_ROWS_IN_A_CELL = 100
FEWEST_ROWS_OF_A_CLASS = 10
HIDDEN_WIDTH = 12


def shape(number: int) -> tuple[np.ndarray, pd.DataFrame]:
    """The features, and the labels `kind`, `group`, `subject` and `split`."""
    rng = np.random.default_rng(number)
    rows = round(_log_uniform(rng, 300, 300_000))
    classes = 2 if rng.random() < 0.5 else round(_log_uniform(rng, 3, 20))
    sizes = _cell_sizes(rng, rows, groups=rng.integers(2, 8), classes=classes)
    draw_features = _world(rng, *sizes.shape)

    train_cells = np.repeat(np.arange(sizes.size), sizes.ravel())
    test_cells = np.repeat(np.flatnonzero(sizes), TEST_ROWS_IN_A_CELL)
    subjects = _subjects(rng, train_cells)
    subjects = np.concatenate([subjects, subjects.max() + 1 + np.arange(len(test_cells))])
    group, kind = np.divmod(np.concatenate([train_cells, test_cells]), classes)
    labels = pd.DataFrame(
        {
            "kind": np.char.add("k", kind.astype(str)),
            "group": np.char.add("g", group.astype(str)),
            "subject": np.char.add("s", subjects.astype(str)),
            "split": np.repeat(["train", "test"], [len(train_cells), len(test_cells)]),
        }
    )
    return draw_features(group, kind, subjects), labels


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _cell_sizes(rng: np.random.Generator, rows: int, groups: int, classes: int) -> np.ndarray:
    """(group, class) counts of training rows."""
    by_group = rng.uniform(0, 2) * rng.standard_normal((groups, 1))
    by_class = rng.uniform(0, 1.2) * rng.standard_normal(classes)
    skew = rng.uniform(0, 1.5) * rng.standard_normal((groups, classes))
    shares = np.exp(by_group + by_class + skew).ravel()
    sizes = rng.multinomial(rows, shares / shares.sum()).reshape(groups, classes)
    for small_size in (0, 3):
        if rng.random() < 0.3:
            sizes.flat[rng.choice(np.argsort(sizes.ravel())[: sizes.size // 2])] = small_size
    commonest = sizes.argmax(axis=0), np.arange(classes)
    sizes[commonest] = sizes[commonest].clip(min=FEWEST_ROWS_OF_A_CLASS)
    sizes[sizes.sum(axis=1) == 0, 0] = 3  # every group has some rows
    return sizes


def _subjects(rng: np.random.Generator, cells: np.ndarray) -> np.ndarray:
    """Each row is its own subject, or subjects have about five rows, or very unequal numbers."""
    style = rng.integers(3)
    if style == 0:
        return np.arange(len(cells))
    lengths = rng.poisson(4, len(cells)) + 1 if style == 1 else rng.zipf(1.8, len(cells))
    starts = np.cumsum(lengths.clip(max=len(cells) // 20))
    is_first = np.isin(np.arange(len(cells)), starts) | (np.diff(cells, prepend=-1) != 0)
    return np.cumsum(is_first) - 1


def _world(rng: np.random.Generator, groups: int, classes: int) -> Callable[..., np.ndarray]:
    """How features arise. In some worlds, each group shows its classes partly in its own way."""

    def directions(*count: int) -> np.ndarray:
        return rng.standard_normal((*count, HIDDEN_WIDTH)) / np.sqrt(HIDDEN_WIDTH)

    means = rng.uniform(1.5, 4) * directions(1, classes) + rng.uniform(1, 4) * directions(groups, 1)
    if rng.random() < 0.4:
        means += rng.uniform(0.3, 1.5) * directions(groups, classes)
    subject_share = rng.uniform(0.2, 0.7)
    mixing = rng.standard_normal((HIDDEN_WIDTH, rng.choice([16, 32, 64, 128])), np.float32)

    def draw(group: np.ndarray, kind: np.ndarray, subjects: np.ndarray) -> np.ndarray:
        of_subject = rng.standard_normal((subjects.max() + 1, HIDDEN_WIDTH))[subjects]
        of_row = rng.standard_normal(of_subject.shape)
        noise = np.sqrt(subject_share) * of_subject + np.sqrt(1 - subject_share) * of_row
        features = (means[group, kind] + noise).astype(np.float32) @ mixing
        return features + rng.standard_normal(features.shape, np.float32)

    return draw
