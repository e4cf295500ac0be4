"""Faults at a chosen step, which only a patch of that step can bring about."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, Tiny, extract_tiny, features_of, noise_image, photo_folder

import aadcache
from aadcache import AadcacheError
from aadcache.images import detect
from aadcache.images.decode import Unusable
from aadcache.store import cache_writer
from aadcache.store.runs import Run

ROOT = Path("data/table")


@pytest.fixture
def labels():
    return photo_folder(ROOT, 100)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_an_interrupted_extraction_resumes_without_its_damaged_shard(labels, monkeypatch, failure):
    def fail(*_, **__):
        raise failure

    with monkeypatch.context() as patch, pytest.raises(type(failure)):
        patch.setattr(cache_writer.CacheWriter, "finish", fail)
        extract_tiny()
    assert aadcache.list_caches() == []
    shard = max(Path("data/cache").rglob("*.shard"), key=lambda path: path.stat().st_size)
    shard.write_bytes(shard.read_bytes()[:-700])
    info, computed = extract_tiny()
    assert computed == 24 and info.digest == extract_tiny(name="fresh")[0].digest
    assert not [path for path in Path("data/cache").iterdir() if path.is_dir()]


def test_faces_that_are_not_found_are_counted_for_each_group(labels, monkeypatch):
    def find(image, *_options):
        if image.width == 41:
            raise Unusable("no face found")
        return np.array([10, 15, 30, 15, 20, 35])

    for row in (2, 3, 6):
        noise_image(ROOT / f"{row}.jpg", row, (41, 48))
    monkeypatch.setattr(detect, "find_landmarks", find)
    monkeypatch.setattr(detect, "detector", lambda path: None)
    Path("yunet.onnx").touch()
    info, _ = extract_tiny(align="detect", detector="yunet.onnx")
    assert info.too_many_skipped == ["ethnicity Asian (3 of 50)"]
    assert "Asian 3 of 50" in " ".join(aadcache.fit(attr="ethnicity", epochs=1).render().split())


class Scaled(Tiny):
    """Whatever its scale, it has the same class and weights."""

    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        return self.scale * super().forward(x)


def test_a_changed_module_is_not_answered_from_old_shards(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    photo_folder(ROOT, 24)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cache_writer.CacheWriter, "finish", interrupt)
        extract_tiny(backbone=Scaled(1.0))
    assert list(Path("data/cache").rglob("*.shard"))
    doubled, _ = extract_tiny(backbone=Scaled(2.0))
    plain, _ = extract_tiny(backbone=Scaled(1.0), name="plain")
    assert np.allclose(features_of(doubled), 2 * features_of(plain))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "random"}, "leave weights= out"),
        ({"precision": "fp16"}, "needs CUDA"),
        ({"layer": "conv"}, "Unknown layer"),
        ({"align": "landmarks"}, "needs a table with columns"),
        ({"scheduler": "tcp://127.0.0.1:1", "jobs": 2}, "--jobs cannot"),
        ({"scheduler": "tcp://127.0.0.1:1", "device": "cuda:0,cuda:1"}, "the one device"),
        ({"scheduler": "tcp://127.0.0.1:1", "device": "gpu"}, "Unknown device"),
    ],
)
def test_an_option_that_cannot_be_obeyed_is_refused_before_the_work(options, message, monkeypatch):
    photo_folder(ROOT, 24)
    monkeypatch.setattr("aadcache.extraction.extract.spread", None)
    with pytest.raises(AadcacheError, match=message):
        extract_tiny(**options)


def test_a_run_may_be_removed_during_a_report(monkeypatch):
    shutil.copytree(FIXTURES / "format-1", "data")
    ids, probed = set(aadcache.list_runs()["id"]), "83ae83601d76"
    predictions, other = Run.predictions, min(ids)

    def remove_first(*arguments):
        shutil.rmtree(Path("data/runs", other), ignore_errors=True)
        return predictions(*arguments)

    monkeypatch.setattr(Run, "predictions", remove_first)
    report = aadcache.report()
    aadcache.remove_runs(probed)
    assert set(report.runs["id"]) == ids - {other}
    assert "t-SNE" in report.render("html")
