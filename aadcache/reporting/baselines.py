"""Which baselines a comparison lacks, and the commands that would add them."""

from dataclasses import replace

from aadcache.analysis.comparison import Comparison
from aadcache.datasets import dataset
from aadcache.protocol.groups import JOIN
from aadcache.protocol.settings import Sampling, Settings
from aadcache.reporting import provenance
from aadcache.store.runs import Run

_BALANCED = 1.25  # within a class, the largest group's rows over the smallest's
_FEWEST_SEEDS = 3


def missing_baselines(comparison: Comparison) -> list[str]:
    """On unbalanced data, commands for plain training and for a like-sampled `traditional`.

    They take the settings that were put forward, and never ones that lost on the validation rows.
    """
    lead = comparison.lead
    if not lead.runs or is_balanced(lead.runs[0]):
        return []
    present = {entry.sampling for entry in comparison.entries if entry.method == "traditional"}
    samplings: list[Sampling | None] = ["natural", *(e.sampling for e in comparison.featured)]
    wanted = dict.fromkeys(samplings)

    run = lead.runs[0]
    settings = Settings(lambda_=dataset(run.cache.dataset).protocol.lambda_)
    for entry in (lead, *comparison.shown):
        if "lr" in entry.runs[0].record.uses:
            settings = entry.runs[0].settings
            break
    baseline = replace(settings, method="traditional", options={}, source="")
    seeds = max(len(lead.runs), _FEWEST_SEEDS)
    return [
        provenance.fit_command(run, seeds, replace(baseline, sampling=name))
        for name in wanted
        if name is not None and name not in present
    ]


def is_balanced(run: Run) -> bool:
    """Whether each class has about as many training rows in every group."""
    classes = run.record.categories[run.task.targets[0]]
    by_class: dict[str, list[int]] = {}
    for cell, count in run.split.train_cells.items():
        # A cell's name ends in its class's. One class's name may also end in another's.
        class_ = max((name for name in classes if cell.endswith(JOIN + name)), key=len)
        by_class.setdefault(class_, []).append(count)
    return all(max(counts) <= _BALANCED * min(counts) for counts in by_class.values())
