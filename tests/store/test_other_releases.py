"""What an earlier or later release stored. Each test here changes or reads an internal to tell."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from helpers import (
    FIXTURES,
    Tiny,
    config_of,
    extract_tiny,
    noise_by_patient,
    photo_folder,
    predictions_of,
)

import aadcache
from aadcache import AadcacheError
from aadcache.extraction import importing
from aadcache.extraction.recipe import Recipe
from aadcache.protocol.settings import LATEST_REVISION, Settings
from aadcache.store.records import run_id
from aadcache.store.runs import Run, parse_predictions
from aadcache.training.decisions.redeciding import decode_scores
from aadcache.training.methods import METHODS
from aadcache.training.model import Decision

RELEASED_AAD = "83ae83601d76"


def id_of(run, settings):
    cache = run.cache
    return run_id(cache.name, cache.digest, run.task, settings, run.record.revision)


def test_a_new_setting_changes_only_the_ids_of_runs_that_use_it():
    @dataclass(frozen=True, kw_only=True)
    class LaterSettings(Settings):
        weight_decay: float = 0.0

    run = Run.load(FIXTURES / "format-1/runs" / RELEASED_AAD)
    later = LaterSettings(**vars(run.settings))
    assert id_of(run, later) == RELEASED_AAD
    assert id_of(run, replace(later, weight_decay=0.1)) != RELEASED_AAD


def test_runs_of_an_earlier_revision_of_a_method_are_marked_and_kept_apart(cache, monkeypatch, run):
    old = aadcache.fit(epochs=1).runs["id"][0]
    assert "earlier" not in run("report").stdout + run("runs").stdout
    monkeypatch.setitem(METHODS, "aad", replace(METHODS["aad"], revision=99))
    assert aadcache.fit(epochs=1).runs["id"][0] != old
    report = aadcache.report()
    assert set(report.summary["seeds"]) == {1}
    assert report.runs["earlier_revision"].tolist() == [False, True]
    assert report.verdicts.empty and "(earlier revision)" in report.render()
    assert "earlier_revision" in run("runs").stdout


@pytest.mark.parametrize("version", sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def test_a_stored_run_is_marked_exactly_if_a_revision_has_passed(version):
    shutil.copytree(version, "data")
    for id_, is_marked in aadcache.report().runs[["id", "earlier_revision"]].to_numpy():
        config = config_of(id_)
        assert is_marked == (
            config["task"].get("revision", 1) < LATEST_REVISION
            or config["revision"] < METHODS[config["settings"]["method"]].revision
        )


def test_a_model_of_format_1_that_guesses_the_group_says_so_in_its_record():
    for run in map(Run.load, FIXTURES.glob("format-1/runs/*")):
        assert run.record.guesses_group == (run.settings.method == "auto")


def test_a_carriage_return_that_the_first_release_left_unquoted_is_read():
    table = parse_predictions(b"file,subject\n1.jpg,a\rb\n2.jpg,c\n")
    assert table["subject"].tolist() == ["a\rb", "c"]


def test_format_2_keeps_its_scores():
    for run in map(Run.load, FIXTURES.glob("format-2/runs/*")):
        (scores,) = decode_scores(run.read("scores.safetensors"), 1)
        classes = Decision(run.record.decisions[0]).predict(scores.reported).classes
        names = np.array(run.record.categories["gender"])
        assert names[classes].tolist() == run.predictions()["prediction"].tolist()


def test_a_run_from_before_computations_were_recorded_still_predicts(monkeypatch):
    photo_folder(Path("data/table"), 24)
    record = Recipe.record.func
    with monkeypatch.context() as patch:
        patch.setattr(
            Recipe,
            "record",
            property(lambda r: msgspec.structs.replace(record(r), computation=None)),
        )
        extract_tiny()
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    kept = predictions_of(id_)
    again = aadcache.predict(id_, [f"data/table/{file}" for file in kept["file"]], weights=Tiny())
    assert np.allclose(again["p_male"], kept["p_male"], atol=1e-5)
    with pytest.raises(AadcacheError, match="an earlier aadcache made the cache"):
        extract_tiny()


def test_a_cache_of_an_earlier_release_is_asked_about_when_it_is_fitted(monkeypatch):
    features, labels = noise_by_patient()
    monkeypatch.setattr(importing, "with_subjects_settled", lambda rows, column: rows)
    aadcache.import_features(features, labels=labels)
    with pytest.raises(AadcacheError, match="again with --subject-column patient_id"):
        aadcache.fit(target="ill", attr="site", method="linear")
