"""`evaluate`."""

from collections.abc import Mapping, Sequence
from typing import Any

from aadcache.analysis.gate import parse_requirements
from aadcache.analysis.sources.columns import label_columns
from aadcache.analysis.sources.from_cache import Evaluation
from aadcache.analysis.sources.from_runs import check_against
from aadcache.analysis.sources.scoring import Request
from aadcache.api import PathLike, as_list, refusing_lists
from aadcache.api.auditing import as_cuts, as_rules
from aadcache.api.fitting import named_attributes
from aadcache.api.results import with_reference
from aadcache.errors import AadcacheError, one_of
from aadcache.protocol import groups
from aadcache.protocol.coding import RecodeRules, Recodes, parse_recodes, recoded
from aadcache.reporting.report import Report
from aadcache.store.cache import Cache, open_cache
from aadcache.store.files import data_folder
from aadcache.store.runs import Run
from aadcache.store.selection import select_runs
from aadcache.store.skips import labels_with_skipped
from aadcache.training.methods.lookup import own_methods_for


@refusing_lists
def evaluate(
    runs: PathLike | Sequence[PathLike],
    *,
    cache: str | None = None,
    attr: str | Sequence[str] | None = None,
    recode: RecodeRules = None,
    keep: groups.Rules = None,
    cut: groups.Rules = None,
    map: str | Sequence[str] | Mapping[Any, Any] | None = None,
    by: str | None = None,
    require: str | Sequence[str] | None = None,
    positive: str | int | None = None,
    against: str | None = None,
    unrelated: bool = False,
    method: Any = None,
    data: PathLike | None = None,
) -> Report:
    """Test stored models on another cache, or on a later state of their own.

    Images and subjects that any of the runs trained or was tuned on are left out, and counted.
    Seeds of one setting are pooled, and later models are compared with the first.

    Args:
        runs: Ids of runs, unique prefixes of ids, or runs' folders.
        cache: The cache to test on. By default the one in AADCACHE_CACHE, else the only one.
        attr: The column of groups, or several. By default the runs' own, else the data set's.
        recode: Renames or merges a column's values, before `keep` and `cut` apply: `"dx:mel=bad"`,
            a list of such texts, or a mapping such as `{"dx": {"mel": "bad"}}`.
        keep: The rows to keep, as `"split=test"`, `"age=5.."` or a mapping.
        cut: The edges that cut numbers into bands, as `"age=30"` or `{"age": [5, 13]}`.
        map: Renames the runs' classes to the cache's, all at once: `"male=Man"`, a list of such
            texts, or a mapping.
        by: A further column. The report shows the gap within each of its bands.
        require: What the models must meet, such as `"worst_cell>=80"`, or a list of such texts.
            Of several models, the reference is not judged. The report's
            `requirements` and `passed` have the result.
        positive: The class that recall and the false-positive rate are about. By default the run's.
        against: The method or run that the others are tested against. By default the first.
        unrelated: Say that the cache's names of files and subjects mean other images and people
            than the same names did in training. Images are still recognised by their content.
        method: Your own methods, as for `fit`, if some runs were trained with them.
        data: The data folder. By default the one in AADCACHE_DATA, else `./data`.

    Returns:
        The report on these models, with a section for each target.

    Example:
        >>> _ = aadcache.import_features(features[:300], labels=labels[:300], name="early")
        >>> early = aadcache.fit(cache="early", attr="ethnicity", method="linear").runs["id"][0]
        >>> report = aadcache.evaluate(early, cache="table")
        >>> report.runs[["n_train", "n_test"]].sum(axis=1).tolist()
        [600]
    """
    folder, names = data_folder(data), as_list(runs)
    if not names:
        raise AadcacheError("Name the runs to evaluate. See `aadcache runs`.")
    requirements = parse_requirements(require)
    selected = with_reference(select_runs(folder, names, with_model=True), against, with_model=True)
    check_against(against, selected)
    own_methods = own_methods_for(selected, method)
    with open_cache(folder, cache) as opened:
        labels = labels_with_skipped(opened)
        recodes = _with_those_of_fits(parse_recodes(recode, labels), selected, opened)
        labels = recoded(labels, recodes)
        request = Request(
            by=None if by is None else one_of("column", str(by), label_columns(opened)),
            recodes=recodes,
            keep=groups.parse_keep(keep, labels),
            cuts=as_cuts(cut, labels),
            renames=as_rules(map),
            positive=positive,
            against=against,
        )
        evaluation = Evaluation(
            runs=selected,
            own_methods=own_methods,
            cache=opened,
            labels=labels,
            request=request,
            attrs=named_attributes(labels, as_list(attr)) if as_list(attr) else None,
            unrelated=unrelated,
        )
        return Report(evaluation.comparisons(), requirements=requirements)


def _with_those_of_fits(given: Recodes, runs: Sequence[Run], cache: Cache) -> Recodes:
    """What a fit said of its own cache's labels still holds for that cache, and for no other."""
    own = [run.task.recodes for run in runs if run.cache.name == cache.name]
    merged: dict[str, dict[str, str]] = {}
    for recodes in (*own, given):
        for name in recodes.keys() & set(cache.labels):
            merged[name] = {**merged.get(name, {}), **recodes[name]}
    return dict(sorted(merged.items()))
