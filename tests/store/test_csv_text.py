import csv
import io

import pandas as pd

from aadcache.tables.writing import to_csv


def test_a_carriage_return_cannot_start_a_row_with_a_formula():
    files = ["a\r=1+1", "b\r\n", "c"]
    text = to_csv(pd.DataFrame({"file": files, "p": 0.5}))
    rows = list(csv.reader(io.StringIO(text, newline="")))
    assert rows == [["file", "p"], *([file, "0.5"] for file in files)]
    assert text.endswith("\nc,0.5\n")
