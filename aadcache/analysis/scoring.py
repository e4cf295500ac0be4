"""From all the rows of a table or a cache, and each model's answers, to a comparison.

`audit` and `evaluate` differ only in how they get these. No row is dropped here without a fate.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from aadcache.analysis import codings
from aadcache.analysis.comparison import Comparison, Notes
from aadcache.analysis.entries import Entry
from aadcache.analysis.groupings import groupings
from aadcache.analysis.ledger import Ledger
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import coding, groups, questions
from aadcache.protocol.fates import SCORED, Fate, Masks, count_fates, first_fates
from aadcache.protocol.limits import check_size
from aadcache.protocol.operating_points import positive_place
from aadcache.protocol.recoding import Recodes, describe_recodes, renamed


@dataclass(frozen=True, kw_only=True)
class Request:
    """The flags that both commands take. Columns are named as the table spells them."""

    by: str | None
    recodes: Recodes
    keep: Mapping[str, str]
    cuts: Mapping[str, tuple[float, ...]]
    renames: Sequence[str]
    """The rules of --map, such as `Man=male`."""
    positive: str | int | None
    against: str | None


@dataclass(frozen=True, kw_only=True)
class Answers:
    """What one model says of every row, with "" where it says nothing."""

    entry: Entry
    written: Sequence[pd.Series]
    """For each seed, in the model's own words."""
    meanings: Mapping[str, str] | None = None
    """The truth's word for each of those. None if aadcache itself chose the words."""

    @cached_property
    def classes(self) -> list[pd.Series]:
        """For each seed, in the truth's words."""
        return [renamed(seed, self.meanings or {}) for seed in self.written]


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """Every row that a source knows, whether or not it can be scored."""

    rows: pd.DataFrame
    """From `labelled_rows`."""
    target: str
    attrs: Sequence[str]
    others: Sequence[str] = ()
    """Further attributes to report on."""
    partners: pd.Series | None = None
    """Each row's second subject, if the rows are pairs of people."""
    answers: Sequence[Answers]
    exempt: Entry | None
    """The model that is only there to compare with. It is judged only if it is alone."""
    known_fates: Masks
    """Those that only the source can tell, such as which rows were trained on."""
    trained_with: Mapping[str, Sequence[str]] = field(default_factory=dict)
    faults: Sequence[str] = ()
    """These two are for the ledger."""


def labelled_rows(
    table: pd.DataFrame,
    kept: np.ndarray,
    target: str,
    columns: Sequence[str],
    cuts: Mapping[str, groups.Cut | None],
    request: Request,
) -> pd.DataFrame:
    """`file` and `subject`, with the target and the columns as categories in the kept rows."""
    if not kept.any():
        rules = "; ".join(groups.describe_keep(request.keep))
        raise AadcacheError(f"No row has {rules}. Check --keep.")
    in_use = list(dict.fromkeys([target, *columns, *request.keep]))
    questions.check_codes(table.loc[kept, in_use], in_use, request.recodes, request.keep)

    rows = table.filter(["file", "subject"]).copy()
    for name in (target, *columns):
        rows[name] = as_categories(table[name], cuts.get(name), name == target, kept)
    return rows


def as_categories(
    values: pd.Series, cut: groups.Cut | None, is_target: bool, kept: np.ndarray | bool = True
) -> pd.Categorical:
    """A word such as `NA` is missing in a target, but may name a group."""
    values = values.where(kept & ~(is_target & coding.is_missing(values)), "")
    return (cut.apply(values) if cut else groups.grouped(values)).remove_unused_categories()


