"""`slices`, from a fitted run to its outputs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    FORMATS,
    SHARED,
    choices,
    extract_tiny,
    imports_torch,
    needs_shared,
    noise_image,
    predictions_of,
)
from sklearn.svm import LinearSVC

import aadcache
from aadcache import slices


def with_weak_group(rows=2400):
    """In a tenth of the rows, which lie apart from the rest, the features say nothing of gender."""
    rng = np.random.default_rng(0)
    male, age = rng.random(rows) < 0.5, rng.integers(1, 41, rows)
    infant = age <= 4
    features = rng.standard_normal((rows, 12)).astype(np.float32)
    features[:, 0] += np.where(infant, 0, np.where(male, 2, -2))
    features[:, 1:4] += 4 * infant[:, None]
    labels = {
        "file": [f"{row}.jpg" for row in range(rows)],
        "gender": np.where(male, "male", "female"),
        "age": age,
        "camera": rng.choice(["a", "b", "c"], rows),
    }
    return features, pd.DataFrame(labels)


def fitted(features, labels, method="linear", **flags):
    aadcache.import_features(features, labels=labels)
    return aadcache.fit(attr="none", method=method, jobs=1, **flags).runs["id"][0]


def share_of_infants(files, labels):
    return (labels.set_index("file").loc[files, "age"] <= 4).mean()


def test_a_weak_group_is_named_by_its_labels_and_counted_on_its_files():
    features, labels = with_weak_group()
    run_id = fitted(features, labels, validation=0.2)
    document = json.loads(slices(run_id).render("json"))

    (found,) = document["slices"]
    assert found["description"] == "age <= 4"
    rows = predictions_of(run_id).set_index("file").loc[found["files"]]
    assert set(rows["split"]) == {"test"}
    assert found["rows"] == len(rows)
    assert found["accuracy"] == pytest.approx(100 * (rows["truth"] == rows["prediction"]).mean())
    assert found["low"] < 50 < found["high"] < found["others_accuracy"]


@pytest.mark.parametrize("method", ["linear", LinearSVC()], ids=["built in", "no probabilities"])
def test_a_weak_group_without_a_label_is_found_in_the_features(method):
    features, labels = with_weak_group(4000)
    found = slices(fitted(features, labels.drop(columns="age"), method)).slices
    assert found["kind"][0] == "region"
    assert share_of_infants(found["files"][0], labels) > 0.95


def test_each_face_of_a_photo_keeps_its_own_labels():
    features, labels = with_weak_group()
    labels["file"] = [f"{row // 2}.jpg" for row in range(len(labels))]
    found = slices(fitted(features, labels)).slices
    assert found.query("kind == 'labels'")["description"].tolist() == ["age <= 4"]


def test_every_format_replaces_its_own_output_and_keeps_labels_as_text():
    features, labels = with_weak_group()
    labels["=age"] = np.where(labels.pop("age") <= 4, "<script>", "older")
    found = slices(fitted(features, labels))
    assert set(choices(lambda: found.render("?"))) == set(FORMATS)
    for suffix in FORMATS.values():
        found.save(f"slices{suffix}")
        found.save(f"slices{suffix}")
    assert "&lt;script&gt;" in Path("slices.html").read_text()
    assert pd.read_csv("slices.csv")["description"].tolist() == ["'=age = <script>"]

    labels.to_csv("labels.csv")
    with pytest.raises(aadcache.AadcacheError, match="left alone"):
        found.save("labels.csv")


def test_too_few_rows_give_no_slices_and_say_so():
    found = slices(fitted(*with_weak_group(30)))
    assert found.slices.empty
    assert "No slice was confirmed" in found.render()
    assert json.loads(found.render("json"))["slices"] == []


def test_a_changed_or_missing_cache_and_missing_photos_are_refused():
    features, labels = with_weak_group(100)
    run_id = fitted(features, labels)
    with pytest.raises(aadcache.AadcacheError, match="imported, so it has no images"):
        slices(run_id, faces=True)
    aadcache.import_features(features + 1, labels=labels, replace=True)
    with pytest.raises(aadcache.AadcacheError, match="has changed"):
        slices(run_id)
    Path("data/cache/table.h5").unlink()
    with pytest.raises(aadcache.AadcacheError, match="is gone"):
        slices(run_id)


def test_slices_are_found_without_pytorch():
    assert not imports_torch("slices", fitted(*with_weak_group()))


def test_the_page_shows_only_unchanged_photos_and_only_when_asked(run):
    # Each gender has a pattern of its own, but one camera's photos have the other gender's.
    rows = np.arange(400)
    male, swapped = rows % 2 == 0, rows % 10 < 2
    files = [f"{row}.png" for row in rows]
    for row, file in enumerate(files):
        path = noise_image(Path("photos", file), int(male[row] ^ swapped[row]), size=(8, 8))
        path.write_bytes(path.read_bytes() + str(row).encode())
    labels = {"file": files, "gender": np.where(male, "male", "female"), "swapped": swapped}
    pd.DataFrame(labels).to_csv("photos/labels.csv", index=False)
    extract_tiny(root="photos")
    run_id = aadcache.fit(attr="none", method="linear", jobs=1).runs["id"][0]

    def photos_on_page(flags=""):
        return run(f"slices {run_id} --format html {flags}").stdout.count("data:image/jpeg")

    shown = photos_on_page("--faces")
    assert shown > 5
    assert photos_on_page() == 0
    noise_image(Path("photos", slices(run_id).slices["files"][0][0]), seed=9)
    assert photos_on_page("--faces") == shown - 1
    with pytest.raises(aadcache.AadcacheError, match="needs --format html"):
        slices(run_id, faces=True).render("json")


@needs_shared
@pytest.mark.parametrize(
    ("name", "target", "hidden"),
    [
        ("utkface", "gender", "age <= 4"),
        ("celeba", "Blond_Hair", "Blond_Hair == 'yes' and gender == 'male'"),
    ],
)
def test_infants_and_blond_men_are_found_without_their_columns(name, target, hidden):
    labels = pd.read_csv(SHARED / "features" / f"{name}-labels.csv")
    known = labels.filter(["file", "subject", "split", "sha256", target])
    run_id = fitted(SHARED / "features" / f"{name}-clip.npy", known, target=target)
    worst = slices(run_id).slices["files"][0]
    assert np.isin(worst, labels.query(hidden)["file"]).mean() > 0.8


def test_each_target_is_searched():
    features, labels = with_weak_group()
    labels["easy"] = np.where(features[:, 8] > 0, "yes", "no")
    found = slices(fitted(features, labels, target=["easy", "gender"]))
    worst = found.slices.iloc[0]
    assert (worst["target"], worst["description"]) == ("gender", "age <= 4 (predicting gender)")
    searches = json.loads(found.render("json"))["searches"]
    assert [search["target"] for search in searches] == ["easy", "gender"]
    assert "Predicting easy" in repr(found) and "Predicting gender" in repr(found)
    for name in ["slices.txt", "slices.md", "slices.json"] * 2:  # each replaces its own output
        found.save(name)
