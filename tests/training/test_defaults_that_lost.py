"""Ordinary data on which a default was once far behind a plain linear head."""

from typing import Annotated

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import config_of, people
from training_rows import training_data

import aadcache
from aadcache import AadcacheError, AADClassifier, Search
from aadcache.training.gradient.batches import Jitter, Sampler, draws_beside_offsets
from aadcache.training.methods.auto.evidence import did_worse


def rows(sizes, *, seed=0, own_feature=False):
    """Features, classes and groups. `sizes` has each group's rows of each class."""
    groups, classes = np.divmod(np.repeat(range(np.size(sizes)), np.ravel(sizes)), len(sizes[0]))
    features = np.random.default_rng(seed).standard_normal((len(groups), 32), np.float32)
    features[np.arange(len(groups)), 2 * classes + own_feature * groups] += 2
    features[:, -1] += 2.5 * groups
    return features, classes, groups


def worst_cell(sizes, *, seed=0, own_feature=False, **parameters):
    features, classes, groups = rows(sizes, seed=seed, own_feature=own_feature)
    model = AADClassifier(device="cpu", **parameters)
    model.fit(features, classes, sensitive_features=groups)
    features, classes, groups = rows(500 * np.sign(sizes), seed=99, own_feature=own_feature)
    return (
        100 * pd.Series(model.predict(features) == classes).groupby([groups, classes]).mean().min()
    )


def test_aad_learns_a_small_group_beside_300_000_rows():
    assert worst_cell([[150_000, 150_000], [300, 300]], own_feature=True, method="aad") > 80


def test_with_several_targets_the_draws_follow_no_class():
    features, labels = people(40_000)
    labels["old"] = labels["age"] > 48
    data = training_data(features, labels, ["gender", "old"])
    assert pd.Series(draws_beside_offsets(data, "groups")).groupby(data.groups).nunique().max() == 1


def test_a_few_epochs_are_enough_to_find_a_rare_class():
    sizes = [[1800, 200], [1800, 200]]
    assert worst_cell(sizes, method="aad", epochs=5) > worst_cell(sizes, method="linear") - 10


def test_a_network_that_is_unsure_still_names_the_rarer_class():
    features, classes, groups = rows([[3000, 1000], [3000, 1000]])
    features[:, :4] += 3 * np.random.default_rng(1).standard_normal((len(features), 4))
    train, test = slice(0, None, 2), slice(1, None, 2)
    is_right = {}
    for method in ("linear", "traditional"):
        model = AADClassifier(method=method, device="cpu")
        model.fit(features[train], classes[train], sensitive_features=groups[train])
        is_right[method] = model.predict(features[test]) == classes[test]
    ours, linear = is_right["traditional"], is_right["linear"]
    assert ours[classes[test] == 1].mean() > linear[classes[test] == 1].mean() + 0.03
    assert ours.mean() > linear.mean() - 0.02


def test_jitter_spreads_a_small_cell_as_real_rows_spread_and_only_where_it_is_wanted():
    features, classes, groups = rows([[20_000, 20_000], [20_000, 2]])
    features[:, 5] = features[:, 4]  # noise that ignored the covariance would part these two
    labels = pd.DataFrame({"kind": classes, "group": groups}).astype(str)
    data = training_data(features, labels, ["kind"], ["group"])
    (window,) = data.windows(epoch=0)
    tiny = np.bincount(data.cells)[data.cells] == 2
    picks = np.column_stack([np.flatnonzero(~tiny)[::30], np.full(2000, tiny.argmax())]).ravel()
    picks = torch.from_numpy(picks).expand(2, -1)
    before = torch.from_numpy(window.features)[picks]

    jitter = Jitter(data, window, runs=[True, False], device="cpu")
    noise, unwanted = (jitter.added_to(before.clone(), picks) - before).numpy()
    assert not unwanted.any()
    assert noise[1::2, 4].std() == pytest.approx(1, abs=0.1) and noise[::2, 4].std() < 0.1
    assert np.allclose(noise[:, 4], noise[:, 5])
    assert np.abs(noise[1::2].mean(axis=0)).max() < 0.1  # no other cell's mean leaks in