def scored(predictions: Predictions, request: Request, notes: Notes) -> Comparison:
    """The report opens with the last model that is judged."""
    target, attrs = predictions.target, predictions.attrs
    ledger, is_scored = _account(predictions)
    rows = _scored_rows(predictions, is_scored, ledger, request)
    truth = rows[target].cat.remove_unused_categories()
    predicted = {
        one.entry: [seed[is_scored] for seed in one.classes] for one in predictions.answers
    }

    # Refuse what would give wrong or meaningless figures.
    questions.check_classes(truth, request.recodes, [seeds[0] for seeds in predicted.values()])
    check_size(len(groups.combine([rows[name] for name in attrs])[1]) if attrs else 1, 1)
    for answers in predictions.answers:
        if answers.meanings is not None and not answers.entry.redecided_from:
            written, meanings = answers.written[0][is_scored], answers.meanings
            codings.check_coding(
                answers.entry.label, written, meanings, rows, truth, request.renames, notes
            )

    # The tested classes come first. Then those without test rows, and what only models say.
    said = {name for seeds in predicted.values() for seed in seeds for name in seed.unique()}
    tested = truth.cat.categories.tolist()
    names = [*tested, *rows[target].cat.categories, *sorted(said)]
    classes = pd.Index(list(dict.fromkeys(names)), dtype=object)
    for entry, seeds in predicted.items():
        entry.predictions = np.array([classes.get_indexer(seed) for seed in seeds])

    partners = None if predictions.partners is None else predictions.partners[is_scored]
    truth = truth.cat.set_categories(classes)
    found = groupings(rows, truth, attrs, predictions.others, partners=partners)
    check_size(len(found[0].groups), len(classes))

    entries = list(predicted)
    stored = [entry for entry in entries if not entry.redecided_from]
    judged = [entry for entry in stored if entry is not predictions.exempt] or stored
    if clauses := [*describe_recodes(request.recodes), *groups.describe_keep(request.keep)]:
        notes.about.append(f"As asked: {'; '.join(clauses)}.")
    if left_out := ledger.left_out():
        notes.about.append(f"Left out: {left_out}.")
    return Comparison(
        target=target,
        attrs=tuple(attrs),
        rows=rows,
        groupings=found,
        ledger=ledger,
        entries=entries,
        lead=judged[-1],
        judged=judged,
        notes=notes,
        positive=positive_place(list(classes), request.positive, judged[-1].positive, tested),
        by=rows[request.by] if request.by else None,
        family=target,
    )


def _account(predictions: Predictions) -> tuple[Ledger, np.ndarray]:
    """The ledger, and which rows are scored. A row that one model lacks is lost to all."""
    rows, target, attrs = predictions.rows, predictions.target, list(predictions.attrs)
    every_seed = [seed for one in predictions.answers for seed in one.classes]
    fates = first_fates(
        {
            **predictions.known_fates,
            Fate.NO_ATTRIBUTE: rows[attrs].isna().any(axis=1),
            Fate.NO_TRUTH: rows[target].isna(),
            Fate.NO_PREDICTION: np.any([seed == "" for seed in every_seed], axis=0),
        }
    )
    ledger = Ledger(
        target=target,
        attrs=attrs,
        counts=count_fates(rows[target], [rows[name] for name in attrs], fates),
        trained_with=predictions.trained_with,
        faults=predictions.faults,
    )
    return ledger, np.asarray(fates.isin(SCORED))


def _scored_rows(
    predictions: Predictions, is_scored: np.ndarray, ledger: Ledger, request: Request
) -> pd.DataFrame:
    """They keep their places as the index. A group or class without any stays a category."""
    rows = predictions.rows[is_scored].copy()
    # A row without a file counts as a subject of its own.
    files = rows.get("file", pd.Series("", rows.index, dtype=object))
    rows["file"] = files.where(files != "", rows.index.astype(str))
    banded_by = [request.by] if request.by else []
    for name in {*predictions.others, *banded_by} - {*predictions.attrs, predictions.target}:
        rows[name] = rows[name].cat.remove_unused_categories()

    for name in (*predictions.attrs, *banded_by):
        groups.check_attribute(name, rows[name].array)
    causes = " ".join([f"Left out: {ledger.left_out() or 'none'}.", *ledger.problems])
    if rows.empty:
        raise AadcacheError(f"No rows are left to score. {causes}")
    for name in (predictions.target, *predictions.attrs, *banded_by):
        present = rows[name].dropna().unique()
        if len(present) < 2:
            kind = "class" if name == predictions.target else "group"
            raise AadcacheError(
                f"'{name}' has only one {kind} ({listing(present)}); two are needed. {causes}"
            )

    for name, values in predictions.trained_with.items():
        absent = [value for value in values if value not in rows[name].cat.categories]
        rows[name] = rows[name].cat.add_categories(absent)
    return rows
