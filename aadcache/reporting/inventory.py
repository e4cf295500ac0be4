"""What is stored, in words: a cache's contents and origin, and the list of runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from aadcache.errors import listing
from aadcache.reporting import wording
from aadcache.reporting.render import text
from aadcache.reporting.render.blocks import Block, Items, Paragraph, Table
from aadcache.store.records import Origin, RecipeRecord
from aadcache.store.skips import MOST_SKIPPED

_ALWAYS_LISTED = ["id", "cache", "target", "attrs", "method", "lambda", "seed"]
_NEVER_LISTED = ["created", "n_train", "split_unit", "untrained_backbone"]
_LONGEST_LABEL = 200


@dataclass(frozen=True, kw_only=True, repr=False)
class CacheInfo:
    """What a cache holds, and where it came from.

    Attributes:
        name: The cache's name.
        path: Its HDF5 file.
        dataset: The data set that it was made from.
        digest: A hash of its content, which changes whenever a run's result could.
        layers: The number of features in each layer.
        recipe: How the features were computed: the backbone, alignment and precision.
        origin: Where the images and weights came from.
        labels: A row for each image that has features.
        groups: For each `column` and `group`, the number of `rows` and of `skipped` images.
        skipped: The images that have no features, with their labels and `reason`.

    Example:
        >>> cache = aadcache.info("table")
        >>> len(cache.labels), cache.layers
        (600, {'embedding': 16})
    """

    name: str
    path: Path
    dataset: str
    digest: str
    layers: dict[str, int]
    recipe: dict[str, Any]
    origin: dict[str, Any]
    labels: pd.DataFrame
    groups: pd.DataFrame
    skipped: pd.DataFrame

    @property
    def too_many_skipped(self) -> list[str]:
        """Where more than 5% of the images were skipped: overall, or in a group."""
        counts = [("all images", len(self.labels), len(self.skipped))]
        for one in self.groups.itertuples():
            counts.append((f"{one.column} {one.group}", one.rows, one.skipped))
        return [
            f"{name} ({skipped:,} of {rows + skipped:,})"
            for name, rows, skipped in counts
            if skipped > MOST_SKIPPED * (rows + skipped)
        ]

    def render(self, *, brief: bool = False) -> str:
        """Describe the cache, as `aadcache info` does.

        Args:
            brief: Leave out the origin, the groups that lost no image, and the skipped files.

        Returns:
            The text.

        Example:
            >>> print(aadcache.info("table").render(brief=True))
            Cache table: 600 rows, 0 skipped. ...
        """
        return text.render(self._blocks(brief)) + "\n"

    def __repr__(self) -> str:
        return self.render(brief=True)

    def _blocks(self, brief: bool) -> Iterator[Block]:
        recipe = msgspec.convert(self.recipe, RecipeRecord)
        backbone = wording.backbone(recipe, msgspec.convert(self.origin, Origin))
        layers = ", ".join(f"{name} ({width:,})" for name, width in self.layers.items())
        yield Paragraph(
            f"Cache {self.name}: {len(self.labels):,} rows, {len(self.skipped):,} skipped. "
            f"Layers: {layers}. Features: {backbone}."
        )
        if recipe.classes:
            yield Paragraph(f"Its own classifier predicts {listing(recipe.classes)}.")
        if not brief:
            yield self._origin()
        groups = self.groups[self.groups["skipped"] > 0] if brief else self.groups
        if len(groups):
            rows = [
                [one.column, _shortened(one.group), f"{one.rows:,}", f"{one.skipped:,}"]
                for one in groups.itertuples()
            ]
            yield Table("Groups", list(groups.columns), rows, labels=2)
        if self.skipped.empty:
            return
        if brief:
            counts = self.skipped["reason"].value_counts().head(8)
            title = f"Skipped (`aadcache info {self.name}` lists them)"
            yield Items(title, [f"{count:,}: {reason}" for reason, count in counts.items()])
        else:
            yield Items("Skipped", list(self.skipped["file"] + ": " + self.skipped["reason"]))

    def _origin(self) -> Items:
        facts: dict[str, object] = {"file": self.path, "data set": self.dataset}
        for name, value in self.origin.items():
            facts[name.replace("_", " ")] = listing(value, 5) if isinstance(value, list) else value
        facts["digest"] = self.digest
        steps = self.recipe.get("preprocessing", {})
        facts["preprocessing"] = ", ".join(f"{name} {value}" for name, value in steps.items())
        facts["columns"] = listing(self.labels, 60)
        return Items("Origin", [f"{name}: {value}" for name, value in facts.items() if value])


def render_runs(runs: pd.DataFrame) -> str:
    """A further column appears only if it tells the runs apart, or holds something unusual."""
    if runs.empty:
        return "No runs.\n"
    runs = runs.assign(attrs=runs["attrs"].map(",".join))
    columns = [*_ALWAYS_LISTED]
    columns += [name for name in runs.columns.difference(_NEVER_LISTED) if runs[name].nunique() > 1]
    unusual = runs[["skew", "labelled", "operating_point"]].notna()
    unusual["cache_state"] = runs["cache_state"] != "current"
    unusual["earlier_revision"] = runs["earlier_revision"]
    columns = list(dict.fromkeys([*columns, *unusual.columns[unusual.any()]]))
    cells = runs[columns].map(_cell)
    return text.render([Table(f"Runs: {len(runs):,}", columns, cells.to_numpy().tolist())]) + "\n"


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    return f"{value:g}" if isinstance(value, float) else str(value)


def _shortened(label: str) -> str:
    """A label is shown whole, as --keep needs it, unless it is more of a description."""
    return label if len(label) <= _LONGEST_LABEL else label[:_LONGEST_LABEL] + "…"
