"""`predict` on features: their names, their range, and the flags that do not apply."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import editing_config, people

import aadcache
from aadcache import AadcacheError

FEATURES, LABELS = people(600, 64)
FAR = "far from the training data"
EMBEDDINGS = FEATURES + np.random.default_rng(1).normal(0, 2, 64).astype(np.float32)
FRAME = pd.DataFrame(FEATURES).add_prefix("f")


def trained_on(features, labels=LABELS, **options):
    aadcache.import_features(features, labels=labels)
    return aadcache.fit(attr="ethnicity", method="linear", **options).runs["id"][0]


def foreign(features):
    order = np.random.default_rng(0).permutation(features.shape[1])
    return {
        "shuffled": features[:, order],
        "normalised": features / np.linalg.norm(features, axis=1, keepdims=True),
        "scaled": features * 10,
        "failed": np.full_like(features, -999),
    }


@pytest.mark.parametrize("standardize", [True, False])
def test_foreign_features_are_marked_and_end_in_failure(run, standardize):
    id_ = trained_on(EMBEDDINGS, standardize=standardize)
    for features in foreign(EMBEDDINGS).values():
        np.save("x.npy", features)
        result = run(f"predict {id_} x.npy", status=1)
        assert (pd.read_csv(io.StringIO(result.stdout))["reason"] == FAR).mean() > 0.95
        assert "same backbone" in result.stderr

    np.save("x.npy", np.r_[EMBEDDINGS, EMBEDDINGS[:1] * 10])
    table = pd.read_csv(io.StringIO(run(f"predict {id_} x.npy").stdout))
    assert np.flatnonzero(table["reason"] == FAR).tolist() == [600]


def test_a_run_without_a_measured_range_is_judged_by_its_mean_and_scale(run):
    id_ = trained_on(EMBEDDINGS)
    with editing_config(id_) as config:
        del config["training_range"]

    def share_far(features, status):
        np.save("x.npy", features)
        table = pd.read_csv(io.StringIO(run(f"predict {id_} x.npy", status).stdout))
        return (table["reason"] == FAR).mean()

    assert share_far(EMBEDDINGS, status=0) == 0
    for features in foreign(EMBEDDINGS).values():
        assert share_far(features, status=1) > 0.9


def test_labels_stay_text_in_the_csv(run):
    labels = LABELS.assign(gender=LABELS["gender"].map({"male": "=1+1", "female": "-2"}))
    id_ = trained_on(FEATURES, labels)
    np.save("x.npy", FEATURES)
    table = pd.read_csv(io.StringIO(run(f"predict {id_} x.npy").stdout), dtype=str)
    assert set(table["prediction"]) == {"'=1+1", "-2"}
    assert set(aadcache.predict(id_, FEATURES)["prediction"]) == {"=1+1", "-2"}


def test_columns_are_matched_by_name_and_rows_keep_their_names():
    FRAME.to_parquet("train.parquet")
    id_ = trained_on("train.parquet")
    expected = aadcache.predict(id_, FEATURES)["p_male"]
    backwards = FRAME.iloc[:, ::-1]
    backwards.assign(file=LABELS["file"]).to_parquet("column.parquet")
    backwards.set_index(LABELS["file"].rename("image")).to_parquet("index.parquet")
    for source in ("column.parquet", "index.parquet", backwards.assign(file=LABELS["file"])):
        table = aadcache.predict(id_, source)
        assert np.array_equal(table["p_male"], expected)
        assert table["file"].tolist() == LABELS["file"].tolist()

    with pytest.raises(AadcacheError, match=r"Missing: f3\. Not trained on: f64\."):
        aadcache.predict(id_, FRAME.rename(columns={"f3": "f64"}))
    with pytest.raises(AadcacheError, match="Not trained on: age"):
        aadcache.predict(id_, FRAME.assign(age=3))
    assert np.array_equal(aadcache.predict(id_, FRAME.assign(age=3), key="f")["p_male"], expected)


def test_a_run_without_names_refuses_shuffled_columns_and_idle_flags(run):
    id_ = trained_on(FEATURES)
    assert aadcache.predict(id_, FRAME).equals(aadcache.predict(id_, FEATURES))
    with pytest.raises(AadcacheError, match="out of numeric order"):
        aadcache.predict(id_, FRAME.iloc[:, ::-1])

    np.save("x.npy", FEATURES)
    for line, cause in [
        (f"predict {id_} x.npy --key x", "nothing for --key"),
        (f"predict {id_} x.npy --weights random", "--weights has no use"),
        (f"predict {id_} x.npy --detector d.onnx", "--detector has no use"),
        (f"predict {id_} x.npy --align none", "--align has no use"),
        (f"predict {id_} x.npy --device tpu", "Unknown device"),
        (f"predict {id_} x.npy --device cpu,cpu", "one device"),
        (f"predict {id_} x.npy --jobs 0", "--jobs"),
        (f"predict {id_} x.npy --output p.xlsx", "as a .xlsx file"),
        (f"export {id_} --head-only --output m.pt", "as a .pt file"),
        (f"export {id_} --head-only --output m.onnx --weights random", "--weights has no use"),
    ]:
        assert cause in run(line, status=1).stderr
