"""A cache's labels as the classes and groups that an evaluation reports on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.analysis.audit.notes import Notes
from aadcache.analysis.evaluation.request import Request
from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import coding, groups
from aadcache.protocol.settings import plain
from aadcache.store.cache import Cache
from aadcache.store.runs import Run


@dataclass(frozen=True, kw_only=True)
class Cut:
    edges: tuple[float, ...]
    names: tuple[str, ...] | None = None
    """Words for the bands, such as young and old, where a data set has them."""

    @classmethod
    def of_run(cls, run: Run, column: str) -> "Cut | None":
        for name, edges in run.task.cuts.items():
            if name.casefold() == column.casefold():
                names = dataset(run.cache.dataset).protocol.names_for(name, run.task.cuts)
                return cls(edges=edges, names=names)
        return None

    @property
    def bands(self) -> list[str]:
        return self.apply(pd.Series([], dtype=object)).categories.tolist()

    def apply(self, values: pd.Series) -> pd.Categorical:
        return groups.grouped(values, self.edges, self.names)

    def splits_bin(self, values: pd.Series) -> np.ndarray:
        """Which values are bins with an edge inside, as 20-29 has 26."""
        return groups.across_edges(values, self.edges)


def shared_targets(runs: Sequence[Run], cache: Cache, notes: Notes) -> list[str]:
    """The targets that every run predicts, and that the cache has labels for."""
    every = list(dict.fromkeys(target for run in runs for target in run.task.targets))
    shared = [target for target in every if all(target in run.task.targets for run in runs)]
    if not shared:
        raise AadcacheError(
            f"These runs predict different things ({listing(every)}). Evaluate them separately."
        )
    labelled = [target for target in shared if tables.has_column(cache.labels, target)]
    if not labelled:
        raise AadcacheError(
            f"The runs predict {listing(shared)}, and the cache '{cache.name}' has no such labels. "
            f"It has: {listing(label_columns(cache), 50)}. Give the column that name in the label "
            "table, and extract or import again."
        )
    if labelled != every:
        others = listing(target for target in every if target not in labelled)
        notes.about.append(f"Not evaluated, since a run or the cache lacks it: {others}.")
    return labelled


def label_columns(cache: Cache) -> list[str]:
    return [name for name in cache.labels if name not in tables.STRUCTURAL]


def attributes(
    runs: Sequence[Run], cache: Cache, request: Request, truth: str
) -> tuple[list[str], list[str]]:
    """The attributes to group by together, and the data set's others to report on as well."""

    def present(names: Sequence[str]) -> list[str]:
        found = [name for name in names if tables.has_column(cache.labels, name)]
        columns = [tables.column(cache.labels, name) for name in found]
        return [name for name in dict.fromkeys(columns) if name != truth]

    trained_against = list(dict.fromkeys(name for run in runs for name in run.task.attrs))
    usual = present(dataset(cache.dataset).protocol.attrs)
    if request.attrs is not None and not request.attrs:  # --attr none
        return [], []
    main = [name for name in request.attrs or () if name != truth]
    if request.attrs and not main:
        raise AadcacheError(f"'{truth}' is what the runs predict. Give --attr another column.")
    main = main or present(trained_against) or usual[:1]
    candidates = [name for name in label_columns(cache) if name != truth]
    if not main and candidates:
        raise AadcacheError(
            f"Name the attribute with --attr, or write none. The cache '{cache.name}' has: "
            f"{listing(candidates, 50)}."
        )
    return main, [name for name in usual if name not in main]


def attribute_cut(name: str, runs: Sequence[Run], cache: Cache, request: Request) -> Cut | None:
    """The user's cut, else the first of the runs' and the data set's that suits these labels."""
    if name in request.cuts:
        return Cut(edges=request.cuts[name])
    values = cache.labels[name]
    candidates = [Cut.of_run(run, name) for run in runs]
    protocol = dataset(cache.dataset).protocol
    if name in protocol.cuts:
        candidates.append(Cut(edges=protocol.cuts[name], names=protocol.band_names.get(name)))
    for cut in candidates:
        if cut and groups.can_cut(values) and not cut.splits_bin(values).any():
            return cut
    return None


def target_cut(name: str, runs: Sequence[Run], request: Request) -> Cut | None:
    """A model's classes are the bands that it was trained on, so those cannot be moved."""
    cuts = [Cut.of_run(run, name) for run in runs]
    if name in request.cuts:
        cuts.append(Cut(edges=request.cuts[name]))
    present = [cut for cut in cuts if cut]
    edges = dict.fromkeys(",".join(map(plain, cut.edges)) for cut in present)
    if len(edges) > 1:
        raise AadcacheError(
            f"'{name}' is cut at {' and at '.join(edges)}, and a run predicts only the bands that "
            "it was trained on. Name runs with the same cut, and give no other with --cut."
        )
    return present[0] if present else None


def true_classes(values: pd.Series, cut: Cut | None, notes: Notes) -> pd.Categorical:
    """A row whose class is missing or cannot be told gets NaN."""
    values = values.mask(coding.is_missing(values), "")
    if cut is None or not groups.can_cut(values):
        return groups.grouped(values)
    split = cut.splits_bin(values)
    if split.any():
        notes.warnings.append(
            f"The cut of {values.name} falls inside the bin {listing(values[split].unique())}, so "
            "those rows have no class. They are left out, and they may be the hardest."
        )
    return cut.apply(values.mask(split, ""))
