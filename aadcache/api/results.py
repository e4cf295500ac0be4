"""The commands that examine stored runs: `report` and `probe`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from aadcache.analysis.comparison import Comparison
from aadcache.analysis.gate import Requirement, parse_requirements
from aadcache.analysis.pooling import group_by
from aadcache.analysis.selection import Judge, is_meant
from aadcache.analysis.sources.from_runs import Choices, add_bands, check_against, comparisons
from aadcache.api import PathLike, as_list, refusing_lists
from aadcache.errors import AadcacheError
from aadcache.progress import log, progress
from aadcache.protocol.coding import RecodeRules
from aadcache.protocol.groups import Rules
from aadcache.reporting import wording
from aadcache.reporting.report import Report
from aadcache.store.cache import open_unchanged
from aadcache.store.files import check_writable, data_folder
from aadcache.store.runs import Run
from aadcache.store.selection import absent_runs, readable_runs, select_runs
from aadcache.training.methods import ORIGINAL_METHOD, Method
from aadcache.training.methods.lookup import methods_of, own_methods_for
from aadcache.workers import usable_cores

Runs = PathLike | Sequence[PathLike] | None
"""Unique prefixes of run ids, or runs' folders."""


@refusing_lists
def report(
    runs: Runs = None,
    *,
    cache: str | None = None,
    by: str | None = None,
    cut: Rules = None,
    recode: RecodeRules = None,
    faces: bool = False,
    require: str | Sequence[str] | None = None,
    positive: str | int | None = None,
    against: str | None = None,
    data: PathLike | None = None,
) -> Report:
    """Report on stored runs.

    Args:
        runs: Ids of runs, unique prefixes of ids, or runs' folders. By default all runs.
        cache: Report only on this cache's runs.
        by: A column of the labels. The report shows the gap within each of its bands.
        cut: The edges of those bands, as `"age=5,13"` or `{"age": [5, 13]}`.
        recode: Renames or merges values of that column, as `"skin:-1="`.
        faces: Show misclassified photos. Such a report can be rendered only as HTML.
        require: What the last fit's model must meet, such as `"worst_cell>=80"`, or a list of such
            texts. If runs are named, each of their models must, except for a baseline that the
            others are tested against. The report's `requirements` and `passed` have the result.
        positive: The class that recall and the false-positive rate are about. By default the run's.
        against: The method or run that the others are tested against. By default the baselines.
        data: The data folder. By default the one in AADCACHE_DATA, else `./data`.

    Returns:
        The report, with a section for each cache, target, attribute and set of test rows.

    Example:
        >>> report = aadcache.report(run_id, by="age", cut="age=26")
        >>> report.bands["band"].tolist()[-2:]
        ['all rows', 'same mix of bands']
    """
    folder, names = data_folder(data), as_list(runs)
    check_bands(by, cut, recode)
    requirements = parse_requirements(require)
    # A run with a damaged model file cannot be shipped, so with --require that file is checked too.
    selected = select_runs(folder, names, cache, with_model=bool(requirements))
    if names:
        selected = with_reference(selected, against, with_model=False)
    faults = [] if names else absent_runs(folder, selected, cache)
    judge: Judge = "named" if names else "last fit"
    choices = Choices(judge=judge, against=against, positive=positive, faults=faults)
    while True:
        try:
            return report_on_runs(selected, folder, choices, requirements, by, cut, recode, faces)
        except AadcacheError:
            # If some runs were removed meanwhile, go on without them, unless they matter to a gate.
            remaining = [run for run in selected if run.path.exists()]
            only_some_are_gone = 0 < len(remaining) < len(selected)
            if names or requirements or not only_some_are_gone:
                raise
            selected = remaining


def report_on_runs(
    runs: Sequence[Run],
    folder: Path,
    choices: Choices,
    requirements: Sequence[Requirement],
    by: str | None = None,
    cut: Rules = None,
    recode: RecodeRules = None,
    faces: bool = False,
) -> Report:
    check_against(choices.against, runs)
    sections = comparisons(runs, folder, choices)
    if requirements and choices.judge == "last fit":
        _check_one_model_each(sections, choices.positive, requirements)
    if by:
        add_bands(sections, by, cut, recode)
    if faces:
        from aadcache.reporting.faces import first_photos  # it imports the image decoders

        first_photos([comparison.run for comparison in sections])  # this refuses if there are none
    return Report(sections, faces=faces, requirements=requirements)


def with_reference(named: list[Run], against: str | None, *, with_model: bool) -> list[Run]:
    """The named runs. If none is the one that --against names, its stored runs are put in front.

    If --against names a method, those are its runs on the same cache and task as a named run.
    """
    if against is None or any(is_meant(run, against) for run in named):
        return named

    def task_of(run: Run) -> tuple[str, str]:
        """The user's own classifier has a layer of its own, and is the reference on any other."""
        is_original = against.casefold() == ORIGINAL_METHOD
        task = replace(run.task, layer="", standardize=True) if is_original else run.task
        return run.cache.digest, str(task)

    folder, tasks = named[0].data, set(map(task_of, named))
    meant = [run for run in readable_runs(folder) if is_meant(run, against)]
    if against.casefold() in {run.settings.method.casefold() for run in meant}:
        ids = [run.id for run in meant if task_of(run) in tasks]
    else:
        ids = [against] if meant or Path(against).is_dir() else []
    return [*select_runs(folder, ids, with_model=with_model), *named] if ids else named


