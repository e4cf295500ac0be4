"""What lets a report serve as a model card: data, decision rule, use, limits and commands."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from aadcache import __version__
from aadcache.analysis import gate
from aadcache.analysis.comparison import Comparison, Entry
from aadcache.analysis.gate import Outcome, Status
from aadcache.analysis.pooling import group_by
from aadcache.errors import listing
from aadcache.protocol.coding import describe_recodes, recode_words
from aadcache.protocol.fates import Fate
from aadcache.protocol.groups import describe_keep
from aadcache.protocol.operating_points import OperatingPoint
from aadcache.protocol.settings import Task, plain, usual_settings
from aadcache.reporting import opening, wording
from aadcache.reporting.render.blocks import Block, Commands, Facts, Paragraph
from aadcache.store.records import DECISIONS, ONNX, CacheReference, SkipCount
from aadcache.store.runs import Run

_MOST_IDS = 5
_PROTOCOLS = {"paper": "the paper's groups, balanced", "all": "every usable row"}
_WHETHER_IT_HELD: dict[Status, str] = {
    "met": "So the limit held.",
    "failed": "So the limit did not hold.",
    "too little data": "The limit lies within that range, so these rows cannot tell if it holds.",
}
_INTENDED_USE = (
    "To judge how this classifier's errors differ between groups, on data like its test rows.",
    "It certifies no model as fair, and it is not for classifying people by gender or ethnicity "
    "in decisions about them.",
)
_LIMITS = (
    "The test rows speak only for their own population. Other people, places or devices may "
    "fare differently.",
    "Groups and true classes are the data's own labels, which may be coarse or wrong.",
    "A gap shows that errors differ, and not why. Finding no gap does not show that there is none.",
)


def whole(comparison: Comparison, outcomes: Sequence[Outcome]) -> Facts:
    required = dict.fromkeys(outcome.requirement.text for outcome in outcomes)
    dates = f"Reported on {date.today().isoformat()}, by aadcache {__version__}."
    if comparison.selected_model.runs:
        dates += f" Trained on {comparison.run.record.created[:10]}."
    facts: dict[str, Sequence[str]] = {
        "Date": [dates],
        "Model": _model(comparison),
        "Data": about(comparison),
        "Operating point": _operating_point(comparison),
        "Requirements": list(required) or ["None were given."],
        "Intended use": _INTENDED_USE,
        "Limits": _LIMITS,
    }
    return Facts(facts)


def brief(comparison: Comparison) -> Facts:
    facts, model = {"Data": about(comparison)}, comparison.selected_model
    if model.runs:
        facts["Model"] = [_runs(model)]
    if model.operating_point:
        facts["Operating point"] = [_rule(model), *_on_test_rows(comparison)]
    return Facts(facts)


def about(comparison: Comparison) -> list[str]:
    """Sentences on the data and the split."""
    if not comparison.is_of_stored_rows:
        return list(dict.fromkeys(comparison.notes.about))
    run = comparison.run
    task, split = run.task, run.split
    source = "given with the data" if split.given else f"drawn with seed {task.split_seed}"
    return [
        f"Features: {wording.backbone(run.cache.recipe, run.cache.origin)}.",
        _protocol(task),
        f"Split unit: {split.unit}, {source}.",
        *_rows_of_models(comparison.models),
        *_skipped_images(run.record.skipped, comparison.ledger.rows(Fate.SKIPPED)),
    ]


def how_to_repeat(comparison: Comparison) -> list[Block]:
    record = comparison.run.record
    facts = (
        f"aadcache {record.aadcache} on {record.device}. Cache digest {record.cache.digest[:16]}, "
        f"test rows' digest {record.split.test_digest[:16]}."
    )
    if record.cache.origin.weights_sha256:
        facts += f" Weights' SHA-256 {record.cache.origin.weights_sha256}."
    lines = [_cache_command(record.cache)]
    for entry in comparison.stored:
        ids = " ".join(run.id for run in entry.runs[:_MOST_IDS])
        ids += " ..." if len(entry.runs) > _MOST_IDS else ""
        lines += [f"# {entry.label}: {ids}", _fit_command(entry)]
    return [Paragraph(facts, "note"), Commands(lines)]


def on_even_shares(entry: Entry) -> list[str]:
    """A caveat under the paper's protocol, whose models are calibrated on balanced classes."""
    if not entry.runs or entry.run.task.protocol != "paper" or not entry.run.record.decisions:
        return []
    return [
        "Under the paper's protocol, probabilities hold at even shares of the classes, and not "
        "where one class is commoner."
    ]


