"""The step that defines each method, tested apart from the optimiser and the length of training.

AAD's gates and losses, λ and momentum are checked against the paper in test_equations.py.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import people
from scipy.special import expit
from training_rows import training_data

from aadcache.protocol.settings import Settings, usual_settings
from aadcache.training.decisions.equalize import Equalized, equalize
from aadcache.training.decisions.held_out import Holdout, grouped_folds
from aadcache.training.gradient import pilot
from aadcache.training.gradient.batches import Batch, logit_offsets, margin_offsets
from aadcache.training.gradient.optimizers import StackedAdamW
from aadcache.training.gradient.schedules import Training
from aadcache.training.layers import dense_layers, row_losses
from aadcache.training.methods import METHODS, auto, logistic
from aadcache.training.methods.auto.groups import rarity_weights, with_guesses
from aadcache.training.methods.auto.newton import fit_binary
from aadcache.training.methods.auto.regressions import (
    OffsetRegression,
    fit_plain,
    principal_basis,
)
from aadcache.training.methods.baselines import Adversarial, GroupDro, Mtl, Traditional
from aadcache.training.methods.db import DiversityBlocks
from aadcache.training.methods.leace import eraser
from aadcache.training.methods.solver import Solver

FEATURES, LABELS = people(300, rare=0.15)
DATA = training_data(FEATURES, LABELS)
CELLS = 2 * DATA.groups + DATA.classes
BATCH = Batch(*map(torch.tensor, (FEATURES, DATA.targets, DATA.attrs, DATA.groups)))

SKEWED = people(3000, width=32, rare=0.04)
CLASSES = (SKEWED[1]["gender"] == "male").to_numpy(int)
GROUPS = (SKEWED[1]["ethnicity"] == "White").to_numpy(int)
IS_RARE = CLASSES != GROUPS
CENTRED = SKEWED[0] - SKEWED[0].mean(0)
BASIS = principal_basis(CENTRED)
DESIGN = CENTRED @ BASIS[:-1] + BASIS[-1]


def untrained(model_class, **options):
    model = model_class(DATA.shape, **options)
    for seed, layer in enumerate(dense_layers(model)):
        layer.initialize([np.random.default_rng(seed)])
    return model


def trained(name):
    return METHODS[name].fit(DATA, [Settings(sampling="cells")], "cpu")[0].predictor


def sensitive_gradients(model):
    """Of the sensitive loss: for the shared layer, and for the sensitive head."""
    weights = [dense_layers(module)[0].weight for module in (model.shared, model.sensitive)]
    return torch.autograd.grad(model.loss(BATCH)["sensitive"], weights)


def test_mtl_trains_the_shared_layer_on_the_attribute():
    shared, _ = sensitive_gradients(untrained(Mtl))
    assert shared.abs().max() > 1e-4


def test_adversarial_reverses_the_gradient_of_the_shared_layer_only():
    shared, head = sensitive_gradients(untrained(Mtl))
    reversed_shared, same_head = sensitive_gradients(untrained(Adversarial, strength=3.0))
    assert torch.allclose(reversed_shared, -3 * shared, atol=1e-6)
    assert torch.allclose(same_head, head)


@pytest.mark.parametrize("worst", [0, 1])
def test_db_draws_its_small_set_from_the_group_with_the_highest_loss(worst):
    losses = np.where(DATA.groups == worst, 2.0, 1.0)
    model = untrained(DiversityBlocks, block_rows=40)
    weights = model._small_set(DATA, losses, np.random.default_rng(0))
    assert DATA.groups[weights > 1e-6].tolist() == [worst] * 40


def test_db_averages_the_probabilities_of_its_two_heads():
    model = untrained(DiversityBlocks)
    main = model.main(BATCH.features)[0].softmax(-1)
    block = model.block(BATCH.features)[0].softmax(-1)
    assert torch.allclose(model(BATCH.features)[0].softmax(-1), (main + block) / 2)


def test_groupdro_weights_cells_by_the_exponential_of_their_losses_so_far():
    model = untrained(GroupDro, step=5.0)
    losses = row_losses(model(BATCH.features), BATCH.targets)
    cell_losses = torch.stack([losses[np.equal(CELLS, cell)].mean() for cell in range(4)])
    for steps in (1, 2):
        weights = (5.0 * steps * cell_losses).softmax(0)
        assert torch.allclose(model.loss(BATCH)["main"], weights @ cell_losses)


def test_groupdro_weights_a_small_cell_above_what_its_own_rows_show():
    margins = torch.tensor(margin_offsets(DATA.classes, DATA.groups, "cells"))
    plain, adjusted = untrained(GroupDro), untrained(GroupDro)
    plain.loss(BATCH)
    adjusted.loss(replace(BATCH, offsets=[margins[BATCH.groups + 1]]))
    gains = (adjusted.log_weights[0] - plain.log_weights[0])[2:]  # past the unknown group's cells
    is_small = np.bincount(CELLS) < len(DATA) / 4
    assert gains[is_small].min() > 0 > gains[~is_small].max()


def groupdro_sampler(sizes):
    """`sizes` has each group's rows of each class."""
    groups, classes = np.divmod(np.repeat(range(np.size(sizes)), np.ravel(sizes)), len(sizes[0]))
    labels = pd.DataFrame({"kind": classes, "group": groups}).astype(str)
    data = training_data(np.zeros((len(labels), 2), np.float32), labels, ["kind"], ["group"])
    model = GroupDro(data.shape)
    return Training(model, data, [Settings(sampling="cells")], "cpu")._adaptive_sampler(model, None)


