"""How figures are rounded, and the words for them and for methods."""

from aadcache.reporting.wording import number, points, probably, ranged
from aadcache.training.methods import METHODS


def test_a_figure_near_either_end_keeps_its_digits():
    assert [number(v) for v in (0, 1e-13, 0.01, 99.99, 100, 45.06)] == [
        *("0.0", "0.0", "0.010", "99.990", "100.0", "45.1")
    ]
    assert ranged(0.01, 0.0054, 0.017) == "0.010 [0.005, 0.017]"
    assert ranged(0.025, -1.39, 1.44, "+") == "+0.0 [-1.4, 1.4]"


def test_what_rounds_to_zero_is_said_in_words():
    assert probably(0.051, 10.6) == "probably 0.1 to 10.6"
    assert probably(0.048, 10.6) == "probably at most 10.6"
    assert points(0.048) == "less than 0.1 points"


def test_every_built_in_method_has_words_for_a_newcomer():
    assert all(method.description for method in METHODS.values())
