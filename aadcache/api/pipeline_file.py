"""Reading a pipeline's TOML file, and checking it against the functions that it stands for."""

import inspect
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from aadcache.analysis.requirements import parse_requirements
from aadcache.api import as_list
from aadcache.api.evaluating import evaluate
from aadcache.api.extracting import extract
from aadcache.api.fitting import fit, given_settings
from aadcache.api.importing import import_features
from aadcache.api.results import check_bands, probe, report
from aadcache.api.slicing import slices
from aadcache.api.tasks import parse_label_counts, parse_skews
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.protocol.operating_points import parse_operating_points
from aadcache.protocol.settings import SHARED
from aadcache.reporting.formats import format_for
from aadcache.training import grid
from aadcache.training.lookup import find_methods
from aadcache.training.methods import DEFAULT_METHOD
from aadcache.workers import usable_cores

Keywords = dict[str, Any]
"""The checked arguments for one of the API's functions."""

_TABLES = ("extract", "import", "each", "fit", "probe", "report", "evaluate", "slices")
_NOT_IN_FILES = ("data", "run", "runs", "preprocessing")


@dataclass(frozen=True, kw_only=True)
class Source:
    """The [extract] or [import] table, which makes the cache."""

    table: Literal["extract", "import"]
    keywords: Keywords

    @property
    def function(self) -> Callable[..., Any]:
        return extract if self.table == "extract" else import_features

    @property
    def cache_name(self) -> str:
        return self.keywords.get("name") or self.keywords.get("dataset", "table").lower()


@dataclass(frozen=True, kw_only=True)
class ReportTable:
    cache: str | None = None
    by: str | None = None
    cut: Any = None
    recode: Any = None
    faces: bool = False
    positive: str | int | None = None
    against: str | None = None
    require: str | list[str] | None = None
    assets: str | None = None
    output: list[str]
    format: str | None = None


@dataclass(frozen=True, kw_only=True)
class ProbeTable:
    cache: str | None = None
    jobs: int | None = None


@dataclass(frozen=True, kw_only=True)
class FurtherPage:
    """The [evaluate] or [slices] table. Each writes a page of its own."""

    keywords: Keywords
    output: str | None
    format: str | None
    assets: str | None


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    source: Source | None
    fits: list[Keywords]
    probe: ProbeTable | None
    report: ReportTable
    evaluate: FurtherPage | None
    slices: FurtherPage | None


def read_pipeline(path: Path) -> Pipeline:
    if not path.is_file():
        raise AadcacheError("there is no such file.")
    written = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    tables = {one_of("table", key, _TABLES): value for key, value in written.items()}
    if len(tables) < len(written):
        raise AadcacheError(f"a table is there in two spellings: {listing(written)}.")
    return Pipeline(
        source=_source(tables),
        fits=_fits(tables.get("each", {}), tables.get("fit", [])),
        probe=_probe(tables["probe"]) if "probe" in tables else None,
        report=_report(tables.get("report", {})),
        evaluate=_evaluate(tables["evaluate"]) if "evaluate" in tables else None,
        slices=_further_page("slices", tables["slices"], slices) if "slices" in tables else None,
    )


def _source(tables: Mapping[str, Any]) -> Source | None:
    if "extract" in tables and "import" in tables:
        raise AadcacheError("use [extract] or [import], not both.")
    if "extract" in tables:
        return Source(table="extract", keywords=_keywords("extract", tables["extract"], extract))
    if "import" in tables:
        keywords = _keywords("import", tables["import"], import_features)
        return Source(table="import", keywords=keywords)
    return None


def _fits(each: Any, listed: Any) -> list[Keywords]:
    """Every [[fit]] for every combination of [each]. A fit's own settings come first."""
    if not (isinstance(each, dict) and all(isinstance(v, list) and v for v in each.values())):
        raise AadcacheError("every setting in [each] must be a list of values to go through.")
    listed = listed if isinstance(listed, list) else [listed]
    own_settings = [_keywords("fit", table, fit) for table in listed]
    if not own_settings:
        raise AadcacheError("it needs at least one [[fit]] table.")
    combinations = [
        _keywords("each", dict(zip(each, values, strict=True)), fit)
        for values in product(*each.values())
    ]
    for name in combinations[0]:
        if all(name in own for own in own_settings):
            raise AadcacheError(
                f"every [[fit]] sets {_key(name)} itself, so [each] {_key(name)} would do nothing. "
                "Keep one of the two."
            )
    fits = [combination | own for combination in combinations for own in own_settings]
    for keywords in fits:
        _check_sweep(keywords)
    return fits


