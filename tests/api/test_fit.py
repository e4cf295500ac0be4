import os
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    built_in_methods,
    config_of,
    imports_torch,
    needs_cuda,
    people,
    predictions_of,
    runs_of,
)

import aadcache


def test_json_agrees_with_the_stored_predictions(cache, run):
    fitted = run("fit --attr ethnicity --lambda 6 --device cpu")
    assert (
        fitted.stderr.splitlines()[0]
        == "Cache utkface, layer embedding, split by image, device cpu"
    )
    (record,) = runs_of(run("report --format json"))
    rows = predictions_of(record["id"])
    assert list(rows) == [
        "file",
        "split",
        "truth",
        "prediction",
        "p_female",
        "p_male",
        "ethnicity",
        "age",
        "age.value",
    ]
    right = 100.0 * (rows["truth"] == rows["prediction"])
    groups = right.groupby(rows["ethnicity"]).mean()
    assert record["groups"] == pytest.approx(groups.to_dict())
    assert record["accuracy"] == pytest.approx(right.mean())
    assert record["dob"] == pytest.approx(groups.std(ddof=0))
    assert record["worst_cell"] == pytest.approx(
        right.groupby([rows["ethnicity"], rows["truth"]]).mean().min()
    )
    described = [
        record[key] for key in ("cache", "method", "target", "attrs", "lambda", "seed", "n_test")
    ]
    assert described == ["utkface", "aad", "gender", ["ethnicity"], 6, 0, len(rows)]
    assert f"{record['accuracy']:.2f}" in fitted.stdout


def test_a_repeated_fit_and_a_report_need_no_torch(cache):
    aadcache.fit(epochs=1, method=["aad", "traditional"], seeds=2)
    assert not imports_torch("fit", "--epochs", "1", "--lambda", "2", "--jobs", "1")
    assert not imports_torch("report")
    assert len(aadcache.list_runs()) == 4


def test_the_result_depends_on_neither_jobs_nor_the_rest_of_the_sweep(cache):
    def hashes(**options):
        return config_of(aadcache.fit(epochs=2, force=True, device="cpu", **options).runs["id"][0])[
            "files"
        ]

    assert hashes() == hashes(jobs=1) == hashes(seeds=3) == hashes(seeds=5, jobs=1)


def test_test_rows_never_touch_the_model():
    features, labels = people()
    labels["split"] = np.where(np.arange(400) < 300, "train", "test")

    def models():
        aadcache.import_features(features, labels=labels, replace=True)
        runs = aadcache.fit(
            attr="ethnicity", method=["aad", "auto", "leace"], lambda_=[1, 6], epochs=1
        ).runs
        return [
            (config_of(r.id)["files"]["model.safetensors"], r.put_forward)
            for r in runs.itertuples()
        ]

    before = models()
    features[300:] *= -5
    labels.loc[300:, "gender"] = labels["gender"][300:].to_numpy()[::-1]
    assert models() == before


def test_a_sweep_makes_no_duplicates_and_chooses_on_validation_rows(cache):
    report = aadcache.fit(method=["aad", "linear"], lambda_=[0.01, 6], seeds=2, lr=0.01, epochs=4)
    assert report.runs["method"].tolist() == ["aad"] * 4 + ["linear"]
    assert set(report.runs["validation"]) == {0.15}
    rivals = report.summary.query("attribute == 'ethnicity' and model != 'linear'")
    assert rivals.sort_values("validation_worst_cell")["put_forward"].tolist() == [False, True]


def test_a_diverging_run_fails_alone(cache, run):
    result = run("fit --lr 0.001,1e9 --epochs 2", status=1)
    assert "--lr 1000000000" in result.stderr and "NaN" in result.stderr
    assert aadcache.list_runs()["lr"].tolist() == [0.001]


