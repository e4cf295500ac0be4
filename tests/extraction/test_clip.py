"""`--backbone clip:NAME` gives open_clip's own embedding, wherever a backbone is used."""

from pathlib import Path

import numpy as np
import onnxruntime
import open_clip
import pytest
import torch
from helpers import features_of, photo_folder
from PIL import Image
from tiny_clip import tiny_clip

import aadcache

WORDS = {"White": "a cat", "Asian": "a dog"}


@pytest.fixture
def model(tmp_path):
    photo_folder(Path("photos"), 40)
    return tiny_clip(tmp_path / "model")


def extract(backbone, **options):
    return aadcache.extract("table", root="photos", backbone=backbone, device="cpu", **options)


def test_the_features_are_open_clips_projected_embeddings(model):
    features = features_of(extract(f"clip:{model}"))
    network, _, transform = open_clip.create_model_and_transforms(model)
    images = torch.stack([transform(Image.open(f"photos/{row}.jpg")) for row in range(40)])
    with torch.no_grad():
        expected = network.eval().encode_image(images).numpy()
    np.testing.assert_allclose(features, expected, atol=1e-4)


def test_a_run_predicts_on_images_and_is_exported_with_its_image_tower(model):
    extract("clip:local-dir:model")
    run_id = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    assert len(aadcache.predict(run_id, "photos")) == 40
    aadcache.export(run_id, output="model.onnx")
    assert onnxruntime.InferenceSession("model.onnx").get_inputs()[0].shape[1:] == [3, 32, 32]


def test_a_file_of_weights_replaces_the_published_ones(model, tmp_path):
    other = tiny_clip(tmp_path / "other", seed=1)
    given = extract(f"clip:{model}", weights="other/open_clip_model.safetensors", name="given")
    assert np.array_equal(features_of(given), features_of(extract(f"clip:{other}")))


def test_a_model_without_weights_is_refused_and_not_left_untrained(model):
    Path("model/open_clip_model.safetensors").unlink()
    with pytest.raises(aadcache.AadcacheError, match="could not load"):
        extract(f"clip:{model}")
    with pytest.raises(aadcache.AadcacheError, match=r"Name the weights.*RN50: openai"):
        extract("clip:RN50")


def test_the_caches_own_model_reads_the_words(model, tmp_path):
    extract(f"clip:{model}")
    fit = {"attr": "ethnicity", "method": "linear", "labelled": 0}
    # Two groups with the same words show that the text tower was reached.
    with pytest.raises(aadcache.AadcacheError, match="leave the group White empty"):
        aadcache.fit(**fit, describe={"White": "a cat", "Asian": "a cat"})
    with pytest.raises(aadcache.AadcacheError, match="Leave --text-model out"):
        aadcache.fit(**fit, describe=WORDS, text_model="hf-hub:other/model")
    tiny_clip(tmp_path / "model", seed=1)
    with pytest.raises(aadcache.AadcacheError, match="other weights made the cache"):
        aadcache.fit(**fit, describe=WORDS)
