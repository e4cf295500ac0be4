import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import people
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from aadcache import AadcacheError, AADClassifier

X, LABELS = people()
Y, S = LABELS["gender"], LABELS["ethnicity"]


def test_it_follows_scikit_learns_conventions():
    model = sklearn.clone(AADClassifier(lr=0.01))
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = X.copy()
    model = pickle.loads(pickle.dumps(model.fit(X, Y, sensitive_features=S)))
    assert np.array_equal(X, before)
    assert model.classes_.tolist() == ["female", "male"] and model.score(X, Y) > 0.9
    assert model.predict_proba(X).shape == (400, 2) and model.transform(X).shape == X.shape
    with pytest.raises(ValueError, match="features"):
        model.predict(X[:, :3])


def test_a_grid_search_over_a_pipeline_routes_the_attribute():
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), AADClassifier(epochs=3))
        search = GridSearchCV(
            pipeline, {"aadclassifier__lr": [1e-7, 0.01]}, cv=2, error_score="raise"
        )
        search.fit(X, Y, sensitive_features=S)
    assert search.best_params_ == {"aadclassifier__lr": 0.01}


def test_numeric_classes_and_several_attributes_with_gaps():
    attrs = LABELS[["ethnicity"]].assign(old=LABELS["age"] > 25)
    attrs.loc[:30, "ethnicity"] = None
    model = AADClassifier(method="auto").fit(
        X, np.where(Y == "male", 10, 2), sensitive_features=attrs
    )
    assert np.mean((model.predict(X) == 10) == (Y == "male")) > 0.9


def test_a_forgotten_attribute_is_warned_of_and_a_short_one_refused(caplog):
    AADClassifier(epochs=1).fit(X, Y)
    assert "No sensitive_features" in caplog.text
    with pytest.raises(AadcacheError, match="sensitive_features"):
        AADClassifier().fit(X, Y, sensitive_features=S[:10])


def test_it_passes_scikit_learns_own_checks():
    check_estimator(AADClassifier(epochs=8, lr=0.01, device="cpu"))


def test_it_gives_dataframes_when_asked():
    frame = pd.DataFrame(X).add_prefix("f")
    model = AADClassifier(epochs=1).set_output(transform="pandas")
    transformed = model.fit_transform(frame, Y, sensitive_features=S)
    assert transformed.columns.equals(frame.columns)


@pytest.mark.parametrize("width", [16, 128])
@pytest.mark.parametrize("method", ["mtl", "adversarial"])
def test_a_hidden_layers_columns_get_names_of_their_own(method, width):
    frame = pd.DataFrame(people(width=width)[0]).add_prefix("f")
    model = AADClassifier(method=method, epochs=1).set_output(transform="pandas")
    transformed = model.fit_transform(frame, Y, sensitive_features=S)
    assert transformed.columns.tolist() == [f"aadclassifier{index}" for index in range(128)]


def test_a_grid_of_numpy_values_is_searched():
    grid = {
        "epochs": np.arange(1, 3),
        "lr": np.array([0.01], np.float32),
        "sampling": np.array(["cells"]),
        "method": np.array(["traditional"]),
        "random_state": np.arange(1),
        "standardize": np.array([True]),
    }
    search = GridSearchCV(AADClassifier(), grid, cv=2, error_score="raise")
    assert search.fit(X, Y, sensitive_features=S).best_score_ > 0.7


@pytest.mark.parametrize(
    ("parameters", "labels"),
    [
        ({"batch_size": 0}, {}),
        ({"epochs": 1.5}, {}),
        ({"lambda_": -1}, {}),
        ({"set": {"step": 1}}, {}),
        ({"method": "mine.py"}, {}),
        ({"operating_point": "fpr=0.1"}, {}),
        ({"device": "tpu"}, {}),
        ({}, {"y": ["male"] * 400}),
        ({}, {"sensitive_features": 3}),
        ({}, {"sensitive_features": np.arange(400)}),
    ],
)
def test_its_errors_name_no_flags(parameters, labels):
    with pytest.raises(AadcacheError) as refusal:
        AADClassifier(**parameters).fit(X, **{"y": Y, "sensitive_features": S, **labels})
    assert len(str(refusal.value)) > 15 and "--" not in str(refusal.value)


def test_features_far_from_the_training_rows_are_warned_of(caplog):
    model = AADClassifier(method="linear").fit(X, Y, sensitive_features=S)
    model.predict(X)
    assert not caplog.records
    model.predict(X * 20)
    assert "far from all the training rows" in caplog.text