def test_several_targets_and_attributes(cache):
    report = aadcache.fit(target=["gender", "age"], attr="ethnicity", epochs=1)
    assert report.runs["target"].tolist() == ["gender", "age"]
    assert {"age.truth", "age.prediction", "age.p_young"} <= set(
        predictions_of(report.runs["id"][0])
    )
    both = aadcache.fit(attr=["ethnicity", "age"], epochs=1).runs["groups"][0]
    assert list(both) == ["Asian / young", "Asian / old", "White / young", "White / old"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--attr. The labels are: gender, ethnicity, age"),
        ("--attr race", "Unknown column 'race'. Choose from: gender, ethnicity, age"),
        ("--attr ethnicity --method magic", "Choose from: aad, traditional"),
        ("--attr ethnicity --keep ethnicity=Martian", "Choose from: Asian, White"),
        ("--attr gender", "both the target and the attribute"),
        ("--attr ethnicity --keep ethnicity=White", "only one group"),
        ("--attr ethnicity --keep gender=male", "only one class"),
        ("--attr age", "--cut age="),
        ("--attr same --skew 0.9", "has too few training rows"),
        ("--attr ethnicity --layer conv", "Choose from: embedding"),
        ("--attr ethnicity --lambda nan", "finite numbers"),
        ("--attr ethnicity --lambda 0", "positive number"),
        ("--attr ethnicity --seeds 0", "at least 1"),
        ("--attr ethnicity --seeds 99999999", "limit"),
        ("--attr ethnicity --validation 1", "--validation"),
        ("--attr ethnicity --protocol paper", "for MORPH and UTKFace"),
        ("--attr ethnicity --device cuda:99", "no such GPU"),
        ("--attr many", "the limit is 200"),
        ("--attr ethnicity --method auto,dfr --sampling cells", "no effect on auto, dfr"),
        ("--attr ethnicity --method linear --lambda 6", "--lambda has no effect on linear"),
        ("--attr ethnicity --method leace --epochs 10", "--epochs has no effect on leace"),
        ("--attr ethnicity --jobs 2 --scheduler tcp://127.0.0.1:1", "--jobs cannot be used"),
    ],
)
def test_mistakes_are_refused_with_the_fix(flags, message, run):
    features, labels = people()
    aadcache.import_features(
        features, labels=labels.assign(same=labels["gender"], many=labels["file"])
    )
    assert message in run(f"fit {flags}", status=1).stderr
    assert not Path("data/runs").exists()


@pytest.mark.parametrize("flags", ["--split-seed 3", "--splits 2", "--validation 0.2"])
def test_flags_that_a_given_split_leaves_no_room_for_are_refused(flags, run):
    features, labels = people()
    labels["split"] = np.resize(["train", "train", "val", "test"], 400)
    aadcache.import_features(features, labels=labels)
    assert "brings its own" in run(f"fit --attr ethnicity {flags}", status=1).stderr


def test_numpy_numbers_are_settings_like_any_other_and_a_list_is_not_one(cache):
    plain = aadcache.fit(epochs=1, lambda_=2, split_seed=1).runs["id"]
    same = aadcache.fit(epochs=np.int64(1), lambda_=np.int32(2), split_seed=np.int64(1))
    assert same.runs["id"].equals(plain)
    with pytest.raises(aadcache.AadcacheError, match="epochs takes one value"):
        aadcache.fit(epochs=[1, 2])
    with pytest.raises(aadcache.AadcacheError, match="--epochs takes one whole number"):
        aadcache.fit(epochs=1.5)


def test_a_target_written_as_na_is_missing_and_a_group_so_called_is_not():
    features, labels = people()
    labels.loc[:39, "gender"] = ["NA", "nan"] * 20
    aadcache.import_features(features, labels=labels.replace("Asian", "NA"))
    report = aadcache.fit(attr="ethnicity", epochs=1)
    assert set(report.cells["class"]) == {"female", "male"}
    assert set(report.cells["group"]) == {"NA", "White"}
    assert "40 with no gender" in " ".join(report.render().split())


def test_with_several_caches_fit_asks_which(cache, run, monkeypatch):
    features, labels = people()
    aadcache.import_features(features, labels=labels, name="other")
    assert "other, utkface. Choose with --cache" in run("fit", status=1).stderr
    monkeypatch.setitem(os.environ, "AADCACHE_CACHE", "utkface")
    assert "Cache utkface" in run("fit --epochs 1").stderr


@needs_cuda
def test_cuda_repeats_itself_and_agrees_with_the_cpu(cache):
    def scores(device):
        ids = aadcache.fit(
            method=built_in_methods(), seeds=2, epochs=3, device=device, force=True
        ).runs["id"]
        return np.array([predictions_of(id_)["p_male"] for id_ in ids])

    first = scores("cuda")
    assert np.array_equal(first, scores("cuda"))
    assert np.allclose(first, scores("cpu"), atol=2e-3)
    assert np.allclose(first, scores("cuda:0,cuda:0"), atol=2e-3)
