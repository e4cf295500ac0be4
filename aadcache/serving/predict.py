"""A run's predictions for new features or images, in input order."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.datasets import manifest
from aadcache.datasets.files import is_image, walk
from aadcache.errors import AadcacheError
from aadcache.extraction.arrays import finite_lots
from aadcache.extraction.encoder import part_size
from aadcache.extraction.loader import Item, items_of
from aadcache.extraction.recipe import Recipe
from aadcache.progress import progress
from aadcache.store.runs import Run
from aadcache.training.model import probabilities
from aadcache.training.records import load_model, prediction_columns


def from_features(run: Run, features: np.ndarray) -> pd.DataFrame:
    if features.shape[1] != (width := run.config["cache"]["width"]):
        raise AadcacheError(
            f"Run {run.id} takes {width:,} features a row, not {features.shape[1]:,}."
        )
    return _table(run, [f"row-{row}" for row in range(len(features))], finite_lots(features))


def from_images(
    run: Run, recipe: Recipe, files: list[str], items: Sequence[Item], device: str, cores: int
) -> pd.DataFrame:
    """An image that cannot be used keeps its row, with a `reason` and no prediction."""
    size, reasons = part_size(device, recipe.backbone), []
    parts = [items[start : start + size] for start in range(0, len(items), size)]

    def lots() -> Iterable[np.ndarray]:
        with progress(len(items), "images") as advance:
            for shard in recipe.encoder(device).stream(parts, recipe.loader(), cores):
                reasons.extend(shard.reasons)
                advance(len(shard.keys))
                yield shard.arrays[run.task.layer]

    table = _table(run, files, lots())
    table.loc[np.array(reasons) != "", table.columns[1:]] = None
    return table.assign(reason=reasons)


def list_images(inputs: Sequence[Path], alignment: str) -> tuple[list[str], list[Item]]:
    """Files, the images below folders, and the rows of tables, whose paths start at the table."""
    files, items = [], []
    for path in inputs:
        root = Path()
        if not path.exists():
            raise AadcacheError(f"There is no file or folder {path}.")
        if path.is_dir():
            rows = pd.DataFrame(
                {"file": [str(path / f) for f in walk(path) if is_image(f)]}, dtype=object
            )
        elif path.suffix.lower() in tables.SUFFIXES:
            rows, root = manifest("table", path.parent, tables.read_table(path)), path.parent
        else:
            rows = pd.DataFrame({"file": [str(path)]}, dtype=object)
        if rows.empty:
            raise AadcacheError(f"There is no image in {path}.")
        files += rows["file"].tolist()
        items += items_of(rows, root, alignment)
    return files, items


def _table(run: Run, files: list[str], lots: Iterable[np.ndarray]) -> pd.DataFrame:
    model, targets = load_model(run), run.task.targets
    scores = [
        np.concatenate(target)
        for target in zip(*(probabilities(model, lot) for lot in lots), strict=True)
    ]
    classes = [run.config["categories"][target] for target in targets]
    return pd.DataFrame({"file": files, **prediction_columns(targets, classes, scores)})
