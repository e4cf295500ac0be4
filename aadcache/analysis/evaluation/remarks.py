"""Sentences on what was evaluated."""

from collections.abc import Sequence

import pandas as pd

from aadcache.analysis.entries import Entry
from aadcache.errors import listing
from aadcache.store.cache import Cache
from aadcache.training.revisions import of_earlier_revision

_MOST_IDS = 5


def on_the_rows(cache: Cache, rows: pd.DataFrame) -> str:
    has_subjects = "subject" in rows and (rows["subject"] != "").any()
    return (
        f"Tested on {len(rows):,} of the {cache.rows:,} rows of the cache '{cache.name}', with "
        f"intervals by {'subject' if has_subjects else 'image'}. Features: {cache.recipe.backbone}."
    )


def on_training(entry: Entry) -> str:
    run = entry.run
    ids = listing((seed.id for seed in entry.runs), _MOST_IDS)
    sentence = f"{entry.label} ({ids}) trained on {run.split.n_train:,} rows of '{run.cache.name}'"
    rules = [f"{name} = {values}" for name, values in run.task.keep.items()]
    if rules:
        sentence += f", with only {'; '.join(rules)}"
    return f"{sentence}."


def on_unknown_classes(label: str, truth: pd.Series, unknown: Sequence[str]) -> str:
    return (
        f"{label} was not trained on {truth.name} {listing(unknown, 5)}, so those "
        f"{truth.isin(unknown).sum():,} rows count as errors. To leave them out, give --keep."
    )


def warnings(cache: Cache, entries: Sequence[Entry]) -> list[str]:
    sentences = []
    if cache.recipe.untrained:
        sentences.append(
            "The backbone is untrained (random weights): this says nothing of a trained one."
        )
    earlier = [entry.label for entry in entries if of_earlier_revision(entry.run)]
    if earlier:
        sentences.append(
            f"An earlier revision of aadcache made {listing(earlier)}, and the same command may "
            "give another model today."
        )
    return sentences
