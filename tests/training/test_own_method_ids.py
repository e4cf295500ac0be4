"""A user's method is trained anew by each fit, which runs the code as it is then."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import sklearn
from helpers import people
from sklearn.base import BaseEstimator
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import aadcache

FLIPPING = """
from sklearn.linear_model import LogisticRegression
{top}

class Flipping(LogisticRegression):
    def predict(self, X):
        {inside}
        return super().predict(X) ^ {flip}
"""


@pytest.fixture(autouse=True)
def cache():
    features, labels = people(300)
    aadcache.import_features(features, labels=labels)


def accuracies(method, **options):
    return aadcache.fit(attr="ethnicity", method=method, **options).runs["accuracy"].tolist()


@pytest.mark.parametrize(
    "parts",
    [
        {"top": "import beside", "inside": "", "flip": "beside.FLIP['on']"},
        {"top": "from beside import FLIP", "inside": "", "flip": "FLIP['on']"},
        {"top": "", "inside": "import beside", "flip": "beside.FLIP['on']"},
    ],
)
def test_a_neighbouring_file_is_read_as_it_is_now_and_from_its_own_folder(parts):
    for folder, flip in (("a", 0), ("b", 1)):
        Path(folder).mkdir()
        Path(folder, "mine.py").write_text(FLIPPING.format(**parts))
        Path(folder, "beside.py").write_text(f"FLIP = {{'on': {flip}}}")
    right, flipped = sorted(accuracies(["a/mine.py:Flipping", "b/mine.py:Flipping"]), reverse=True)
    assert right > 80 and flipped == pytest.approx(100 - right)
    Path("a/beside.py").write_text("FLIP = {'on': 1 }")
    assert accuracies("a/mine.py:Flipping") == [flipped]


def test_a_neighbouring_package_is_read_again_through_its_relative_imports():
    Path("parts/inner").mkdir(parents=True)
    Path("parts/__init__.py").write_text("from .inner.rule import FLIP")
    Path("parts/inner/rule.py").write_text("from .. import value\nFLIP = value.FLIP")
    Path("mine.py").write_text(FLIPPING.format(top="import parts", inside="", flip="parts.FLIP"))
    found = []
    for flip in (0, 1):
        Path("parts/value.py").write_text(f"FLIP = {flip}")
        found += accuracies("mine.py:Flipping")
    assert sum(found) == pytest.approx(100) and found[0] > 80


@pytest.mark.parametrize(
    ("top", "file"),
    [
        ("import sys; sys.path.append('src'); import on_path as edited", "src/on_path.py"),
        ("from namespace import edited", "namespace/edited.py"),
    ],
)
def test_a_file_below_the_methods_folder_is_read_again(top, file, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path(file).parent.mkdir()
    Path("mine.py").write_text(FLIPPING.format(top=top, inside="", flip="edited.FLIP"))
    found = []
    for flip in (0, 1):
        Path(file).write_text(f"FLIP = {flip}")
        found += accuracies("mine.py:Flipping")
    assert sum(found) == pytest.approx(100) and found[0] > 80


def test_a_method_that_is_named_by_its_module_can_pickle_its_own_classes():
    pickling = FLIPPING.format(top="import pickle", inside="pickle.dumps(self)", flip=0)
    Path("pickling.py").write_text(pickling)
    assert accuracies("pickling:Flipping")[0] > 80


def test_methods_that_differ_only_in_a_captured_value_are_two():
    def on_columns(columns):
        return make_pipeline(FunctionTransformer(lambda X: X[:, columns]), LogisticRegression())

    assert len(set(accuracies([on_columns([0, 1]), on_columns([12, 13])]))) == 2


def test_the_gate_judges_a_change_that_no_source_file_shows(monkeypatch):
    class Switched(LogisticRegression):
        def predict(self, X):
            return super().predict(X) ^ int(os.environ["FLIP"])

    monkeypatch.setenv("FLIP", "0")
    right = accuracies(Switched, seeds=3)
    monkeypatch.setenv("FLIP", "1")
    assert accuracies(Switched) == [pytest.approx(100 - right[0])]
    selected = aadcache.list_runs(selected=True)["id"].tolist()
    assert len(selected) == 1
    assert aadcache.report(selected, require="accuracy>=50").passed is False


def test_an_option_is_obeyed_even_if_it_equals_its_default_as_a_number():
    bagging = BaggingClassifier(LogisticRegression(), n_estimators=2)
    assert len(set(accuracies(bagging, set="max_features=1,1.0"))) == 2


def test_an_estimators_seed_is_the_runs():
    class Guessing:
        def __init__(self, seed=7):
            self.seed = seed

        def fit(self, X, y):
            return self

        def predict(self, X):
            return np.random.default_rng(self.seed).integers(2, size=len(X))

    assert accuracies(Guessing, seeds=3) == accuracies(Guessing(), seeds=3)
    assert len(set(aadcache.report().runs["accuracy"])) > 1


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_passes_the_groups_to_the_step_that_takes_them(routing):
    class Needy(BaseEstimator):
        def fit(self, X, y, sensitive_features=None):
            self.groups_ = len(sensitive_features)
            return self

        def predict(self, X):
            return (X[:, 0] > 0).astype(int)

    with sklearn.config_context(enable_metadata_routing=routing):
        last = Needy().set_fit_request(sensitive_features=True) if routing else Needy()
        assert accuracies(make_pipeline(StandardScaler(), last))[0] > 60


def test_a_search_space_survives_postponed_annotations():
    Path("late.py").write_text(
        "from __future__ import annotations\n"
        "from typing import Annotated\n"
        "import aadcache\n"
        "class Late(aadcache.Aad):\n"
        "    def __init__(self, shape: Unknown, size: Annotated[int, aadcache.Search(3, 5)] = 3):\n"
        "        super().__init__(shape)\n"
    )
    runs = aadcache.fit(attr="ethnicity", method="late.py:Late", tune=4, epochs=1, jobs=1).runs
    assert set(runs["set.size"]) == {3, 5}
