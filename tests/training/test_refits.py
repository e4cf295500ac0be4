"""The second fit that calibrates a run without a pilot: how often it is done, and where."""

import threading

import pytest

import aadcache
from aadcache.training.decisions.held_out import Holdout


@pytest.fixture
def refits(monkeypatch):
    """The values of λ in each refit, and whether the main thread did it."""
    calls, real = [], Holdout.refit

    def noted(self, fit, settings):
        on_main_thread = threading.current_thread() is threading.main_thread()
        calls.append(({one.lambda_ for one in settings}, on_main_thread))
        return real(self, fit, settings)

    monkeypatch.setattr(Holdout, "refit", noted)
    return calls


def test_a_sweep_refits_each_lambda_once(cache, refits):
    aadcache.fit(lambda_=[1, 2, 4, 6], seeds=3, validation=0, epochs=1, jobs=2, device="cpu")
    assert sorted(value for lambdas, _ in refits for value in lambdas) == [1, 2, 4, 6]


def test_a_refit_beside_the_fit_gives_the_same_run(cache, refits):
    results = []
    for jobs in (1, 2):
        (id_,) = aadcache.fit(epochs=2, jobs=jobs, force=True, device="cpu").runs["id"]
        results.append((cache.path.parents[1] / "runs" / id_ / "predictions.csv").read_text())
    assert [on_main_thread for _, on_main_thread in refits] == [True, False]
    assert results[0] == results[1]
