"""`run`: a TOML file of the same settings as the flags, from images to one report.

`run` checks the whole file, makes the cache, fits, probes, and writes the report and other pages.
A *table* here is a TOML table, such as [extract]. Its keys become a function's keywords.
"""

import tomllib
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import msgspec

from aadcache.analysis.gate import parse_requirements
from aadcache.analysis.sources.from_runs import Choices, selected_model
from aadcache.api import PathLike, as_list, refusing_lists
from aadcache.api.auditing import check_slice_flags, evaluate, slices
from aadcache.api.caches import extract, import_features
from aadcache.api.fitting import fit, given_settings, parse_label_counts, parse_skews
from aadcache.api.results import check_bands, probe_first_seeds, report_on_runs
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.protocol.operating_points import parse_operating_points
from aadcache.protocol.settings import SHARED
from aadcache.protocol.words import parse_descriptions
from aadcache.reporting.inventory import CacheInfo
from aadcache.reporting.render.formats import (
    FORMATS,
    Destination,
    Document,
    format_for,
    format_named_by,
)
from aadcache.reporting.report import Report
from aadcache.store.files import data_folder
from aadcache.store.outputs import is_unedited_output
from aadcache.store.runs import Run
from aadcache.store.selection import note_request, runs_of_cache, select_runs
from aadcache.training import plan
from aadcache.training.methods import DEFAULT_METHOD, Method
from aadcache.training.methods.lookup import find_methods
from aadcache.workers import usable_cores

Keywords = dict[str, Any]
"""The checked arguments for one of the API's functions."""

_TEXTS = str | list[str]
_RULES = str | list[str] | dict[str, Any]

# These groups of keywords occur in several tables.
_CACHE = {"dataset": str, "labels": str, "name": str, "replace": bool}
_COLUMNS = {"path_column": str, "subject_column": str, "split_column": str}
_MACHINES = {"device": str, "jobs": int, "scheduler": str}
_LABELS = {"cache": str, "cut": _RULES, "recode": _RULES}
_GROUPS = {**_LABELS, "positive": str | int}
_REPORT = {"by": str, "require": _TEXTS, "against": str, "format": str, "assets": str}
_NEW_ROWS = {"attr": _TEXTS, "keep": _RULES, "map": _RULES, "unrelated": bool}
_FIT = {
    "attr": _TEXTS,
    "target": _TEXTS,
    "method": _TEXTS,
    **{
        name: {float: float | list[float], int: int}.get(setting.kind, str)
        for name, setting in SHARED.items()
        if setting.about.has_flag
    },
    "set": _RULES,
    "tune": int,
    "skew": float | str | list[float | str],
    "labelled": int | str | list[int | str],
    "describe": _TEXTS | dict[str, str],
    "text_model": str,
    "operating_point": _TEXTS,
    "seeds": int,
    "layer": str,
    "keep": _RULES,
    "protocol": str,
    "split_seed": int,
    "splits": int,
    "validation": float,
    "standardize": bool,
    "force": bool,
    **_GROUPS,
    **_MACHINES,
}

TABLES: dict[str, dict[str, Any]] = {
    "extract": {
        **_CACHE,
        **_COLUMNS,
        "root": str,
        "backbone": str,
        "weights": str,
        "classes": str | list[str | int],
        "mean": float | list[float],
        "std": float | list[float],
        "size": int,
        "layer": _TEXTS,
        "align": str,
        "detector": str,
        "precision": str,
        **_MACHINES,
    },
    "import": {**_CACHE, **_COLUMNS, "features": str, "key": str},
    "each": _FIT,
    "fit": _FIT,
    "probe": {"cache": str, "jobs": int},
    "report": {**_GROUPS, **_REPORT, "faces": bool, "output": _TEXTS},
    "evaluate": {**_GROUPS, **_REPORT, **_NEW_ROWS, "output": str},
    "slices": {**_LABELS, **_NEW_ROWS, "faces": bool, "output": str, "format": str},
}
"""A pipeline's tables, and in each the type of every keyword that it may have."""

