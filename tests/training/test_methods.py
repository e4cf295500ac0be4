"""The contract that every method meets, and what each does about skew and scarce labels."""

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, built_in_methods, needs_shared, people, predictions_of

import aadcache

METHODS = built_in_methods()
WITHOUT_EPOCHS = {"linear", "dfr", "leace", "jtt", "auto"}
QUICK = {"lr": 0.005, "epochs": 6, "set": "recipe=paper"}
AS_PUBLISHED = {"set": "recipe=paper"}
SKEWED = people(3000, width=32, rare=0.04)


def trained(name, features, labels, labelled=None, **parameters):
    """Only the first `labelled` rows have the attribute."""
    attr = labels["ethnicity"].iloc[:labelled].reindex(labels.index)
    model = aadcache.AADClassifier(method=name, device="cpu", **parameters)
    return model.fit(features, labels["gender"], sensitive_features=attr)


def cells(model, rows=None):
    features, labels = rows or people(4000, model.n_features_in_, seed=9)
    correct = model.predict(features) == labels["gender"]
    return correct.groupby([labels["gender"], labels["ethnicity"]]).mean()


def quick_fit(name, **flags):
    """With the settings of `QUICK`, for a method that has them."""
    return aadcache.fit(
        method=name, device="cpu", **flags, **({} if name in WITHOUT_EPOCHS else QUICK)
    )


@pytest.mark.parametrize("name", METHODS)
def test_a_method_learns_repeats_itself_and_survives_storage(name):
    features, labels = people(2400)
    features[:, 15] = 0.1  # a constant column
    sides = np.where(np.arange(2400) < 400, "train", "test")
    aadcache.import_features(features, labels=labels.assign(split=sides))
    ((id_, accuracy),) = quick_fit(name, attr="ethnicity").runs[["id", "accuracy"]].values
    first = predictions_of(id_)
    assert accuracy > 85 and np.allclose(first["p_male"] + first["p_female"], 1)

    quick_fit(name, attr="ethnicity", force=True)
    assert predictions_of(id_).equals(first)
    loaded = aadcache.predict(id_, features[400:])
    assert [float(f"{p:.7g}") for p in loaded["p_male"]] == pytest.approx(
        first["p_male"].tolist(), rel=1e-12
    )
    assert loaded["prediction"].tolist() == first["prediction"].tolist()


@pytest.mark.parametrize("name", METHODS)
def test_a_method_gives_what_its_main_head_reads(name):
    features, labels = people(200)
    assert len(trained(name, features, labels, epochs=1).transform(features)) == 200


@pytest.mark.parametrize("name", METHODS)
def test_several_targets_several_attributes_and_unknown_groups(name):
    features, labels = people(2900)
    sides = np.where(np.arange(2900) < 900, "train", "test")
    labels = labels.assign(band=labels["age"] // 17, other=np.arange(2900) % 3, split=sides)
    labels.loc[:899:4, "ethnicity"] = ""
    aadcache.import_features(features, labels=labels)
    runs = quick_fit(name, target=["gender", "band"], attr=["ethnicity", "other"]).runs
    accuracies = runs.groupby("target")["accuracy"].mean()
    assert accuracies["gender"] > 80 and accuracies["band"] > 50


@pytest.mark.parametrize("name", ["aad", "groupdro", "linear", "dfr", "leace", "auto"])
def test_skew_is_undone_where_plain_training_suffers_from_it(name):
    rows = people(1500, rare=0.04)
    plain = trained("traditional", *rows, sampling="natural", **QUICK)
    assert cells(trained(name, *rows)).min() > cells(plain).min() + 0.1


def test_group_dro_lifts_a_hard_cell_that_even_sampling_leaves_behind():
    rows = features, labels = people(3000)
    hard = (labels["gender"] == "male") & (labels["ethnicity"] == "White")
    features[hard, :4] *= np.random.default_rng(0).choice([1, 1, -0.2], (hard.sum(), 1))

    def worst(name):
        return cells(trained(name, *rows, epochs=4, **AS_PUBLISHED), rows).min()

    assert worst("groupdro") > worst("traditional") + 0.02


def test_rows_without_the_attribute_train_the_main_task():
    features, labels = people(600)
    of_known_rows = trained("aad", features[:12], labels[:12], **QUICK)
    of_all_rows = trained("aad", features, labels, labelled=12, **QUICK)
    assert cells(of_all_rows).mean() > cells(of_known_rows).mean() + 0.05


@pytest.fixture
def worst_cell():
    """On even test rows, after training on `SKEWED` with so many attribute labels."""
    features, labels = people(4000, width=32, seed=9)
    sides = [SKEWED[1].assign(split="train"), labels.assign(split="test")]
    table = pd.concat(sides, ignore_index=True).drop(columns="file")
    aadcache.import_features(np.vstack([SKEWED[0], features]), labels=table)

    def measured(name, labelled, **flags):
        report = aadcache.fit(attr="ethnicity", method=name, labelled=labelled, **flags)
        return report.runs["worst_cell"][0]

    return measured


def test_auto_with_200_labels_is_close_to_auto_with_all(worst_cell):
    assert worst_cell("auto", 200) > worst_cell("auto", "all") - 3


@pytest.mark.parametrize("name", ["auto", "jtt"])
def test_without_labels_the_skew_is_partly_undone(name, worst_cell):
    assert worst_cell(name, 0) > worst_cell("linear", 0, sampling="cells") + 10


def test_auto_copes_with_a_handful_of_labels(worst_cell):
    plain = worst_cell("linear", 0, sampling="cells")
    for count in (1, 3, 8, 20, 40, 70):
        assert worst_cell("auto", count) > plain, count


@pytest.mark.parametrize("name", ["db", "dfr"])
def test_a_few_labels_do_no_harm_on_even_data(name):
    parameters = AS_PUBLISHED if name == "db" else {}
    assert cells(trained(name, *people(600, width=32), labelled=8, **parameters)).min() > 0.8


def test_db_passes_over_a_group_without_training_rows():
    features, labels = (part[:400] for part in SKEWED)
    attrs = labels[["ethnicity"]].assign(
        old=(labels["age"] > 25) & (labels["ethnicity"] != "Asian")
    )
    model = aadcache.AADClassifier(method="db", epochs=1, **AS_PUBLISHED)
    assert 0 <= cells(model.fit(features, labels["gender"], sensitive_features=attrs)).min() <= 1


@needs_shared
def test_on_real_features_aad_scores_well_and_leace_erases_at_no_cost():
    features, labels = SHARED / "features/utkface-clip.npy", SHARED / "features/utkface-labels.csv"
    aadcache.import_features(features, labels=labels, dataset="utkface")
    assert 93.5 < aadcache.fit(splits=5).runs["accuracy"].mean() < 95.5
    runs = aadcache.fit(method=["linear", "leace"], splits=5).runs.set_index("method")
    assert runs["accuracy"]["leace"].mean() >= runs["accuracy"]["linear"].mean() - 0.5
    probes = aadcache.probe(runs["id"]["leace"].tolist()).probes
    assert probes["linear_before"].mean() > 0.98 and probes["linear_after"].mean() < 0.6
