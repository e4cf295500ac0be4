"""Finding a run's validation and test rows in its unchanged cache."""

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.store.cache import Cache
from aadcache.store.runs import Run
from aadcache.training.plan import experiment_of


def places_in_cache(run: Run, cache: Cache, predictions: pd.DataFrame) -> np.ndarray:
    """`predictions` are the run's, for one side of the split or for both."""
    files = pd.Index(cache.labels["file"])
    if files.is_unique:
        return files.get_indexer(predictions["file"])

    # A photo of two faces has two rows. Drawing the run's split again tells which is which.
    held_out = experiment_of(cache, run.task).side(*predictions["split"].unique()).sort_index()
    if held_out["file"].tolist() != predictions["file"].tolist():
        raise AadcacheError(
            f"Some files have several rows in the cache '{cache.name}', and run {run.id} does not "
            "say which of them it was tested on. Fit it again."
        )
    return held_out.index.to_numpy()
