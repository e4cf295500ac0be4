"""Rows of codes such as -999 are refused, and real features with odd values are not."""

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared, people

import aadcache
from aadcache import AadcacheError, AADClassifier

FEATURES, LABELS = people()


def import_(features):
    labels = pd.DataFrame({"gender": ["male"] * len(features)})
    return aadcache.import_features(features, labels=labels, replace=True)


def spoilt(value, columns=slice(None), features=FEATURES):
    features = features.copy()
    features[[7, 250], columns] = value
    return features


@pytest.mark.parametrize(
    "features",
    [
        spoilt(-999),
        spoilt(65504),
        spoilt(-12345),
        spoilt(np.finfo(np.float32).max, 3),
        spoilt(1e20, 3),
        spoilt(np.arange(16) * 500),
        spoilt(-999, slice(9)),
        spoilt(-999, features=FEATURES[:, :2]),
        spoilt(-999, features=FEATURES + 500),
        spoilt(-999, features=FEATURES * np.r_[1e5, np.ones(15)]),
        spoilt(-999, features=np.eye(16)[np.arange(400) % 16]),
    ],
)
def test_rows_of_codes_are_refused(features):
    with pytest.raises(AadcacheError, match=r"in 2 of their rows: 7, 250 \("):
        import_(features)
    assert not aadcache.list_caches()


def test_codes_in_a_third_of_the_rows_are_refused():
    with pytest.raises(AadcacheError, match="such as -999.* in 134 of their rows"):
        import_(np.where(np.arange(400)[:, None] % 3, FEATURES, -999))


def test_the_estimator_refuses_them_too():
    with pytest.raises(AadcacheError, match="rows: 7, 250"):
        AADClassifier().fit(spoilt(-999), LABELS["gender"], sensitive_features=LABELS["ethnicity"])


@pytest.mark.parametrize("others", [0, 1, 16])
def test_a_column_with_one_999_is_imported(others):
    column = np.arange(400) % 119 + 1
    column[7] = 999
    assert import_(np.c_[column, FEATURES[:, :others]]).layers == {"embedding": others + 1}


@pytest.mark.parametrize("value", [-999, 65504, 1e18])
def test_a_code_in_one_column_leaves_the_others_to_fit(value):
    def accuracy(features):
        aadcache.import_features(features, labels=LABELS, replace=True)
        return aadcache.fit(attr="ethnicity", method="linear").runs["accuracy"][0]

    assert accuracy(spoilt(value, 12)) == pytest.approx(accuracy(FEATURES), abs=3)


def test_heavy_tails_sparse_columns_and_probabilities_pass():
    rng = np.random.default_rng(0)
    gains = np.where(rng.random(2000) < 0.08, rng.integers(100, 8000, 2000), 0)
    gains[:9] = 99999
    rare = np.zeros((2000, 20))
    rare[5], rare[6, 0] = 1, 0.5
    confident = np.eye(20)[np.arange(2000) % 20] + rng.random((2000, 20)) / 1e4
    for features in [
        np.c_[gains, rng.integers(17, 90, 2000), rng.integers(1, 1000, 2000), np.full(2000, -999)],
        rng.lognormal(0, 3, (2000, 50)),
        rng.standard_cauchy((2000, 50)),
        np.maximum(rng.normal(-3, 1, (2000, 200)), 0),
        1000 * np.maximum(rng.normal(rng.uniform(-4, 0, 500), 1, (2000, 500)), 0),
        1000 * np.maximum(rng.normal(-0.3, 1, (2000, 500)), 0),
        rare,
        spoilt(1 / 20, features=confident),
        np.where(rng.random((2000, 1)) < 0.96, 999, rng.integers(0, 28, (2000, 1))),
        FEATURES[:1],
    ]:
        import_(features)


@needs_shared
def test_real_features_pass_until_one_row_is_a_code():
    for path in sorted((SHARED / "features").glob("*.npy")):
        features = np.load(path)[:4000]
        import_(features)
        with pytest.raises(AadcacheError, match="rows: 7, 250"):
            import_(spoilt(-999, features=features))
