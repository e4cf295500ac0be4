"""A method's declaration is all that the CLI, the API and pipelines need."""

import numpy as np
from helpers import imports_torch, predictions_of

import aadcache


def test_set_reaches_a_built_in_method_and_spares_the_others(cache, run):
    run("fit --method groupdro,mam --set step=0.01,1 --epochs 1")
    runs = aadcache.report().runs
    assert runs["model"].tolist() == ["mam", "groupdro step=0.01", "groupdro step=1"]
    slow, fast = (predictions_of(id_)["p_male"] for id_ in runs["id"][1:])
    assert not np.allclose(slow, fast)
    assert not imports_torch("report")


def test_set_and_a_settings_own_flag_are_one(cache, run):
    by_flag = aadcache.fit(lambda_=3, epochs=1).runs["id"]
    assert aadcache.fit(set=["lambda=3", "epochs=1"]).runs["id"].equals(by_flag)
    assert "given twice" in run("fit --lr 0.1 --set lr=0.2", status=1).stderr
    assert "takes numbers" in run("fit --method groupdro --set step=big", status=1).stderr
    assert "NAME=VALUES" in run("fit --set step", status=1).stderr


def test_tune_starts_from_the_defaults_obeys_flags_and_chooses_on_validation_rows(cache, run):
    few = aadcache.fit(method="groupdro", tune=2, epochs=1).runs
    more = aadcache.fit(method="groupdro", tune=5, epochs=1).runs
    assert len(more) == 5 and set(few["id"]) < set(more["id"])
    assert set(more["epochs"]) == {1} and set(more["validation"]) == {0.15}
    assert more["put_forward"].sum() == 1 and more["set.step"].nunique() > 1
    assert len(more.query("`lambda` == 2 and lr == 0.001 and `set.step` == 0.01")) == 1
    assert "nothing to search" in run("fit --method auto --tune 3", status=1).stderr