def _model(comparison: Comparison) -> list[str]:
    model = comparison.selected_model
    classes = listing(comparison.main.classes)
    lines = [f"The model {wording.model(model)}. Its classes of {comparison.target}: {classes}."]
    if model.runs:
        lines.append(_runs(model))
        lines += [wording.guessed_groups(model.run)] if model.run.record.words else []
    if comparison.is_of_stored_rows and len(comparison.best_settings) > 1:
        lines.append("It is the selected model because of the last fit, not of its test figures.")
    return lines


def _runs(entry: Entry) -> str:
    if len(entry.runs) == 1:
        return f"Run {entry.run.id}."
    ids = listing((run.id for run in entry.runs), _MOST_IDS)
    return f"The mean of {len(entry.runs)} seeds, which are repeats of the training: runs {ids}."


def _operating_point(comparison: Comparison) -> list[str]:
    """How the selected model's scores become probabilities, and those become decisions."""
    model = comparison.selected_model
    if not model.runs and model.operating_point:
        return [_rule(model), *_on_test_rows(comparison)]
    if not model.runs:
        return ["The model's own predictions, or the threshold under Data. aadcache chose nothing."]
    lines = [_rule(model)]
    decisions, targets = model.run.record.decisions, model.run.task.targets
    if not decisions:
        lines.append("An earlier release made this run, so its probabilities are not calibrated.")
    for target, decision in zip(targets, decisions, strict=False):
        if decision.explanation and (target == comparison.target or len(targets) == 1):
            lines.append(decision.explanation)
    return [*lines, *on_even_shares(model), *_on_test_rows(comparison)]


def _on_test_rows(comparison: Comparison) -> list[str]:
    """Whether the operating point's limit held. Nothing, if it has none."""
    model = comparison.selected_model
    found = gate.own_limit(comparison, model)
    if found is None:
        return []
    figure = wording.figure(comparison, found.requirement.figure, model.positive)
    if math.isnan(found.low):
        return [f"On the test rows, {figure} cannot be measured."]
    measured = opening.with_interval(found)
    return [f"On the test rows, {figure} was {measured}. {_WHETHER_IT_HELD[found.status]}"]


def _rule(entry: Entry) -> str:
    if not entry.operating_point:
        return "The method's own rule. To choose another, fit with --operating-point."
    point = OperatingPoint.parse(entry.operating_point)
    limit, positive = point.limit or 0.0, entry.positive or "the positive class"
    aims = {
        "accuracy": "the best overall accuracy",
        "worst-cell": "the best accuracy in the worst cell",
        "fpr": f"a false-positive rate of at most {100 * limit:g}% for {positive}",
        "recall": f"finding at least {100 * limit:g}% of the rows that are {positive}",
        "gap": f"the best accuracy with the groups' error rates within {limit:g} points",
    }
    sentence = f"{entry.operating_point}, which aims at {aims[point.goal]}."
    return f"{sentence} No test row chose it." if entry.runs else sentence


def _protocol(task: Task) -> str:
    clauses = [f"Protocol: {task.protocol} ({_PROTOCOLS[task.protocol]})"]
    clauses += [*describe_recodes(task.recodes), *describe_keep(task.keep)]
    for name, edges in task.cuts.items():
        clauses.append(f"{name} cut at {listing(map(plain, edges))}")
    return "; ".join(clauses) + "."


def _rows_of_models(entries: Sequence[Entry]) -> Iterator[str]:
    """The models share their test rows, but not always their training and validation rows."""
    for some in group_by(entries, lambda entry: _rows(entry.run)):
        skew, labelled = some[0].condition
        if len(some) == len(entries):
            which = ""
        elif some == [entry for entry in entries if entry.condition == (skew, labelled)]:
            # These are all the models with this --skew and --labelled, so that names them.
            thinning = "no thinning" if skew is None else f"skew {plain(skew)}"
            labels = "all" if labelled is None else f"{labelled:,}"
            which = f" with {thinning} and {labels} labels"
        else:
            which = f" of {listing(entry.label for entry in some)}"
        yield f"Rows{which}: {_rows(some[0].run)}"