def test_groupdro_asks_nothing_of_a_row_against_a_class_that_its_group_lacks():
    sampler = groupdro_sampler([[100, 100], [2, 0]])
    assert np.ptp(sampler.offsets[0][0, -1]) == 0


def test_one_held_out_subject_cannot_stop_the_pilot_of_groupdro():
    sampler = groupdro_sampler([[500, 500], [500, 5]])
    data = sampler.data
    rows = Holdout(data).rows
    loss = pilot._held_out_loss(sampler, rows)

    def loss_when_wrong_in(cell):
        is_wrong = 2 * data.groups[rows] + data.classes[rows] == cell
        return loss([20 * np.eye(2, dtype=np.float32)[None, data.classes[rows] ^ is_wrong]]).item()

    assert loss_when_wrong_in(3) < loss_when_wrong_in(0) / 3


def test_groupdro_gains_nothing_by_outgrowing_its_margins():
    batch = replace(BATCH, offsets=[torch.zeros(len(DATA), 2)])

    def loss_at(logit):
        model = untrained(GroupDro)
        model.forward = lambda _: [logit * torch.eye(2)[DATA.classes]]
        return model.loss(batch)["main"]

    assert loss_at(4) < min(loss_at(2), loss_at(12))


def test_an_empty_cell_gets_no_margin():
    groups, classes = np.array([0, 0, 1]), np.array([0, 1, 0])
    margins = margin_offsets(classes, groups, "cells")[1:]
    assert (margins < 0).tolist() == [[True, True], [True, False]]


def test_a_further_stage_draws_small_cells_as_often_as_the_first():
    model = untrained(Traditional)
    training = Training(model, DATA, [Settings(sampling="groups")], "cpu")
    first = training._adaptive_sampler(model, None)
    further = training._adaptive_sampler(model, [np.ones(len(DATA))])
    assert np.ptp(first.weights[0]) > 0 and np.allclose(further.weights, first.weights)


def test_linear_gives_every_cell_the_same_total_weight(monkeypatch):
    monkeypatch.setattr(logistic, "choose_strength", lambda *arguments: (0.01, []))
    male = trained("linear").probabilities(FEATURES)[0][:, 1]
    # At the optimum, the intercept makes the weighted errors sum to zero.
    errors = male - DATA.classes
    cell_errors = np.bincount(CELLS, errors) / np.bincount(CELLS)
    assert cell_errors.sum() == pytest.approx(0, abs=2e-3)


def test_dfr_fits_different_subsets_with_equal_cells(monkeypatch):
    subsets = []

    def record(self, labels, classes, strengths, weights):
        subsets.extend(tuple(np.flatnonzero(one)) for one in weights)
        return np.zeros((len(weights), len(strengths), 17, classes), np.float32)

    monkeypatch.setattr(Solver, "path", record)
    trained("dfr")
    assert len(set(subsets)) == len(subsets) >= 20
    assert all(np.ptp(np.bincount(CELLS[list(rows)])) == 0 for rows in subsets)


