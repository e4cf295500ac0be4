"""Which baselines a comparison lacks."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from aadcache.analysis.comparison import RunComparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.selection import baselines_among
from aadcache.datasets import dataset
from aadcache.protocol.groups import JOIN
from aadcache.protocol.settings import Sampling, Settings, usual_settings
from aadcache.store.run_record import RunRecord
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
