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


SHUFFLED = LABELS.sample(frac=1, random_state=0).reset_index(drop=True)
FRAME = pd.DataFrame(FEATURES).add_prefix("f")
FILES = LABELS["file"]
NAMED = {
    "column.parquet": lambda path: FRAME.assign(file=FILES).to_parquet(path),
    "lists.parquet": lambda path: pd.DataFrame({"x": [*FEATURES], "File": FILES}).to_parquet(path),
    "index.parquet": lambda path: FRAME.set_index(FILES).to_parquet(path),
    "unnamed.parquet": lambda path: FRAME.set_axis(FILES.tolist()).to_parquet(path),
    "folders.parquet": lambda path: FRAME.assign(file="C:\\img\\" + FILES).to_parquet(path),
    "names.npz": lambda path: np.savez(path, x=FEATURES, paths=FILES.to_numpy(str)),
    "names.pt": lambda path: torch.save({"x": torch.tensor(FEATURES), "ids": [*FILES]}, path),
}


@pytest.mark.parametrize("name", NAMED)
def test_features_that_name_their_rows_are_joined_to_the_labels(name):
    NAMED[name](name)
    in_order = aadcache.import_features(FEATURES, labels=LABELS)
    assert aadcache.import_features(name, labels=SHUFFLED).digest == in_order.digest


def test_the_names_may_be_in_another_column_or_only_with_the_features():
    expected = aadcache.import_features(FEATURES, labels=LABELS).labels
    renamed = SHUFFLED.rename(columns={"file": "image"})
    for features, labels, options in [
        (FRAME.assign(image=FILES), renamed, {"path_column": "image"}),
        (FRAME.assign(file=FILES), renamed, {}),
        (FRAME.assign(file=FILES), LABELS.drop(columns="file"), {}),
    ]:
        imported = aadcache.import_features(features, labels=labels, **options)
        assert imported.labels[list(expected)].equals(expected)


def test_names_that_do_not_pair_up_are_refused():
    twice = FILES.replace("1.jpg", "0.jpg")
    for files, labels, cause in [
        (FILES.replace("3.jpg", "x.jpg"), SHUFFLED, "features: x.jpg. Only in the labels: 3.jpg"),
        (FILES, LABELS[1:], "Only in the features: 0.jpg"),
        (twice, LABELS.assign(file=twice)[::-1], "Repeated in the features: 0.jpg"),
        ("train/" + FILES, LABELS.assign(file="val/" + FILES), "do not pair up"),
    ]:
        with pytest.raises(AadcacheError, match=cause):
            aadcache.import_features(FRAME.assign(file=files), labels=labels)
    two_faces = aadcache.import_features(FRAME.assign(file=twice), labels=LABELS.assign(file=twice))
    assert two_faces.labels["gender"].tolist() == LABELS["gender"].tolist()


def test_a_dataframe_may_have_any_column_names():
    expected = aadcache.import_features(FEATURES, labels=LABELS).digest
    for names in ([*"abcdefghijklmnop"], [*range(8), *range(8)]):
        frame = pd.DataFrame(FEATURES, columns=names)
        assert aadcache.import_features(frame, labels=LABELS).digest == expected


def test_a_key_is_refused_where_it_picks_nothing():
    for name in ("a.npy", "a.pt"):
        WRITERS[name](name)
        with pytest.raises(AadcacheError, match="nothing for --key"):
            aadcache.import_features(name, labels=LABELS, key="x")
