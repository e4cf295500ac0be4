"""One table of two rows, as a workbook and in archives."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd

import aadcache

TEXT = b"file,gender\na.jpg,male\nb.jpg,female\n"
EXPECTED = {"file": ["a.jpg", "b.jpg"], "gender": ["male", "female"]}


def read_features(path):
    return aadcache.import_features(path, labels=pd.DataFrame({"group": [*"abc"]}), replace=True)


def workbook(**cells):
    book = openpyxl.Workbook()
    for line in TEXT.decode().splitlines():
        book.active.append(line.split(","))
    for place, value in cells.items():
        book.active[place] = value
    book.save("t.xlsx")
    return "t.xlsx"


def rewrite_sheet(old, new):
    with zipfile.ZipFile("t.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    with zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(old, new) if "sheet1" in name else content)


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", content)
    return buffer.getvalue()


COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}


def read_labels(source, rows=2):
    """The table as a cache holds it."""
    return aadcache.import_features(np.eye(rows), labels=source, replace=True).labels
