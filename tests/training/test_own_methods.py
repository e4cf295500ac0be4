"""A user's own method gets all that ours get."""

import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import EqualizedOdds, ExponentiatedGradient
from helpers import FIXTURES, ROOT, config_of, people, predictions_of, weights_of
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import aadcache
from aadcache import AadcacheError

pytestmark = pytest.mark.filterwarnings("ignore:::fairlearn")

PLAIN = """
import torch
from torch import nn


class Plain(nn.Module):
    def __init__(self, shape, hidden=8):
        super().__init__()
        self.shared = nn.Linear(shape.width, shape.width)
        self.norm = nn.BatchNorm1d(shape.width)
        self.gain = nn.Parameter(torch.ones(()))
        self.head = nn.Sequential(
            nn.Linear(shape.width, hidden), nn.Dropout(0.1), nn.Linear(hidden, shape.classes[0])
        )

    def forward(self, features):
        return self.gain * self.head(self.norm(self.shared(self.shared(features).relu())))

    def loss(self, batch):
        return nn.functional.cross_entropy(self(batch.features), batch.targets[:, 0])
"""


@pytest.fixture(autouse=True)
def skewed():
    features, labels = people(900, rare=0.15)
    aadcache.import_features(features, labels=labels)
    Path("mine.py").write_text(PLAIN)
    return features


def fit(method, **options):
    return aadcache.fit(attr="ethnicity", method=method, device="cpu", **options)


def scores(report, index=0):
    return predictions_of(report.runs["id"][index])["p_male"].to_numpy()


def test_the_manuals_examples_run(run):
    page = (ROOT / "docs/python.md").read_text()
    module, estimator = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    Path("mine.py").write_text(module)
    for line in re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines():
        run(line.removeprefix("aadcache ") + " --epochs 2" * ("fit" in line))
    report = aadcache.report()
    assert set(report.runs["model"]) == {"aad", "Matched penalty=0.1", "Matched penalty=10"}
    assert len(report.probes) == 2 and len(report.verdicts) == 4
    weak, strong = (config_of(id_)["curves"]["matching"][-1] for id_ in report.runs["id"][2::2])
    assert strong / 10 < weak / 0.1
    exec(estimator, {})
    assert (aadcache.list_runs()["method"] == "ExponentiatedGradient").sum() == 2


def test_aad_under_another_name_is_aad():
    class Same(aadcache.Aad):
        pass

    report = fit(["aad", Same], epochs=2)
    assert np.allclose(scores(report, 0), scores(report, 1), atol=1e-5)


def test_every_kind_of_layer_trains_and_a_seed_repeats_itself():
    report = fit("mine.py:Plain", seeds=2, batch_size=37)  # the last batch would have one row
    assert config_of(report.runs["id"][0])["split"]["n_train"] % 37 == 1
    tensors = weights_of(report.runs["id"][0])
    assert tensors["module.gain"] != 1 and (tensors["module.norm.weight"] != 1).all()
    assert report.runs["accuracy"].min() > 85
    first, second = scores(report, 0), scores(report, 1)
    assert np.array_equal(first, scores(fit("mine.py:Plain", force=True, batch_size=37)))
    assert not np.allclose(first, second)


def test_an_edit_makes_a_new_run_that_is_never_pooled_with_the_old():
    def id_():
        return fit("mine.py:Plain", epochs=1).runs["id"][0]

    Path("helper_of_mine.py").write_text("SCALE = 1\n")
    Path("mine.py").write_text("import helper_of_mine\n" + PLAIN)
    first = id_()
    Path("mine.py").write_text("import helper_of_mine\n" + PLAIN.replace("0.1", "0.2"))
    second = id_()
    Path("helper_of_mine.py").write_text("SCALE = 2\n")
    assert len({first, second, id_()}) == 3
    summary = aadcache.report().summary
    assert len(summary) == 3 and summary["model"].str.contains("source=").all()


