"""Making a cache from features that were computed elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd
from xxhash import xxh3_128

from aadcache.errors import AadcacheError
from aadcache.extraction.arrays import finite_lots
from aadcache.extraction.replacement import check_same_features
from aadcache.store import cache_writer


def write_imported(
    features: np.ndarray,
    labels: pd.DataFrame,
    *,
    path: Path,
    dataset: str,
    source: str | None,
    replace: bool,
) -> None:
    """The same features with corrected labels take the old cache's place; others need `replace`."""
    if len(labels) != len(features):
        raise AadcacheError(
            f"There are {len(features):,} rows of features but {len(labels):,} rows of labels. "
            "They must match, row for row."
        )
    numbered = pd.Series([f"row-{row}" for row in range(len(labels))], dtype=object)
    named = labels.get("file", numbered)
    labels = labels.drop(columns="file", errors="ignore")
    labels.insert(0, "file", named.where(named != "", numbered))

    with (
        cache_writer.claim(path) as work,
        cache_writer.writing(path, work, {"embedding": features.shape[1]}) as writer,
    ):
        contents = xxh3_128()
        for lot in finite_lots(features):
            contents.update(lot.data)
            writer.append({"embedding": lot})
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
            origin={"root": None, "features": source},
        )
