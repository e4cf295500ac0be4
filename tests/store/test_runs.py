import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, people, runs_of, stored

import aadcache
from aadcache import AadcacheError
from aadcache.protocol import settings
from aadcache.store.cache import Cache
from aadcache.store.files import digest
from aadcache.store.runs import SCORES, Run, parse_predictions
from aadcache.store.upgrade import RUN_FORMAT
from aadcache.training.decisions.redeciding import decode_scores
from aadcache.training.methods import METHODS
from aadcache.training.model import Decision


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
    with Cache(info.path) as cache:
        features = cache.features("embedding")
    for id_ in found:
        kept = stored(id_).predictions()
        again = aadcache.predict(
            id_, features[pd.Index(info.labels["file"]).get_indexer(kept["file"])]
        )
        assert np.allclose(again.filter(like="p_"), kept.filter(like="p_"), atol=1e-5)
        assert again["prediction"].tolist() == kept["prediction"].tolist()

    # Today's revisions may or may not be the ones that made these runs.
    expected_marks = {id_: has_older_revision(stored(id_)) for id_ in found}
    if version.name == "format-1":
        assert all(expected_marks.values())
    fitted = aadcache.fit(**expected["fit"]).runs["id"][0]
    assert not expected_marks.get(fitted)  # an earlier run never stands in for a new one
    marks = aadcache.report().runs.set_index("id")["earlier_revision"]
    assert marks.to_dict() == {**expected_marks, fitted: False}


def has_older_revision(run):
    method = METHODS[run.settings.method]
    return run.task.revision < settings.LATEST_REVISION or run.record.revision < method.revision


def test_a_model_of_format_1_that_guesses_the_group_says_so_in_its_record():
    shutil.copytree(FIXTURES / "format-1", "data")
    for run in map(stored, aadcache.list_runs()["id"]):
        assert run.record.guesses_group == (run.settings.method == "auto")


def test_format_2_keeps_its_scores_and_what_it_was_trained_on():
    shutil.copytree(FIXTURES / "format-2", "data")
    for id_ in aadcache.list_runs()["id"]:
        run = stored(id_)
        (scores,) = decode_scores(run.read(SCORES), 1)
        classes = Decision(run.record.decisions[0]).predict(scores.reported).classes
        names = np.array(run.record.categories["gender"])
        assert names[classes].tolist() == run.predictions()["prediction"].tolist()
        # Of its own cache, `evaluate` leaves out every row that the run has learned from.
        evaluated = aadcache.evaluate(id_, cache="table")
        assert evaluated.runs["n_test"].tolist() == [run.split.n_test]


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
    config.write_text(json.dumps({"format_version": RUN_FORMAT + 1}))
    assert "Upgrade aadcache" in run("report", status=1).stderr


def test_a_kill_in_the_middle_of_force_loses_no_run(cache):
    id_ = aadcache.fit(epochs=1).runs["id"][0]
    Path("data/runs", id_).rename(f"data/runs/.old-{id_}")
    Path("data/runs/.tmp").mkdir()
    assert aadcache.report().runs["id"].tolist() == [id_]
    other = aadcache.fit(epochs=2).runs["id"][0]
    assert {path.name for path in Path("data/runs").iterdir() if path.is_dir()} == {id_, other}


def test_a_run_that_lacks_its_model_is_trained_again(cache):
    folder = Path("data/runs", aadcache.fit(epochs=1).runs["id"][0])
    shutil.move(folder / "model.safetensors", "kept")
    aadcache.fit(epochs=1)
    assert (folder / "model.safetensors").read_bytes() == Path("kept").read_bytes()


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
            rows = stored(id_).predictions()
            expected = cached.set_index("file").loc[rows["file"]]
            assert len(rows) == stored(id_).split.n_test + stored(id_).split.n_val
            assert rows["subject"].tolist() == expected["subject"].tolist()


def test_a_carriage_return_that_the_first_release_left_unquoted_is_read():
    table = parse_predictions(b"file,subject\n1.jpg,a\rb\n2.jpg,c\n")
    assert table["subject"].tolist() == ["a\rb", "c"]


def test_a_backup_without_its_run_can_be_removed(cache):
    id_ = aadcache.fit(method="linear").runs["id"][0]
    Path("data/runs", id_).rename(f"data/runs/.old-{id_}")
    assert aadcache.remove_runs(id_) == [id_] and aadcache.list_runs().empty


def test_probing_a_copied_run_leaves_the_folder_around_it_alone(cache):
    id_ = aadcache.fit(epochs=1).runs["id"][0]
    shutil.copytree(Path("data/runs", id_), "mine/copy")
    Path("mine/.tmp").mkdir()
    shutil.copytree(FIXTURES / "format-1", "old")
    Run.load(Path("mine/copy")).save_probe(stored("83ae83601d76", "old").probe())
    assert {path.name for path in Path("mine").iterdir()} == {"copy", ".tmp"}


@pytest.mark.parametrize("version", [2, 3])
def test_a_run_that_says_only_in_words_that_it_is_told_the_group_keeps_its_notice(cache, version):
    path = Path("data/runs", aadcache.fit(method="linear").runs["id"][0], "config.json")
    assert not stored(path.parent.name).record.told_the_group
    config = json.loads(path.read_text())
    del config["checksum"]
    config["format_version"] = version
    config["choice"] = "It is told each row's true group when it predicts."
    path.write_text(json.dumps({**config, "checksum": digest(config)}))
    assert "linear is told each row's true group" in " ".join(aadcache.report().render().split())