def _check_sweep(keywords: Keywords) -> None:
    """Refuse an unknown method or option now, and not after an hour of extraction."""
    parse_skews(keywords.get("skew"))
    parse_label_counts(keywords.get("labelled"))
    parse_operating_points(keywords.get("operating_point"))
    methods = find_methods(keywords.get("method", DEFAULT_METHOD))
    by_flag = {name: keywords[name] for name in SHARED if name in keywords}
    counts = {name: keywords[name] for name in ("seeds", "tune", "splits") if name in keywords}
    grid.trials(methods, given_settings(keywords.get("set"), **by_flag), defaults={}, **counts)


def _probe(values: Any) -> ProbeTable:
    """The fits say which of the user's own methods there are, so [probe] has no `method`."""
    table = ProbeTable(**_keywords("probe", values, probe, without=["method"]))
    usable_cores(table.jobs)
    return table


def _report(values: Any) -> ReportTable:
    further = {"output": str | list[str], "format": str, "assets": str}
    keywords = _keywords("report", values, report, further=further)
    table = ReportTable(output=as_list(keywords.pop("output", None)), **keywords)
    format_for(None, table.format)
    check_bands(table.by, table.cut, table.recode)
    parse_requirements(table.require)
    return table


def _evaluate(values: Any) -> FurtherPage:
    page = _further_page("evaluate", values, evaluate, assets=str)
    if "cache" not in page.keywords:
        raise AadcacheError("[evaluate] needs cache, the one to test on.")
    parse_requirements(page.keywords.get("require"))
    return page


def _further_page(
    table: str, values: Any, function: Callable[..., Any], **further: Any
) -> FurtherPage:
    further |= {"output": str, "format": str}
    keywords = _keywords(table, values, function, further=further, without=["method"])
    output, format, assets = (keywords.pop(name, None) for name in ("output", "format", "assets"))
    return FurtherPage(keywords=keywords, output=output, format=format, assets=assets)


def _keywords(
    table: str,
    values: Any,
    function: Callable[..., Any],
    *,
    further: Mapping[str, Any] | None = None,
    without: Iterable[str] = (),
) -> Keywords:
    """Check a table against the parameters of the function that it stands for."""
    if not isinstance(values, dict):
        raise AadcacheError(f"'{table}' must be a table, written [{table}].")
    parameters = dict(inspect.signature(function).parameters)
    for name in (*_NOT_IN_FILES, *without):
        parameters.pop(name, None)
    types = {name: _in_toml(parameter.annotation) for name, parameter in parameters.items()}
    types |= further or {}
    names = {_key(name): name for name in types}

    keywords = {}
    for key, value in values.items():
        key = key.replace("_", "-")
        if key == "no-standardize" and isinstance(value, bool):
            key, value = "standardize", not value
        name = names[one_of(f"setting in [{table}]", key, names)]
        if name in keywords:
            raise AadcacheError(f"[{table}] sets {key} twice.")
        try:
            keywords[name] = msgspec.convert(value, types[name])
        except msgspec.ValidationError as error:
            raise AadcacheError(
                f"[{table}] {key} = {value!r} has the wrong type. {error}."
            ) from None
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in keywords:
            raise AadcacheError(f"[{table}] needs {name}.")
    return keywords


def _key(parameter: str) -> str:
    """A keyword as a file spells it."""
    return parameter.strip("_").replace("_", "-")


def _in_toml(annotation: Any) -> Any:
    """The type in which a file gives this. A path, an array or a module is named in text."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (UnionType, Union):
        return Union[tuple(_in_toml(one) for one in arguments if one is not NoneType)]  # noqa: UP007
    if origin is Mapping:
        return dict[str, Any]
    if origin is not None and issubclass(origin, Iterable):
        return list[_in_toml(arguments[0])]  # type: ignore[misc]
    return annotation if annotation in (bool, int, float) else str
