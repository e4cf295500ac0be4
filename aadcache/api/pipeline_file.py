"""Reading a pipeline's TOML file, and checking it against the functions that it stands for."""

import inspect
import tomllib
import typing
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from pathlib import Path
from types import UnionType
from typing import Any

from aadcache.api.extracting import extract
from aadcache.api.fitting import fit, sweep_settings
from aadcache.api.importing import import_features
from aadcache.api.results import check_bands, probe, report
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.reporting.formats import format_for
from aadcache.workers import usable_cores

_TABLES = ("extract", "import", "each", "fit", "probe", "report")
_NOT_IN_FILES = ("data", "runs", "preprocessing")
Options = dict[str, Any]


def read_pipeline(
    path: Path,
) -> tuple[Callable | None, Options, list[Options], Options | None, Options]:
    """The first stage and its settings, then those of the fits, the probes and the report."""
    if not path.is_file():
        raise AadcacheError("there is no such file.")
    written = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    tables = {one_of("table", key, _TABLES): value for key, value in written.items()}
    if len(tables) < len(written):
        raise AadcacheError(f"a table is there in two spellings: {listing(written)}.")
    if "extract" in tables and "import" in tables:
        raise AadcacheError("use [extract] or [import], not both.")
    first, source = None, {}
    for key, stage in (("extract", extract), ("import", import_features)):
        if key in tables:
            first, source = stage, _options(key, tables[key], stage)

    fits = _fits(tables.get("each", {}), tables.get("fit", []))
    for options in fits:
        names = inspect.signature(sweep_settings).parameters
        sweep_settings(**{name: options[name] for name in names if name in options})

    probes = _options("probe", tables["probe"], probe) if "probe" in tables else None
    shown = _options("report", tables.get("report", {}), report, output=str | list[str], format=str)
    format_for(None, shown.get("format"))
    check_bands(shown.get("by"), shown.get("cut"))
    usable_cores((probes or {}).get("jobs"))
    return first, source, fits, probes, shown


def _fits(each: Any, listed: Any) -> list[Options]:
    """Every [[fit]] for every combination of [each]. A fit's own settings come first."""
    if not (isinstance(each, dict) and all(isinstance(v, list) and v for v in each.values())):
        raise AadcacheError("every setting in [each] must be a list of values to go through.")
    listed = listed if isinstance(listed, list) else [listed]
    fits = [_options("fit", table, fit) for table in listed]
    if not fits:
        raise AadcacheError("it needs at least one [[fit]] table.")
    combinations = [
        _options("each", dict(zip(each, values, strict=True)), fit)
        for values in product(*each.values())
    ]
    for name in combinations[0]:
        if all(name in own for own in fits):
            raise AadcacheError(
                f"every [[fit]] sets {_key(name)} itself, so [each] {_key(name)} would do nothing. "
                "Keep one of the two."
            )
    return [combination | own for combination in combinations for own in fits]


def _key(parameter: str) -> str:
    """A keyword as a file spells it."""
    return parameter.strip("_").replace("_", "-")


def _options(table: str, values: Any, stage: Callable, **further: Any) -> Options:
    """Check a table against the keywords and types of the function that it stands for."""
    if not isinstance(values, dict):
        raise AadcacheError(f"'{table}' must be a table, written [{table}].")
    parameters = inspect.signature(stage).parameters
    types = {name: p.annotation for name, p in parameters.items() if name not in _NOT_IN_FILES}
    types |= further
    keys = {_key(name): name for name in types}
    options = {}
    for key, value in values.items():
        if key.replace("_", "-") == "no-standardize" and isinstance(value, bool):
            key, value = "standardize", not value
        name = keys[one_of(f"setting in [{table}]", key.replace("_", "-"), keys)]
        if not _is(value, types[name]):
            raise AadcacheError(f"[{table}] {key} = {value!r} has the wrong type.")
        if name in options:
            raise AadcacheError(f"[{table}] sets {_key(name)} twice.")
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
