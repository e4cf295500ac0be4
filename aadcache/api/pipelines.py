"""`run`: a TOML file of the same settings as the flags, from images to one report."""

import inspect
import tomllib
import typing
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from pathlib import Path
from types import UnionType
from typing import Any

from aadcache.api import PathLike, as_list
from aadcache.api.extracting import extract
from aadcache.api.fitting import fit, sweep_settings
from aadcache.api.importing import import_features
from aadcache.api.results import probe, report
from aadcache.errors import AadcacheError, one_of
from aadcache.progress import log
from aadcache.reporting.formats import FORMATS, format_for
from aadcache.reporting.report import Report
from aadcache.store.files import data_folder

_TABLES = ("extract", "import", "each", "fit", "probe", "report")
_NOT_IN_FILES = ("data", "runs", "preprocessing")
Options = dict[str, Any]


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
        first, source, fits, probes, shown = _read(path)
    except (AadcacheError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise AadcacheError(f"{path}: {error}") from error
    changes = {"root": root, "name": name, "backbone": backbone, "weights": weights}
    if changes := {key: value for key, value in changes.items() if value is not None}:
        if first is not extract:
            raise AadcacheError(
                f"{path} has no [extract] table for --{next(iter(changes))} to change."
            )
        source |= changes
    format = shown.pop("format", None)
    usual = folder / "reports" / f"{path.stem}{FORMATS[format_for(None, format or 'html')]}"
    outputs = as_list(shown.pop("output", usual))

    ids, failures = [], {}
    if first:
        cache = first(**source, data=folder)
        log.info(cache.render(brief=True).rstrip())
        if cache.too_many_skipped:
            failures["extract"] = "over 5% of the images were skipped"
        if absent := {options["layer"] for options in fits if "layer" in options} - set(
            cache.layers
        ):
            log.warning(
                f"This backbone has no layer {', '.join(absent)}, so those fits are left out."
            )
        fits = [
            {"cache": cache.name, **options}
            for options in fits
            if options.get("layer") not in absent
        ]
    for options in fits:
        fitted = fit(**options, data=folder)
        ids += fitted.runs["id"].tolist()
        failures |= fitted.failures
    if not ids:
        raise AadcacheError(f"{path} leaves nothing to fit.")
    if probes is not None:
        probe(ids, **probes, data=folder)
    result = report(ids, **shown, data=folder)
    result.failures = failures
    for target in [output] if output else outputs:
        result.save(target, None if output else format)
        log.info(f"Wrote {target}")
    return result


def _read(path: Path) -> tuple[Callable | None, Options, list[Options], Options | None, Options]:
    if not path.is_file():
        raise AadcacheError("there is no such file.")
    tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    tables = {one_of("table", key, _TABLES): value for key, value in tables.items()}
    if "extract" in tables and "import" in tables:
        raise AadcacheError("use [extract] or [import], not both.")
    first, source = None, {}
    for key, stage in (("extract", extract), ("import", import_features)):
        if key in tables:
            first, source = stage, _options(key, tables[key], stage)

    each = tables.get("each", {})
    if not (isinstance(each, dict) and all(isinstance(v, list) and v for v in each.values())):
        raise AadcacheError("every setting in [each] must be a list of values to go through.")
    listed = tables.get("fit", [])
    fits = [
        _options("fit", dict(zip(each, values, strict=True)), fit) | _options("fit", own, fit)
        for values in product(*each.values())
        for own in (listed if isinstance(listed, list) else [listed])
    ]
    if not fits:
        raise AadcacheError("it needs at least one [[fit]] table.")
    for options in fits:
        names = inspect.signature(sweep_settings).parameters
        sweep_settings(**{name: options[name] for name in names if name in options})

    probes = _options("probe", tables["probe"], probe) if "probe" in tables else None
    shown = _options("report", tables.get("report", {}), report, output=str | list[str], format=str)
    format_for(None, shown.get("format"))
    return first, source, fits, probes, shown


def _options(table: str, values: Any, stage: Callable, **further: Any) -> Options:
    """Check a table against the keywords and types of the function that it stands for."""
    if not isinstance(values, dict):
        raise AadcacheError(f"'{table}' must be a table, written [{table}].")
    parameters = inspect.signature(stage).parameters
    types = {name: p.annotation for name, p in parameters.items() if name not in _NOT_IN_FILES}
    types |= further
    keys = {name.strip("_").replace("_", "-"): name for name in types}
    options = {}
    for key, value in values.items():
        if key.replace("_", "-") == "no-standardize" and isinstance(value, bool):
            key, value = "standardize", not value
        name = keys[one_of(f"setting in [{table}]", key.replace("_", "-"), keys)]
        if not _is(value, types[name]):
            raise AadcacheError(f"[{table}] {key} = {value!r} has the wrong type.")
        options[name] = value
    for name in types.keys() - options.keys() - further.keys():
        if parameters[name].default is inspect.Parameter.empty:
            raise AadcacheError(f"[{table}] needs {name}.")
    return options


def _is(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (UnionType, typing.Union):
        return any(_is(value, option) for option in arguments)
    if origin is Mapping:
        return isinstance(value, dict)
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(_is(item, arguments[0]) for item in value)
    if hint is Any or isinstance(hint, str):  # an array or a module, which a file names in text
        return isinstance(value, str)
    return type(value) is hint or (hint is float and type(value) is int)
