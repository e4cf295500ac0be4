"""How columns become groups: bins, `cut`, `keep`, and codes that may stand for unknown."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import aadcache
from aadcache import AadcacheError


def audited(ages, **flags):
    """The rows of each group, in the report's order. Age number `i` has `2 ** (i + 1)` rows."""
    column = np.repeat(np.array(ages, object), 2 << np.arange(len(ages)))
    truth = np.arange(len(column)) % 2
    table = pd.DataFrame({"truth": truth, "prediction": truth, "age": column})
    groups = aadcache.audit(table.assign(row=table.index), attr="age", **flags).groups
    return list(zip(groups["group"], groups["rows"], strict=True))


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
    bands = [("<25", 2), ("25 to <45", 4), (">=45", 8)]
    assert audited([*bins, "None"], cut="age=25,45") == bands
    assert audited(bins[::-1]) == list(zip(bins, [8, 4, 2], strict=True))


@pytest.mark.parametrize(
    ("ages", "flags", "groups"),
    [
        (["4", "5", "26", ""], {"cut": "age=5,26"}, {"<5": 2, "5 to <26": 4, ">=26": 8}),
        (["0-2", "3-9", "more than 70", ""], {"cut": "age=10"}, {"<10": 6, ">=10": 8}),
        (["3", "NA", "40"], {"cut": "age=20"}, {"<20": 2, ">=20": 8}),
        (["3-9", "NA", "40-49"], {"cut": "age=20"}, {"<20": 2, ">=20": 8}),
        (["3", "NA", "40"], {"keep": "age=0.."}, {"3": 2, "40": 8}),
        (["3-9", "NA", "40-49"], {"keep": "age=0.."}, {"3-9": 2, "40-49": 8}),
        (["4", "5", "26", ""], {"keep": "age=5.."}, {"5": 4, "26": 8}),
        (["4", "5", "26", ""], {"keep": "age=..5"}, {"4": 2, "5": 4}),
        (["4", "5", "26", "30"], {"keep": ["age=..26", "row=2.."]}, {"5": 4, "26": 8}),
        (["0-2", "3-9", "70+"], {"keep": "age=3.."}, {"3-9": 4, "70+": 8}),
        (["<25", "25 - 45", ">45", "35"], {"keep": "age=25..45"}, {"25 - 45": 4, "35": 16}),
        (["(0, 2)", "(4, 6)", "(8, 9)"], {"keep": "age=(0, 2),(8, 9)"}, {"(0, 2)": 2, "(8, 9)": 8}),
        (["EU", "NA", "None"], {}, {"EU": 2, "NA": 4, "None": 8}),
    ],
)
def test_keep_and_cut(ages, flags, groups):
    assert audited(ages, **flags) == list(groups.items())


@pytest.mark.parametrize(
    ("ages", "flags", "cause"),
    [
        (["(0, 2)", "(25, 32)"], {"cut": "age=32"}, r"inside its bin \(25, 32\)"),
        (["0-2", "3-9"], {"cut": "age=5"}, "inside its bin 3-9"),
        (["0-2", "3-9", "elderly"], {"cut": "age=3"}, r"but has elderly\.$"),
        *(
            (["Less than 25", "25 - 45", "Greater than 45"], {"keep": rule}, "inside its bin")
            for rule in ("age=..24", "age=30..", "age=25..40")
        ),
    ],
)
def test_a_refused_cut_or_range_names_the_culprit(ages, flags, cause):
    with pytest.raises(AadcacheError, match=cause):
        audited(ages, **flags)


@pytest.mark.parametrize(
    "dates", [("03-Sep", "Oct-19"), ("09. Mrz", "Okt 19"), ("2024-03-09", "2019-10-01 00:00:00")]
)
def test_bins_that_excel_took_for_dates_are_restored_in_any_table(dates):
    labels = pd.DataFrame({"age": ["0-2", *dates, "20-29"], "day": [*dates, *dates]})
    table = aadcache.import_features(np.eye(4), labels=labels).labels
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
    table = pd.DataFrame({"age": np.repeat(list(map(str, values)), 2)})
    table["truth"] = table["prediction"] = table.index % 2
    flags = {"attr": "age", "cut": "age=30" if len(values) > 20 else None}
    with pytest.raises(AadcacheError, match=f"--recode age:{code}=") if code else nullcontext():
        aadcache.audit(table, **flags)
    aadcache.audit(table, recode=f"age:{values[0]}={values[0]}", **flags)
    aadcache.audit(table, keep=f"age={values[0]},{values[-1]}", **flags)