def test_a_class_without_a_file_is_known_by_what_it_computes(skewed):
    def defined(source):
        namespace = {"__name__": "a_notebook"}
        exec(source, namespace)
        return namespace["Plain"]

    id_ = fit(defined(PLAIN), epochs=1).runs["id"][0]
    assert len(aadcache.predict(id_, skewed, method=defined(PLAIN + "# a comment"))) == 900
    for old, new in (("gain * ", "gain + "), ("hidden=8", "hidden=9")):
        with pytest.raises(AadcacheError, match="has changed since"):
            aadcache.predict(id_, skewed, method=defined(PLAIN.replace(old, new)))


def test_options_sweep_and_their_default_is_the_plain_method(run):
    default = fit("mine.py:Plain", epochs=1, validation=0.15)
    report = fit("mine.py:Plain", epochs=1, set={"hidden": [4, 8]})
    assert report.runs["set.hidden"].tolist() == [4, 8]
    assert np.array_equal(scores(report, 1), scores(default))
    assert report.runs["put_forward"].sum() == 1
    assert "--method mine.py:Plain" in report.render() and "--set hidden=4" in report.render()
    refused = run("fit --attr ethnicity --method mine.py:Plain --set hiden=4", status=1).stderr
    assert "--set hiden has no effect on Plain" in refused and "hidden" in refused


def test_predict_and_export_need_the_same_file_named_again(skewed, run):
    id_ = fit("mine.py:Plain", epochs=1, set="hidden=5").runs["id"][0]
    kept = predictions_of(id_)
    features = skewed[kept["file"].str.removesuffix(".jpg").astype(int)]
    with pytest.raises(AadcacheError, match="Name it again, with --method mine.py:Plain"):
        aadcache.predict(id_, features)
    Path("moved").mkdir()
    shutil.move("mine.py", "moved/mine.py")
    again = aadcache.predict(id_, features, method="moved/mine.py:Plain")
    assert np.allclose(again["p_male"], kept["p_male"], atol=1e-6)
    run(f"export {id_} --head-only --method moved/mine.py:Plain --output m.onnx")
    exported, _ = onnxruntime.InferenceSession("m.onnx").run(None, {"features": features})
    assert np.allclose(exported[:, 1], kept["p_male"], atol=1e-4)
    Path("mine.py").write_text(PLAIN.replace("relu", "tanh"))
    with pytest.raises(AadcacheError, match="has changed since"):
        aadcache.predict(id_, features, method="mine.py:Plain")


def test_a_released_run_refuses_code_that_has_changed():
    for fixture in ("format-2", "own-method-2"):
        shutil.copytree(FIXTURES / fixture, "released", dirs_exist_ok=True)
    id_ = next((FIXTURES / "own-method-2/runs").iterdir()).name
    options = {"method": "released/mine.py:Mine", "data": "released"}
    assert len(aadcache.evaluate(id_, **options).runs) == 1
    code = Path("released/mine.py")
    code.write_text(code.read_text().replace("tanh", "relu"))
    with pytest.raises(AadcacheError, match="has changed since"):
        aadcache.evaluate(id_, **options)


def test_opening_a_run_never_runs_its_file(run):
    Path("mine.py").write_text(PLAIN + "open('ran', 'w').close()\n")
    id_ = fit("mine.py:Plain", epochs=1).runs["id"][0]
    Path("ran").unlink()
    for command in ("report", "runs", "probe"):
        run(command)
    run(f"export {id_} --head-only --output m.onnx", status=1)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("targets[:, 0]", "targets[:, 5]", r'mine.py", line 20, in loss\n.*targets\[:, 5\]'),
        ("hidden=8):", "hidden=8)", r'mine.py", line 7\n(?s:.*)SyntaxError'),
        ("0])\n        )", "0] + 1)\n        )", r'Expected shapes .*\n.*mine.py", line 16'),
        ("0])\n", '0], reduction="none")\n', r"(TypeError|one number)"),
        ("def loss", "def lose", "needs a method loss"),
        ("class Plain", "class Other", "has no 'Plain'. It has: Other"),
    ],
)
def test_a_mistake_shows_the_users_own_line(old, new, message, run):
    Path("mine.py").write_text(PLAIN.replace(old, new))
    stderr = run("fit --attr ethnicity --method mine.py:Plain --epochs 1", status=1).stderr
    assert re.search(message, stderr), stderr


