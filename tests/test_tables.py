import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from odd_tables import read_labels

import aadcache
from aadcache import AadcacheError

CLEAN = "file,subject,gender,ethnicity,age\n"
CLEAN += "a.jpg,007,male,NA,3\nb.jpg,7,female,None,\nc.jpg,7,male,NA,41\n"
EXPECTED = {
    "file": ["a.jpg", "b.jpg", "c.jpg"],
    "subject": ["007", "7", "7"],
    "gender": ["male", "female", "male"],
    "ethnicity": ["NA", "None", "NA"],
    "age": ["3", "", "41"],
}


def imported(labels):
    """The three rows of a table, as a cache holds them."""
    cache = aadcache.import_features(np.eye(3), labels=labels, replace=True)
    return cache.labels.drop(columns="sha256", errors="ignore").to_dict("list")


def saved(text):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return "t.csv"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        "Labels, spring batch\n\n" + CLEAN,
        "Labels;;;;\n;;;;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("gender", " Gender ").replace("file", "FILE"),
        CLEAN.replace("007,male", "007,Male "),
        CLEAN.replace("007,male", "007,\uff4d\uff41\uff4c\uff45"),
        CLEAN.replace(",41", ",41.000000"),
        CLEAN.replace("7,female", "7,female\0"),
        CLEAN.replace(",41", ",41.0"),
        CLEAN.replace("c.jpg", CLEAN.splitlines()[0] + "\nc.jpg"),
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_table_as_people_save_it_equals_the_clean_one(text):
    assert imported(saved(text)) == EXPECTED


def test_xlsx_parquet_and_frames_equal_the_clean_one():
    frame = pd.DataFrame({**EXPECTED, "age": [3, np.nan, 41]})
    frame.to_excel("t.xlsx", index=False, startrow=2)
    frame.to_parquet("t.parquet")
    for source in ("t.xlsx", "t.parquet", frame):
        assert imported(source) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("file,gender\n", "no rows"),
        ("file,subject,Subject\na,b,c\n", "more than one column named subject"),
        (CLEAN + "d.jpg,1,male,White,3,extra\n", "line 5 has 6 cells"),
        (CLEAN.replace("b.jpg", '"b.jpg'), "end of data"),
        ("file,name\na,Zoë\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_broken_table_is_refused_with_the_cause(text, cause):
    with pytest.raises(AadcacheError, match=cause):
        imported(saved(text))


@pytest.mark.parametrize("index", ["subject", "file", ["subject", "file"]])
@pytest.mark.parametrize("drop", [True, False])
def test_a_named_index_is_a_column(index, drop):
    frame = pd.DataFrame(EXPECTED).set_index(index, drop=drop)
    frame.to_parquet("t.parquet")
    for source in (frame, "t.parquet"):
        assert imported(source) == EXPECTED


def test_an_unnamed_index_is_no_column():
    frame = pd.DataFrame(EXPECTED, index=[5, 5, 2]).set_index("subject", append=True)
    assert imported(frame) == EXPECTED


def test_a_repeated_column_is_refused_only_if_it_differs_and_is_used():
    rows = "0,0,male,3,female,3\n1,1,male,3,female,3\n0,0,male,4,other,4\n1,1,male,4,other,4\n"
    path = saved("truth,prediction,gender,age,Gender,age\n" + rows * 4)
    assert set(aadcache.audit(path, attr="age").groups["group"]) == {"3", "4"}
    assert set(aadcache.audit(path, attr="gender (2)").groups["group"]) == {"female", "other"}
    with pytest.raises(AadcacheError, match="more than one column named gender"):
        aadcache.audit(path, attr="gender")


def test_huge_and_infinite_floats_are_read():
    table = read_labels(pd.DataFrame({"a": [1e19, 1.0], "b": [np.inf, 2.0]}))
    assert table.drop(columns="file").to_dict("list") == {"a": ["1e+19", "1"], "b": ["inf", "2"]}


def test_a_renamed_subject_column_is_kept_as_typed():
    labels = saved("path,person\na,Ann\nb,ann\nc,1.0\n")
    cache = aadcache.import_features(
        np.eye(3), labels=labels, path_column="Path", subject_column="person"
    )
    assert cache.labels["file"].tolist() == ["a", "b", "c"]
    assert cache.labels["subject"].tolist() == ["Ann", "ann", "1.0"]


names = st.text('ab7 ,;"é=<', min_size=1, max_size=6).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(names, names), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_identifiers_survive_any_dialect(rows, delimiter):
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("file", "subject"), *rows])
    assert list(read_labels("t.csv", len(rows)).itertuples(index=False, name=None)) == rows


def test_a_class_may_have_its_columns_name():
    table = imported(saved("image_id,melanoma\nISIC_01,melanoma\nISIC_02,other\nISIC_03,other\n"))
    assert table["melanoma"] == ["melanoma", "other", "other"]


@pytest.mark.parametrize("header", ["image,label,", "# image,label,note", "image,,label"])
def test_a_header_with_a_gap_or_a_comment_sign_is_still_the_header(header):
    table = imported(saved(f"{header}\na.jpg,x,1\nb.jpg,y,2\nc.jpg,y,3\n"))
    assert table["image"] == ["a.jpg", "b.jpg", "c.jpg"]
    assert "label" in table


def test_a_tar_archive_is_not_read_as_text():
    pd.DataFrame(EXPECTED).to_csv("t.csv.tar.gz", index=False)
    with pytest.raises(AadcacheError, match="tar archive"):
        imported("t.csv.tar.gz")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["7.0", "7", "007"], ["7", "7", "007"]),
        (["7.0", "NA", "-1.0"], ["7", "NA", "-1"]),
        (["7.0", "7.1", "7"], ["7.0", "7.1", "7"]),
    ],
)
def test_a_subject_saved_as_a_float_in_some_rows_is_one_person(written, meant):
    assert imported(pd.DataFrame({"subject": written}))["subject"] == meant


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["A", "a", "A."], ["A", "a", "A"]),
        (["A", "a", "a."], ["A", "a", "a"]),
        (["A", "A", "\uff21"], ["A", "A", "A"]),
        (["1", "1", "\uff11"], ["1", "1", "1"]),
    ],
)
def test_a_single_character_keeps_its_case_but_not_a_full_stop_or_its_width(written, meant):
    assert imported(pd.DataFrame({"grade": written}))["grade"] == meant


def predictions_above(last_row):
    rows = [[row % 2, row % 2 if row % 7 else 1, "ab"[row // 50]] for row in range(100)]
    return pd.DataFrame([*rows, last_row], columns=["truth", "prediction", "group"])


@pytest.mark.parametrize("total", [[50, 58], [0.5, 0.58], [100, 100], ["Total", 100]])
def test_audit_asks_about_a_total_below_the_rows(total):
    table = predictions_above([*total, "All"])
    rule = f"truth:{total[0]}={total[0]}"
    with pytest.raises(AadcacheError, match=f"(?s)looks like a total.*--recode {rule}$"):
        aadcache.audit(table, attr="group")
    assert aadcache.audit(table, attr="group", recode=rule).runs["n_test"].tolist() == [101]


def test_a_rare_class_that_the_model_misses_is_no_total():
    report = aadcache.audit(predictions_above([2, 1, "a"]), attr="group")
    assert report.runs["n_test"].tolist() == [101]
