"""Which of the named runs are seeds of one model, and what each model is called."""

from collections.abc import Callable, Hashable, Sequence

from aadcache.analysis import pooling
from aadcache.analysis.entries import Entry
from aadcache.analysis.labels import label_entries
from aadcache.store.runs import Run

_DISTINCTIONS: tuple[Callable[[Run], str], ...] = (
    lambda run: f"from {run.cache.name}",
    lambda run: f"split {run.task.split_seed}",
    lambda run: f"of {run.record.created[:10]}",
    lambda run: run.id[:6],
)
"""What may tell apart two models of one method and setting, the most telling first."""


def by_training_rows(runs: Sequence[Run]) -> list[list[Run]]:
    def rows_of(run: Run) -> Hashable:
        return pooling.family_of(run), run.task.split_seed, run.split.digest, run.task.layer

    return pooling.group_by(runs, rows_of)


def seeds_of_each_model(runs: Sequence[Run]) -> list[list[Run]]:
    """In the order in which the models were named."""
    pools = [pool for same in by_training_rows(runs) for pool in pooling.by_setting(same)]
    pools.sort(key=lambda pool: min(map(runs.index, pool)))
    return [sorted(pool, key=lambda run: run.settings.seed) for pool in pools]


def name_models(entries: Sequence[Entry]) -> None:
    """Label them as a report does, and add whatever it takes to make each label unique."""
    label_entries(entries)
    for distinction in _DISTINCTIONS:
        for namesakes in pooling.group_by(entries, lambda entry: entry.label):
            if len({distinction(entry.run) for entry in namesakes}) == 1:
                continue
            for entry in namesakes:
                entry.label += f" {distinction(entry.run)}"
