"""Foreign folders, damaged runs and damaged caches, which must not cost the healthy runs."""

import json
import shutil
from pathlib import Path

import h5py
import pytest
from helpers import (
    FIXTURES,
    extract_tiny,
    noise_image,
    people,
    photo_folder,
    predictions_of,
    runs_of,
)

import aadcache

RUNS, CACHE = Path("data/runs"), Path("data/cache/table.h5")
IDS = {path.name for path in (FIXTURES / "format-1/runs").iterdir()}
PROBED = "83ae83601d76"


@pytest.fixture
def stored_runs():
    shutil.copytree(FIXTURES / "format-1", "data")


def reported(result):
    return {record["id"] for record in runs_of(result)}


def test_foreign_folders_are_neither_read_nor_deleted(stored_runs, run):
    foreign = ["notes", ".old-notes", "abcdefabcdef"]
    for name in foreign:
        (RUNS / name).mkdir()
        (RUNS / name / "mine.txt").touch()
    shutil.copytree(RUNS / PROBED, RUNS / f"{PROBED}.bak")
    result = run("report --format json")
    assert reported(result) == IDS and result.stderr == ""
    assert sorted(run("runs --ids").stdout.split()) == sorted(IDS)
    for name in (*foreign, f"{PROBED}.bak", RUNS / f"{PROBED}.bak"):
        run(f"remove {name}", status=1)
    run(f"remove {' '.join(IDS)}")
    assert {path.name for path in RUNS.iterdir() if path.is_dir()} == {*foreign, f"{PROBED}.bak"}


def test_a_users_file_in_a_run_outlives_remove_and_force(cache, run):
    id_ = aadcache.fit(epochs=1).runs["id"][0]
    (RUNS / id_ / "notes.txt").write_text("mine")
    assert "holds notes.txt" in run(f"remove {id_}", status=1).stderr
    aadcache.fit(epochs=1, force=True)
    assert (RUNS / id_ / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("content", ["", "{}", "[1]"])
@pytest.mark.parametrize("name", ["config.json", "predictions.csv", "probe.json"])
def test_one_damaged_run_does_not_block_the_others(stored_runs, name, content, run):
    (RUNS / PROBED / name).write_text(content)
    result = run("report --format json")
    assert reported(result) == IDS - {PROBED} and f"Run {PROBED} is left out" in result.stderr
    assert name in run(f"report {PROBED}", status=1).stderr
    assert set(run("runs --ids").stdout.split()) >= IDS - {PROBED}


def make_newer():
    with h5py.File(CACHE, "r+") as file:
        file.attrs["format_version"] = 99


def unmount():
    CACHE.unlink()
    CACHE.symlink_to("unmounted/table.h5")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda: CACHE.write_bytes(b"cut"), "is damaged"), (make_newer, "Upgrade"), (unmount, "gone")],
)
def test_an_unreadable_caches_runs_are_not_stale(stored_runs, spoil, message, run):
    spoil()
    result = run("runs --stale --ids")
    assert result.stdout == "" and "cannot be read" in result.stderr
    assert reported(run("report --format json")) == IDS
    assert message in run("probe", status=1).stderr


def test_the_runs_of_a_cache_that_is_gone_are_stale(stored_runs, run):
    CACHE.unlink()
    assert set(run("runs --stale --ids").stdout.split()) == IDS
    assert "is gone" in run("probe", status=1).stderr


@pytest.mark.parametrize(
    "how", [{"mode": "r"}, {"mode": "r+"}, {"locking": True}, {"locking": "best-effort"}], ids=str
)
def test_a_cache_that_is_open_in_h5py_is_read(stored_runs, how):
    with h5py.File(CACHE, **how) as file:
        assert aadcache.info(verify=True).name == "table"
        assert set(aadcache.list_runs()["cache_state"]) == {"current"}
        assert len(file["features/embedding"][0])


def test_info_shows_the_other_caches_beside_a_damaged_one(stored_runs, run):
    Path("data/cache/a.h5").write_text("cut")
    result = run("info", status=1)
    assert "Cache table" in result.stdout and "a.h5 is damaged" in result.stderr


def test_the_filters_of_runs_take_any_case_and_refuse_unknown_names(stored_runs, run):
    exact = run("runs --method aad --attr ethnicity --cache table --ids").stdout
    assert exact and run("runs --method AAD --attr Ethnicity --cache Table --ids").stdout == exact
    for flag in ("method", "attr", "cache"):
        assert "Choose from" in run(f"runs --{flag} typo", status=1).stderr


def test_named_runs_are_never_passed_over(run):
    features, labels = people(120)
    ids = []
    for name in ("a", "b"):
        aadcache.import_features(features, labels=labels, name=name)
        ids.append(aadcache.fit(cache=name, attr="ethnicity", epochs=1, seeds=2).runs["id"])
    assert "of the cache 'b'" in run(f"report {ids[0][0]} {ids[1][0]} --cache a", status=1).stderr
    run(f"probe {' '.join(ids[0])}")
    assert all(json.loads((RUNS / id_ / "probe.json").read_text()) for id_ in ids[0])
    assert len(aadcache.report(list(ids[0])).probes)

    probe = RUNS / ids[0][0] / "probe.json"
    probe.write_text(probe.read_text().replace("1", "2", 1))
    assert "probe.json is damaged" in run(f"report {ids[0][0]}", status=1).stderr


def test_a_photo_that_changed_since_extraction_is_not_shown(run):
    root = Path("data/table")
    photo_folder(root, 40)
    extract_tiny()
    rows = predictions_of(aadcache.fit(attr="ethnicity", epochs=1).runs["id"][0])
    mistakes = rows["file"][(rows["split"] == "test") & (rows["truth"] != rows["prediction"])]
    noise_image(root / mistakes.iloc[0], 999)
    result = run("report --faces --format html")
    assert result.stdout.count("image/jpeg") == len(mistakes) - 1
    assert "changed since extraction" in result.stderr
    extract_tiny()
    assert "has changed" in run("report --faces --format html", status=1).stderr