def check_bands(by: str | None, cut: Rules, recode: RecodeRules) -> None:
    if (cut or recode) and not by:
        flag = "--cut" if cut else "--recode"
        raise AadcacheError(f"In a report, {flag} draws the bands of --by. Give that too.")


def _check_one_model_each(
    sections: Sequence[Comparison], positive: object, requirements: Sequence[Requirement]
) -> None:
    """Refuse to guess which of a section's models is to be shipped."""
    flags = [word for one in requirements for word in ("--require", one.text)]
    if positive is not None:
        flags += ["--positive", str(positive)]
    for comparison in sections:
        models = sorted(comparison.judged, key=lambda entry: entry.requested, reverse=True)
        if len(models) < 2:
            continue
        lines = [f"'{wording.title(comparison)}' has several models. Name the one to judge:"]
        for entry in models:
            line = wording.command(entry.run, "report", *(run.id for run in entry.runs), *flags)
            is_last = entry.requested == models[0].requested
            lines += [f"  # {entry.label}{', of the last fit' if is_last else ''}", f"  {line}"]
        raise AadcacheError("\n".join(lines))


@refusing_lists
def probe(
    runs: Runs = None,
    *,
    cache: str | None = None,
    method: Any = None,
    jobs: int | None = None,
    data: PathLike | None = None,
) -> Report:
    """Measure how well the attribute can still be read, and store that with each run.

    Args:
        runs: Ids of runs, unique prefixes of ids, or runs' folders. Each of them is probed. By
            default, the first seed of each best setting is.
        cache: Probe only this cache's runs.
        method: Your own methods, as for `fit`, if some runs were trained with them.
        jobs: How many cores to use. By default all, up to OMP_NUM_THREADS.
        data: The data folder. By default the one in AADCACHE_DATA, else `./data`.

    Returns:
        The report on these runs. Its `probes` table has the results.

    Example:
        >>> aadcache.probe(run_id).probes["attribute"].tolist()
        ['ethnicity']
    """
    folder, names = data_folder(data), as_list(runs)
    selected = select_runs(folder, names, cache, with_model=True)
    own_methods = own_methods_for(selected, method)
    if not names and any(run.task.attrs for run in selected):
        return probe_first_seeds(selected, folder, own_methods, jobs)
    for run in selected:
        _check_can_be_probed(run, own_methods)
    _probe_missing(selected, folder, own_methods, jobs)
    return Report(comparisons(selected, folder))


def probe_first_seeds(
    runs: Sequence[Run], folder: Path, own_methods: Sequence[Method], jobs: int | None
) -> Report:
    """Probe the first seed of each best setting, where its cache is unchanged."""
    sections = comparisons(runs, folder)
    # If no cache is unchanged, try them all: the error then says what became of the cache.
    chosen = [one for one in sections if one.cache_state == "current"] or sections
    for one in sections:
        if one not in chosen:
            title = wording.title(one)
            log.warning(f"Not probed, since the state of its cache is {one.cache_state}: {title}")
    first_seeds = [entry.run for one in chosen for entry in one.models]
    possible = []
    for run in dict.fromkeys(first_seeds):  # a run with several targets is in several comparisons
        try:
            _check_can_be_probed(run, own_methods)
        except AadcacheError as problem:
            log.warning(f"Not probed. {problem}")
        else:
            possible.append(run)
    _probe_missing(possible, folder, own_methods, jobs)
    return Report(sections)


def _check_can_be_probed(run: Run, own_methods: Sequence[Method]) -> None:
    if not run.task.attrs:
        raise AadcacheError(
            f"Run {run.id} has no attribute, so a probe has nothing to read. Fit with --attr."
        )
    if not run.tested_attrs:
        raise AadcacheError(
            f"The test rows of run {run.id} have no true {run.task.attrs[0]}, and a probe is "
            "never scored on guesses. Label some test rows, and fit again."
        )
    own = run.record.own_method
    if own and own.kind == "module":
        raise AadcacheError(
            f"Run {run.id} is of a module that does not extend aadcache.Aad, "
            "so what its head reads is not known."
        )
    if run.probe() is None:
        methods_of(run, own_methods)  # this refuses a user's method whose code was not given


def _probe_missing(
    runs: Sequence[Run], folder: Path, own_methods: Sequence[Method], jobs: int | None
) -> None:
    """Probe the runs that have no results yet. Those of one task share their features."""
    cores = usable_cores(jobs)
    missing = [run for run in runs if run.probe() is None]
    if not missing:
        return
    for run in missing:
        check_writable(run.path)
    from aadcache.training.probes import probe_runs

    by_task = group_by(missing, lambda run: (run.cache.name, run.cache.digest, str(run.task)))
    with progress(len(missing), "probes") as advance:
        for together in by_task:
            stored = together[0].cache
            with open_unchanged(folder, stored.name, stored.digest) as cache:
                results = probe_runs(cache, together, own_methods, cores)
                for run, result in zip(together, results, strict=True):
                    run.save_probe(result)
                    advance(1)