def test_many_targets_do_not_make_every_row_noisy():
    features, _, groups = rows([[1000, 1000]])
    targets = list("abcdef")
    labels = pd.DataFrame(np.random.default_rng(0).integers(2, size=(2000, 6)), columns=targets)
    data = training_data(features, labels.assign(group=groups), targets, ["group"])
    (window,) = data.windows(epoch=0)
    before = torch.from_numpy(window.features)
    after = Jitter(data, window, [True], "cpu").added_to(before.clone(), torch.arange(2000))
    assert (after - before).std() < 0.15


def test_a_users_module_gets_raw_features_as_they_are():
    class Strict(torch.nn.Linear):
        def __init__(self, shape):
            super().__init__(shape.width, shape.classes[0])

        def loss(self, batch):
            assert set(batch.features.unique().tolist()) <= {0, 1}
            return batch.cross_entropy(self(batch.features))

    features, classes, groups = rows([[200, 20], [20, 200]])
    labels = pd.DataFrame({"kind": classes, "group": groups})
    aadcache.import_features(features > 1, labels=labels)
    task = {"target": "kind", "attr": "group", "standardize": False, "epochs": 1}
    assert len(aadcache.fit(**task, method=Strict).runs) == 1


def test_diversity_blocks_keep_what_the_first_head_knew():
    sizes = [[900, 900, 0, 0], [0, 0, 900, 900]]
    assert worst_cell(sizes, method="db") > worst_cell(sizes, method="traditional") - 3


def test_diversity_blocks_draw_half_of_the_second_head_s_rows_from_all_groups(monkeypatch):
    drawn = []
    steps = Sampler.steps

    def recording_steps(sampler, rngs):
        drawn.append((sampler.weights[0], draws_beside_offsets(sampler.data, "groups")))
        return steps(sampler, rngs)

    monkeypatch.setattr(Sampler, "steps", recording_steps)
    worst_cell([[10_000, 10_000], [150, 150]], own_feature=True, method="db", epochs=1)
    weights, of_first_head = drawn[-1]
    from_all_groups = (weights / of_first_head).min() * of_first_head.sum()
    assert from_all_groups / weights.sum() == pytest.approx(0.5)


def test_the_adversary_does_not_hide_a_class_that_goes_with_a_group():
    sizes = [[20_000, 200], [3, 1600]]
    assert worst_cell(sizes, method="adversarial") > worst_cell(sizes, method="mtl") - 10


def test_groupdro_lifts_a_rare_class_by_default():
    sizes = [[1900, 100], [1900, 100]]
    linear = worst_cell(sizes, method="linear", sampling="cells")
    assert worst_cell(sizes, method="groupdro") > linear - 8


@pytest.mark.parametrize(
    "sizes", [[[1000, 3], [3, 1000]], [[300, 40, 3, 0, 90, 9, 200], [2, 300, 50, 60, 0, 30, 1]]]
)
@pytest.mark.parametrize("seed", range(3))
def test_with_tiny_cells_auto_keeps_the_plain_model(sizes, seed):
    linear = worst_cell(sizes, seed=seed, method="linear", sampling="cells")
    assert worst_cell(sizes, seed=seed, method="auto") > linear - 5


@pytest.mark.parametrize(
    ("sizes", "own_feature"),
    [
        ([[1000, 1000], [1000, 1000], [1000, 2]], False),
        ([[3000, 3000], [40, 0], [3000, 3000]], True),
    ],
)
def test_dfr_neither_shrinks_to_a_tiny_cell_nor_ignores_a_small_one(sizes, own_feature):
    linear = worst_cell(sizes, method="linear", sampling="cells", own_feature=own_feature)
    assert worst_cell(sizes, method="dfr", own_feature=own_feature) > linear - 2


