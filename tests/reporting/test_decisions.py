"""What the analysis decides, on stored runs whose settings and predictions the test sets."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pandas as pd
import pytest
from helpers import people

import aadcache
from aadcache.analysis import probabilities
from aadcache.analysis.sources.from_runs import comparisons
from aadcache.store.runs import Run
from aadcache.store.selection import readable_runs
from aadcache.training.methods import METHODS


@dataclass(frozen=True, eq=False)
class ScriptedRun(Run):
    table: pd.DataFrame

    def predictions(self, columns=None):
        return self.table[columns or self.table.columns].copy()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    features, labels = people(400)
    aadcache.import_features(features, labels=labels, data=data)
    aadcache.fit(attr="ethnicity", method="aad", validation=0.2, epochs=1, data=data)
    return readable_runs(data)[0]


def variant(run, right_on=("val", "test"), **settings):
    """The run with other settings. It is right on the given sides, and elsewhere says `male`."""
    table = run.predictions()
    table["prediction"] = np.where(table["split"].isin(right_on), table["truth"], "male")
    changed = replace(run.settings, **settings)
    revision = METHODS[changed.method].revision if changed.method in METHODS else 1
    record = msgspec.structs.replace(run.record, settings=changed, revision=revision)
    return ScriptedRun(run.path, record, run.data, table)


def with_record(run, **changes):
    return replace(run, record=msgspec.structs.replace(run.record, **changes))


def compare(*runs):
    return comparisons(runs, runs[0].data)


def test_a_setting_is_selected_on_validation_rows_even_if_it_is_worst_on_test_rows(stored):
    (found,) = compare(variant(stored, ["test"], lambda_=1), variant(stored, ["val"], lambda_=2))
    assert [entry.label for entry in found.best_settings] == ["aad λ=2"]


def test_samplings_do_not_compete(stored):
    (found,) = compare(variant(stored), variant(stored, [], sampling="cells"))
    assert len(found.best_settings) == 2


def test_only_seeds_are_pooled_and_each_counts_once(stored):
    runs = [variant(stored, seed=seed) for seed in (0, 1, 1)]
    (found,) = compare(*runs, variant(stored, seed=2, lr=0.5))
    assert [len(entry.runs) for entry in found.entries] == [2, 1]


def test_runs_on_other_test_rows_or_another_state_of_the_cache_are_not_compared(stored):
    run = variant(stored)
    other_rows = with_record(run, split=msgspec.structs.replace(run.split, test_digest="other"))
    older = with_record(run, cache=msgspec.structs.replace(run.cache, digest="0"))
    states = [one.cache_state for one in compare(older, other_rows, run)]
    assert states == ["current", "current", "older"]


def test_the_references_are_each_samplings_baseline_that_is_nearest_in_lambda(stored):
    far = variant(stored, method="traditional", lambda_=1)
    far = with_record(far, task=replace(far.task, validation=0.1))  # so that both stay selected
    (found,) = compare(
        far,
        variant(stored, method="traditional", lambda_=5),
        variant(stored, method="traditional", lambda_=2, sampling="natural"),
        variant(stored, lambda_=6),
    )
    references = [
        (one.sampling, one.run.settings.lambda_) for one in found.selected_model.references
    ]
    assert references == [("natural", 2), ("groups", 5)]


def test_the_lead_model_is_not_chosen_by_its_figures(stored):
    others = [variant(stored, method=name) for name in ("traditional", "mtl", "aad")]
    (found,) = compare(*others, variant(stored, [], method="auto"))
    assert found.selected_model.method == "auto"


def test_the_curve_runs_from_one_error_to_the_other_and_marks_the_real_decisions(stored):
    (comparison,) = compare(stored)
    comparison.selected_model.predictions[:] = 0  # a rule that the probabilities do not give away
    trade_off = probabilities.trade_off(comparison, comparison.selected_model)
    errors = np.array([point.errors_by_class for point in trade_off.curve])
    assert errors[0].tolist() == [100, 0] and errors[-1].tolist() == [0, 100]
    assert (np.diff(errors[:, 0]) <= 0).all() and (np.diff(errors[:, 1]) >= 0).all()
    assert trade_off.chosen.errors_by_class.tolist() == [0, 100]