def test_leace_gives_the_groups_one_mean_when_cells_count_equally(monkeypatch):
    monkeypatch.setattr(logistic, "choose_strength", lambda *arguments: (0.01, []))
    erased = trained("leace").representation(FEATURES)
    cell_means = np.array([erased[np.equal(CELLS, cell)].mean(0) for cell in range(4)])
    assert np.allclose(cell_means[:2].mean(0), cell_means[2:].mean(0), atol=1e-4)


def test_the_offsets_keep_a_regression_from_learning_the_group():
    design = np.column_stack([2 * DATA.groups - 1, np.ones(300)]).astype(np.float32)
    assert np.corrcoef(DATA.groups, DATA.classes)[0, 1] > 0.6
    scorer = OffsetRegression(design, DATA.classes, DATA.groups, DATA.units).fit()
    assert np.abs(scorer.head).max() < 0.01


def test_equalize_undoes_a_bias_in_one_groups_scores():
    rows = np.arange(2000)
    labels, groups = rows % 2, rows // 2 % 2
    margins = 1.6 * (labels - 0.5) + np.random.default_rng(0).normal(0, 0.6, 2000) + 0.7 * groups
    scores = np.column_stack([-margins / 2, margins / 2])
    shift = equalize(scores, np.eye(2)[groups], labels, groups).shift
    assert shift[:, 1] - shift[:, 0] == pytest.approx([0, -0.7], abs=0.2)


def test_auto_shifts_its_scores_by_the_guessed_group(monkeypatch):
    shift = np.array([[100.0, 0], [0, 100.0]])  # so large that the group decides the class
    monkeypatch.setattr(auto, "equalize", lambda *arguments: Equalized(shift, 1.0, 0.5))
    assert "kept the plain" in METHODS["auto"].fit(DATA, [Settings()], "cpu")[0].choice
    monkeypatch.setattr(auto, "did_worse", lambda *arguments: "")
    predicted = trained("auto").probabilities(FEATURES)[0].argmax(1)
    assert (predicted == DATA.groups).mean() > 0.95


@pytest.mark.parametrize("sampling", ["natural", "groups", "cells"])
def test_the_loop_draws_rows_by_the_runs_sampling(sampling):
    drawn = []

    class Watched(Traditional):
        def loss(self, batch):
            drawn.extend((2 * batch.groups + batch.targets[..., 0]).flatten().tolist())
            return super().loss(batch)

    model = Watched(DATA.shape)
    model.fit_stack(Training(model, DATA, [Settings(sampling=sampling, epochs=3)], "cpu"))
    expected = np.bincount(CELLS, DATA.weights(sampling)) / 300
    assert np.bincount(drawn) / len(drawn) == pytest.approx(expected, abs=0.04)


def test_features_are_standardised_by_all_the_training_rows():
    expected = (FEATURES - FEATURES.mean(0)) / FEATURES.std(0)
    assert np.allclose(DATA.features(np.arange(300)), expected, atol=1e-4)


def test_folds_keep_subjects_whole_and_spread_each_cell_evenly():
    units = np.arange(96) // 3
    labels, groups = units % 2, units // 2 % 2
    folds = grouped_folds(labels, groups, units)
    assert len(folds) == 4
    for training, held_out in folds:
        assert not set(units[training]) & set(units[held_out])
        assert np.bincount((2 * groups + labels)[held_out]).tolist() == [6] * 4
    assert grouped_folds(labels, groups, np.zeros(96, int)) == []


def test_leave_out_scores_of_a_prolific_subject_need_no_matrix_of_its_rows():
    rng = np.random.default_rng(0)
    design = np.column_stack([rng.standard_normal((60_000, 3)), np.ones(60_000)]).astype("f4")
    positive = design[:, 0] + rng.standard_normal(60_000) > 0
    units = np.maximum(np.arange(60_000) - 50_000, 0)  # a matrix of the first would take 20 GB

    def fit(rows):
        given = {"weights": np.ones(len(rows)), "offsets": np.zeros(len(rows)), "penalty": 1}
        return fit_binary(design[rows], positive[rows], units=units[rows], **given)

    refitted = design[:50_001] @ fit(np.arange(50_001, 60_000)).head
    assert np.allclose(fit(np.arange(60_000)).held_out[:50_001], refitted, atol=0.03)


