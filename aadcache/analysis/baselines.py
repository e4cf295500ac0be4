"""Which baselines a comparison lacks."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from aadcache.analysis.comparison import RunComparison
from aadcache.analysis.entries import Entry, does_no_debiasing
from aadcache.analysis.pooling import family_of
from aadcache.analysis.selection import baselines_among
from aadcache.datasets import dataset
from aadcache.errors import AadcacheError
from aadcache.protocol.groups import JOIN
from aadcache.protocol.settings import Sampling, Settings, usual_settings
from aadcache.store.run_folders import run_folders
from aadcache.store.run_record import RunRecord
from aadcache.store.runs import Run
from aadcache.training.methods import BASELINE_METHOD, RECOMMENDED_METHOD

_MOST_IMBALANCE = 1.25
"""Within a class, the largest group's rows over the smallest's, up to which it is balanced."""
_FEWEST_SEEDS = 3


@dataclass(frozen=True, kw_only=True)
class MissingBaseline:
    """What to fit, on the lead model's task."""

    settings: Settings
    seeds: int


def missing_baselines(comparison: RunComparison) -> list[MissingBaseline]:
    """Unbalanced data need plain training, and a baseline with each featured model's sampling.

    On balanced data the samplings hardly differ, so any one baseline will do.
    """
    lead = comparison.lead
    present = {entry.sampling for entry in baselines_among(_rivals(comparison))}
    wanted: list[Sampling]
    if is_balanced(lead.run.record):
        wanted = [] if present else [lead.sampling or "natural"]
    else:
        wanted = ["natural"]
        for entry in comparison.featured:
            if entry.sampling is not None and entry.sampling not in wanted:
                wanted.append(entry.sampling)

    settings = replace(_settings_to_copy(comparison), method=BASELINE_METHOD, options={}, source="")
    seeds = max(len(lead.runs), _FEWEST_SEEDS)
    return [
        MissingBaseline(settings=replace(settings, sampling=sampling), seeds=seeds)
        for sampling in wanted
        if sampling not in present
    ]


def lacks_recommended_method(comparison: RunComparison) -> bool:
    return all(entry.method != RECOMMENDED_METHOD for entry in _rivals(comparison))


def lacks_what_is_stored(comparison: RunComparison) -> bool:
    """Whether the model that it needs next is in the data folder already.

    The report of a fit, or of named runs, holds only some of the stored runs.
    """
    samplings = {baseline.settings.sampling for baseline in missing_baselines(comparison)}
    others = _stored_rivals_left_out(comparison)
    if samplings:
        return any(does_no_debiasing(run) and run.settings.sampling in samplings for run in others)
    if lacks_recommended_method(comparison):
        return any(run.settings.method == RECOMMENDED_METHOD for run in others)
    return False


def lacks_baseline_with_same_sampling(entry: Entry) -> bool:
    """Whether it is tested against baselines, but only ones with another sampling."""
    if entry.sampling is None or any(other.method == entry.method for other in entry.references):
        return False
    samplings = [reference.sampling for reference in entry.references if reference.is_baseline]
    return bool(samplings) and entry.sampling not in samplings


def is_balanced(record: RunRecord) -> bool:
    """Whether each class has about as many training rows in every group that has any."""
    rows = _training_rows(record)
    rows = rows[rows.any(axis=1)]
    if not len(rows):  # no training row has the attribute
        return True
    return all(of_class.max() <= _MOST_IMBALANCE * of_class.min() for of_class in rows.T)


def _rivals(comparison: RunComparison) -> list[Entry]:
    """The models with the lead model's skew and labels, including itself."""
    return [entry for entry in comparison.entries if entry.condition == comparison.lead.condition]


def _stored_rivals_left_out(comparison: RunComparison) -> Iterator[Run]:
    """The stored runs that the lead model could be tested against, but that are not here."""
    lead = comparison.lead.run
    shown = {run.id for run in comparison.runs}
    for run_id, path in run_folders(lead.data).items():
        if run_id in shown:
            continue
        try:
            run = Run.load(path, lead.data)
        except (AadcacheError, OSError):  # a damaged run is no rival, and no concern of this report
            continue
        if run.id == run_id and _shared_by_rivals(run) == _shared_by_rivals(lead):
            yield run


def _shared_by_rivals(run: Run) -> Hashable:
    task = run.task
    test_rows = (family_of(run), task.split_seed, run.split.test_digest)
    return test_rows, task.skew, task.labelled, task.layer, task.standardize


def _training_rows(record: RunRecord) -> np.ndarray:
    """The number of training rows, with the shape (group, class)."""
    task, rows_of_cell = record.task, record.split.train_cells
    classes = record.categories[task.targets[0]]
    rows = []
    for group in product(*(record.categories[attr] for attr in task.attrs)):
        cells = [JOIN.join([*group, class_]) for class_ in classes]
        rows.append([rows_of_cell.get(cell, 0) for cell in cells])
    return np.array(rows)


def _settings_to_copy(comparison: RunComparison) -> Settings:
    """Those of a selected model that has a learning rate, or else the data set's defaults."""
    for entry in (comparison.lead, *comparison.selected):
        if "lr" in entry.run.record.uses:
            return entry.run.settings
    lambda_ = dataset(comparison.cache.dataset).protocol.lambda_
    return replace(usual_settings(comparison.task.protocol), lambda_=lambda_)
