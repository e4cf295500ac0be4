"""`slices`, from a fitted run to its outputs."""

import json
import shutil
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
    offered_flags,
    predictions_of,
)
from sklearn.svm import LinearSVC

import aadcache
from aadcache import slices


def with_weak_group(rows=2400, seed=0):
    """In a tenth of the rows, which lie apart from the rest, the features say nothing of gender."""
    rng = np.random.default_rng(seed)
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


def fitted(features, labels, method="linear", attr="none", **flags):
    aadcache.import_features(features, labels=labels)
    return aadcache.fit(attr=attr, method=method, jobs=1, **flags).runs["id"][0]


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


def extract_with_swapped_photos(root, rows, **flags):
    """Each gender has a pattern of its own, but one camera's photos have the other gender's."""
    male, swapped = rows % 2 == 0, rows % 10 < 2
    files = [f"{row}.png" for row in rows]
    for row, file, pattern in zip(rows, files, male ^ swapped, strict=True):
        path = noise_image(Path(root, file), int(pattern), size=(8, 8))
        path.write_bytes(path.read_bytes() + str(row).encode())
    labels = {"file": files, "gender": np.where(male, "male", "female"), "swapped": swapped}
    pd.DataFrame(labels).to_csv(f"{root}/labels.csv", index=False)
    extract_tiny(root=root, **flags)


def test_the_page_shows_only_unchanged_photos_and_only_when_asked(run):
    extract_with_swapped_photos("photos", np.arange(400))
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


@pytest.fixture
def run_on_adults():
    features, labels = with_weak_group(600)
    adult = labels["age"] > 4
    return fitted(features[adult], labels[adult], attr="camera")


def import_new(**columns):
    """A cache of other people, with the infants that `run_on_adults` never saw."""
    features, labels = with_weak_group(seed=1)
    labels = labels.assign(file="new" + labels["file"], **columns)
    aadcache.import_features(features, labels=labels, name="new", replace=True)
    return labels


def rows_used(document):
    (search,) = document["searches"]
    return search["searched_rows"] + search["confirming_rows"]


def test_a_weak_group_in_another_cache_is_found_with_the_figures_of_evaluate(run_on_adults, run):
    labels = import_new()
    assert slices(run_on_adults).slices.empty
    Path("data/cache/table.h5").unlink()
    document = json.loads(run(f"slices {run_on_adults} --cache new --format json").stdout)
    assert (document["cache"], document["tested_on"], rows_used(document)) == ("table", "new", 2400)
    worst = next(one for one in document["slices"] if one["kind"] == "labels")
    assert worst["description"] == "age <= 4"

    import_new(listed=np.where(labels["file"].isin(worst["files"]), "in", "out"))
    groups = aadcache.evaluate(run_on_adults, cache="new", attr="listed").groups
    inside = groups.set_index("group").loc["in"]
    assert (worst["rows"], worst["accuracy"]) == (inside["rows"], pytest.approx(inside["accuracy"]))


@pytest.mark.parametrize("name", ["table", "other"], ids=["a later state", "another cache"])
def test_no_trained_image_or_subject_and_no_copy_is_searched(name):
    features, labels = with_weak_group(4000)
    labels["subject"] = [f"person {row // 2}" for row in range(len(labels))]
    labels["sha256"] = [f"{row:064x}" for row in range(len(labels))]
    early = (labels.index < 1600) & (labels.index % 2 == 0)  # one of each person's two photos
    run_id = fitted(features[early], labels[early])
    trained = set(labels["subject"][early]) - set(predictions_of(run_id)["subject"])

    with_copies = np.r_[0:4000, 3000:4000]
    later = labels.iloc[with_copies].assign(file=[f"renamed{row}.jpg" for row in range(5000)])
    aadcache.import_features(features[with_copies], labels=later, name=name, replace=True)
    document = json.loads(slices(run_id, cache=name, attr="none").render("json"))

    expected = aadcache.evaluate(run_id, cache=name, attr="none").runs["n_test"][0]
    assert rows_used(document) == expected == 4000 - 2 * len(trained)
    assert "1,000 copies" in " ".join(document["searches"][0]["about"])
    assert document["slices"]
    for found in document["slices"]:
        rows = later.set_index("file").loc[found["files"]]
        assert trained.isdisjoint(rows["subject"]) and rows["sha256"].is_unique


