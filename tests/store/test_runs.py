import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    FIXTURES,
    config_of,
    editing_config,
    features_of,
    people,
    predictions_of,
    runs_of,
)

import aadcache
from aadcache import AadcacheError


@pytest.mark.parametrize("version", sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def test_stored_formats_still_open_whole(version, run):
    """Never regenerate these fixtures: a new format adds a folder of its own."""
    shutil.copytree(version, "data")
    expected = json.loads((version / "expected.json").read_text())
    info = aadcache.info(verify=True)
    assert (info.digest, len(info.labels), len(info.skipped)) == tuple(expected["cache"])
    found = {record["id"]: record["accuracy"] for record in runs_of(run("report --format json"))}
    assert found == pytest.approx(expected["accuracy"])
    assert len(aadcache.report().probes) == expected["probes"]
    features = features_of(info)
    for id_ in found:
        kept = predictions_of(id_)
        again = aadcache.predict(
            id_, features[pd.Index(info.labels["file"]).get_indexer(kept["file"])]
        )
        assert np.allclose(again.filter(like="p_"), kept.filter(like="p_"), atol=1e-5)
        assert again["prediction"].tolist() == kept["prediction"].tolist()

    # Today's revisions may or may not be the ones that made these runs.
    expected_marks = aadcache.report().runs.set_index("id")["earlier_revision"].to_dict()
    if version.name == "format-1":
        assert all(expected_marks.values())
    fitted = aadcache.fit(**expected["fit"]).runs["id"][0]
    assert not expected_marks.get(fitted)  # an earlier run never stands in for a new one
    marks = aadcache.report().runs.set_index("id")["earlier_revision"]
    assert marks.to_dict() == {**expected_marks, fitted: False}


def test_format_2_keeps_what_it_was_trained_on():
    shutil.copytree(FIXTURES / "format-2", "data")
    for id_ in aadcache.list_runs()["id"]:
        # Of its own cache, `evaluate` leaves out every row that the run has learned from.
        evaluated = aadcache.evaluate(id_, cache="table")
        assert evaluated.runs["n_test"].tolist() == [config_of(id_)["split"]["n_test"]]


@pytest.mark.parametrize("name", ["config.json", "predictions.csv", "model.safetensors"])
def test_a_damaged_run_is_refused_and_can_be_removed(cache, name):
    id_ = aadcache.fit(epochs=1).runs["id"][0]
    path = Path("data/runs", id_, name)
    path.write_bytes(path.read_bytes().replace(b"3", b"2"))
    with pytest.raises(AadcacheError, match=f"{name} is missing or damaged"):
        aadcache.report()
        aadcache.predict(id_, np.zeros((1, 16)))
    assert aadcache.remove_runs(id_) == [id_]


def test_a_run_of_a_newer_format_says_to_upgrade(cache, run):
    config = Path("data/runs", aadcache.fit(epochs=1).runs["id"][0], "config.json")
    config.write_text(
        json.dumps({"format_version": config_of(config.parent.name)["format_version"] + 1})
    )
    assert "Upgrade aadcache" in run("report", status=1).stderr


def test_a_kill_in_the_middle_of_force_loses_no_run(cache):
    id_ = aadcache.fit(epochs=1).runs["id"][0]
    Path("data/runs", id_).rename(f"data/runs/.old-{id_}")
    Path("data/runs/.tmp").mkdir()
    assert aadcache.report().runs["id"].tolist() == [id_]
    other = aadcache.fit(epochs=2).runs["id"][0]
    assert {path.name for path in Path("data/runs").iterdir() if path.is_dir()} == {id_, other}


def test_a_run_is_trained_again_if_it_is_damaged_and_only_then():
    features, labels = people(60)
    aadcache.import_features(features, labels=labels)

    def fit():
        return aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]

    model = Path("data/runs", fit(), "model.safetensors")
    weights, written = model.read_bytes(), model.stat().st_mtime_ns
    fit()
    assert model.stat().st_mtime_ns == written
    model.unlink()
    fit()
    assert model.read_bytes() == weights

    for name in ("config.json", "predictions.csv", "probe.json"):
        for content in ("", "{}", "[1]"):
            model.with_name(name).write_text(content)
            assert len(predictions_of(fit())) and not model.with_name("probe.json").exists()


def test_odd_characters_in_names_come_back_from_a_run_at_any_operating_point():
    odd = ["\r", "\n", "\r\n", "\0", '"', ",", "\t", "\x1a", "\x85", "\u2028", "\ufeff", "\\"]
    features, labels = people(240)
    for name, characters in {"with_nul": odd, "without": odd[:3] + odd[4:]}.items():
        names = [f"a{characters[row % len(characters)]}{row}" for row in range(240)]
        table = labels.assign(file=names, subject=names)
        cached = aadcache.import_features(features, labels=table, name=name).labels
        assert any("\r" in subject for subject in cached["subject"])
        report = aadcache.fit(
            cache=name, attr="ethnicity", method="linear", operating_point=["own", "accuracy"]
        )
        for id_ in report.runs["id"]:
            rows = predictions_of(id_)
            expected = cached.set_index("file").loc[rows["file"]]
            split = config_of(id_)["split"]
            assert len(rows) == split["n_test"] + split["n_val"]
            assert rows["subject"].tolist() == expected["subject"].tolist()
        # A second operating point is made from the first one's file, as aadcache reads it.
        assert report.runs["n_test"].tolist() == [split["n_test"]] * 2


def test_a_backup_without_its_run_can_be_removed(cache):
    id_ = aadcache.fit(method="linear").runs["id"][0]
    Path("data/runs", id_).rename(f"data/runs/.old-{id_}")
    assert aadcache.remove_runs(id_) == [id_] and aadcache.list_runs().empty


def test_probing_a_copied_run_leaves_the_folder_around_it_alone():
    features, labels = people(60)
    aadcache.import_features(features, labels=labels)
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    shutil.copytree(Path("data/runs", id_), "mine/copy")
    Path("mine/.tmp").mkdir()
    aadcache.probe("mine/copy")
    assert Path("mine/copy/probe.json").is_file()
    assert {path.name for path in Path("mine").iterdir()} == {"copy", ".tmp"}


@pytest.mark.parametrize("version", [2, 3])
def test_a_run_that_says_only_in_words_that_it_is_told_the_group_keeps_its_notice(cache, version):
    report = aadcache.fit(method="linear")
    assert "true group" not in " ".join(report.render().split())
    with editing_config(report.runs["id"][0]) as config:
        config["format_version"] = version
        config["choice"] = "It is told each row's true group when it predicts."
    assert "linear is told each row's true group" in " ".join(aadcache.report().render().split())
