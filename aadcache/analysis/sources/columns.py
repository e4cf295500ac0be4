"""Which of a cache's columns answer to a run's targets and attributes, and how they are cut.

A *cut* turns numbers into bands, which then serve as the classes or groups: age at 26 gives two.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from aadcache import tables
from aadcache.analysis.sources.scoring import Cuts, Request, as_categories
from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import groups
from aadcache.protocol.coding import check_recodes_are_used, spelled_as
from aadcache.protocol.groups import Cut
from aadcache.protocol.settings import DatasetDefaults, plain
from aadcache.store.cache import Cache
from aadcache.store.runs import Run


@dataclass(frozen=True)
class Columns:
    """The columns that one target is tested by."""

    target: str
    """As the runs spell it. `truth` is the same column as the cache spells it."""
    truth: str
    attrs: Sequence[str]
    others: Sequence[str]
    """The data set's further attributes, to report on as well."""
    cuts: Cuts
    labels: pd.DataFrame
    """The cache's labels. A truth that the cut divides, such as 20-29 at 26, is emptied."""

    def categories(self, name: str) -> pd.Categorical:
        return as_categories(self.labels[name], self.cuts[name], name == self.truth)


def columns_of_targets(
    runs: Sequence[Run],
    cache: Cache,
    labels: pd.DataFrame,
    named_attrs: Sequence[str] | None,
    request: Request,
) -> list[Columns]:
    """For each target that every run predicts, and that the cache has labels for."""
    protocol, found = dataset(cache.dataset).protocol, []
    for target in _shared_targets(runs, cache):
        truth = tables.column(labels, target)
        attrs, others = _attributes(runs, cache, named_attrs, truth)
        if attrs == [request.by]:
            raise AadcacheError(f"--by {request.by} is the attribute itself. Name another column.")
        cuts = {
            name: request.cuts.get(name) or _attribute_cut(labels[name], runs, protocol)
            for name in (*attrs, *others, request.by)
            if name and name != truth
        }
        cuts[truth] = _target_cut(labels[truth], runs, request.cuts.get(truth))
        usable = labels.copy(deep=False)
        if cut := cuts[truth]:
            usable[truth] = labels[truth].mask(cut.splits_bin(labels[truth]), "")
        found.append(Columns(target, truth, attrs, others, cuts, usable))

    in_use = {name for columns in found for name in columns.cuts}
    inherited = {name for run in runs for name in run.task.recodes}
    may_be_recoded = {*in_use, *request.keep, *inherited} - {"file", "subject"}
    check_recodes_are_used(request.recodes, may_be_recoded)
    request.check_cuts_are_used(in_use)
    for name in request.cuts:
        if not groups.can_cut(labels[name]):
            raise AadcacheError(f"'{name}' does not hold numbers, so --cut cannot cut it.")
    return found


def label_columns(cache: Cache) -> list[str]:
    return [name for name in cache.labels if name not in tables.STRUCTURAL]


def counterpart(run: Run, attr: str, labels: pd.DataFrame, tested: Sequence[str]) -> str | None:
    """The tested column that stands for one of a run's attributes.

    It has the same name. If the cache has no such column, it holds some of the same groups.
    """
    if tables.has_column(labels, attr):
        name = tables.column(labels, attr)
        return name if name in tested else None
    trained = run.record.categories[attr]
    of_run = [name.casefold() for name in run.task.attrs]
    others = [name for name in tested if name.casefold() not in of_run]
    return next((name for name in others if spelled_as(trained, labels[name].unique())), None)


def trained_values(run: Run, column: str, values: pd.Series, read: pd.Series) -> list[str]:
    """The groups or classes that a run was trained with, as the cache spells those that it has.

    `values` are the cache's cells, and `read` is the same column as it is tested. If that is cut
    otherwise than in training, only the run's bands without any row are given.
    """
    trained, cut = run.record.categories[column], cut_of_run(run, column)
    present = read.cat.categories.tolist()
    if cut and groups.can_cut(values) and not set(present) <= set(cut.bands):
        values = values.where(read.notna(), "")
        covered = cut.apply(values.mask(cut.splits_bin(values), "")).unique()
        return [band for band in trained if band not in covered]
    spellings = spelled_as(trained, present)
    return [spellings.get(value, value) for value in trained]


def cut_of_run(run: Run, column: str) -> Cut | None:
    for name, edges in run.task.cuts.items():
        if name.casefold() == column.casefold():
            return Cut(edges, dataset(run.cache.dataset).protocol.names_for(name, run.task.cuts))
    return None


def _shared_targets(runs: Sequence[Run], cache: Cache) -> list[str]:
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
    return labelled


def _attributes(
    runs: Sequence[Run], cache: Cache, named: Sequence[str] | None, truth: str
) -> tuple[list[str], list[str]]:
    """The attributes to group by together, and the data set's others to report on as well."""

    def present(names: Sequence[str]) -> list[str]:
        found = [name for name in names if tables.has_column(cache.labels, name)]
        columns = [tables.column(cache.labels, name) for name in found]
        return [name for name in dict.fromkeys(columns) if name != truth]

    if named is not None and not named:  # --attr none
        return [], []
    main = [name for name in named or () if name != truth]
    if named and not main:
        raise AadcacheError(f"'{truth}' is what the runs predict. Give --attr another column.")
    of_dataset = present(dataset(cache.dataset).protocol.attrs)
    main = main or present([name for run in runs for name in run.task.attrs]) or of_dataset[:1]
    candidates = [name for name in label_columns(cache) if name != truth]
    if not main and candidates:
        raise AadcacheError(
            f"Name the attribute with --attr, or write none. The cache '{cache.name}' has: "
            f"{listing(candidates, 50)}."
        )
    return main, [name for name in of_dataset if name not in main]


def _attribute_cut(values: pd.Series, runs: Sequence[Run], protocol: DatasetDefaults) -> Cut | None:
    """The first of the runs' cuts and the data set's that suits these labels."""
    name = str(values.name)
    candidates = [cut_of_run(run, name) for run in runs]
    if name in protocol.cuts:
        candidates.append(Cut(protocol.cuts[name], protocol.band_names.get(name)))
    for cut in candidates:
        if cut and groups.can_cut(values) and not cut.splits_bin(values).any():
            return cut
    return None


def _target_cut(values: pd.Series, runs: Sequence[Run], given: Cut | None) -> Cut | None:
    """A model's classes are the bands that it was trained on, so those cannot be moved."""
    name = str(values.name)
    cuts = [cut for cut in (*(cut_of_run(run, name) for run in runs), given) if cut]
    edges = dict.fromkeys(",".join(map(plain, cut.edges)) for cut in cuts)
    if len(edges) > 1:
        raise AadcacheError(
            f"'{name}' is cut at {' and at '.join(edges)}, and a run predicts only the bands that "
            "it was trained on. Name runs with the same cut, and give no other with --cut."
        )
    return cuts[0] if cuts and groups.can_cut(values) else None
