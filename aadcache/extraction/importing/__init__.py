"""Making a cache from features that were computed elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd
from xxhash import xxh3_128

from aadcache.datasets.table import with_subjects_settled
from aadcache.extraction.importing.features import Features, finite_batches
from aadcache.protocol.sentinels import check_no_sentinels
from aadcache.store import cache_writer
from aadcache.store.cache_writer import check_same_features
from aadcache.store.records import IMPORTED, Origin, RecipeRecord


def write_imported(
    features: Features,
    labels: pd.DataFrame,
    *,
    path: Path,
    dataset: str,
    subject_column: str | None,
    source: str | None,
    replace: bool,
) -> None:
    """Write the cache. An old one with other features is overwritten only with `replace`."""
    labels = with_subjects_settled(labels, subject_column)
    values = features.values
    width = values.shape[1]
    is_missing = np.isin(np.arange(len(values)), features.missing)
    kept = np.flatnonzero(~is_missing)
    # Column names stay out of the recipe, and so out of the digest that run ids depend on.
    origin = Origin(features=source, feature_columns=features.columns, checked=True)

    with (
        cache_writer.claim(path) as work,
        cache_writer.writing(path, work, {"embedding": width}) as writer,
    ):
        contents = xxh3_128()
        end = 0
        for batch in finite_batches(values):
            start, end = end, end + len(batch)
            if features.missing:
                batch = batch[~is_missing[start:end]]
            contents.update(batch.data)
            writer.append({"embedding": batch})
        what = "Not counting the null rows, the features" if features.missing else "The features"
        check_no_sentinels(lambda rows: values[kept[rows]], len(kept), width, what)
        recipe = RecipeRecord(backbone=IMPORTED, untrained=False, features=contents.hexdigest())
        if not replace and (old := cache_writer.existing(path, replace)):
            with old:
                check_same_features(old, dataset, recipe)
        writer.finish(
            labels[~is_missing],
            # A reason is part of a cache's digest, so its wording must not change.
            skipped=labels[is_missing].assign(_reason="no features"),
            landmarks=np.empty((0, 6)),
            dataset=dataset,
            recipe=recipe,
            origin=origin,
        )
