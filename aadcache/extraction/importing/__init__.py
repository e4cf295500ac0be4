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
    rows, width = values.shape
    # Column names stay out of the recipe, and so out of the digest that run ids depend on.
    origin = Origin(features=source, feature_columns=features.columns, checked=True)

    with (
        cache_writer.claim(path) as work,
        cache_writer.writing(path, work, {"embedding": width}) as writer,
    ):
        contents = xxh3_128()
        for batch in finite_batches(values):
            contents.update(batch.data)
            writer.append({"embedding": batch})
        check_no_sentinels(values.__getitem__, rows, width, "The features")
        recipe = RecipeRecord(backbone=IMPORTED, untrained=False, features=contents.hexdigest())
        if not replace and (old := cache_writer.existing(path, replace)):
            with old:
                check_same_features(old, dataset, recipe)
        writer.finish(
            labels,
            skipped=labels.iloc[:0].assign(_reason=""),
            landmarks=np.empty((0, 6)),
            dataset=dataset,
            recipe=recipe,
            origin=origin,
        )