def test_the_flags_that_evaluate_asks_for_are_taken(run_on_adults, run):
    labels = import_new()
    expected = slices(run_on_adults, cache="new").slices[["rows", "accuracy"]]
    import_new(gender=labels["gender"].map({"male": "Man", "female": "Woman"}))
    command = f"slices {run_on_adults} --cache new --format json"
    refusal = run(command, status=1).stderr
    assert refusal == run(f"evaluate {run_on_adults} --cache new", status=1).stderr
    command += f" {offered_flags(refusal)[0]}"
    found = pd.DataFrame(json.loads(run(command).stdout)["slices"])
    pd.testing.assert_frame_equal(found[list(expected)], expected)

    flags = "--attr camera --attr age --cut age=20 --recode camera:c= --keep age=5.."
    document = json.loads(run(f"{command} {flags}").stdout)
    assert rows_used(document) == len(labels.query("camera != 'c' and age >= 5"))
    assert "Too many rows were not scored" in document["searches"][0]["warnings"][0]


def test_subjects_that_are_only_numbered_alike_need_unrelated(run):
    features, labels = with_weak_group(600)
    run_id = fitted(features, labels.assign(subject=range(600)))
    import_new(subject=range(2400))
    command = f"slices {run_id} --cache new --attr none"
    assert "give --unrelated" in " ".join(run(command).stdout.split())
    assert rows_used(json.loads(run(f"{command} --unrelated --format json").stdout)) == 2400


def test_a_cut_target_and_a_class_that_the_run_never_saw(run_on_adults):
    labels = import_new(gender=lambda labels: labels["gender"].mask(labels.index < 99, "other"))
    found = slices(run_on_adults, cache="new")
    assert "never trained on gender = other" in found.render("json")
    assert share_of_infants(found.slices["files"][0], labels) > 0.9

    fit = aadcache.fit(cache="table", target="age", cut="age=20", attr="camera", method="linear")
    assert rows_used(json.loads(slices(fit.runs["id"][0], cache="new").render("json"))) == 2400


@pytest.mark.parametrize(
    "flag",
    ["attr age", "keep age=5..", "cut age=9", "recode age:1=2", "map a=b", "unrelated", "method m"],
)
def test_flags_for_another_cache_are_refused_without_one(run_on_adults, run, flag):
    refusal = run(f"slices {run_on_adults} --{flag}", status=1).stderr
    assert f"--{flag.split()[0]} needs --cache" in refusal


def test_the_page_shows_the_photos_of_the_cache_that_was_searched(run):
    extract_with_swapped_photos("photos", np.arange(100))
    run_id = aadcache.fit(attr="none", method="linear", jobs=1).runs["id"][0]
    extract_with_swapped_photos("later", np.arange(100, 400), name="new")
    shutil.rmtree("photos")
    command = f"slices {run_id} --cache new --attr none --format html --faces"
    assert run(command).stdout.count("data:image/jpeg") > 5
    import_new()
    assert "'new' was imported" in run(command, status=1).stderr


def test_a_pipeline_slices_another_cache_with_a_method_of_your_own(run_on_adults, run):
    import_new()
    Path("mine.py").write_text("import aadcache\n\nclass Mine(aadcache.Aad):\n    pass\n")
    fit = '[[fit]]\ncache = "table"\nattr = "camera"\nmethod = "mine.py:Mine"\nepochs = 1\n'
    Path("p.toml").write_text(f'{fit}[slices]\nkeep = "camera=a,b"\noutput = "s.json"\n')
    assert "p.toml: --keep needs --cache" in run("run p.toml", status=1).stderr
    Path("p.toml").write_text(Path("p.toml").read_text() + 'cache = "new"\n')
    run("run p.toml")
    document = json.loads(Path("s.json").read_text())

    command = f"slices {document['run']} --cache new --keep camera=a,b --format json"
    assert "--method" in run(command, status=1).stderr
    assert json.loads(run(f"{command} --method mine.py:Mine").stdout) == document
