"""The search for slices finds none in noise, and does not flatter what it does find."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from aadcache.analysis.slices.finding import confirm, weigh_evidence
from aadcache.analysis.slices.labels import among_labels, label_conditions
from aadcache.analysis.slices.regions import Projection, among_regions
from aadcache.analysis.slices.search import Candidate, Condition, Rows

ROWS = 1200


def rows_of(truth, score, subjects):
    """A model of two classes that predicts the second one where `score` is positive."""
    return Rows(
        places=np.arange(len(truth)),
        subjects=subjects,
        truth=truth.astype(int),
        predicted=(score > 0).astype(int),
        scores=np.column_stack([-score, score]),
    )


def halves(rows):
    return rows[rows.subjects % 2 == 0], rows[rows.subjects % 2 == 1]


def is_confirmed(members, rows, kind="labels"):
    conditions = [Condition("label", "any", rows.places)] if kind == "labels" else []
    return any_confirmed([Candidate(truth=None, members=members, conditions=conditions)], rows)


def any_confirmed(candidates, rows):
    return bool(confirm(candidates, rows, searches=1))


def draw_subjects(rng, *, prolific):
    """A row for each subject, or else twelve subjects with 70% of the rows."""
    if not prolific:
        return np.arange(ROWS)
    return np.where(rng.random(ROWS) < 0.7, rng.integers(0, 12, ROWS), rng.integers(12, 400, ROWS))


def noise(rng, subjects):
    """Some subjects are harder than others, but nothing besides the score says which."""
    truth = (rng.random(ROWS) < 0.4)[subjects]
    features = rng.normal(size=(ROWS, 8))[subjects] + rng.normal(0, 0.4, (ROWS, 8))
    features[:, 0] += np.where(truth, 1, -1)
    labels = {f"label{index}": rng.integers(0, 4, ROWS)[subjects] for index in range(8)}
    table = pd.DataFrame({"truth": truth, **labels}).astype(str)
    return rows_of(truth, features[:, 0], subjects), features.astype(np.float32), table


def as_cache(features):
    return SimpleNamespace(features=lambda layer, places: features[places])


@pytest.mark.parametrize("prolific", [False, True])
def test_noise_yields_no_slices(prolific):
    proposed, alarms = 0, 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows, features, labels = noise(rng, draw_subjects(rng, prolific=prolific))
        searched, confirming = halves(rows)
        conditions = label_conditions(labels, "truth", searched.places)
        candidates = among_labels(conditions, searched, confirming)
        candidates += among_regions(as_cache(features), "embedding", searched, confirming)
        proposed += len(candidates)
        alarms += any_confirmed(candidates, confirming)
    assert proposed > 3  # or there would have been nothing to refute
    assert alarms <= 1


def test_the_wrong_side_of_the_boundary_would_be_found_without_the_projection(monkeypatch):
    rows, features, _ = noise(np.random.default_rng(0), np.arange(ROWS))
    searched, confirming = halves(rows)
    monkeypatch.setattr(Projection, "fit", lambda *_: Projection(np.zeros(8), np.eye(8)))
    candidates = among_regions(as_cache(features), "embedding", searched, confirming)
    assert any_confirmed(candidates, confirming)


def test_one_hard_subject_confirms_nothing_but_as_many_rows_of_many_subjects_do():
    members = np.arange(200)
    score = np.where(np.arange(ROWS) < 180, -1.0, 1.0)
    truth = np.ones(ROWS)
    one_subject = np.where(np.arange(ROWS) < 195, 0, np.arange(ROWS))
    score[::10] = -1
    assert not is_confirmed(members, rows_of(truth, score, one_subject))
    assert is_confirmed(members, rows_of(truth, score, np.arange(ROWS)))


def test_a_region_where_a_guessing_model_favours_one_class_is_not_confirmed():
    rng = np.random.default_rng(0)
    place = np.arange(ROWS)
    truth, in_region = place % 2, place < 400
    members = np.flatnonzero(in_region & (truth == 1))
    guess = np.where(rng.random(ROWS) < np.where(in_region, 0.25, 0.6), 1.0, -1.0)
    assert not is_confirmed(members, rows_of(truth, guess, place), "region")
    skilled = np.where(truth == 0, -1.0, guess)
    assert is_confirmed(members, rows_of(truth, skilled, place), "region")


def test_a_slice_is_not_blamed_for_holding_more_of_a_hard_class():
    place = np.arange(ROWS)
    truth = np.where(place < 400, place % 4 > 0, place % 4 == 0)
    is_wrong = truth & (place // 4 % 2 == 0)
    rows = rows_of(truth, np.where(truth & ~is_wrong, 1.0, -1.0), place)
    evidence = weigh_evidence(place[:400], rows, slices_tested=1)
    assert evidence.accuracy == pytest.approx(62.5)
    assert evidence.others == pytest.approx(62.5)


def test_the_reported_accuracy_is_not_flattered_by_the_search():
    """Among many noise labels, the best on the searched rows looks worse there than it is."""
    on_searched, reported = [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows = rows_of(np.ones(ROWS), np.where(rng.random(ROWS) < 0.7, 1.0, -1.0), np.arange(ROWS))
        labels = pd.DataFrame(rng.integers(0, 10, (ROWS, 12))).astype(str).add_prefix("label")
        searched, confirming = halves(rows)
        conditions = label_conditions(labels.assign(truth="1"), "truth", searched.places)
        for found in among_labels(conditions, searched, confirming)[:1]:
            on_searched.append(searched.correct[found.conditions[0].holds(searched.places)].mean())
            reported.append(weigh_evidence(found.members, confirming, 1).accuracy)
    assert np.mean(on_searched) < 0.6
    assert np.mean(reported) == pytest.approx(70, abs=5)


def test_ids_structure_and_copies_of_the_target_are_not_labels():
    place = np.arange(200)
    columns = {
        "truth": place % 2,
        "truth_in_words": np.where(place % 2, "yes", "no"),
        "row_number": place,
        "patient_id": place // 2,
        "name": [f"n{number}" for number in place],
        "split": np.where(place < 100, "val", "test"),
        "subject": place // 50,
        "site_id": place // 50,
        "weight": place + 0.5,
        "note": np.where(place < 40, "", "seen"),
    }
    conditions = label_conditions(pd.DataFrame(columns).astype(str), "truth", place)
    assert {one.column for one in conditions} == {"site_id", "weight", "note"}
    assert {"site_id = 2", "note is missing"} <= {one.text for one in conditions}
