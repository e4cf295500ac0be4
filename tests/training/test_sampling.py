"""How often training sees each row."""

import numpy as np
import pytest

from aadcache.training.data import cell_weights, draw


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [("natural", [90, 10, 20, 280]), ("groups", [50, 50, 150, 150]), ("cells", [100] * 4)],
)
def test_an_epoch_draws_each_cell_as_the_sampling_says(sampling, expected):
    cells = np.repeat([0, 1, 2, 3], [90, 10, 20, 280])
    weights, rng = cell_weights(cells // 2, cells % 2, sampling), np.random.default_rng(0)
    counts = np.mean([np.bincount(cells[draw(weights, 400, rng)]) for _ in range(100)], axis=0)
    assert counts == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize("sampling", ["natural", "groups", "cells"])
def test_on_balanced_data_an_epoch_is_a_plain_shuffle(sampling):
    cells = np.arange(996) % 6
    picks = draw(cell_weights(cells // 3, cells % 3, sampling), 996, np.random.default_rng(0))
    assert sorted(picks) == list(range(996)) != picks.tolist()