def _rows(run: Run) -> str:
    split = run.split
    validation = f", {split.n_val:,} validation" if split.n_val else ""
    sentences = [f"{split.n_train:,} training{validation}, {split.n_test:,} test."]
    if split.train_without_attribute:
        fate = "have a guess in its place" if run.record.words else "train only the main task"
        count = split.train_without_attribute
        sentences.append(f"{count:,} training rows lack the attribute, and {fate}.")
    if split.left_out:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in split.left_out.items())
        sentences.append(f"Left out: {reasons}.")
    return " ".join(sentences)


def _skipped_images(groups: Sequence[SkipCount], in_ledger: int) -> Iterator[str]:
    if lost := [one for one in groups if one.skipped]:
        counts = (f"{one.group} {one.skipped:,} of {one.skipped + one.rows:,}" for one in lost)
        rest = "; none in the other groups" if len(lost) < len(groups) else ""
        yield f"Images skipped in extraction, by group: {listing(counts, 40)}{rest}."
    elif in_ledger:
        yield f"Images skipped in extraction: {in_ledger:,}, of no known group."


def _cache_command(cache: CacheReference) -> str:
    """Placeholders stand for the user's files, since reports are passed around."""
    recipe = cache.recipe
    names = f"--dataset {cache.dataset} --name {cache.name}"
    if recipe.is_imported:
        return f"aadcache import FEATURES --labels LABELS {names}"
    labels = " --labels LABELS" if cache.dataset == "table" else ""
    weights = "random" if recipe.untrained else wording.own_weights(recipe, cache.origin)
    words = ["--backbone", weights if recipe.backbone == ONNX else recipe.backbone]
    if weights and recipe.backbone != ONNX:
        words += ["--weights", weights]
    if recipe.classes:
        words += ["--classes", ",".join(recipe.classes)]
    if (recipe.classes or recipe.backbone == ONNX) and DECISIONS not in recipe.layers:
        pixels = recipe.preprocessing
        for name in ("mean", "std"):
            words += [f"--{name}", ",".join(map(plain, pixels[name]))]
        if pixels["resize"] == "squash":
            words += ["--size", str(pixels["size"])]
    words += ["--align", recipe.align, "--precision", recipe.precision]
    return f"aadcache extract {names}{labels} {shlex.join(words)}"


def _fit_command(entry: Entry) -> str:
    run, settings = entry.run, entry.run.settings
    method = settings.method
    if run.record.own_method:
        # A class or an instance from Python has no name that the command line could take.
        method = run.record.own_method.reference or "YOUR_METHOD"
    task = replace(run.task, layer="embedding") if entry.is_original else run.task
    words = ["aadcache", "fit", "--cache", run.cache.name, *_task_flags(task)]

    # Name only the settings that differ from what `fit` would take, given the run's schedule.
    of_schedule = usual_settings("paper" if settings.recipe == "paper" else "all")
    defaults = replace(of_schedule, recipe=usual_settings(run.task.protocol).recipe)
    changed = [
        name
        for name in run.record.uses
        if name == "lambda_" or getattr(settings, name) != getattr(defaults, name)
    ]  # the default of λ depends on the data set, so it is always given
    words += ["--method", method, *settings.flags(changed)]
    if last_seed := max(one.settings.seed for one in entry.runs):
        words += ["--seeds", str(last_seed + 1)]
    return shlex.join(words)


def _task_flags(task: Task) -> list[str]:
    """Whatever a data set has a default for is spelled out, so the command relies on none."""
    words = []
    for target in task.targets:
        words += ["--target", target]
    for attr in task.attrs or ["none"]:  # `--attr none` fits without an attribute
        words += ["--attr", attr]
    words += ["--protocol", task.protocol, *recode_words(task.recodes)]
    for name, values in task.keep.items():
        words += ["--keep", f"{name}={values}"]
    for name, edges in task.cuts.items():
        words += ["--cut", f"{name}={','.join(map(plain, edges))}"]
    for group, text in task.descriptions.items():
        words += ["--describe", f"{group}={text}"]
    if task.text_model:
        words += ["--text-model", task.text_model]
    if task.layer != "embedding":
        words += ["--layer", task.layer]
    numbers = {"--skew": task.skew, "--labelled": task.labelled}
    numbers |= {"--split-seed": task.split_seed or None, "--validation": task.validation or None}
    for flag, value in numbers.items():
        if value is not None:
            words += [flag, plain(value)]
    if not task.standardize:
        words.append("--no-standardize")
    return words
