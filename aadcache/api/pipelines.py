"""`run`: a TOML file of the same settings as the flags, from images to one report."""

import inspect
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from aadcache.analysis.from_runs import Choices
from aadcache.analysis.requirements import parse_requirements
from aadcache.api import PathLike
from aadcache.api.arguments import refusing_lists
from aadcache.api.fitting import fit
from aadcache.api.pipeline_file import Keywords, Pipeline, ReportTable, read_pipeline
from aadcache.api.pipeline_pages import (
    checked_output,
    default_output,
    write_evaluation,
    write_slices,
)
from aadcache.api.results import probe_first_seeds, report_on_runs
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.reporting.assets import check_folder
from aadcache.reporting.cache_info import CacheInfo
from aadcache.reporting.formats import check_destinations, format_for, format_named_by
from aadcache.reporting.report import Report
from aadcache.store.files import data_folder
from aadcache.store.requests import note_request
from aadcache.store.runs import Run
from aadcache.store.selection import runs_of_cache, select_runs
from aadcache.training.lookup import find_methods

_INPUT_FILES = ("features", "labels", "weights", "detector")


@refusing_lists
def run(
    pipeline: PathLike,
    *,
    root: PathLike | None = None,
    name: str | None = None,
    backbone: str | None = None,
    weights: PathLike | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    data: PathLike | None = None,
) -> Report:
    """Run every stage that is not done yet, and write the report.

    The whole file is checked first. The other arguments take the place of the file's own settings.

    Args:
        pipeline: The TOML file. Paths in it are relative to the working directory.
        root: The folder of the images, for [extract].
        name: The cache's name, for [extract] or [import].
        backbone: The backbone, for [extract].
        weights: The backbone's weights, for [extract].
        output: Where to write the report. By default `reports/<pipeline>.html` in the data folder.
        overwrite: Replace files that aadcache did not write, or that have been edited since.
        data: The data folder. By default the one in AADCACHE_DATA, else `./data`.

    Returns:
        The report on all of the pipeline's runs.

    Example:
        >>> _ = Path("study.toml").write_text('[[fit]]\\nattr = "ethnicity"\\nmethod = "linear"')
        >>> aadcache.run("study.toml", output="study.md").runs["method"].tolist()
        ['linear']
    """
    path, folder = Path(pipeline), data_folder(data)
    try:
        stages = read_pipeline(path)
    except (AadcacheError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise AadcacheError(f"{path}: {error}") from error
    changes = {"root": root, "name": name, "backbone": backbone, "weights": weights}
    stages = _overridden(path, stages, changes)
    _check_caches_are_fitted(stages)
    shown = stages.report
    outputs, format = _destinations(shown, output, folder / "reports" / path.stem)
    inputs = [stages.source.keywords.get(key) for key in _INPUT_FILES] if stages.source else []
    check_destinations(
        outputs, format, inputs=[path, *inputs], by=shown.by, faces=shown.faces, overwrite=overwrite
    )
    if shown.assets:
        check_folder(Path(shown.assets))
    further_outputs = {}
    for table, page in (("evaluate", stages.evaluate), ("slices", stages.slices)):
        if page:
            usual = folder / "reports" / f"{path.stem}-{table}"
            further_outputs[table] = checked_output(page, usual, [path, *inputs], overwrite)
    _check_all_differ([*outputs, *further_outputs.values()])

    runs, failures = _make_runs(path, stages, folder)
    named = [keywords["method"] for keywords in stages.fits if "method" in keywords]
    methods = [method for given in named for method in find_methods(given) if method.source]
    if stages.probe is not None:
        to_probe = runs_of_cache(runs, stages.probe.cache)
        probe_first_seeds(to_probe, folder, methods, stages.probe.jobs)

    reported, requirements = runs_of_cache(runs, shown.cache), parse_requirements(shown.require)
    diverged = failures.keys() - {"extract"}
    faults = ["A run of this pipeline diverged. Mend its settings."] if diverged else []
    choices = Choices(
        judge="selected", against=shown.against, positive=shown.positive, faults=faults
    )
    result = report_on_runs(
        reported, folder, choices, requirements, shown.by, shown.cut, shown.recode, shown.faces
    )
    result.failures = failures
    if stages.evaluate:  # its requirements count in the report too
        destination = further_outputs["evaluate"]
        result.evaluation = write_evaluation(
            stages.evaluate, destination, runs, methods, folder, overwrite
        )
    for target in outputs:
        is_page = format_for(target, format) == "html"
        (result if is_page else result.without_faces()).save(target, format, overwrite=overwrite)
        log.info(f"Wrote {target}")
    if shown.assets:
        files = result.save_assets(shown.assets, overwrite=overwrite)
        log.info(f"Wrote {len(files)} files to {shown.assets}")

    if stages.slices:
        write_slices(stages.slices, further_outputs["slices"], runs, folder, overwrite)
    return result


def _check_all_differ(outputs: Sequence[PathLike]) -> None:
    if len({Path(output).resolve() for output in outputs}) < len(outputs):
        raise AadcacheError(f"Two pages would be written to one file: {listing(outputs)}.")


def _make_runs(path: Path, stages: Pipeline, folder: Path) -> tuple[list[Run], dict[str, str]]:
    """Make the cache and do the fits. Returns the runs, and what failed."""
    fits, ids, failures = stages.fits, [], {}
    if stages.source:
        cache = stages.source.function(**stages.source.keywords, data=folder)
        log.info(cache.render(brief=True).rstrip())
        if cache.too_many_skipped:
            failures["extract"] = "over 5% of the images were skipped"
        fits = _fits_on(cache, fits)
    for keywords in fits:
        fitted = fit(**keywords, data=folder)
        ids += fitted.runs["id"].tolist()
        failures |= fitted.failures
    if not ids:
        raise AadcacheError(f"{path} leaves nothing to fit.")
    runs = select_runs(folder, ids)
    note_request(runs)  # all of a pipeline's fits are one command
    return runs, failures


def _overridden(path: Path, stages: Pipeline, flags: Keywords) -> Pipeline:
    """The pipeline with the command's flags in place of the file's settings."""
    changes = {key: value for key, value in flags.items() if value is not None}
    source = stages.source
    for key in changes:
        if source is None or key not in inspect.signature(source.function).parameters:
            raise AadcacheError(f"{path} has no [extract] table for --{key} to change.")
    if source is None:
        return stages

    fits = []
    for keywords in stages.fits:
        # A fit that names the file's own cache follows it to its new name.
        is_renamed = "name" in changes and _is_on(source.cache_name, keywords)
        fits.append({**keywords, "cache": changes["name"]} if is_renamed else keywords)
    return replace(stages, source=replace(source, keywords=source.keywords | changes), fits=fits)


def _is_on(cache: str, keywords: Keywords) -> bool:
    """Whether a fit uses the cache of the first stage, as it does unless it names another."""
    return keywords.get("cache", cache).casefold() == cache.casefold()


def _check_caches_are_fitted(stages: Pipeline) -> None:
    made = stages.source.cache_name if stages.source else ""
    fitted = {keywords.get("cache", made) for keywords in stages.fits}
    if "" in fitted:  # only the data folder can tell which cache that is
        return
    for name, table in (("probe", stages.probe), ("report", stages.report)):
        if table is not None and table.cache is not None:
            one_of(f"cache in [{name}]", table.cache, sorted(fitted))


def _destinations(
    shown: ReportTable, output: PathLike | None, usual: Path
) -> tuple[list[PathLike], str | None]:
    """The outputs and their format. `usual` lacks only its suffix."""
    if output is not None:
        return [output], None if format_named_by(output) else shown.format
    if shown.output:
        return list(shown.output), shown.format
    return [default_output(usual, shown.format)], shown.format


def _fits_on(cache: CacheInfo, fits: list[Keywords]) -> list[Keywords]:
    """Give the fits the new cache, and leave out those on a layer that it lacks."""
    layers = {layer.casefold() for layer in cache.layers}
    kept, absent = [], set()
    for keywords in fits:
        lacks_layer = "layer" in keywords and keywords["layer"].casefold() not in layers
        if lacks_layer and _is_on(cache.name, keywords):
            absent.add(keywords["layer"])
        else:
            kept.append({"cache": cache.name, **keywords})
    if absent:
        log.warning(
            f"This backbone has no layer {listing(sorted(absent))}, so those fits are left out."
        )
    return kept
