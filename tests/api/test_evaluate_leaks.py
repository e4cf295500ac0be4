"""`evaluate` tests on no row that a run learned from, and on every other row."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, editing_config, people, predictions_of

import aadcache
from aadcache import AadcacheError

OLD, ALL = 200, 320


def fit(features, labels, name="table", **options):
    aadcache.import_features(features, labels=labels, name=name, replace=True)
    return aadcache.fit(cache=name, attr="ethnicity", method="linear", **options).runs["id"][0]


def stored_test_files(run_id):
    predictions = predictions_of(run_id)
    return set(predictions["file"][predictions["split"] == "test"])


def evaluated_rows(runs, features, labels, name="other", dataset="table", **options):
    aadcache.import_features(features, labels=labels, name=name, dataset=dataset, replace=True)
    (comparison,) = aadcache.evaluate(runs, cache=name, **options)._comparisons
    return comparison.rows


def forget_training_rows(run_id):
    """Make it a run as the first release stored it."""
    with editing_config(run_id) as config:
        del config["files"]["trained_on.safetensors"]
    Path("data/runs", run_id, "trained_on.safetensors").unlink()


def test_last_months_model_against_todays_on_the_grown_cache():
    features, labels = people(ALL)
    old = fit(features[:OLD], labels[:OLD], validation=0.2)
    new = fit(features, labels, split_seed=1)
    report = aadcache.evaluate([old, new])
    new_to_old = stored_test_files(old) | set(labels["file"][OLD:])
    expected = new_to_old & stored_test_files(new)
    assert set(report._comparisons[0].rows["file"]) == expected
    assert f"tuned on {ALL - len(expected)} images." in report.render("json")
    assert report.summary["model"].nunique() == 2
    assert len(report.verdicts)


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_nameless_rows_are_known_by_their_features_in_any_order(jitter):
    features, labels = people(ALL)
    nameless = labels.drop(columns="file")
    run_id = fit(features[:OLD], nameless[:OLD])
    rng = np.random.default_rng(0)
    order = rng.permutation(ALL)
    recomputed = features + jitter * rng.standard_normal(features.shape)
    rows = evaluated_rows(run_id, recomputed[order], nameless.iloc[order], name="table")
    original_rows = {order[int(file.removeprefix("row-"))] for file in rows["file"]}
    test_rows = {int(file.removeprefix("row-")) for file in stored_test_files(run_id)}
    assert original_rows == test_rows | set(range(OLD, ALL))


def test_the_same_bytes_under_another_name_take_their_subject_with_them():
    features, labels = people(OLD)
    run_id = fit(features, labels.assign(sha256="sum of " + labels["file"]))
    trained = max(set(labels["file"]) - stored_test_files(run_id))
    features, labels = people(100, seed=1)
    labels["sha256"] = [f"sum of {trained}", *(f"new {row}" for row in range(99))]
    labels["subject"] = labels.index // 4
    assert evaluated_rows(run_id, features, labels)["file"].tolist() == list(labels["file"][4:])


def test_new_images_of_training_subjects_are_left_out_unless_said_to_be_unrelated():
    features, labels = people(OLD)
    labels["subject"] = labels.index // 2
    run_id = fit(features, labels)
    with pytest.raises(AadcacheError, match="Leave out --unrelated"):
        aadcache.evaluate(run_id, unrelated=True)

    features, labels = people(150, seed=1)
    labels["subject"] = labels.index
    expected = set(predictions_of(run_id)["subject"]) | set(map(str, range(100, 150)))
    assert set(evaluated_rows(run_id, features, labels)["subject"]) == expected
    assert "give --unrelated" in aadcache.evaluate(run_id, cache="other").render("json")
    assert len(evaluated_rows(run_id, features, labels, unrelated=True)) == 150


def test_a_group_whose_rows_were_all_trained_on_does_not_vanish():
    features, labels = people(OLD)
    run_id = fit(features, labels)
    trained = labels.index[~labels["file"].isin(stored_test_files(run_id))]
    labels.loc[trained[:20], "ethnicity"] = "Other"
    aadcache.import_features(features, labels=labels, replace=True)
    report = aadcache.evaluate(run_id, require="worst_cell>=10")
    assert report.groups.set_index("group")["rows"]["Other"] == 0
    assert not report.passed
    assert aadcache.evaluate(run_id, require="worst_cell>=10", keep="ethnicity=Asian,White").passed


def test_two_published_data_sets_number_their_subjects_separately():
    features, labels = people(OLD)
    aadcache.import_features(features, labels=labels.assign(subject=labels.index), dataset="morph")
    run_id = aadcache.fit(method="linear", protocol="all").runs["id"][0]
    features, labels = people(100, seed=1)
    labels["subject"] = labels.index
    assert len(evaluated_rows(run_id, features, labels, dataset="utkface")) == 100


@pytest.mark.parametrize(
    ("pattern", "name", "is_same_image"),
    [("{}", "other", False), ("{}", "table", True), ("2017_visit_{}", "other", True)],
)
def test_when_a_file_name_means_the_same_image(pattern, name, is_same_image):
    features, labels = people(OLD)
    stems = pd.Series(map(pattern.format, labels.index))
    run_id = fit(features, labels.assign(file=stems + ".jpg"))
    features, labels = people(OLD, seed=1)
    rows = evaluated_rows(run_id, features, labels.assign(file=stems + ".png"), name=name)
    assert len(rows) == (len(stored_test_files(run_id)) if is_same_image else OLD)


def test_equal_features_in_a_table_of_categories():
    features, labels = people(ALL)
    categories = features[:, :8] > 1
    named = fit(categories, labels)
    assert aadcache.evaluate(named).runs["n_test"][0] == len(stored_test_files(named))

    nameless = fit(categories, labels.drop(columns="file"), name="nameless")
    rows = evaluated_rows(nameless, categories[::-1], labels.drop(columns="file")[::-1])
    original_rows = {f"row-{ALL - 1 - int(file.removeprefix('row-'))}" for file in rows["file"]}
    assert original_rows < stored_test_files(nameless)


def test_a_released_run_whose_cache_is_unchanged():
    shutil.copytree(FIXTURES / "format-1", "data")
    run_id = "1c90458f0d4c"
    figures = ["accuracy", "n_test"]
    assert aadcache.evaluate(run_id).runs[figures].equals(aadcache.report(run_id).runs[figures])


def test_a_released_run_whose_split_would_be_drawn_otherwise_today():
    features, labels = people(ALL)
    run_id = fit(features[:OLD], labels[:OLD], validation=0.2)
    forget_training_rows(run_id)
    with editing_config(run_id) as config:
        config["task"]["split_seed"] += 1
    rows = evaluated_rows(run_id, features, labels)
    assert set(rows["file"]) == stored_test_files(run_id) | set(labels["file"][OLD:])


def test_a_released_run_whose_cache_has_changed():
    features, labels = people(ALL)
    run_id = fit(features[:OLD], labels[:OLD])
    forget_training_rows(run_id)
    shutil.copy("data/cache/table.h5", "backup.h5")
    test_files = stored_test_files(run_id)
    assert set(evaluated_rows(run_id, features, labels, name="table")["file"]) == test_files

    # The names now belong to other rows, some of which the run trained on.
    with pytest.raises(AadcacheError, match="no row here is known to be new"):
        evaluated_rows(run_id, features[::-1], labels[::-1].assign(file=list(labels["file"])))

    Path("backup.h5").rename("data/cache/backup.h5")
    rows = evaluated_rows(run_id, features, labels)
    assert set(rows["file"]) == test_files | set(labels["file"][OLD:])
