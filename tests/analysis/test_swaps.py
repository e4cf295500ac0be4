import numpy as np
import pytest

from aadcache.analysis.sources.codings import find_swap, ranks_backwards


def swap_in(confusion, subjects=None):
    confusion = np.array(confusion)
    return find_swap(confusion, confusion.sum(axis=1) if subjects is None else np.array(subjects))


@pytest.mark.parametrize(
    ("confusion", "meanings"),
    [
        ([[10, 50], [50, 10]], {0: 1, 1: 0}),
        ([[10, 940], [15, 35]], {0: 1, 1: 0}),  # a rare class, of which the model finds 30%
        ([[90, 5, 5], [5, 5, 90], [5, 90, 5]], {1: 2, 2: 1}),
        ([[5, 90, 5], [5, 5, 90], [90, 5, 5]], {1: 0, 2: 1, 0: 2}),
    ],
)
def test_swapped_codes_are_found(confusion, meanings):
    assert swap_in(confusion) == meanings


@pytest.mark.parametrize(
    "confusion",
    [
        [[0, 950], [0, 50]],  # always the rare class: 5% right, and exactly at chance
        [[0, 3], [3, 0]],  # too few rows to tell
        [[4700, 5300], [5300, 4700]],  # clearly below chance, but not far
        [[700, 250], [50, 0]],  # swapping would make it worse
        [[95, 5, 0], [30, 70, 0], [10, 0, 0]],  # a class that is never found
    ],
)
def test_a_poor_model_is_not_called_swapped(confusion):
    assert swap_in(confusion) == {}


def test_noise_is_judged_by_subjects():
    assert swap_in([[100, 500], [500, 100]], subjects=[3, 3]) == {}


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_blind_guessing_is_almost_never_called_swapped(classes):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(150):
        sizes = rng.integers(2, rng.choice([10, 60, 400]), classes)
        alarms += bool(swap_in(rng.multinomial(sizes, rng.dirichlet([3] * classes))))
    assert alarms <= 2


def test_scores_rank_backwards_only_far_below_one_half_and_beyond_noise():
    assert ranks_backwards(0.2, np.array([50, 50]))
    assert not ranks_backwards(0.2, np.array([4, 4]))
    assert not ranks_backwards(0.45, np.array([50_000, 50_000]))
