"""The command lines that a report prints: those that repeat its runs, or add a baseline."""

import shlex
from collections.abc import Iterable
from dataclasses import replace

from aadcache.analysis.baselines import MissingBaseline
from aadcache.protocol.recoding import recode_words
from aadcache.protocol.settings import SHARED, Settings, Task, plain, usual_settings
from aadcache.store.run_record import CacheReference
from aadcache.store.runs import Run


def repeat_run(run: Run, seeds: int) -> str:
    method = run.settings.method
    if run.record.own_method:
        # A class or an instance from Python has no name that the command line could take.
        method = run.record.own_method.reference or "YOUR_METHOD"
    flags = _setting_flags(run.settings, run.record.uses, run.task)
    return _fit_command(run, method, flags, seeds)


def add_baseline(run: Run, baseline: MissingBaseline) -> str:
    """The command that fits a baseline on this run's task."""
    flags = _setting_flags(baseline.settings, SHARED, run.task)
    return _fit_command(run, baseline.settings.method, flags, baseline.seeds)


def make_cache(cache: CacheReference) -> str:
    """Placeholders stand for the user's files, since reports are passed around."""
    recipe = cache.recipe
    names = f"--dataset {cache.dataset} --name {cache.name}"
    if recipe.backbone == "imported":
        return f"aadcache import FEATURES --labels LABELS {names}"
    words = [f"aadcache extract {names}"]
    if cache.dataset == "table":
        words.append("--labels LABELS")
    words.append(f"--backbone {recipe.backbone}")
    if recipe.untrained:
        words.append("--weights random")
    words.append(f"--align {recipe.align} --precision {recipe.precision}")
    return " ".join(words)


def _fit_command(run: Run, method: str, setting_flags: list[str], seeds: int) -> str:
    words = ["aadcache", "fit", "--cache", run.cache.name, *_task_flags(run.task)]
    words += ["--method", method, *setting_flags]
    if seeds > 1:
        words += ["--seeds", str(seeds)]
    return shlex.join(words)


def _task_flags(task: Task) -> list[str]:
    """Whatever a data set has a default for is spelled out, so the command relies on none."""
    words = []
    for target in task.targets:
        words += ["--target", target]
    for attr in task.attrs:
        words += ["--attr", attr]
    if not task.attrs:
        words += ["--attr", "none"]
    words += ["--protocol", task.protocol, *recode_words(task.recodes)]
    for name, values in task.keep.items():
        words += ["--keep", f"{name}={values}"]
    for name, edges in task.cuts.items():
        words += ["--cut", f"{name}={','.join(map(plain, edges))}"]
    if task.layer != "embedding":
        words += ["--layer", task.layer]
    if task.skew is not None:
        words += ["--skew", plain(task.skew)]
    if task.labelled is not None:
        words += ["--labelled", str(task.labelled)]
    if task.split_seed:
        words += ["--split-seed", str(task.split_seed)]
    if task.validation:
        words += ["--validation", plain(task.validation)]
    if not task.standardize:
        words.append("--no-standardize")
    return words


def _setting_flags(settings: Settings, in_use: Iterable[str], task: Task) -> list[str]:
    """Flags for the settings that differ from their defaults, and for λ, whose default varies."""
    of_protocol = usual_settings(task.protocol)
    of_recipe = usual_settings("paper" if settings.recipe == "paper" else "all")
    defaults = replace(of_recipe, recipe=of_protocol.recipe)
    to_print = [
        name
        for name in in_use
        if name == "lambda_" or getattr(settings, name) != getattr(defaults, name)
    ]
    return settings.flags(to_print)
