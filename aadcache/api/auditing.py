"""`audit`, `evaluate` and `slices`: reports on models that are tested on the user's own rows."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from aadcache import tables
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.gate import parse_requirements
from aadcache.analysis.sources import from_table
from aadcache.analysis.sources.columns import label_columns
from aadcache.analysis.sources.from_cache import Evaluation
from aadcache.analysis.sources.from_logits import CachedModel
from aadcache.analysis.sources.from_runs import check_against
from aadcache.analysis.sources.scores import ModelColumns
from aadcache.analysis.sources.scoring import Request
from aadcache.api import PathLike, as_list, refusing_lists
from aadcache.api.fitting import named_attributes
from aadcache.api.results import with_reference
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.protocol import groups, questions
from aadcache.protocol.coding import (
    RecodeRules,
    Recodes,
    check_recodes_are_used,
    parse_recodes,
    recoded,
    renamed,
)
from aadcache.protocol.operating_points import OperatingPoint
from aadcache.reporting.report import Report
from aadcache.store.cache import Cache, open_cache
from aadcache.store.files import data_folder
from aadcache.store.runs import Run
from aadcache.store.selection import select_runs
from aadcache.store.skips import labels_with_skipped
from aadcache.training.methods import ORIGINAL_METHOD, Method
from aadcache.training.methods.lookup import own_methods_for

if TYPE_CHECKING:
    from aadcache.reporting.slices import SliceReport


@refusing_lists
def audit(
    table: tables.Table | None = None,
    *,
    cache: str | None = None,
    attr: str | Sequence[str],
    truth: str = "truth",
    prediction: str | Sequence[str] | None = None,
    score: str | Sequence[str] | None = None,
    positive: str | int | None = None,
    threshold: float | None = None,
    operating_point: str | None = None,
    against: str | None = None,
    map: str | Sequence[str] | Mapping[Any, Any] | None = None,
    subject: str | Sequence[str] | None = None,
    recode: RecodeRules = None,
    keep: groups.Rules = None,
    cut: groups.Rules = None,
    by: str | None = None,
    require: str | Sequence[str] | None = None,
    data: PathLike | None = None,
) -> Report:
    """Report on any models' predictions or scores. Later models are compared with the first.

    If the table has a split, only its test rows count, unless `keep` names that column. Rows
    without a truth, prediction or score are left out, and counted by group.

    Args:
        table: A DataFrame or a table's file, with a row for each prediction.
        cache: In place of a table, a cache that `extract` made with `classes`. Its classifier is
            audited, by its labels. A `threshold` then applies to the positive class's probability.
        attr: The column of groups. With several, their intersections are reported too.
        truth: The column of true classes.
        prediction: A column of predicted classes for each model. By default `prediction`, unless
            there is a `score`.
        score: Columns of scores for the positive class. If there are as many as of `prediction`,
            and no `threshold`, each adds AUC to the predictions that it decides. Otherwise each
            is a model of its own.
        positive: The class that a high score means, and that recall and the false-positive rate
            are about. It may be left out if that is 1, true or yes.
        threshold: The least score that counts as positive. By default 0.5.
        operating_point: `"fpr=0.001"` or `"recall=0.95"` gives each score a threshold of its own,
            chosen on the validation rows, else on the training rows, else on the audited rows.
        against: The column of the model that the others are tested against. By default the first.
        map: Renames predicted values, all at once: `"Man=male"`, a list of such texts, or a
            mapping such as `{0: 1, 1: 0}`.
        subject: The column that says who each row shows. By default `subject`, if it is there.
            Give two columns if each row is a pair of people, as in face verification. `"none"`
            says that the rows are independent, though a column looks like a person's id.
        recode: Renames or merges a column's values, before `keep` and `cut` apply: `"dx:mel=bad"`,
            a list of such texts, or a mapping such as `{"dx": {"mel": "bad"}}`.
        keep: The rows to keep, as `"ethnicity=White,Asian"`, `"age=5.."` or a mapping.
        cut: The edges that cut numbers into bands, as `"age=26"` or `{"age": [5, 13]}`.
        by: A further column. The report shows the gap within each of its bands.
        require: What the models must meet, such as `"worst_cell>=80"`, or a list of such texts.
            Of several models, the reference is not judged. The report's
            `requirements` and `passed` have the result.
        data: The data folder of `cache`. By default the one in AADCACHE_DATA, else `./data`.

    Returns:
        The report on these models.

    Example:
        >>> table = pd.DataFrame({"truth": [0, 1] * 20, "group": ["a"] * 20 + ["b"] * 20})
        >>> table["prediction"] = table["truth"].where(table["group"] == "a", 0)
        >>> aadcache.audit(table, attr="group").groups["accuracy"].tolist()
        [100.0, 50.0]
    """
    requirements = parse_requirements(require)
    subjects = [str(name).strip() for name in as_list(subject)]
    if (table is None) == (cache is None):
        raise AadcacheError("Give either a table of predictions, or --cache for a cache's own.")
    compare: Callable[..., Comparison]
    if table is not None:
        rows, compare = tables.read_table(table, verbatim=subjects), from_table.comparison
    elif as_list(prediction) or as_list(score):
        raise AadcacheError("--prediction and --score are for tables. Leave them out with --cache.")
    else:
        with open_cache(data_folder(data), cache) as opened:
            model = CachedModel.of(opened, data_folder(data))
            named = (opened.origin.subject_column or "subject").casefold()  # now `subject`
        subjects = ["subject" if name.casefold() == named else name for name in subjects]
        rows, compare = model.rows, model.comparison
        has_own_rule = threshold is None and operating_point is None
        prediction, score = (ORIGINAL_METHOD, None) if has_own_rule else (None, ORIGINAL_METHOD)
    if not as_list(attr):
        raise AadcacheError(f"Name the attribute with --attr. The table has: {listing(rows, 50)}.")

    def columns(names: str | Sequence[str] | None) -> list[str]:
        return as_list(tables.column(rows, str(name)) for name in as_list(names))

    recodes = parse_recodes(recode, rows)
    attrs, predictions, scores = columns(attr), columns(prediction), columns(score)
    if not predictions and not scores:
        predictions = columns("prediction")
    truth_column = tables.column(rows, "truth" if truth is None else str(truth))
    by_column = None if by is None else tables.column(rows, str(by))
    labels = [truth_column, *predictions, *attrs, *as_list(by_column)]
    rows = recoded(rows, recodes)
    # Read 1.0 as 1, so that classes and groups match however they were saved.
    for name in set(labels):
        plain = {text: tables.plain_number(text) for text in rows[name].unique()}
        rows[name] = renamed(rows[name], plain)
    point = None if operating_point is None else OperatingPoint.parse(operating_point)
    subjects = _subject_columns(rows, subjects, in_use=[*labels, *scores])
    request = Request(
        by=by_column,
        recodes=recodes,
        keep=groups.rules_by_column(keep, rows, "--keep"),
        cuts=_as_cuts(cut, rows),
        renames=_as_rules(map),
        positive=positive,
        against=against,
    )
    models = ModelColumns(predictions, scores, threshold, point)
    check_recodes_are_used(recodes, [*labels, *scores, *subjects, *request.keep, "split"])
    comparison = compare(rows, request, truth_column, attrs, subjects, models)
    inputs = [Path(table).absolute()] if isinstance(table, str | Path) else []
    return Report([comparison], requirements=requirements, inputs=inputs)


def _subject_columns(rows: pd.DataFrame, named: Sequence[str], in_use: Sequence[str]) -> list[str]:
    """Those that the user named, or else `subject` if it has any names."""
    if len(named) == 1 and tables.means_none(named[0], rows):
        return []
    if named:
        return as_list(tables.column(rows, name) for name in named)
    if "subject" in rows and (rows["subject"] != "").any():
        return ["subject"]
    questions.check_subject_is_named(rows, "give --subject", in_use)
    return []


def _as_cuts(cut: groups.Rules, table: pd.DataFrame) -> dict[str, groups.Cut]:
    return {name: groups.Cut(edges) for name, edges in groups.parse_cuts(cut, table).items()}


def _as_rules(renames: str | Sequence[str] | Mapping[Any, Any] | None) -> list[str]:
    """The renames as --map takes them. A value that is renamed to None counts as missing."""
    if isinstance(renames, Mapping):
        return [f"{old}={'' if new is None else new}" for old, new in renames.items()]
    return [str(rule) for rule in as_list(renames)]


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
        evaluation = _evaluation(
            selected,
            own_methods,
            opened,
            attr=attr,
            recode=recode,
            keep=keep,
            cut=cut,
            map=map,
            unrelated=unrelated,
            by=by,
            positive=positive,
            against=against,
        )
        return Report(evaluation.comparisons(), requirements=requirements)


@refusing_lists
def slices(
    run: PathLike,
    *,
    cache: str | None = None,
    attr: str | Sequence[str] | None = None,
    recode: RecodeRules = None,
    keep: groups.Rules = None,
    cut: groups.Rules = None,
    map: str | Sequence[str] | Mapping[Any, Any] | None = None,
    unrelated: bool = False,
    method: Any = None,
    faces: bool = False,
    data: PathLike | None = None,
) -> "SliceReport":
    """Find combinations of labels, and regions of feature space, in which a model fails.

    Half of the held-out subjects are searched, and the other half confirm what was found. Each of
    the run's targets is searched. The arguments from `attr` to `method` need `cache`.

    Args:
        run: A run's id, a unique prefix of it, or its folder.
        cache: Search the rows of this cache that `evaluate` would score. By default the run's
            stored predictions are searched, for which its own cache must be unchanged.
        attr: The column of groups, or several, or `"none"`. Rows without a group are left out, as
            in `evaluate`. Every column is searched either way.
        recode: Renames or merges a column's values, as for `evaluate`.
        keep: The rows to keep, as for `evaluate`.
        cut: The edges that cut an attribute's numbers into bands, as for `evaluate`.
        map: Renames the run's classes to the cache's, as for `evaluate`.
        unrelated: Say that the cache's names of files and subjects mean other images and people
            than the same names did in training.
        method: For a run of your own method, that method again: as `fit` took it.
        faces: Put each slice's photos on the HTML page.
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        The confirmed slices, worst first, to print, `render` or `save`. Its `slices` is a
        DataFrame of them.

    Example:
        >>> found = aadcache.slices(run_id)
        >>> print(found)
        Where run ... fails
        ...
        >>> found.save("slices.html")
    """
    from aadcache.analysis.slices.finding import find_slices, find_slices_in  # imports scikit-learn
    from aadcache.reporting.faces import Photos, first_photos
    from aadcache.reporting.slices import SliceReport

    folder = data_folder(data)
    flags: dict[str, Any] = {"attr": attr, "recode": recode, "keep": keep, "cut": cut, "map": map}
    check_slice_flags(cache, **flags, unrelated=unrelated, method=method)
    (loaded,) = select_runs(folder, [run], with_model=cache is not None)
    if cache is None:
        photos = first_photos([loaded]) if faces else None
        return SliceReport([find_slices(loaded, target) for target in loaded.task.targets], photos)

    own_methods = own_methods_for([loaded], method)
    with open_cache(folder, cache) as opened:
        photos = Photos.of_cache(opened) if faces else None
        evaluation = _evaluation([loaded], own_methods, opened, **flags, unrelated=unrelated)
        return SliceReport(find_slices_in(evaluation), photos)


def check_slice_flags(cache: str | None = None, **flags: object) -> None:
    """Refuse the flags of `slices` that say how to read a cache, if none is named."""
    for name, value in flags.items():
        if cache is None and value is not None and value is not False:
            raise AadcacheError(
                f"--{name} needs --cache. Without that, slices reads the predictions that the run "
                "stored."
            )


def _evaluation(
    runs: Sequence[Run],
    own_methods: Sequence[Method],
    cache: Cache,
    *,
    attr: str | Sequence[str] | None,
    recode: RecodeRules,
    keep: groups.Rules,
    cut: groups.Rules,
    map: str | Sequence[str] | Mapping[Any, Any] | None,
    unrelated: bool,
    by: str | None = None,
    positive: str | int | None = None,
    against: str | None = None,
) -> Evaluation:
    """Read the flags that `evaluate` and `slices` share, so that both test the same rows."""
    labels = labels_with_skipped(cache)
    recodes = _with_those_of_fits(parse_recodes(recode, labels), runs, cache)
    labels = recoded(labels, recodes)
    request = Request(
        by=None if by is None else one_of("column", str(by), label_columns(cache)),
        recodes=recodes,
        keep=groups.parse_keep(keep, labels),
        cuts=_as_cuts(cut, labels),
        renames=_as_rules(map),
        positive=positive,
        against=against,
    )
    return Evaluation(
        runs=runs,
        own_methods=own_methods,
        cache=cache,
        labels=labels,
        request=request,
        attrs=named_attributes(labels, as_list(attr)) if as_list(attr) else None,
        unrelated=unrelated,
    )


def _with_those_of_fits(given: Recodes, runs: Sequence[Run], cache: Cache) -> Recodes:
    """The --recode rules of the runs that were fitted on this cache. The `given` ones override."""
    own = [run.task.recodes for run in runs if run.cache.name == cache.name]
    merged: dict[str, dict[str, str]] = {}
    for recodes in (*own, given):
        for name in recodes.keys() & set(cache.labels):
            merged[name] = {**merged.get(name, {}), **recodes[name]}
    return dict(sorted(merged.items()))
