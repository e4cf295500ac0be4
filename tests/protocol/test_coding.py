"""The words and codes for sides, for missing values and for unknown subjects."""

import numpy as np
import pandas as pd
import pytest

import aadcache
from aadcache import AadcacheError
from aadcache.protocol.coding import check_subjects, is_missing, read_sides


def cells(text):
    return pd.Series(text.split(","), name="split")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Train,VALID,Testing,,NA", "train,val,test,,"),
        ("0,1,2,", "train,val,test,"),
        ("0,2", "train,test"),
        ("train,dev", "train,test"),
        ("train,train", "train,train"),
        (",", ","),
    ],
)
def test_sides_as_tables_write_them(written, meant):
    assert read_sides(cells(written)).tolist() == meant.split(",")


def test_a_cache_stores_validation_rows_as_such():
    cache = aadcache.import_features(np.eye(2), labels=cells("Train,dev").to_frame())
    assert cache.labels["split"].tolist() == ["train", "val"]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("0,1", "only 0, 1"),
        ("1,2", "only 1, 2"),
        ("0,1,2,3", "has 0, 1, 2, 3"),
        ("train,Gallery", "has Gallery"),
        ("train,2", "has 2"),
    ],
)
def test_an_unclear_split_is_refused(written, cause):
    with pytest.raises(AadcacheError, match=cause):
        read_sides(cells(written))


@pytest.mark.parametrize("gap", ["", "NA", "nan", "NaN", "N/A", "null", "#N/A", "<NA>", None])
def test_missing_values(gap):
    assert is_missing(pd.Series(["male", gap, "female"])).tolist() == [False, True, False]


def test_none_is_a_class_among_words_and_missing_among_numbers():
    assert not is_missing(cells("glasses,None")).any()
    assert not is_missing(cells("+,-")).any()
    assert is_missing(cells("0,1,None,?")).tolist() == [False, False, True, True]
    assert is_missing(cells("true,false,None")).tolist() == [False, False, True]


def test_only_a_placeholder_with_many_rows_is_refused_as_a_subject():
    others = [f"s{number}" for number in range(50)]
    check_subjects(pd.Series(others + ["0"] * 3000 + [""] * 3000))
    check_subjects(pd.Series(np.repeat(["KA", "NA", "YM"], 21)))
    with pytest.raises(AadcacheError, match="'Unknown' is the subject of 3,000 rows"):
        check_subjects(pd.Series(others + ["Unknown"] * 3000))
