"""Odd and damaged files give a right result or a clear refusal, at a cost that fits their size."""

import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import extract_tiny, noise_image
from hypothesis import given, settings
from hypothesis import strategies as st
from odd_tables import EXPECTED, TEXT, read_features, read_labels, rewrite_sheet, workbook, zipped

import aadcache
from aadcache import AadcacheError


@pytest.mark.parametrize("place", ["Z1048576", "XFD2", "XFD9"])
def test_a_stray_cell_changes_nothing(place):
    assert read_labels(workbook(**{place: "x"})).to_dict("list") == EXPECTED


def test_a_stray_cell_takes_no_memory():
    read_labels(workbook())  # so that imports are not counted
    path = workbook(XFD20000="x")
    tracemalloc.start()
    read_labels(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 << 20


def test_formulas_are_read_only_with_their_values():
    path = workbook(C1="age", C2="=1+1", C3="=1+1")
    with pytest.raises(AadcacheError, match=r"formulas have no stored values.*C2, C3"):
        read_labels(path)
    rewrite_sheet(b"</f>", b"</f><v>0</v>")
    with pytest.raises(AadcacheError, match="or only 0"):
        read_labels(path)
    rewrite_sheet(b"<v>0</v>", b"<v>2</v>")
    assert read_labels(path)["age"].tolist() == ["2", "2"]


def test_a_formula_may_give_empty_text():
    path = workbook(C1="age", C2='=""', C3=4)
    rewrite_sheet(b'<c r="C2"', b'<c r="C2" t="str"')
    assert read_labels(path)["age"].tolist() == ["", "4"]


def test_broken_xml_is_refused():
    path = workbook()
    rewrite_sheet(b"</sheetData>", b"<")
    with pytest.raises(AadcacheError, match="t.xlsx: it is damaged"):
        read_labels(path)


def test_a_long_header_over_many_short_lines_is_refused():
    Path("t.csv").write_text("file,gender" + "," * 10_000 + "\n" + "a,b\n" * 10_000)
    with pytest.raises(AadcacheError, match="nearly every cell is empty"):
        read_labels("t.csv")


@pytest.mark.parametrize(
    "text",
    ["a.jpg,male\nb.jpg,female\n", "3,1,0\n5,1,1\n", "x,White,no\ny,White,yes\nz,Black,no\n"],
)
def test_a_first_line_of_values_is_no_header(text):
    Path("t.csv").write_text(text)
    with pytest.raises(AadcacheError, match="it has no header"):
        read_labels("t.csv")


@pytest.mark.parametrize("header", ["0,1,2", "name,0,1", "who,male,smile"])
def test_odd_names_are_still_a_header(header):
    Path("t.csv").write_text(f"{header}\nann,0,1\nbob,1,1\ncy,0,0\n")
    assert list(read_labels("t.csv", rows=3)) == ["file", *header.split(",")]


def test_an_index_of_file_names_is_the_file():
    frame = pd.DataFrame(EXPECTED).assign(age="3")
    indexed = frame.set_index("file").rename_axis(None)
    indexed.to_csv("pandas.csv")
    for source in (indexed, "pandas.csv"):
        assert read_labels(source).to_dict("list") == frame.to_dict("list")


def test_file_names_under_any_heading_are_kept_as_typed():
    names = ["A.jpg", "a.jpg", "a  b.jpg"]
    assert read_labels(pd.DataFrame({"image": names}), rows=3)["image"].tolist() == names


def test_parquet_with_damaged_text_is_refused():
    pd.DataFrame(EXPECTED).to_parquet("t.parquet", compression=None)
    Path("t.parquet").write_bytes(Path("t.parquet").read_bytes().replace(b"b.jpg", b"b\xffjpg"))
    with pytest.raises(AadcacheError, match="it is damaged"):
        read_labels("t.parquet")


ODD_CELLS = ["", " ", "NA", "None", "-1", "1e19", "1e999", "0,5", "=1+1", "a\rb", "\0", "é", '"']
ODD_CELLS += ["3-9", "70+", "03-Sep", "²", "../x", "/", "test", "True", "9" * 5000, "x" * 10_000]
ODD_NAMES = ["", "file", "subject", "split", "sha256", "truth", "Group", "a/b", ".", "_reason", "0"]
ROWS = 12


@st.composite
def odd_tables(draw):
    """A sound table with some odd cells, and perhaps one more column under an odd name."""
    table = pd.DataFrame({"file": [f"{row}.png" for row in range(ROWS)]}, dtype=object)
    table["truth"] = table["prediction"] = ["0", "1"] * (ROWS // 2)
    table["group"] = ["1", "1", "5", "5"] * (ROWS // 4)
    cells = st.sampled_from(ODD_CELLS)
    for name in draw(st.lists(st.sampled_from(ODD_NAMES), max_size=1)):
        table.insert(draw(st.sampled_from([0, 4])), name, draw(cells), allow_duplicates=True)
    places = st.tuples(st.integers(0, ROWS - 1), st.integers(0, table.shape[1] - 1))
    for (row, column), cell in draw(st.lists(st.tuples(places, cells), max_size=3)):
        table.iloc[row, column] = cell
    table.to_csv("odd.csv", index=False, sep=draw(st.sampled_from(",;\t")), quoting=1)
    return "odd.csv"


def unless_refused(command):
    try:
        return command()
    except AadcacheError as refusal:
        assert len(str(refusal)) > 20
        return None


@settings(max_examples=15)
@given(odd_tables(), st.sampled_from([None, "group=3"]))
def test_audit_scores_the_sound_rows_of_an_odd_table(path, cut):
    report = unless_refused(lambda: aadcache.audit(path, attr="group", cut=cut))
    if report is not None:
        # A group with a single subject has no accuracy of its own.
        accuracies = report.groups["accuracy"].fillna(report.summary["accuracy"][0])
        right_rows = (report.groups["rows"] * accuracies).sum() / 100
        assert (
            ROWS - 3 <= round(right_rows) <= ROWS
            or "split" in Path(path).read_text().partition("\n")[0]
        )


@settings(max_examples=15)
@given(odd_tables())
def test_import_keeps_every_row_of_an_odd_table(path):
    cache = unless_refused(
        lambda: aadcache.import_features(np.eye(ROWS), labels=path, replace=True)
    )
    assert cache is None or len(cache.labels) == ROWS


@settings(max_examples=15)
@given(odd_tables())
def test_extract_caches_or_counts_every_row_of_an_odd_table(path):
    for row in range(ROWS):
        noise_image(Path(f"{row}.png"), row, size=(8, 8))
    result = unless_refused(lambda: extract_tiny(labels=path, replace=True, jobs=1))
    assert result is None or len(result[0].labels) + len(result[0].skipped) == ROWS


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.gz", "t.csv.zip", "f.npz", "f.npy"])
def test_damaged_bytes_never_give_a_traceback(name):
    workbook()
    pd.DataFrame(EXPECTED).to_parquet("t.parquet")
    Path("t.csv.gz").write_bytes(gzip.compress(TEXT, mtime=0))
    Path("t.csv.zip").write_bytes(zipped(TEXT))
    np.savez_compressed("f.npz", features=np.eye(3))
    np.save("f.npy", np.eye(3))
    read = read_features if name.startswith("f") else read_labels
    whole = Path(name).read_bytes()

    refusals = 0
    for place in np.random.default_rng(0).integers(0, len(whole), 30):
        flipped = whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
        for damaged in (flipped, whole[:place]):
            Path(name).write_bytes(damaged)
            try:
                read(name)
            except AadcacheError:
                refusals += 1
    assert refusals >= 30
