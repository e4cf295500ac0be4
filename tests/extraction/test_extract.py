import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import (
    LANDMARKS,
    Tiny,
    extract_tiny,
    features_of,
    needs_cuda,
    noise_image,
    photo_folder,
    predictions_of,
)

import aadcache
from aadcache import AadcacheError

ROOT = Path("data/table")


@pytest.fixture
def labels():
    return photo_folder(ROOT, 100)


def from_scratch(**options):
    return extract_tiny(name="fresh", replace=True, **options)[0].digest


def test_only_new_and_changed_images_are_computed(labels):
    first, computed = extract_tiny()
    assert computed == 100
    written = first.path.stat().st_mtime_ns
    assert extract_tiny()[1] == 0 and first.path.stat().st_mtime_ns == written

    noise_image(ROOT / "3.jpg", 1003)
    noise_image(ROOT / "new.jpg", 1004)
    (ROOT / "5.jpg").rename(ROOT / "renamed.jpg")
    labels.loc[5, "file"], labels.loc[100] = "renamed.jpg", ["new.jpg", "male", "White"]
    second, computed = extract_tiny(labels=labels[::-1])
    assert computed == 2 and second.digest == from_scratch(labels=labels[::-1])


def test_corrected_labels_cost_nothing_and_set_old_runs_apart(labels):
    extract_tiny()
    aadcache.fit(attr="ethnicity", epochs=1)
    labels.loc[0, "gender"] = "female"
    info, computed = extract_tiny(labels=labels)
    assert computed == 0 and info.labels["gender"][0] == "female"
    aadcache.fit(attr="ethnicity", epochs=1)
    report = aadcache.report()
    assert report.runs["cache_state"].tolist() == ["current", "older"]
    assert set(report.summary["seeds"]) == {1} and "older state" in report.render()


def test_moving_the_images_keeps_the_digest(labels):
    before = extract_tiny()[0]
    ROOT.rename("moved")
    after, computed = extract_tiny(root="moved")
    assert (after.digest, computed) == (before.digest, 0) and after.origin["root"].endswith("moved")


def test_changed_landmarks_are_computed_again(labels):
    labels[list(LANDMARKS)] = 10.0, 15, 30, 15, 20, 35
    extract_tiny(labels=labels, align="landmarks")
    labels.loc[7, "mouth_y"], labels.loc[8, "mouth_y"] = 30, np.nan
    with pytest.raises(AadcacheError, match="would drop 1 of"):
        extract_tiny(labels=labels, align="landmarks")
    info, _ = extract_tiny(labels=labels, align="landmarks", replace=True)
    assert info.skipped["reason"].tolist() == ["no landmarks"]
    assert info.digest == from_scratch(labels=labels, align="landmarks")


def test_other_features_and_lost_rows_need_replace(labels):
    before = extract_tiny()[0].digest
    with pytest.raises(AadcacheError, match="other features .*weights_digest"):
        extract_tiny(backbone=Tiny(seed=1))
    (ROOT / "9.jpg").unlink()
    with pytest.raises(AadcacheError, match="would drop 1 of the 100 rows.*9.jpg"):
        extract_tiny()
    Path("unmounted").mkdir()
    with pytest.raises(AadcacheError, match="would drop 100 of"):
        extract_tiny(root="unmounted", labels=labels)
    assert aadcache.info().digest == before
    assert len(extract_tiny(replace=True)[0].labels) == 99


def test_damaged_rows_are_computed_again(labels):
    before = extract_tiny()[0]
    with h5py.File(before.path, "r+") as file:
        file["features/embedding"][50] = 0
    after, computed = extract_tiny()
    assert computed > 0 and after.digest == before.digest
    aadcache.info(verify=True)


def test_skipped_images_shift_no_row_and_too_many_fail_the_command(run):
    photo_folder(ROOT, 12)
    whole = features_of(
        aadcache.extract("table", weights="random", name="whole", device="cpu"), "conv"
    )
    (ROOT / "2.jpg").write_bytes(b"")
    (ROOT / "7.jpg").unlink()
    result = run("extract --dataset table --weights random --device cpu", status=1)
    assert "ethnicity Asian (2 of 6)" in result.stderr and "untrained" in result.stdout
    assert np.array_equal(
        features_of(aadcache.info("table"), "conv"), np.delete(whole, [2, 7], axis=0)
    )
    listed = run("info table").stdout
    assert "2.jpg: an empty file" in listed and "7.jpg: file not found" in listed


def test_no_usable_image_is_refused():
    Path("data/utkface").mkdir(parents=True)
    for _ in range(2):
        with pytest.raises(AadcacheError, match="no usable image.*Expected there: UTKFace"):
            extract_tiny("utkface")
        Path("data/utkface/1_0_0_1.jpg").touch()
    assert aadcache.list_caches() == []


def test_columns_under_other_names(labels):
    own = labels.rename(columns={"file": "Photo"}).assign(who="a", fold=["Train", "test"] * 50)
    info, _ = extract_tiny(
        labels=own, path_column="photo", subject_column="who", split_column="fold"
    )
    assert set(info.labels) == {"file", "sha256", "gender", "ethnicity", "subject", "split"}


@needs_cuda
def test_cuda_extraction_matches_the_cpus():
    originals = photo_folder(ROOT, 30)
    for copy in range(1, 80):
        shutil.copytree(ROOT, f"copy{copy}", ignore=lambda *_: ["labels.csv"])
    many = pd.concat(
        [originals.assign(file=f"../../copy{c}/" + originals["file"]) for c in range(1, 80)]
    )
    exact = features_of(aadcache.extract("table", weights="random", device="cpu", name="cpu"))
    for name, options, bound in [
        ("default", {}, 1e-2),
        ("exact", {"precision": "fp32"}, 1e-4),
        ("workers", {"precision": "fp32", "device": "cuda:0,cuda:0"}, 1e-4),
    ]:
        found = features_of(
            aadcache.extract("table", labels=many, weights="random", name=name, **options)
        )
        assert np.abs(found - np.tile(exact, (79, 1))).max() < bound * np.abs(exact).max()


@needs_cuda
def test_a_timm_backbone_extracts_and_predicts_on_cuda():
    photo_folder(ROOT, 40)
    options = {"backbone": "timm:test_vit.r160_in1k", "weights": "random"}
    exact = features_of(aadcache.extract("table", device="cpu", name="cpu", **options))
    for precision in ("bf16", None):
        found = features_of(aadcache.extract("table", precision=precision, replace=True, **options))
        assert np.abs(found - exact).max() < (5e-2 if precision else 1e-2) * np.abs(exact).max()
    id_ = aadcache.fit(attr="ethnicity", cache="table").runs["id"][0]
    kept = predictions_of(id_)
    said = aadcache.predict(id_, [ROOT / file for file in kept["file"]])
    assert np.allclose(said["p_male"], kept["p_male"], atol=1e-3)
