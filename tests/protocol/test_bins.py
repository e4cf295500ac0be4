from contextlib import nullcontext

import pandas as pd
import pytest

from aadcache import AadcacheError
from aadcache.protocol.groups import grouped, kept, parse_keep
from aadcache.protocol.questions import check_codes
from aadcache.tables import read_table


def column(*texts):
    return pd.Series(texts, dtype=object, name="age")


@pytest.mark.parametrize(
    "bins",
    [
        ("0-24", "25-44", "45+"),
        ("(0, 2)", "(25, 32)", "(60, 100)"),
        ("(8, 23)", "35", "(48, 53)"),
        ("Less than 25", "25 - 45", "Greater than 45"),
        ("[0, 25)", "[25, 45)", "[45, inf)"),
        ("(-0.001, 25.0]", "(25.0, 45.0]", "(45.0, 99.0]"),
        ("under 25", "25 to 44 years", "45 and over"),
        ("<25", "25 to <45", ">=45"),
        ("24 or younger", "25\u201344", "over 45"),
    ],
)
def test_bins_are_ordered_and_cut_however_they_are_written(bins):
    assert grouped(column(*bins, "None"), [25, 45]).codes.tolist() == [0, 1, 2, -1]
    assert grouped(column(*reversed(bins))).categories.tolist() == list(bins)


def test_a_refused_cut_names_the_culprit():
    with pytest.raises(AadcacheError, match=r"inside its bin \(25, 32\)"):
        grouped(column("(0, 2)", "(25, 32)"), [32])
    with pytest.raises(AadcacheError, match=r"but has elderly\.$"):
        grouped(column("0-2", "3-9", "elderly"), [3])


def test_keep_takes_several_bins_with_commas():
    table = column("(0, 2)", "(4, 6)", "(25, 32)").to_frame()
    assert kept(table, parse_keep("age=(0, 2),(25, 32)", table)).tolist() == [True, False, True]


@pytest.mark.parametrize(
    "dates", [("03-Sep", "Oct-19"), ("09. Mrz", "Okt 19"), ("2024-03-09", "2019-10-01 00:00:00")]
)
def test_bins_that_excel_took_for_dates_are_restored_in_any_table(dates):
    table = read_table(pd.DataFrame({"age": ["0-2", *dates, "20-29"], "day": [*dates, *dates]}))
    assert table["age"].tolist() == ["0-2", "3-9", "10-19", "20-29"]
    assert table["day"].tolist() == [*dates, *dates]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([-1, 1, 2, 6], "-1"),
        ([-999, 0, 1], "-999"),
        ([-1, *range(60)], "-1"),
        ([-1, "0-19", "20-39", "40+"], "-1"),
        ([-1, 0, 1], "-1"),
        ([-1, "a", "b"], "-1"),
        ([-1, "-10 to -2", "0 to 10"], None),
        ([-1, 1], None),
        ([-2, -1, 1, 2], None),
    ],
)
def test_a_lone_negative_code_is_asked_about_until_a_flag_names_it(values, code):
    table = column(*map(str, values)).to_frame()
    with pytest.raises(AadcacheError, match=f"--recode age:{code}=") if code else nullcontext():
        check_codes(table, ["age"], {}, {})
    check_codes(table, ["age"], {"age": {code: code}}, {})
    check_codes(table, ["age"], {}, {"age": f"{code},1"})


@pytest.mark.parametrize("bounds", ["..24", "30..", "25..40"])
def test_a_range_to_keep_cannot_end_inside_a_bin(bounds):
    table = column("Less than 25", "25 - 45", "Greater than 45").to_frame()
    with pytest.raises(AadcacheError, match="inside its bin"):
        parse_keep(f"age={bounds}", table)
    assert kept(table, parse_keep("age=25..45", table)).tolist() == [False, True, False]
