"""Sentences on where a run's figures come from, and the commands that repeat it."""

import shlex

from aadcache.analysis.comparison import Comparison
from aadcache.errors import listing
from aadcache.protocol.settings import Settings, plain
from aadcache.store.recipe_record import RecipeRecord
from aadcache.store.runs import Run
from aadcache.training.revisions import of_earlier_revision

_LOOP = ("lambda_", "lr", "epochs", "batch_size", "sampling")


def title(comparison: Comparison) -> str:
    if not comparison.entries[0].runs:
        return f"{comparison.target} across {comparison.main.name}"
    run, target = comparison.entries[0].runs[0], comparison.target
    state = comparison.key["cache_state"]
    cache, task = run.cache, run.task
    split = f", split {task.split_seed}" if task.split_seed else ""
    age = f" (older state {cache.digest[:8]})" if state == "older" else ""
    if of_earlier_revision(run):
        age += " (earlier revision)"
    return f"{cache.name}{age}: {target} across {' × '.join(task.attrs)}{split}"


def backbone(recipe: RecipeRecord) -> str:
    if recipe.backbone == "imported":
        return "imported"
    version = f" {recipe.variant}" if recipe.backbone == "lightcnn29" else ""
    untrained = " with untrained, random weights" if recipe.untrained else ""
    return f"{recipe.backbone}{version}{untrained}, {recipe.precision}, align {recipe.align}"


def about(comparison: Comparison) -> list[str]:
    """From a run of each model, by its label. They share test rows, but not always the others."""
    if not comparison.entries[0].runs:
        return comparison.about
    models = {entry.label: entry.runs[0] for entry in comparison.shown}
    run = next(iter(models.values()))
    split, task = run.split, run.task
    source = "given with the data" if split.given else f"drawn with seed {task.split_seed}"
    kept = "".join(f"; {name} = {values}" for name, values in task.keep.items())
    cuts = "".join(f"; {name} cut at {listing(map(plain, at))}" for name, at in task.cuts.items())
    sentences = [
        f"Features: {backbone(run.cache.recipe)}.",
        f"Protocol: {task.protocol}{kept}{cuts}.",
        f"Split unit: {split.unit}, {source}.",
    ]
    labels_by_rows: dict[str, list[str]] = {}
    for label, one in models.items():
        labels_by_rows.setdefault(_rows(one), []).append(label)
    for rows, labels in labels_by_rows.items():
        whose = f" of {listing(labels)}" if len(labels_by_rows) > 1 else ""
        sentences.append(f"Rows{whose}: {rows}")
    counts = [
        f"{c.group} {c.skipped:,} of {c.skipped + c.rows:,}"
        for c in run.record.skipped
        if c.skipped
    ]
    rest = "; none in the other groups" if 0 < len(counts) < len(run.record.skipped) else ""
    sentences.append(f"Images skipped in extraction, by group: {listing(counts, 40)}{rest}.")
    return sentences


def _rows(run: Run) -> str:
    split = run.split
    validation = f", {split.n_val:,} validation" if split.n_val else ""
    sentences = [f"{split.n_train:,} training{validation}, {split.n_test:,} test."]
    if unknown := split.train_without_attribute:
        sentences.append(
            f"{unknown:,} training rows lack the attribute, and train only the main task."
        )
    if split.left_out:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in split.left_out.items())
        sentences.append(f"Left out: {reasons}.")
    return " ".join(sentences)


def warnings(comparison: Comparison) -> list[str]:
    if not comparison.entries[0].runs:
        return comparison.warnings
    run, state = comparison.entries[0].runs[0], comparison.key["cache_state"]
    result = []
    if run.cache.recipe.untrained:
        result.append(
            "The backbone is untrained (random weights): this says nothing of a trained one."
        )
    if state == "older":
        result.append(
            "These runs are of an older state of the cache, and are kept apart from newer ones."
        )
    if of_earlier_revision(run):
        result.append(
            "An earlier revision of aadcache made these runs, and the same command gives another "
            "result today (the changelog says why). They are kept apart from newer runs. "
            "Fit them again."
        )
    if overlap := run.split.overlap:
        counts = " and ".join(f"{count:,} {kind}" for kind, count in overlap.items())
        result.append(
            f"The given split has {counts} on more than one side, which can flatter the figures."
        )
    return result


def fit_command(run: Run, seeds: int, other: Settings | None = None) -> str:
    """A command that does not lean on any data set's defaults."""
    task, settings = run.task, other or run.settings
    words = ["aadcache", "fit", "--cache", run.cache.name]
    words += [word for name in task.targets for word in ("--target", name)]
    words += [word for name in task.attrs for word in ("--attr", name)]
    words += ["--protocol", task.protocol]
    words += [word for rule in task.keep.items() for word in ("--keep", "=".join(rule))]
    for name, edges in task.cuts.items():
        words += ["--cut", f"{name}={','.join(map(plain, edges))}"]
    words += ["--layer", task.layer] * (task.layer != "embedding")
    words += ["--split-seed", str(task.split_seed)] * bool(task.split_seed)
    words += ["--validation", plain(task.validation)] * bool(task.validation)
    words += ["--no-standardize"] * (not task.standardize)
    uses = [*run.record.uses, *(_LOOP if other else ())]
    unusual = [
        n
        for n in dict.fromkeys(uses)
        if n == "lambda_" or getattr(settings, n) != getattr(Settings, n)
    ]
    own_method = None if other else run.record.own_method
    reference = (own_method.reference or "YOUR_METHOD") if own_method else settings.method
    words += ["--method", reference]
    words += settings.flags(unusual) + ["--seeds", str(seeds)] * (seeds > 1)
    return shlex.join(words)


def cache_command(run: Run) -> str:
    """File names stand without their folders, since reports are passed around."""
    cache = run.cache
    recipe, common = cache.recipe, f"--dataset {cache.dataset} --name {cache.name}"
    labels = " --labels LABELS" * (cache.dataset == "table" or recipe.backbone == "imported")
    if recipe.backbone == "imported":
        return f"aadcache import FEATURES{labels} {common}"
    weights = " --weights random" if recipe.untrained else ""
    return (
        f"aadcache extract {common}{labels} --backbone {recipe.backbone}{weights} "
        f"--align {recipe.align} --precision {recipe.precision}"
    )
