"""What to run next. Each command works as it is printed."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from aadcache.analysis.baselines import (
    lacks_recommended_method,
    lacks_what_is_stored,
    missing_baselines,
)
from aadcache.analysis.comparison import Comparison, RunComparison
from aadcache.analysis.requirements import Outcome
from aadcache.reporting import commands
from aadcache.reporting.blocks import Step
from aadcache.reporting.opening import names
from aadcache.store.files import data_folder
from aadcache.store.runs import Run
from aadcache.training.methods import RECOMMENDED_METHOD

_EXAMPLE_REQUIREMENT = ["--require", "worst_cell>=80"]


def next_steps(
    comparison: Comparison, outcomes: Sequence[Outcome], command_line: Sequence[str]
) -> list[Step]:
    """`outcomes` are this section's. `command_line` made the report, if a command did."""
    steps = []
    if not outcomes:
        steps.append(_decide(comparison, command_line))
    if isinstance(comparison, RunComparison):
        steps += _on_the_runs(comparison, outcomes)
    if not steps and command_line:
        steps.append(_check_again(command_line, outcomes))
    return steps


def with_relative_paths(step: Step) -> Step:
    """For a page that will be passed around. A path from the root often holds a user's name."""
    lines = [shlex.join(map(_relative, shlex.split(line))) for line in step.commands]
    return replace(step, commands=lines)


def _relative(word: str) -> str:
    path = Path(word)
    if path.anchor == Path.cwd().anchor and path.exists():  # on Windows, on the same drive
        return os.path.relpath(word)
    return word


def _on_the_runs(comparison: RunComparison, outcomes: Sequence[Outcome]) -> list[Step]:
    """The one step that matters most, if there is any."""
    lead = comparison.lead
    run = lead.run
    if outcomes and all(outcome.status == "met" for outcome in outcomes) and not lead.is_own_method:
        return [Step("Write the model as a file to deploy:", [_export(run)])]
    if comparison.cache_state in ("missing", "unreadable"):  # nothing can be fitted or searched
        return []
    if comparison.cache_state == "older" or comparison.earlier_revision:
        again = _in_data_folder(run, commands.repeat_run(run, len(lead.runs)))
        return [Step("These runs are out of date. Fit the model again:", [again])]

    if lacks_what_is_stored(comparison):
        text = "A model to compare it with is stored already. See them side by side:"
        return [Step(text, [_command(run, "report", "--cache", run.cache.name)])]
    baselines = missing_baselines(comparison)
    if baselines:
        text = "To see what a fix adds, fit a model without one:"
        if any(entry.is_plain_training for entry in lead.references):
            text = "To see what sampling the groups evenly does by itself, fit this baseline:"
        lines = [_in_data_folder(run, commands.add_baseline(run, one)) for one in baselines]
        return [Step(text, lines)]
    if lacks_recommended_method(comparison):
        return [Step("Try the recommended fix:", [_fit_recommended_method(run)])]
    failed = [outcome.entry.run for outcome in outcomes if outcome.status == "failed"]
    if failed:
        return [Step("See where the model fails:", [_command(run, "slices", _name_of(failed[0]))])]
    return []


def _export(run: Run) -> str:
    words = ["export", _name_of(run), "--output", "model.onnx"]
    recipe = run.cache.recipe
    if recipe.is_imported or recipe.backbone.startswith("module:"):  # no backbone can be loaded
        words.append("--head-only")
    return _command(run, *words)


def _fit_recommended_method(run: Run) -> str:
    """The command that would repeat this run, had it been of that method."""
    settings = replace(run.settings, method=RECOMMENDED_METHOD, options={}, source="")
    record = msgspec.structs.replace(run.record, settings=settings, uses=(), own_method=None)
    return _in_data_folder(run, commands.repeat_run(replace(run, record=record), seeds=1))


def _decide(comparison: Comparison, command_line: Sequence[str]) -> Step:
    unit = names.unit(comparison)
    if command_line:
        line = shlex.join([*command_line, *_EXAMPLE_REQUIREMENT])
    elif isinstance(comparison, RunComparison):
        # Any other model that is named would be held to the requirement too.
        baselines = [entry for entry in comparison.lead.references if entry.is_baseline]
        runs = [entry.run for entry in (comparison.lead, *baselines[:1])]
        line = _command(runs[0], "report", *map(_name_of, runs), *_EXAMPLE_REQUIREMENT)
    else:
        return Step('To decide, pass your own limit in Python, as in require="worst_cell>=80".', [])
    return Step(f"To decide, replace 80 by the least accuracy that any {unit} may have:", [line])


def _check_again(command_line: Sequence[str], outcomes: Sequence[Outcome]) -> Step:
    words = list(command_line)
    for requirement in dict.fromkeys(outcome.requirement for outcome in outcomes):
        words += ["--require", requirement.text]
    statuses = {outcome.status for outcome in outcomes}
    text = "Repeat this check whenever the model or the data change:"
    if "failed" in statuses:
        text = "Improve the model or move its threshold, and then check again:"
    elif "too little data" in statuses:
        text = "Test more subjects, and then check again:"
    return Step(text, [shlex.join(words)])


def _command(run: Run, *words: str) -> str:
    return _in_data_folder(run, shlex.join(["aadcache", *words]))


def _in_data_folder(run: Run, line: str) -> str:
    """The command, with --data if the run is not in the folder that it would use."""
    if run.data.resolve() == data_folder(None).resolve():
        return line
    return line.replace("aadcache", shlex.join(["aadcache", "--data", str(run.data)]), 1)


def _name_of(run: Run) -> str:
    """Its id, unless it lies outside the data folder."""
    return run.id if run.path.parent == run.data / "runs" else str(run.path)
