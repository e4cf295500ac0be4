"""What can still be proved about a run that stores no fingerprints of its training rows."""

from collections import Counter
from pathlib import Path

import numpy as np

from aadcache.analysis.evaluation.models import AppliedModel
from aadcache.errors import AadcacheError
from aadcache.store.cache import Cache, cache_names, cache_path
from aadcache.store.cache_state import current_digest
from aadcache.store.fingerprints import Fingerprints
from aadcache.store.runs import Run
from aadcache.training.fingerprinting import training_fingerprints
from aadcache.training.plan import experiment_of

_MOST_ROUNDING = 0.005  # of a probability
_LEAST_AGREEMENT = 0.9


def rebuilt_fingerprints(run: Run, data: Path) -> Fingerprints | None:
    """From the run's cache as it was, under any name. None if that state is gone."""
    for name in cache_names(data):
        if current_digest(data, name) == run.cache.digest:
            with Cache(cache_path(data, name)) as cache:
                return training_fingerprints(cache, run.task.layer, _learned_from(run, cache))
    return None


def known_test_rows(model: AppliedModel) -> np.ndarray:
    """A mask of the cache's rows that the run stored as its test rows.

    A name alone could now mean another image, so the model must also answer as it did then.
    """
    run, files = model.run, model.cache.labels["file"]
    stored = run.predictions().drop_duplicates("file", keep=False).set_index("file")
    stored = stored[stored["split"] == "test"]
    places = np.flatnonzero(files.isin(stored.index) & ~files.duplicated(keep=False))
    # A given split may have put a test row's subject into training too.
    if not len(places) or run.split.overlap.get("subjects"):
        raise _unprovable(run)

    target = run.task.targets[0]
    columns = [f"p_{name}" for name in run.record.categories[target]]
    then = stored.loc[files[places], columns].to_numpy()
    now = model.predict(places, target).probabilities
    agrees = (np.abs(then - now) <= _MOST_ROUNDING).all(axis=1)
    if agrees.mean() < _LEAST_AGREEMENT:
        raise _unprovable(run)
    return np.isin(np.arange(len(files)), places[agrees])


def _learned_from(run: Run, cache: Cache) -> np.ndarray:
    """The places of the training and validation rows, or of all that may have been such."""
    try:
        experiment = experiment_of(cache, run.task)
    except AadcacheError:  # an earlier revision accepted rows that are refused today
        return _all_but_test_rows(run, cache)
    if experiment.digest("train", "val", "test") != run.split.digest:
        return _all_but_test_rows(run, cache)
    return experiment.side("train", "val").index.to_numpy()


def _all_but_test_rows(run: Run, cache: Cache) -> np.ndarray:
    """For a run whose split cannot be drawn again. A file's rows must all have been test rows."""
    stored = run.predictions(["file", "split"])
    test_rows = Counter(stored["file"][stored["split"] == "test"])
    all_rows = Counter(cache.labels["file"])
    return np.flatnonzero([test_rows[file] < all_rows[file] for file in cache.labels["file"]])


def _unprovable(run: Run) -> AadcacheError:
    return AadcacheError(
        f"Run {run.id} is from before runs recorded what they trained on, and its cache "
        f"'{run.cache.name}' has changed or gone since. So no row here is known to be new to it. "
        "Put a copy of that cache, as it was, into the cache folder under any name. Or fit again."
    )
