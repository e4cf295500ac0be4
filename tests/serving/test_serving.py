import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from export_reader import prepare
from helpers import (
    FIXTURES,
    LANDMARKS,
    Tiny,
    editing_config,
    extract_tiny,
    people,
    photo_folder,
    predictions_of,
)

import aadcache
from aadcache import AadcacheError


def session(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def lightcnn_v1_weights():
    """Seeded, and scaled so that activations neither fade nor blow up."""
    shapes = json.loads((FIXTURES / "lightcnn29-tensors.json").read_text())["v1"]
    rng, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        if not name.startswith("fc2."):
            scale = 0.05 if len(shape) == 1 else np.sqrt(0.6 / np.prod(shape[1:]))
            weights[name] = torch.tensor(scale * rng.standard_normal(shape), dtype=torch.float32)
    return weights


def test_a_copied_run_predicts_and_exports_without_its_cache(run):
    photo_folder(Path("photos"), 24)
    torch.save(lightcnn_v1_weights(), "weights.pth")
    run("extract --dataset table --labels photos/labels.csv --weights weights.pth --device cpu")
    id_ = aadcache.fit(attr="ethnicity", lr=0.01).runs["id"][0]
    kept = predictions_of(id_)[::-1]
    shutil.move(f"data/runs/{id_}", "copied")
    shutil.rmtree("data")

    files = ["photos/" + file for file in kept["file"]]
    Path("bad.jpg").write_text("<html>")
    table = pd.read_csv(io.StringIO(run(f"predict copied bad.jpg {' '.join(files)}").stdout))
    assert list(table) == ["file", "prediction", "p_female", "p_male", "reason"]
    assert table["file"].tolist() == ["bad.jpg", *files]
    assert table["reason"][0] == "an HTML page" and table.iloc[0, 1:4].isna().all()
    assert np.allclose(table["p_male"][1:], kept["p_male"], atol=1e-4)
    assert (
        "not the backbone weights" in run("predict copied photos --weights random", status=1).stderr
    )

    run("export copied --output model.onnx")
    model = session("model.onnx")
    metadata = model.get_modelmeta().custom_metadata_map
    steps = json.loads(metadata["preprocessing"])["steps"]
    pixels = np.concatenate([prepare(file, steps, landmarks=None) for file in files])
    for count in (1, len(files)):
        scores, _ = model.run(None, {"pixels": pixels[:count]})
        assert np.allclose(scores, kept[["p_female", "p_male"]][:count], atol=1e-4)
    assert json.loads(metadata["classes"]) == ["female", "male"]
    assert json.loads(metadata["preprocessing"])["size"] == 128
    assert str(Path(aadcache.__file__).parent).encode() not in Path("model.onnx").read_bytes()

    # As if an upgrade had changed the backbone's preprocessing.
    shutil.copytree("copied", f"data/runs/{id_}")
    with editing_config(id_) as config:
        config["cache"]["recipe"]["preprocessing"]["mean"] = [0.5]
    for line in (f"predict {id_} photos", f"export {id_} --output other.onnx"):
        assert "was made with preprocessing" in run(line, status=1).stderr


def test_predict_repeats_the_alignment_of_a_users_own_module():
    labels = photo_folder(Path("data/table"), 40)
    labels[list(LANDMARKS)] = [10, 15, 30, 15, 20, 35] + np.random.default_rng(0).normal(
        size=(40, 6)
    )
    labels.to_csv("data/table/labels.csv", index=False)
    extract_tiny(align="landmarks")
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    kept = predictions_of(id_)
    table = aadcache.predict(id_, "data/table/labels.csv", weights=Tiny()).set_index("file")
    assert np.allclose(table["p_male"][kept["file"]], kept["p_male"], atol=1e-5)
    with pytest.raises(AadcacheError, match="landmarks"):
        aadcache.predict(id_, "data/table", weights=Tiny())


@pytest.mark.parametrize("method", ["aad", "db", "leace", "auto"])
def test_heads_export_and_predict_from_raw_features(cache, method):
    id_ = aadcache.fit(method=method).runs["id"][0]
    kept = predictions_of(id_)
    features = people(600)[0][kept["file"].str.removesuffix(".jpg").astype(int)]
    np.save("x.npy", features)
    assert np.allclose(aadcache.predict(id_[:5], "x.npy")["p_male"], kept["p_male"], atol=1e-6)
    scores, _ = session(aadcache.export(id_, "head.onnx", head_only=True)).run(
        None, {"features": features}
    )
    assert np.allclose(scores[:, 1], kept["p_male"], atol=1e-4)
    with pytest.raises(AadcacheError, match="takes 16 features"):
        aadcache.predict(id_, features[:, :5])
    with pytest.raises(AadcacheError, match="--head-only"):
        aadcache.export(id_, "whole.onnx")


def test_a_table_of_images_needs_no_usable_subjects_or_split():
    labels = photo_folder(Path("data/table"), 40)
    extract_tiny()
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    labels.assign(subject="unknown", split="spring").to_csv("data/table/new.csv", index=False)
    assert aadcache.predict(id_, "data/table/new.csv", weights=Tiny())["prediction"].notna().all()


def test_a_run_of_another_extraction_revision_takes_no_images():
    photo_folder(Path("data/table"), 40)
    extract_tiny()
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    with editing_config(id_) as config:
        today = config["cache"]["recipe"]["revision"]
        config["cache"]["recipe"]["revision"] = today - 1
    message = f"revision {today - 1}, and .* revision {today}"
    with pytest.raises(AadcacheError, match=message):
        aadcache.predict(id_, "data/table", weights=Tiny())
    with pytest.raises(AadcacheError, match=message):
        aadcache.export(id_, "model.onnx", weights=Tiny())


class Branching(Tiny):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def test_a_module_that_cannot_be_traced_is_refused_with_a_way_round():
    photo_folder(Path("data/table"), 40)
    extract_tiny(backbone=Branching())
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    with pytest.raises(AadcacheError, match=r"cannot export.*--head-only"):
        aadcache.export(id_, "model.onnx", weights=Branching())
    assert not Path("model.onnx").exists()
