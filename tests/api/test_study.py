"""Skews, scarce labels, empty cells, no attribute, and backbones compared."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import FORMATS, config_of, people

import aadcache
from aadcache.errors import AadcacheError


@pytest.mark.parametrize(
    "changes",
    [{"skew": 0.3}, {"skew": 0.9999}, {"labelled": 5000}, {"attr": "none", "labelled": 0}],
)
def test_the_impossible_is_refused(changes):
    features, labels = people(2000, rare=0.4)
    aadcache.import_features(features, labels=labels)
    with pytest.raises(AadcacheError, match=r"--skew|--labelled"):
        aadcache.fit(**{"attr": "ethnicity", "method": "linear", "validation": 0.2, **changes})


def test_nothing_depends_on_hidden_labels():
    features, labels = people(200, rare=0.2)
    labels["split"] = np.where(np.arange(200) < 140, "train", "test")
    true = labels["ethnicity"][:140].to_numpy()
    versions = {"true": true, "scrambled": np.roll(true, 1), "absent": ""}
    results = []
    for name, values in versions.items():
        labels.loc[:139, "ethnicity"] = values
        aadcache.import_features(features, labels=labels, name=name)
        labelled = None if name == "absent" else 0
        runs = aadcache.fit(
            cache=name, attr="ethnicity", method="dfr", set="subsets=1,2", labelled=labelled
        ).runs
        assert runs["put_forward"].sum() == 1
        checksums = [config_of(id_)["files"] for id_ in runs["id"]]
        results.append((checksums, runs["put_forward"].tolist()))
    assert results[0] == results[1] == results[2]


def test_a_study_keeps_its_conditions_apart(run):
    features, labels = people(300)
    aadcache.import_features(features, labels=labels)
    run("fit --attr ethnicity --method linear,leace --skew none,0.9 --labelled all,0")
    report = aadcache.report()
    assert len(report.runs.drop_duplicates(["method", "skew", "labelled"])) == 8
    for model, against in report.verdicts[["model", "against"]].to_numpy():
        assert model.split()[1:] == against.split()[1:]
    text = report.render("markdown")
    for words in ("against skew", "against labelled", "--skew 0.9 --labelled 0", "was erased"):
        assert words in text
    assert "labelled" in run("runs").stdout
    Path("study.toml").write_text(
        '[[fit]]\nattr = "ethnicity"\nmethod = "linear"\nskew = ["none", 0.9]\nlabelled = 0'
    )
    assert set(aadcache.run("study.toml").runs["id"]) < set(report.runs["id"])


def test_empty_cells_train_and_are_named():
    features, labels = people(200)
    labels.loc[(labels["gender"] == "male") & (labels["age"] < 15), "ethnicity"] = "Black"
    aadcache.import_features(features, labels=labels)
    report = aadcache.fit(attr="ethnicity", method=["linear", "dfr", "leace"])
    assert "no training rows: (Black, female)" in report.render()
    assert (report.runs["accuracy"] > 70).all()


def test_no_attribute():
    features, labels = people(200)
    aadcache.import_features(features, labels=labels, name="more")
    with pytest.raises(AadcacheError, match="--attr none"):
        aadcache.fit(method="linear")
    aadcache.import_features(features, labels=labels[["file", "gender"]], name="bare")
    aadcache.fit(cache="more", attr="none", method="linear")
    id_ = aadcache.fit(cache="bare", method=["linear", "leace"]).runs["id"][0]
    report = aadcache.report()
    for format, suffix in FORMATS.items():
        report.save(f"report{suffix}", format)
        report.save(f"report{suffix}", format)  # it is recognised as an earlier report
    assert "worst class" in report.render()
    assert "DoB" not in report.render()
    assert len(aadcache.predict(id_, features[:3])) == 3
    with pytest.raises(AadcacheError, match="no attribute"):
        aadcache.probe()


def test_an_estimator_that_needs_groups_is_refused_without_labels(cache):
    class NeedsGroups:
        def fit(self, X, y, sensitive_features): ...
        def predict(self, X): ...

    with pytest.raises(AadcacheError, match="no training row with an attribute"):
        aadcache.fit(method=NeedsGroups, labelled=0)


def test_a_backbone_is_never_compared_with_itself():
    features, labels = people(400)
    aadcache.import_features(features, labels=labels, name="a")
    aadcache.import_features(features[:300], labels=labels[:300], name="other")
    points = {"operating_point": ["own", "accuracy"]}
    aadcache.fit(cache="a", attr="ethnicity", method=["dfr", "auto"], **points)
    aadcache.fit(cache="other", attr="ethnicity", method="linear")
    assert aadcache.report().backbones.empty


def test_backbones_are_paired_whatever_the_order_of_rows():
    features, labels = people(400)
    noise = np.random.default_rng(1).standard_normal(features.shape)
    aadcache.import_features(features, labels=labels, name="a")
    aadcache.import_features(features[::-1], labels=labels[::-1], name="backwards")
    aadcache.import_features(noise, labels=labels, name="noise")
    aadcache.import_features(features[:300], labels=labels[:300], name="other")
    for name in aadcache.list_caches():
        aadcache.fit(cache=name, attr="ethnicity", method="linear")
    report = aadcache.report()
    accuracy = report.backbones.query("metric == 'accuracy'").set_index("cache")
    assert accuracy.index.tolist() == ["a", "backwards", "noise"]
    assert accuracy.loc["backwards", "difference"] == 0
    assert accuracy.loc["noise", "verdict"] == "worse"
    assert len(json.loads(report.render("json"))["backbones"]) == 12
    assert "backbone.accuracy" in report.render("csv")
    assert "Backbones compared" in report.render("latex")