def test_auto_doubts_a_lifted_model_only_if_it_surely_does_worse():
    groups, labels = np.divmod(np.repeat(range(4), [900, 50, 50, 900]), 2)

    def logits(*wrong_in_each_cell):
        place = pd.Series(labels).groupby([groups, labels]).cumcount().to_numpy()
        return np.eye(2)[labels ^ (place < np.array(wrong_in_each_cell)[2 * groups + labels])]

    plain = logits(9, 10, 10, 9)
    assert not did_worse(logits(9, 12, 5, 9), plain, labels, groups)
    assert "worst cell" in did_worse(logits(9, 20, 5, 9), plain, labels, groups)
    assert "accuracy" in did_worse(logits(150, 8, 8, 150), plain, labels, groups)
    mostly_guessed = np.where(np.arange(len(groups)) % 10, -1, groups)
    assert not did_worse(logits(9, 20, 5, 9), plain, labels, mostly_guessed)


def test_a_narrow_gap_is_not_bought_with_a_ruined_cell():
    sizes = [[15_000, 1500], [15_000, 500]]
    features, classes, groups = rows(sizes)
    features[:, :4] += np.random.default_rng(1).standard_normal((len(features), 4))
    labels = pd.DataFrame({"kind": classes, "group": groups})
    aadcache.import_features(features, labels=labels)
    points = ["own", "gap=1", "gap=2", "gap=15"]  # the narrow ones may be given up
    runs = aadcache.fit(target="kind", attr="group", method="auto", operating_point=points).runs
    own = runs["worst_cell"][runs["operating_point"].isna()].item()
    assert "gap=15" in set(runs["operating_point"]) and runs["worst_cell"].min() > own - 10


def prolific_subjects():
    """200 subjects of 20 rows."""
    features, classes, groups = rows([[1000, 1000], [1000, 1000]])
    labels = pd.DataFrame({"kind": classes, "group": groups, "subject": np.arange(4000) // 20})
    return features, labels


def test_a_rate_is_refused_if_too_few_subjects_could_show_it():
    features, labels = prolific_subjects()
    aadcache.import_features(features, labels=labels)
    task = {"target": "kind", "attr": "group", "method": "linear", "positive": "1"}
    with pytest.raises(AadcacheError, match=r"rows of \d+ subjects are too few"):
        aadcache.fit(**task, operating_point="fpr=0.01")
    (id_,) = aadcache.fit(**task, operating_point="fpr=0.05").runs["id"]
    assert "At fpr=0.05" in config_of(id_)["decisions"][0]["rule"]


def test_an_audits_threshold_counts_subjects_too():
    features, labels = prolific_subjects()
    table = labels.assign(score=features[:, 2] - features[:, 0])
    options = {"truth": "kind", "attr": "group", "score": "score", "positive": "1"}
    with pytest.raises(AadcacheError, match="2,000 held-out rows of 100 subjects are too few"):
        aadcache.audit(table, **options, subject="subject", operating_point="fpr=0.005")


def test_tuning_varies_a_methods_own_option_first_and_no_idle_lambda():
    class Mine(aadcache.Aad):
        def __init__(self, shape, size: Annotated[int, Search(3, 5)] = 3):
            super().__init__(shape)

    features, labels = prolific_subjects()
    aadcache.import_features(features[::10], labels=labels[::10])
    task = {"target": "kind", "attr": "group", "epochs": 1}
    runs = aadcache.fit(**task, method=Mine, tune=2).runs
    assert set(runs["set.size"]) == {3, 5} and runs["weight_decay"].isna().all()
    assert aadcache.fit(**task, method="traditional", tune=6).runs["lambda"].nunique() == 1
    assert aadcache.fit(**task, method="aad", tune=6).runs["lambda"].nunique() > 1
