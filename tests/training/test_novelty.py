"""The limits beyond which a row is far from the training data."""

import numpy as np
from helpers import SHARED, needs_shared, people
from training_rows import training_data

from aadcache.training.novelty import TrainingRange


def both_ranges(train):
    data = training_data(train, people(len(train))[1])
    return TrainingRange.measured(data), TrainingRange.assumed(*data.moments, len(train))


def test_untidy_but_ordinary_rows_are_hardly_ever_marked():
    rng = np.random.default_rng(0)
    one_hot = np.eye(200)[np.minimum(rng.zipf(1.5, 3000), 200) - 1]
    counts = rng.poisson(rng.lognormal(0, 1, (3000, 1)) * rng.lognormal(-1, 1, 100))
    with_income = np.c_[rng.lognormal(10, 1, 3000), rng.normal(5, 1, (3000, 40))]
    for features in (one_hot, counts, with_income, rng.normal(size=(3000, 2))):
        for training_range in both_ranges(features[:2000].astype(np.float32)):
            assert training_range.is_far(features[2000:]).mean() <= 0.02


@needs_shared
def test_another_backbones_real_features_are_marked():
    clip = np.load(SHARED / "features/utkface-clip.npy")[::3].astype(np.float32)
    resnet = np.load(SHARED / "features/celeba-resnet18.npy")[::4].astype(np.float32)
    for own, other in [(clip, resnet), (resnet, clip)]:
        for training_range in both_ranges(own[::2]):
            assert training_range.is_far(own[1::2]).mean() < 0.002
            assert training_range.is_far(other).mean() > 0.95