_REQUIRED = {"extract": ["dataset"], "import": ["features", "labels"], "evaluate": ["cache"]}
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
        tables, fits = _read(path)
        _apply_flags(tables, fits, root=root, name=name, backbone=backbone, weights=weights)
        _check_values(tables, fits)
    except (AadcacheError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise AadcacheError(f"{path}: {error}") from error
    if output is not None:
        tables["report"]["output"] = output
    if format_named_by(output):
        tables["report"].pop("format", None)
    destinations = _take_destinations(path, tables, folder, overwrite)

    runs, failures = _make_runs(tables, fits, folder)
    named = [keywords["method"] for keywords in fits if "method" in keywords]
    own_methods = [method for given in named for method in find_methods(given) if method.source]
    if "probe" in tables:
        to_probe = runs_of_cache(runs, tables["probe"].get("cache"))
        probe_first_seeds(to_probe, folder, own_methods, tables["probe"].get("jobs"))

    result = _report(runs, failures, folder, **tables["report"])
    if "evaluate" in tables:  # its requirements count in the report too
        result.evaluation = _evaluate(tables["evaluate"], runs, own_methods, folder)
        destinations["evaluate"].write(result.evaluation)
    destinations["report"].write(result)
    if "slices" in tables:
        destinations["slices"].write(_slices(tables["slices"], runs, own_methods, folder))
    return result


def _read(path: Path) -> tuple[dict[str, Keywords], list[Keywords]]:
    """The keywords of each single table, and those of every fit."""
    if not path.is_file():
        raise AadcacheError("there is no such file.")
    as_spelled = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    written = {one_of("table", name, TABLES): values for name, values in as_spelled.items()}
    if len(written) < len(as_spelled):
        raise AadcacheError(f"a table is there in two spellings: {listing(as_spelled)}.")
    if "extract" in written and "import" in written:
        raise AadcacheError("use [extract] or [import], not both.")
    fits = _fits(written.pop("each", {}), written.pop("fit", []))
    written.setdefault("report", {})
    return {table: _keywords(table, values) for table, values in written.items()}, fits


def _keywords(table: str, values: Any) -> Keywords:
    """Refuse a key that is unknown, repeated or missing, and a value of the wrong type."""
    if not isinstance(values, dict):
        raise AadcacheError(f"'{table}' must be a table, written [{table}].")
    names = {_key(name): name for name in TABLES[table]}
    keywords = {}
    for key, value in values.items():
        key = key.replace("_", "-")
        if key == "no-standardize" and isinstance(value, bool):
            key, value = "standardize", not value
        name = names[one_of(f"setting in [{table}]", key, names)]
        if name in keywords:
            raise AadcacheError(f"[{table}] sets {key} twice.")
        try:
            keywords[name] = msgspec.convert(value, TABLES[table][name])
        except msgspec.ValidationError as error:
            raise AadcacheError(f"[{table}] {key} has the wrong type. {error}.") from None
    if missing := [name for name in _REQUIRED.get(table, []) if name not in keywords]:
        raise AadcacheError(f"[{table}] needs {listing(missing)}.")
    return keywords


def _key(keyword: str) -> str:
    """A keyword as a file spells it."""
    return keyword.strip("_").replace("_", "-")


def _fits(each: Any, listed: Any) -> list[Keywords]:
    """Every [[fit]] for every combination of [each]. Where both set a key, the fit wins."""
    if not (isinstance(each, dict) and all(isinstance(v, list) and v for v in each.values())):
        raise AadcacheError("every setting in [each] must be a list of values to go through.")
    listed = listed if isinstance(listed, list) else [listed]
    own_settings = [_keywords("fit", table) for table in listed]
    if not own_settings:
        raise AadcacheError("it needs at least one [[fit]] table.")
    combinations = [
        _keywords("each", dict(zip(each, values, strict=True)))
        for values in product(*each.values())
    ]
    for name in combinations[0]:
        if all(name in own for own in own_settings):
            raise AadcacheError(
                f"every [[fit]] sets {_key(name)} itself, so [each] {_key(name)} would do nothing. "
                "Keep one of the two."
            )
    return [combination | own for combination in combinations for own in own_settings]


def _apply_flags(tables: dict[str, Keywords], fits: list[Keywords], **flags: Any) -> None:
    """Put the command's flags in place of the file's settings, and give the fits the new cache."""
    table = "extract" if "extract" in tables else "import"
    flags = {name: value for name, value in flags.items() if value is not None}
    for name in flags:
        if table not in tables or name not in TABLES[table]:
            raise AadcacheError(f"there is no [extract] table for --{name} to change.")
    if table not in tables:
        return
    source = tables[table]
    cache: str = source.get("name") or source.get("dataset", "table").lower()
    source.update(flags)
    for keywords in fits:
        # A fit that names the file's own cache follows it to its new name.
        if keywords.get("cache", cache).casefold() == cache.casefold():
            keywords["cache"] = flags.get("name") or cache


def _check_values(tables: dict[str, Keywords], fits: list[Keywords]) -> None:
    """Refuse a bad value now, not after an hour of extraction. Each call here only checks."""
    for keywords in fits:
        parse_skews(keywords.get("skew"))
        parse_label_counts(keywords.get("labelled"))
        parse_descriptions(keywords.get("describe"))
        parse_operating_points(keywords.get("operating_point"))
        methods = find_methods(keywords.get("method", DEFAULT_METHOD))
        by_flag = {name: keywords[name] for name in SHARED if name in keywords}
        counts = {name: keywords[name] for name in ("seeds", "tune", "splits") if name in keywords}
        plan.trials(methods, given_settings(keywords.get("set"), **by_flag), defaults={}, **counts)

    report, probe = tables["report"], tables.get("probe", {})
    usable_cores(probe.get("jobs"))
    check_bands(report.get("by"), report.get("cut"), report.get("recode"))
    of_slices = tables.get("slices", {})
    check_slice_flags(**{name: of_slices.get(name) for name in _LABELS | _NEW_ROWS})
    for keywords in tables.values():
        parse_requirements(keywords.get("require"))
        format_for(None, keywords.get("format"))
    if all("cache" in keywords for keywords in fits):  # else only the data folder can tell
        fitted = sorted({keywords["cache"] for keywords in fits})
        for table, keywords in (("probe", probe), ("report", report)):
            if "cache" in keywords:
                one_of(f"cache in [{table}]", keywords["cache"], fitted)


def _take_destinations(
    path: Path, tables: dict[str, Keywords], folder: Path, overwrite: bool
) -> dict[str, Destination]:
    """Where the results of [report], [evaluate] and [slices] go."""
    inputs = [path, *(keywords.get(name) for keywords in tables.values() for name in _INPUT_FILES)]
    # [extract] may read a label file under its root, which --overwrite must not replace either.
    if overwrite and (source := tables.get("extract")):
        root = Path(source.get("root") or folder / source["dataset"].lower())
        found = [file for file in root.glob("*") if file.suffix.lower() in (".csv", ".txt")]
        inputs += [file for file in found if not is_unedited_output(file, "report")]

    destinations = {}
    for table, keywords in tables.items():
        if "output" in TABLES[table]:
            stem = path.stem if table == "report" else f"{path.stem}-{table}"
            suffix = FORMATS[format_for(None, keywords.get("format") or "html")]
            default_path = folder / "reports" / (stem + suffix)
            keywords["output"] = as_list(keywords.get("output") or default_path)
            destinations[table] = Destination.take(keywords, inputs, overwrite)

    outputs = [output for one in destinations.values() for output in one.outputs]
    if len({Path(output).resolve() for output in outputs}) < len(outputs):
        raise AadcacheError(f"Two pages would be written to one file: {listing(outputs)}.")
    return destinations


def _make_runs(
    tables: dict[str, Keywords], fits: list[Keywords], folder: Path
) -> tuple[list[Run], dict[str, str]]:
    """Make the cache and do the fits. Returns the runs, and what failed."""
    ids, failures = [], {}
    for table in tables.keys() & {"extract", "import"}:  # there is at most one
        make_cache = extract if table == "extract" else import_features
        cache = make_cache(**tables[table], data=folder)
        log.info(cache.render(brief=True).rstrip())
        if cache.too_many_skipped:
            failures["extract"] = "over 5% of the images were skipped"
        fits = _without_absent_layers(fits, cache)
    for keywords in fits:
        fitted = fit(**keywords, data=folder)
        ids += fitted.runs["id"].tolist()
        failures |= fitted.failures
    if not ids:
        raise AadcacheError("The pipeline leaves nothing to fit.")
    runs = select_runs(folder, ids)
    note_request(runs)  # all of a pipeline's fits are one command
    return runs, failures


def _without_absent_layers(fits: list[Keywords], cache: CacheInfo) -> list[Keywords]:
    """Leave out the fits on a layer that the new cache lacks."""
    layers = {layer.casefold() for layer in cache.layers}
    kept, absent = [], set()
    for keywords in fits:
        lacks_layer = "layer" in keywords and keywords["layer"].casefold() not in layers
        if lacks_layer and keywords["cache"].casefold() == cache.name.casefold():
            absent.add(keywords["layer"])
        else:
            kept.append(keywords)
    if absent:
        log.warning(
            f"This backbone has no layer {listing(sorted(absent))}, so those fits are left out."
        )
    return kept


def _report(runs: Sequence[Run], failures: dict[str, str], folder: Path, **flags: Any) -> Report:
    diverged = failures.keys() - {"extract"}
    choices = Choices(
        judge="best settings",
        against=flags.pop("against", None),
        positive=flags.pop("positive", None),
        faults=["A run of this pipeline diverged. Mend its settings."] if diverged else [],
    )
    runs = runs_of_cache(runs, flags.pop("cache", None))
    requirements = parse_requirements(flags.pop("require", None))
    result = report_on_runs(runs, folder, choices, requirements, **flags)
    result.failures = failures
    return result


def _evaluate(
    keywords: Keywords, runs: Sequence[Run], own_methods: Sequence[Method], folder: Path
) -> Report:
    """Test the selected model, after the first model that the report tests it against."""
    selected = selected_model(runs, folder)
    references = [entry.redecided_from or entry for entry in selected.references[:1]]
    tested = [run for entry in (*references, selected) for run in entry.runs]
    names = {run.settings.method for run in tested}
    methods = [method for method in own_methods if method.name in names]
    return evaluate([run.id for run in tested], method=methods, **keywords, data=folder)


def _slices(
    keywords: Keywords, runs: Sequence[Run], own_methods: Sequence[Method], folder: Path
) -> Document:
    """Search the selected run. Its own code is needed only to predict a cache's rows anew."""
    selected = selected_model(runs, folder).run
    methods = [method for method in own_methods if method.name == selected.settings.method]
    method = methods if "cache" in keywords else None
    return slices(selected.id, method=method, **keywords, data=folder)
