import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, noise_image, people

import aadcache
from aadcache import AadcacheError
from aadcache.reporting.formats import FORMATS
from aadcache.store.outputs import check_output

RUN = "1c90458f0d4c"


@pytest.fixture(autouse=True)
def stored_runs():
    shutil.copytree(FIXTURES / "format-1", "data")
    Path("data/cache/.table.lock").touch()


def predict(output):
    width = aadcache.info().layers["embedding"]
    return aadcache.predict(RUN, np.zeros((3, width), np.float32), output=output)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    "victim",
    [
        *("labels.csv", "photo.jpg", "p.toml", "notes.md", "weights.bin", "data/cache/table.h5"),
        *(f"data/runs/{RUN}/{name}" for name in ("config.json", "predictions.csv")),
    ],
)
def test_no_file_of_the_users_or_of_the_store_is_replaced(victim, link, run):
    people(5)[1].to_csv("labels.csv", index=False)
    noise_image(Path("photo.jpg"), 0)
    Path("p.toml").write_text("[[fit]]\n")
    Path("notes.md").write_text("## Results across sites\n\nMine.\n")
    Path("weights.bin").write_bytes(b"\x08" * 99)
    if link:
        link(Path("link"), victim)
    output, before = "link" if link else victim, contents()
    assert "Choose another --output" in run(f"report --output {output}", status=1).stderr
    with pytest.raises(AadcacheError, match="Choose another --output"):
        predict(output)
    assert contents() == before


@pytest.mark.parametrize("folder", [f"runs/{RUN}", "cache", "weights"])
def test_nothing_new_is_put_into_the_store(folder, run):
    assert "lies in" in run(f"report --output data/{folder}/probe.json", status=1).stderr


def test_a_users_own_folders_may_have_the_stores_names(run):
    for folder in ("runs", "cache", "weights", "data/reports"):
        run(f"report {RUN} --output {folder}/report.txt")
        assert Path(folder, "report.txt").exists()


@pytest.mark.parametrize("format", FORMATS)
def test_a_report_replaces_an_earlier_one(format):
    table = pd.DataFrame({"truth": list("ab") * 20, "prediction": "a", "g": list("xxyy") * 10})
    Path("out").touch()
    for report in (aadcache.audit(table, attr="g"), aadcache.report(RUN)):
        report.save("out", format)
        assert Path("out").stat().st_size > 0
        check_output("out", kind="report")


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("outputs-1/*")), ids=lambda path: path.name)
def test_the_first_releases_outputs_can_be_replaced(path):
    shutil.copy(path, path.name)
    check_output(path.name, kind=path.stem)
    other = "model" if path.stem == "report" else "report"
    with pytest.raises(AadcacheError, match="left alone"):
        check_output(path.name, kind=other)


def test_predictions_are_replaced_until_they_hold_labels(run):
    predict("p.csv")
    table = predict("p.csv")
    assert "is one of the inputs" in run("audit p.csv --attr g --output p.csv", status=1).stderr
    assert "left alone" in run("report --output p.csv", status=1).stderr
    table.assign(truth="male").to_csv("p.csv", index=False)
    with pytest.raises(AadcacheError, match="left alone"):
        predict("p.csv")


@pytest.mark.parametrize("suffix", [".pdf", ".PNG", ".svg", ".xlsx", ".docx", ".jpg"])
def test_text_is_never_written_under_another_formats_name(suffix, run):
    assert "cannot write" in run(f"report --format html --output f{suffix}", status=1).stderr
    with pytest.raises(AadcacheError, match="cannot write"):
        predict(f"f{suffix}")
    assert not Path(f"f{suffix}").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format json --output r.html", "says html"),
        ("--format jsn", "Unknown format"),
        ("--output data", "is a folder"),
        ("--output data/expected.json/r.txt", "not a writable folder"),
        ("--faces --output r.md", "--faces needs"),
        ("--by age --format csv", "no place for the bands"),
    ],
)
def test_a_bad_destination_is_refused_before_the_work(flags, message, run, monkeypatch):
    monkeypatch.setattr(aadcache, "report", None, raising=False)
    assert message in run(f"report {flags}", status=1).stderr


def test_a_private_output_stays_private_when_it_is_replaced():
    path = Path("p" * 240 + ".csv")
    path.touch(0o600)
    predict(path)
    assert path.stat().st_size and path.stat().st_mode & 0o077 == 0
