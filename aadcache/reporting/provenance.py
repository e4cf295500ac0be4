"""Sentences on where a comparison's figures come from."""

from collections.abc import Sequence

from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.pooling import group_by
from aadcache.errors import listing
from aadcache.protocol.fates import Fate
from aadcache.protocol.groups import describe_keep
from aadcache.protocol.recoding import describe_recodes
from aadcache.protocol.settings import Task, plain
from aadcache.store.recipe_record import RecipeRecord
from aadcache.store.run_record import SkipCount, SplitRecord
from aadcache.training.revisions import of_earlier_revision

_PROTOCOLS = {
    "paper": "the paper's groups, balanced",
    "all": "every usable row",
}


def title(comparison: Comparison) -> str:
    topic = _topic(comparison)
    if comparison.tested_on:
        return f"Tested on {comparison.tested_on}: {topic}"
    if not comparison.is_of_stored_rows:
        return topic
    run = comparison.lead.run
    cache = run.cache.name
    if comparison.cache_state == "older":
        cache += f" (older state {run.cache.digest[:8]})"
    if of_earlier_revision(run):
        cache += " (earlier revision)"
    return f"{cache}: {topic}"


def backbones_title(first: Comparison) -> str:
    return f"Backbones compared: {_topic(first)}"


def _topic(comparison: Comparison) -> str:
    topic = f"{comparison.target} across {comparison.main.name}"
    if comparison.is_of_stored_rows and comparison.lead.run.task.split_seed:
        topic += f", split {comparison.lead.run.task.split_seed}"
    return topic


def about(comparison: Comparison) -> list[str]:
    """Sentences on the data and the split."""
    if not comparison.is_of_stored_rows:
        return list(dict.fromkeys(comparison.notes.about))
    run = comparison.lead.run
    task, split = run.task, run.split
    source = "given with the data" if split.given else f"drawn with seed {task.split_seed}"
    return [
        f"Features: {backbone(run.cache.recipe)}.",
        _protocol(task),
        f"Split unit: {split.unit}, {source}.",
        *_rows_of_models(comparison.models),
        *_skipped_images(run.record.skipped, comparison.ledger.rows(Fate.SKIPPED)),
    ]


def backbone(recipe: RecipeRecord) -> str:
    if recipe.backbone == "imported":
        return "imported"
    name = recipe.backbone
    if recipe.backbone == "lightcnn29":
        name += f" {recipe.variant}"
    if recipe.untrained:
        name += " with untrained, random weights"
    return f"{name}, {recipe.precision}, align {recipe.align}"


def _protocol(task: Task) -> str:
    clauses = [f"Protocol: {task.protocol} ({_PROTOCOLS[task.protocol]})"]
    clauses += [*describe_recodes(task.recodes), *describe_keep(task.keep)]
    for name, edges in task.cuts.items():
        clauses.append(f"{name} cut at {listing(map(plain, edges))}")
    return "; ".join(clauses) + "."


def _rows_of_models(entries: Sequence[Entry]) -> list[str]:
    """The models share their test rows, but not always their training and validation rows."""
    by_rows = group_by(entries, lambda entry: _rows(entry.run.split))
    sentences = []
    for same_rows in by_rows:
        subject = "Rows"
        if len(by_rows) > 1:
            subject += f" {_which_models(same_rows, entries)}"
        sentences.append(f"{subject}: {_rows(same_rows[0].run.split)}")
    return sentences


def _which_models(some: Sequence[Entry], entries: Sequence[Entry]) -> str:
    """By their skew and labels if those set them apart, or else by name."""
    skew, labelled = some[0].condition
    if [entry for entry in entries if entry.condition == (skew, labelled)] != list(some):
        return f"of {listing(entry.label for entry in some)}"
    thinning = "no thinning" if skew is None else f"skew {plain(skew)}"
    labels = "all" if labelled is None else f"{labelled:,}"
    return f"with {thinning} and {labels} labels"


def _rows(split: SplitRecord) -> str:
    validation = f", {split.n_val:,} validation" if split.n_val else ""
    sentences = [f"{split.n_train:,} training{validation}, {split.n_test:,} test."]
    if split.train_without_attribute:
        sentences.append(
            f"{split.train_without_attribute:,} training rows lack the attribute, "
            "and train only the main task."
        )
    if split.left_out:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in split.left_out.items())
        sentences.append(f"Left out: {reasons}.")
    return " ".join(sentences)


def _skipped_images(groups: Sequence[SkipCount], in_ledger: int) -> list[str]:
    counts = [
        f"{one.group} {one.skipped:,} of {one.skipped + one.rows:,}"
        for one in groups
        if one.skipped
    ]
    if not counts:
        sentence = f"Images skipped in extraction: {in_ledger:,}, of no known group."
        return [sentence] if in_ledger else []
    rest = "; none in the other groups" if len(counts) < len(groups) else ""
    return [f"Images skipped in extraction, by group: {listing(counts, 40)}{rest}."]
