import numpy as np
import pytest
from helpers import SHARED, needs_shared, people

import aadcache
from aadcache import AadcacheError, AADClassifier
from aadcache.extraction import importing
from aadcache.protocol.sentinels import check_no_sentinels
from aadcache.store.recipe_record import Origin
from aadcache.training import data

FEATURES, LABELS = people()


def check(features):
    check_no_sentinels(features.__getitem__, *features.shape, "The features")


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
        spoilt(np.arange(16) * 500),
        spoilt(-999, 3),
        spoilt(65504, 3),
        spoilt(1e20, 3),
        spoilt(999, 0, LABELS[["age"]].to_numpy(float)),
        spoilt(-999, features=np.eye(16)[np.arange(400) % 16]),
    ],
)
def test_codes_in_whole_rows_or_single_cells_are_refused(features):
    with pytest.raises(AadcacheError, match=r"in 2 of their rows: 7, 250 \("):
        check(features)


def test_heavy_tails_and_sparse_columns_pass():
    rng = np.random.default_rng(0)
    gains = np.where(rng.random(2000) < 0.08, rng.integers(100, 8000, 2000), 0)
    gains[:9] = 99999
    rare = np.zeros((2000, 20))
    rare[5], rare[6, 0] = 1, 0.5
    for features in [
        np.c_[gains, rng.integers(17, 90, 2000), rng.integers(1, 1000, 2000), np.full(2000, -999)],
        rng.lognormal(0, 3, (2000, 50)),
        rng.standard_cauchy((2000, 50)),
        np.maximum(rng.normal(-3, 1, (2000, 200)), 0),
        rare,
        np.where(rng.random((2000, 1)) < 0.96, 999, rng.integers(0, 28, (2000, 1))),
        FEATURES[:1],
    ]:
        check(features)


@needs_shared
def test_real_features_pass_until_one_row_is_a_code():
    for path in sorted((SHARED / "features").glob("*.npy")):
        features = np.load(path)[:4000]
        check(features)
        with pytest.raises(AadcacheError, match="rows: 7, 250"):
            check(spoilt(-999, features=features))


def test_import_and_the_estimator_refuse_them():
    with pytest.raises(AadcacheError, match="such as -999.*rows: 7, 250"):
        aadcache.import_features(spoilt(-999), labels=LABELS)
    assert not aadcache.list_caches()
    with pytest.raises(AadcacheError, match="rows: 7, 250"):
        AADClassifier().fit(spoilt(-999), LABELS["gender"], sensitive_features=LABELS["ethnicity"])


@pytest.mark.parametrize("window", [data.WINDOW_BYTES, 8192])
def test_fit_refuses_a_cache_that_was_imported_unchecked(monkeypatch, window):
    monkeypatch.setattr(importing, "check_no_sentinels", lambda *arguments: None)
    monkeypatch.setattr(importing, "Origin", lambda **_: Origin())  # as the first release wrote it
    monkeypatch.setattr(data, "WINDOW_BYTES", window)
    aadcache.import_features(spoilt(-999), labels=LABELS)
    with pytest.raises(AadcacheError, match="cache 'table'.*rows: 7, 250"):
        aadcache.fit(attr="ethnicity")


@pytest.mark.parametrize("value", [-1000, -9998, 1e6, [-1000, 1e6]])
@pytest.mark.parametrize("features", [FEATURES, np.maximum(FEATURES, 0), (FEATURES > 0) * 1.0])
def test_an_isolated_value_is_refused_whatever_the_code(features, value):
    with pytest.raises(AadcacheError, match=r"column 12, .* rows: 7, 250 \("):
        check(spoilt(value, 12, features))


def test_large_sparse_activations_and_confident_probabilities_pass():
    rng = np.random.default_rng(0)
    check(1000 * np.maximum(rng.normal(rng.uniform(-4, 0, 500), 1, (2000, 500)), 0))
    check(np.eye(20)[np.arange(2000) % 20] + rng.random((2000, 20)) / 1e4)
