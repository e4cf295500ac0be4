"""Requests that are odd but honest end in a right result or a refusal, and damage no run."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from helpers import config_of, people, predictions_of

import aadcache
from aadcache import AadcacheError

FEATURES, LABELS = people(300)
ODD = LABELS.assign(
    subject=[f"s\r{row // 2}" for row in range(300)],
    empty="",
    huge=np.where(np.arange(300) % 2, 1e19, 3),
    height=np.linspace(150, 200, 300),
)


@pytest.fixture
def odd():
    aadcache.import_features(FEATURES, labels=ODD)


@pytest.mark.parametrize("column", ["subject", "empty", "huge", "height", "file"])
def test_any_column_as_attribute_target_or_band_works_or_is_refused(odd, column):
    plain = aadcache.fit(attr="ethnicity", method="jtt").runs["id"][0]
    table = ODD.assign(prediction=ODD["gender"].sample(frac=1, random_state=0).to_numpy())
    table.loc[:200, "prediction"] = table["gender"]
    for request in (
        lambda: aadcache.fit(attr=column, method="jtt"),
        lambda: aadcache.fit(attr=column, cut={column: 1e19}, method="jtt"),
        lambda: aadcache.fit(attr="ethnicity", target=column, method="jtt"),
        lambda: aadcache.report(plain, by=column),
        lambda: aadcache.audit(table, truth="gender", attr=column),
        lambda: aadcache.audit(table, truth="gender", attr="ethnicity", by=column),
    ):
        with contextlib.suppress(AadcacheError):
            assert request().render()
    for id_ in aadcache.list_runs()["id"]:
        assert len(predictions_of(id_)) == config_of(id_)["split"]["n_test"]
    assert len(aadcache.report().runs) == len(aadcache.list_runs())


def test_a_continuous_target_and_an_uncut_number_are_refused(odd):
    with pytest.raises(AadcacheError, match="height.*--cut"):
        aadcache.fit(attr="ethnicity", target="height")
    with pytest.raises(AadcacheError, match="--cut height"):
        aadcache.fit(attr="height")


@pytest.mark.parametrize("name", ["seeds", "splits", "split_seed", "labelled", "epochs", "tune"])
@pytest.mark.parametrize("value", [1e19, 10**19])
def test_a_huge_count_is_refused_or_harmless(odd, name, value):
    method = "aad" if name in ("epochs", "tune") else "jtt"
    with contextlib.suppress(AadcacheError):
        assert len(aadcache.fit(attr="ethnicity", method=method, **{name: value}).runs) == 1


@pytest.mark.parametrize("name", ["cache", "layer", "protocol", "validation", "device", "positive"])
def test_a_list_where_one_value_belongs_is_refused(odd, name):
    with pytest.raises(AadcacheError):
        aadcache.fit(attr="ethnicity", method="jtt", **{name: ["a", "b"]})


def test_bands_use_each_rows_own_labels_where_a_photo_has_two_faces():
    features, labels = people(600)
    labels["file"] = [f"{row // 2}.jpg" for row in range(600)]
    labels["twin"] = labels["ethnicity"].str.lower().where(labels["gender"] == "male", "neither")
    aadcache.import_features(features, labels=labels)
    id_ = aadcache.fit(attr="ethnicity", method="jtt").runs["id"][0]
    rows = predictions_of(id_)
    expected = pd.crosstab(rows["truth"], rows["ethnicity"])
    bands = aadcache.report(id_, by="twin").bands.set_index("band")
    found = bands.loc["neither", ["best_rows", "worst_rows"]]
    assert sorted(found) == sorted(expected.loc["female"])
