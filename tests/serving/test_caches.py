"""`predict` on a cache's rows, and the labels that it keeps."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import Tiny, extract_tiny, people, photo_folder

import aadcache
from aadcache import AadcacheError

FEATURES, LABELS = people(600)
FRAME = pd.DataFrame(FEATURES).add_prefix("f")
HASHED = LABELS.assign(sha256=[f"{row:064x}" for row in range(600)])
OURS = ["file", "prediction", "p_female", "p_male", "reason"]


@pytest.fixture
def run_id():
    aadcache.import_features(FRAME[:300], labels=HASHED[:300])
    return aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]


def test_a_caches_rows_give_the_figures_of_evaluate(run_id, run):
    aadcache.import_features(FRAME.iloc[300:, ::-1], labels=LABELS[300:], name="new")
    result = run(f"predict {run_id} --cache new")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert list(table) == [*OURS, "gender", "ethnicity", "age"]
    assert table[list(LABELS)].values.tolist() == LABELS[300:].values.tolist()
    assert np.allclose(table["p_male"], aadcache.predict(run_id, FRAME[300:])["p_male"])
    audited = aadcache.audit(table, truth="gender", attr="ethnicity").groups["accuracy"]
    assert audited.tolist() == aadcache.evaluate(run_id, cache="new").groups["accuracy"].tolist()
    assert "trained or tuned on" not in result.stderr


def test_training_rows_are_predicted_with_a_warning(run_id, run):
    result = run(f"predict {run_id} --cache table --output rows.csv")
    trained = aadcache.report(run_id).runs["n_train"][0]
    assert f"{trained} of 300 rows have the image" in result.stderr
    assert pd.read_csv("rows.csv")["prediction"].count() == 300


@pytest.mark.parametrize(
    "other",
    [FEATURES[:, :8], FEATURES * 50, FEATURES[::-1], FRAME.add_prefix("other_")],
    ids=["width", "range", "same images", "column names"],
)
def test_other_features_are_refused_as_in_evaluate(run_id, run, other):
    aadcache.import_features(other, labels=HASHED, name="new")
    commands = [f"{name} {run_id} --cache new" for name in ("evaluate", "predict", "slices")]
    (refusal,) = {run(command, status=1).stderr for command in commands}
    assert "The cache 'new'" in refusal


def test_it_takes_inputs_or_a_cache_and_no_flag_without_a_use(run_id, run):
    np.save("x.npy", FEATURES)
    for flags in ("", "x.npy --cache table"):
        assert "Give either inputs" in run(f"predict {run_id} {flags}", status=1).stderr
    for name in ("weights", "align", "detector", "key"):
        with pytest.raises(AadcacheError, match=f"--{name} has no use with --cache"):
            aadcache.predict(run_id, cache="table", **{name: "x"})


def test_a_cache_and_its_table_give_the_same_rows_with_labels_and_reasons():
    labels = photo_folder(Path("data/table"), 40)
    labels = labels.assign(subject=labels["file"], prediction="a", prediction_original="b")
    labels.assign(Reason="c").to_csv("data/table/labels.csv", index=False)
    Path("data/table/3.jpg").write_text("not an image")
    extract_tiny()
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]

    cached = aadcache.predict(id_, cache="table")
    skipped = cached.iloc[-1]
    assert (skipped["file"], skipped["gender"]) == ("3.jpg", "female")
    assert skipped["reason"] and skipped[["prediction", "p_male"]].isna().all()
    clashing = ["prediction_original_original", "prediction_original", "Reason_original"]
    assert cached[clashing].drop_duplicates().values.tolist() == [["a", "b", "c"]]

    listed = aadcache.predict(id_, ["data/table/labels.csv", "data/table/0.jpg"], weights=Tiny())
    assert set(listed.iloc[-1].drop(OURS)) == {""}  # an image on its own has no labels
    expected = cached.set_index("file").loc[labels["file"]].drop(columns="sha256").reset_index()
    pd.testing.assert_frame_equal(
        listed[:-1], expected, check_like=True, check_dtype=False, atol=1e-4
    )
