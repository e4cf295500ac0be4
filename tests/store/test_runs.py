import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, runs_of, stored

import aadcache
from aadcache import AadcacheError
from aadcache.store.cache import Cache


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
    # These runs were split and calibrated otherwise than today's.
    again = aadcache.fit(**expected["fit"]).runs["id"][0]
    earlier = aadcache.report().runs.set_index("id")["earlier_revision"]
    assert earlier.to_dict() == {again: False, **dict.fromkeys(found, True)}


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
    config.write_text(json.dumps({"format_version": 3}))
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