def test_fairlearns_reduction_works_as_it_is_and_gets_the_groups():
    reduction = ExponentiatedGradient(LogisticRegression(), EqualizedOdds(), max_iter=10)
    report = fit([LogisticRegression(C=0.01), reduction], seeds=2)
    gaps = report.runs.groupby("method")["equalized_odds_gap"].mean()
    assert gaps["ExponentiatedGradient"] < gaps["LogisticRegression"] / 2
    assert "keeps predictions only" in " ".join(report.render().split())
    id_ = report.runs["id"][0]
    assert weights_of(id_) == {}
    with pytest.raises(AadcacheError, match="keeps predictions only"):
        aadcache.predict(id_, np.zeros((1, 16)))


def test_an_estimators_own_decisions_count_and_not_its_most_probable_class():
    class Cautious(LogisticRegression):
        def predict(self, X):
            return (self.predict_proba(X)[:, 1] > 0.99).astype(int)

    rows = predictions_of(fit(Cautious).runs["id"][0])
    # The stored probabilities are calibrated, which keeps their order.
    highest_for_female = rows.loc[rows["prediction"] == "female", "p_male"].max()
    assert highest_for_female > 0.95
    assert ((rows["prediction"] == "male") == (rows["p_male"] > highest_for_female)).all()


def test_other_shapes_of_estimator_run(run):
    thresholds = ThresholdOptimizer(estimator=LogisticRegression(), constraints="equalized_odds")
    report = fit([make_pipeline(StandardScaler(), LogisticRegression()), thresholds])
    assert report.runs["accuracy"].min() > 80
    assert "ThresholdOptimizer is told each row's true group" in " ".join(report.render().split())
    assert {config_of(id_).get("told_the_group", False) for id_ in report.runs["id"]} == {
        False,
        True,
    }
    run("fit --attr ethnicity --method sklearn.svm:LinearSVC --set C=0.001,1")
    assert aadcache.list_runs(method="LinearSVC")["set.C"].tolist() == [0.001, 1]


def test_instances_are_told_apart_by_their_arguments_and_are_left_untouched():
    class Linear(nn.Linear):
        def loss(self, batch):
            return nn.functional.cross_entropy(self(batch.features), batch.targets[:, 0])

    module = Linear(16, 2)
    before = module.weight.detach().clone()
    methods = [module, Linear(16, 2), LogisticRegression(C=1), LogisticRegression(C=2)]
    assert len(set(fit([*methods, module], epochs=1).runs["id"])) == 4
    assert torch.equal(module.weight, before)


def test_workers_give_the_local_result():
    methods = ["mine.py:Plain", LogisticRegression(C=0.1)]
    local = fit(methods, epochs=1, jobs=1)
    expected = [scores(local, index) for index in range(2)]
    remote = aadcache.fit(attr="ethnicity", method=methods, epochs=1, device="cpu,cpu", force=True)
    assert np.allclose(expected, [scores(remote, index) for index in range(2)], atol=1e-6)


def test_pipelines_and_the_classifier_take_own_methods_and_options(skewed):
    Path("p.toml").write_text(
        '[[fit]]\nattr = "ethnicity"\nmethod = "mine.py:Plain"\nepochs = 1\nset = {hidden = [2, 3]}'
    )
    assert aadcache.run("p.toml").runs["set.hidden"].tolist() == [2, 3]
    labels = people(900, rare=0.15)[1]
    model = aadcache.AADClassifier(method="mine.py:Plain", set={"hidden": 3})
    model.fit(skewed, labels["gender"], sensitive_features=labels["ethnicity"])
    assert model.model_.tensors()["module.head.0.weight"].shape == (3, 16)
