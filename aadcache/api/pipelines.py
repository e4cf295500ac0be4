"""`run`: a TOML file of the same settings as the flags, from images to one report."""

import inspect
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path

from aadcache.api import PathLike, as_list
from aadcache.api.fitting import fit
from aadcache.api.pipeline_file import Options, read_pipeline
from aadcache.api.results import probe_first_seeds, report
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.reporting.cache_info import CacheInfo
from aadcache.reporting.formats import FORMATS, check_destinations, format_for, format_named_by
from aadcache.reporting.report import Report
from aadcache.store.files import data_folder
from aadcache.store.selection import runs_of_cache, select_runs

_INPUT_FILES = ("features", "labels", "weights", "detector")


def run(
    pipeline: PathLike,
    *,
    root: PathLike | None = None,
    name: str | None = None,
    backbone: str | None = None,
    weights: PathLike | None = None,
    output: PathLike | None = None,
    data: PathLike | None = None,
) -> Report:
    """Run every stage that is not done yet, and write the report.

    The keywords take the place of the file's own settings. The whole file is checked first.
    """
    path, folder = Path(pipeline), data_folder(data)
    try:
        first, source, fits, probes, shown = read_pipeline(path)
    except (AadcacheError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise AadcacheError(f"{path}: {error}") from error
    changes = {"root": root, "name": name, "backbone": backbone, "weights": weights}
    source, fits = _overridden(path, first, source, fits, changes)
    _check_caches_are_fitted(source, fits, {"probe": probes or {}, "report": shown})
    outputs, format = _destinations(shown, output, folder / "reports" / path.stem)
    check_destinations(
        outputs,
        format,
        inputs=[path, *(source.get(key) for key in _INPUT_FILES)],
        by=shown.get("by"),
        faces=shown.get("faces", False),
    )

    ids, failures = [], {}
    if first:
        cache = first(**source, data=folder)
        log.info(cache.render(brief=True).rstrip())
        if cache.too_many_skipped:
            failures["extract"] = "over 5% of the images were skipped"
        fits = _fits_on(cache, fits)
    for options in fits:
        fitted = fit(**options, data=folder)
        ids += fitted.runs["id"].tolist()
        failures |= fitted.failures
    if not ids:
        raise AadcacheError(f"{path} leaves nothing to fit.")
    if probes is not None:
        runs = runs_of_cache(select_runs(folder, ids), probes.get("cache"))
        probe_first_seeds(runs, folder, probes.get("jobs"))
    runs = runs_of_cache(select_runs(folder, ids), shown.pop("cache", None))
    result = report([run.id for run in runs], **shown, data=folder)
    result.failures = failures
    for target in outputs:
        is_page = format_for(target, format) == "html"
        (result if is_page else result.without_faces()).save(target, format)
        log.info(f"Wrote {target}")
    return result


def _overridden(
    path: Path, first: Callable | None, source: Options, fits: list[Options], changes: Options
) -> tuple[Options, list[Options]]:
    """The first stage's settings and the fits, with the command's flags in place of the file's."""
    changes = {key: value for key, value in changes.items() if value is not None}
    for key in changes:
        if first is None or key not in inspect.signature(first).parameters:
            raise AadcacheError(f"{path} has no [extract] table for --{key} to change.")
    if "name" in changes:  # a fit that names the file's own cache follows it to its new name
        renamed = {"cache": changes["name"]}
        fits = [
            options | renamed if _is_on(_cache_name(source), options) else options
            for options in fits
        ]
    return source | changes, fits


def _cache_name(source: Options) -> str:
    """The name of the cache that [extract] or [import] makes."""
    return source.get("name") or source.get("dataset", "table").lower()


def _is_on(cache: str, options: Options) -> bool:
    """Whether a fit uses the cache of the first stage, as it does unless it names another."""
    return options.get("cache", cache).casefold() == cache.casefold()


def _check_caches_are_fitted(
    source: Options, fits: list[Options], tables: Mapping[str, Options]
) -> None:
    made = _cache_name(source) if source else ""
    fitted = {options.get("cache", made) for options in fits}
    if "" in fitted:  # only the data folder can tell which cache that is
        return
    for table, options in tables.items():
        if "cache" in options:
            one_of(f"cache in [{table}]", options["cache"], sorted(fitted))


def _destinations(
    shown: Options, output: PathLike | None, usual: Path
) -> tuple[list[PathLike], str | None]:
    """Take the outputs and their format out of [report]. `usual` lacks only its suffix."""
    format, listed = shown.pop("format", None), as_list(shown.pop("output", None))
    if output is not None:
        return [output], None if format_named_by(output) else format
    suffix = FORMATS[format_for(None, format or "html")]
    return listed or [usual.with_name(usual.name + suffix)], format


def _fits_on(cache: CacheInfo, fits: list[Options]) -> list[Options]:
    """Give the fits the new cache, and leave out those on a layer that it lacks."""
    layers = {layer.casefold() for layer in cache.layers}
    kept, absent = [], set()
    for options in fits:
        lacks_layer = "layer" in options and options["layer"].casefold() not in layers
        if lacks_layer and _is_on(cache.name, options):
            absent.add(options["layer"])
        else:
            kept.append({"cache": cache.name, **options})
    if absent:
        log.warning(
            f"This backbone has no layer {listing(sorted(absent))}, so those fits are left out."
        )
    return kept
