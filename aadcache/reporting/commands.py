"""The command lines that a report prints, such as those that repeat its runs."""

import shlex
from collections.abc import Iterable
from dataclasses import replace

from aadcache.protocol.recoding import recode_words
from aadcache.protocol.settings import Settings, Task, plain, usual_settings
from aadcache.store.files import data_folder
from aadcache.store.run_record import CacheReference
from aadcache.store.runs import Run


def repeat_run(run: Run, seeds: int) -> str:
    method = run.settings.method
    if run.record.own_method:
        # A class or an instance from Python has no name that the command line could take.
        method = run.record.own_method.reference or "YOUR_METHOD"
    words = ["aadcache", "fit", "--cache", run.cache.name, *_task_flags(run.task)]
    words += ["--method", method, *_setting_flags(run.settings, run.record.uses, run.task)]
    if seeds > 1:
        words += ["--seeds", str(seeds)]
    return shlex.join(words)


def command(run: Run, *words: str) -> str:
    """A command line, with --data if the run is not in the folder that it would use."""
    is_in_usual_folder = run.data.resolve() == data_folder(None).resolve()
    data = [] if is_in_usual_folder else ["--data", str(run.data)]
    return shlex.join(["aadcache", *data, *words])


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
