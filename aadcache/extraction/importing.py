"""Making a cache from features that were computed elsewhere."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_128

from aadcache.extraction.arrays import Features, finite_lots
from aadcache.extraction.pairing import labels_for
from aadcache.extraction.replacement import check_same_features
from aadcache.protocol.sentinels import check_no_sentinels
from aadcache.store import cache_writer


def write_imported(
    features: Features,
    labels: pd.DataFrame,
    *,
    path: Path,
    dataset: str,
    source: str | None,
    replace: bool,
) -> None:
    """The same features with corrected labels take the old cache's place; others need `replace`."""
    labels, values = labels_for(features, labels), features.values
    rows, width = values.shape
    # The names stay out of the recipe, and so out of the digest that run ids depend on.
    origin: dict[str, Any] = {"root": None, "features": source}
    if features.columns:
        origin["feature_columns"] = features.columns

    with (
        cache_writer.claim(path) as work,
        cache_writer.writing(path, work, {"embedding": width}) as writer,
    ):
        contents = xxh3_128()
        for lot in finite_lots(values):
            contents.update(lot.data)
            writer.append({"embedding": lot})
        check_no_sentinels(values.__getitem__, rows, width, "The features")
        recipe = {"backbone": "imported", "untrained": False, "features": contents.hexdigest()}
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