@pytest.mark.parametrize("attrs", [["ethnicity"], []])
def test_auto_fits_many_classes_together_and_is_not_led_by_a_tiny_cell(attrs, monkeypatch):
    rng = np.random.default_rng(0)
    kinds, groups = rng.integers(8, size=2400), rng.integers(2, size=2400)
    groups[kinds == 0] = 0
    features = rng.standard_normal((2400, 12)) + 3 * np.eye(12)[kinds] + 3 * np.eye(12)[10 + groups]
    tiny = np.flatnonzero((kinds == 1) & (groups == 1))[:4]
    kinds[tiny] = 0  # a cell of four rows, which all look like another class
    labels = pd.DataFrame({"kind": kinds, "ethnicity": groups})
    data = training_data(features.astype("f4"), labels, targets=["kind"], attrs=attrs)
    monkeypatch.setattr(auto, "rarity_weights", None)
    (fitted,) = METHODS["auto"].fit(data, [Settings()], "cpu")
    assert "logistic regression with even" in fitted.choice
    assert (fitted.predictor.predict(features)[0].classes == kinds).mean() > 0.88


@pytest.mark.parametrize("width", [16, 300])
def test_after_erasure_all_groups_have_one_mean(width):
    features, labels = people(200, width)
    concepts = np.eye(3)[labels["age"] // 17]
    centre, read, write = eraser(features, concepts, np.ones(200))

    def spread(values):
        return np.ptp(concepts.T @ values / concepts.sum(0)[:, None], axis=0).max()

    assert spread(features - (features - centre) @ read @ write) < 1e-4 < 1 < spread(features)


def test_leave_out_scores_equal_fitting_without_the_subject():
    features, labels = people(240)
    units = np.arange(240) // 3
    design = np.c_[features[units], np.ones(240)].astype(np.float32)
    positive = (labels["gender"] == "male").to_numpy()[units]

    def fitted(weights):
        return fit_binary(
            design, positive, weights=weights, offsets=np.zeros(240), penalty=10, units=units
        )

    whole = fitted(np.ones(240))
    exact = np.concatenate(
        [design[units == u] @ fitted(1.0 * (units != u)).head for u in range(80)]
    )
    assert np.abs(whole.held_out - exact).mean() < 0.2 * np.abs(design @ whole.head - exact).mean()


def test_the_offsets_are_each_groups_log_odds_less_a_margin_for_small_cells():
    sizes = [900, 100, 400, 400]
    groups, classes = np.repeat([0, 0, 1, 1], sizes), np.repeat([0, 1, 0, 1], sizes)
    alike = np.ones(len(classes))
    offsets = logit_offsets(classes, groups, "cells", alike)[1:]
    margin = 4 / np.sqrt(100 + 6) - 4 / np.sqrt(900 + 6)
    assert offsets[:, 1] - offsets[:, 0] == pytest.approx([np.log(1 / 9) - margin, 0], abs=1e-5)
    assert not logit_offsets(classes, groups, "natural", alike).any()


def test_adamw_takes_the_steps_of_pytorchs():
    start = torch.randn(1, 5, 3, generator=torch.Generator().manual_seed(0))
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    optimizer = StackedAdamW(torch.nn.ParameterList([ours]), [2.0])
    reference = torch.optim.AdamW([theirs], lr=0.01, weight_decay=2.0)
    for coefficients in optimizer.coefficients(np.full((20, 1), 0.01), np.arange(20)):
        optimizer.step((ours - 1).square().sum().reshape(1), torch.tensor(coefficients))
        reference.zero_grad()
        (theirs - 1).square().sum().backward()
        reference.step()
    assert torch.allclose(ours, theirs, atol=1e-5)


def test_a_pilot_stops_at_the_lowest_held_out_loss_and_knows_if_there_is_none():
    stopping = pilot.EarlyStopping(2, pilot.WITH_FEW_ROWS)
    while stopping.running.any():
        steps = stopping.next_check
        stopping.note(np.array([np.log(steps / 200) ** 2, 10 / np.log(steps)]))
    turning, falling = (pilot.Pilot(steps, 1.0, 0, []) for steps in stopping.best_steps)
    assert turning.converged and turning.steps == pytest.approx(200, rel=0.15)
    assert not falling.converged


def test_with_many_rows_a_pilot_is_judged_by_the_mean_of_its_weights():
    model = torch.nn.Linear(1, 1, bias=False)

    class Counting:
        rows_seen = 100

        def run_until(self, rows_seen):
            torch.nn.init.constant_(model.weight, rows_seen)

    averaged = pilot._mean_on_the_way(model, Counting(), 180)
    assert (averaged.weight.item(), model.weight.item()) == (145, 180)


def test_a_pilot_holds_out_whole_subjects():
    units = np.arange(600) // 6
    held_out = Holdout(training_data(*people(600), units=units)).rows
    assert 60 < len(held_out) < 200
    assert len(held_out) == 6 * len(set(units[held_out]))


def test_classes_with_one_subject_leave_the_other_rows_held_out():
    """The features are noise, so only a model that trained on a row can beat chance on it."""
    rng = np.random.default_rng(0)
    common = np.arange(200) % 5
    labels = np.concatenate([common, [5, 6, 7, 8]])  # each fold holds one class's only subject
    design = np.hstack([rng.standard_normal((len(labels), 300)), np.ones((len(labels), 1))])

    scorer = fit_plain(design[:, :-1], labels, np.zeros_like(labels), np.arange(len(labels)))

    predicted = scorer.held_out[: len(common), :5].argmax(axis=1)
    assert np.mean(predicted == common) < 0.3


def test_jtt_upweights_the_rows_that_its_first_model_got_wrong(monkeypatch):
    fits, path = [], Solver.path

    def record(self, labels, classes, strengths, weights):
        heads = path(self, labels, classes, strengths, weights)
        logits = logistic.logits(self.centred + self.mean, heads[0, 0])
        fits.append((weights[0].copy(), logits.argmax(1)))
        return heads

    monkeypatch.setattr(Solver, "path", record)
    METHODS["jtt"].fit(training_data(*SKEWED), [Settings(options={"mistakes": 1})], "cpu")
    (first_weights, predicted), (second_weights, _) = fits
    wrong = predicted != CLASSES
    assert np.array_equal(second_weights[~wrong], first_weights[~wrong])
    assert second_weights[wrong].sum() == pytest.approx(first_weights[~wrong].sum())


def test_guesses_keep_the_known_groups_and_find_the_rare_cells():
    given = np.where(np.arange(3000) < 200, GROUPS, -1)
    guessed = with_guesses(DESIGN, given, CLASSES, np.arange(3000))
    assert np.array_equal(guessed[:200], GROUPS[:200])
    assert (guessed == GROUPS)[IS_RARE].mean() > 0.8


def test_rare_cells_get_more_weight_though_nobody_named_them():
    weights = rarity_weights(DESIGN, CLASSES, np.arange(3000))
    assert weights[IS_RARE].mean() > 5 * weights[~IS_RARE].mean()
    assert np.ptp(np.bincount(CLASSES, weights)) < 1e-6


def test_wrong_labels_do_not_pass_for_a_rare_cell():
    is_wrong = np.arange(3000) % 25 == 0
    weights = rarity_weights(DESIGN, CLASSES ^ is_wrong, np.arange(3000))
    assert weights[is_wrong & ~IS_RARE].mean() < 1.3 * weights[~is_wrong & IS_RARE].mean()


def test_even_groups_keep_the_share_of_a_rare_class_but_for_its_margin():
    features, labels = people(4000, width=16)
    labels["gender"] = np.where(np.random.default_rng(1).random(4000) < 0.1, "male", "female")
    data = training_data(features, labels)

    def mean_probability(sampling, margin=0):
        # Pilots would stop at once on this noise, before either model has learned the shares.
        settings = replace(usual_settings("all"), sampling=sampling, epochs=3)
        fitted = METHODS["traditional"].fit(data, [settings], "cpu")[0]
        logits = fitted.predictor.scores(features)[0].logits
        return expit(logits[:, 1] - logits[:, 0] - margin).mean()

    without_margin = mean_probability("groups", margin=0.3 * np.log(9))
    assert without_margin == pytest.approx(mean_probability("natural"), abs=0.01)
    assert mean_probability("cells") > 0.45
