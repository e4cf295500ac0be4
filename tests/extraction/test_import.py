import numpy as np
import pandas as pd
import pytest
import torch
from helpers import people
from safetensors.numpy import save_file

import aadcache
from aadcache import AadcacheError
from aadcache.store.cache import Cache

FEATURES, LABELS = people(40)
WRITERS = {
    "a.npy": lambda path: np.save(path, np.asfortranarray(FEATURES, float)),
    "a.npz": lambda path: np.savez(path, x=FEATURES, y=np.arange(40)),
    "a.pt": lambda path: torch.save(torch.tensor(FEATURES, requires_grad=True), path),
    "b.pt": lambda path: torch.save({"x": torch.tensor(FEATURES)[..., None, None]}, path),
    "a.safetensors": lambda path: save_file({"x": FEATURES}, path),
    "a.parquet": lambda path: pd.DataFrame(FEATURES).add_prefix("f").to_parquet(path),
    "b.parquet": lambda path: LABELS.assign(x=list(FEATURES)).to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_features(name):
    WRITERS[name](name)
    with Cache(aadcache.import_features(name, labels=LABELS).path) as cache:
        assert np.array_equal(cache.features("embedding"), FEATURES)


def test_what_is_ambiguous_needs_a_key():
    np.savez("a.npz", x=FEATURES, z=FEATURES[:, :3])
    pd.DataFrame(FEATURES).add_prefix("z").assign(age=3).to_parquet("a.parquet")
    for name, width in (("a.npz", 3), ("a.parquet", 16)):
        with pytest.raises(AadcacheError, match="--key"):
            aadcache.import_features(name, labels=LABELS)
        assert aadcache.import_features(name, labels=LABELS, key="z", replace=True).layers == {
            "embedding": width
        }


def test_bad_features_are_refused_and_the_old_cache_stays():
    before = aadcache.import_features(FEATURES, labels=LABELS).digest
    broken = FEATURES.astype(float)
    broken[3, 1], broken[17, 0], broken[20, 0] = np.nan, np.inf, 1e300
    np.save("objects.npy", np.array([{}] * 40))
    for features, cause in [
        (FEATURES[:39], "39 rows of features but 40 rows of labels"),
        (broken, "rows: 3, 17, 20"),
        (FEATURES[:, 0], "shape"),
        ("objects.npy", "never loaded"),
        (FEATURES + 1, "other features"),
    ]:
        with pytest.raises(AadcacheError, match=cause):
            aadcache.import_features(features, labels=LABELS)
    assert aadcache.info(verify=True).digest == before
