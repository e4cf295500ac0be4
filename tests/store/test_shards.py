from pathlib import Path

import numpy as np

from aadcache.store.shards import Shard, intact_shards, load_shard, save_shard


def saved_shard():
    values = np.random.default_rng(0).normal(size=(2, 9)).astype(np.float32)
    features = {"landmarks": values[:, :3]}  # a layer may have any name
    shard = Shard(keys=["a", "b"], reasons=["", "bad"], features=features, landmarks=values[:, 3:])
    save_shard(Path(), shard)
    return shard, next(Path().glob("*.shard"))


def test_a_shard_comes_back_as_it_was_saved():
    shard, _ = saved_shard()
    [(_, loaded)] = intact_shards(Path())
    assert (loaded.keys, loaded.reasons) == (shard.keys, shard.reasons)
    assert np.array_equal(loaded.features["landmarks"], shard.features["landmarks"])
    assert np.array_equal(loaded.landmarks, shard.landmarks)


def test_any_flipped_bit_or_cut_is_found():
    _, path = saved_shard()
    content = path.read_bytes()
    for position in range(len(content)):
        flipped = bytearray(content)
        flipped[position] ^= 1
        for damaged in (flipped, content[:position]):
            path.write_bytes(damaged)
            assert load_shard(path) is None
