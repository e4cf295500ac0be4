"""The result of `info`, `extract` and `import`: what a cache holds, and where it came from."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from aadcache.errors import listing
from aadcache.reporting import provenance, text
from aadcache.reporting.blocks import Block, Items, Paragraph, Table
from aadcache.store.recipe_record import RecipeRecord
from aadcache.store.skips import MOST_SKIPPED


@dataclass(frozen=True, kw_only=True, repr=False)
class CacheInfo:
    name: str
    path: Path
    dataset: str
    digest: str
    layers: dict[str, int]
    """Each layer's width."""
    recipe: dict[str, Any]
    origin: dict[str, Any]
    labels: pd.DataFrame
    groups: pd.DataFrame
    """`column`, `group`, `rows` and `skipped`."""
    skipped: pd.DataFrame
    """The images that have no features, with their labels and `reason`."""

    @property
    def too_many_skipped(self) -> list[str]:
        """Where more than 5% of the images were skipped: overall, or in a group."""
        counts = [("all images", len(self.labels), len(self.skipped))]
        counts += [(f"{c.column} {c.group}", c.rows, c.skipped) for c in self.groups.itertuples()]
        return [
            f"{name} ({skipped:,} of {rows + skipped:,})"
            for name, rows, skipped in counts
            if skipped > MOST_SKIPPED * (rows + skipped)
        ]

    def render(self, *, brief: bool = False) -> str:
        return text.render(self._blocks(brief)) + "\n"

    def __repr__(self) -> str:
        return self.render(brief=True)

    def _blocks(self, brief: bool) -> Iterator[Block]:
        backbone = provenance.backbone(msgspec.convert(self.recipe, RecipeRecord))
        layers = ", ".join(f"{name} ({width:,})" for name, width in self.layers.items())
        yield Paragraph(
            f"Cache {self.name}: {len(self.labels):,} rows, {len(self.skipped):,} skipped. "
            f"Layers: {layers}. Features: {backbone}."
        )
        if not brief:
            facts = {
                "file": self.path,
                "data set": self.dataset,
                **{name: _in_brief(value) for name, value in self.origin.items()},
                "digest": self.digest,
            }
            facts["preprocessing"] = ", ".join(
                f"{k} {v}" for k, v in self.recipe.get("preprocessing", {}).items()
            )
            facts["columns"] = listing(self.labels, 60)
            yield Items(
                "Origin", [f"{name.replace('_', ' ')}: {v}" for name, v in facts.items() if v]
            )
        groups = self.groups[self.groups["skipped"] > 0] if brief else self.groups
        if len(groups):
            rows = [
                [g.column, g.group, f"{g.rows:,}", f"{g.skipped:,}"] for g in groups.itertuples()
            ]
            yield Table("Groups", list(groups.columns), rows, labels=2)
        if len(self.skipped) and brief:
            counts = self.skipped["reason"].value_counts().head(8)
            title = f"Skipped (`aadcache info {self.name}` lists them)"
            yield Items(title, [f"{count:,}: {reason}" for reason, count in counts.items()])
        elif len(self.skipped):
            yield Items("Skipped", (self.skipped["file"] + ": " + self.skipped["reason"]).tolist())


def _in_brief(value: object) -> object:
    return listing(value, 5) if isinstance(value, list) else value
