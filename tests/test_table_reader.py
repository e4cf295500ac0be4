"""The table reader's own steps, and its limit on archives, lowered so that small files pass it."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from odd_tables import (
    COMPRESSORS,
    EXPECTED,
    TEXT,
    read_features,
    rewrite_sheet,
    workbook,
    zipped,
)

from aadcache import AadcacheError
from aadcache.tables import archives, numbers, read_table
from aadcache.tables.writing import to_csv


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_table_is_read_up_to_the_limit(suffix, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1000)
    path = Path(f"t.csv.{suffix}")
    path.write_bytes(COMPRESSORS[suffix](TEXT))
    assert read_table(path).to_dict("list") == EXPECTED
    path.write_bytes(COMPRESSORS[suffix](TEXT + b"\n" * 500_000))
    with pytest.raises(AadcacheError, match="would expand past the limit"):
        read_table(path)


def test_other_archives_have_the_same_limit(monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1000)
    workbook()
    rewrite_sheet(b"</sheetData>", b" " * 2_000_000 + b"</sheetData>")
    np.savez_compressed("f.npz", features=np.zeros((1000, 500)))
    torch.save(torch.zeros(1, 1).expand(10**6, 500), "f.pt")
    Path("zipped.pt").write_bytes(zipped(bytes(500_000)))
    pd.DataFrame({"f0": np.zeros(500_000)}).to_parquet("f.parquet")
    for read, files in [
        (read_table, ["t.xlsx", "f.parquet"]),
        (read_features, ["f.npz", "f.pt", "zipped.pt", "f.parquet"]),
    ]:
        for file in files:
            with pytest.raises(AadcacheError, match="would expand past the limit"):
                read(file)


def test_decimal_commas_are_read_unless_they_could_be_thousands():
    assert numbers(pd.Series(["0,25", "1,234", "2"])).tolist() == [0.25, 1.234, 2]
    with pytest.raises(AadcacheError, match="decimal or thousands"):
        numbers(pd.Series(["1,234", "2"]))


def test_a_carriage_return_cannot_start_a_row_with_a_formula():
    files = ["a\r=1+1", "b\r\n", "c"]
    text = to_csv(pd.DataFrame({"file": files, "p": 0.5}))
    rows = list(csv.reader(io.StringIO(text, newline="")))
    assert rows == [["file", "p"], *([file, "0.5"] for file in files)]
    assert text.endswith("\nc,0.5\n")
