"""From all the rows of a table or a cache, and each model's answers, to a comparison.

`audit` and `evaluate` differ only in how they get these. Both then take three steps:
1. `labelled_rows` turns the labels into categories.
2. `account` gives each row its *fate*, scored or why not, and counts those in a `Ledger`.
3. `compare` checks the scored rows and the models' words, and builds the `Comparison`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd

from aadcache.analysis.comparison import Comparison, Entry, Notes, groupings
from aadcache.analysis.ledger import Ledger
from aadcache.analysis.sources.codings import check_coding
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import coding, groups, questions
from aadcache.protocol.coding import Recodes, describe_recodes, renamed
from aadcache.protocol.fates import SCORED, Fate, Masks, count_fates, first_fates
from aadcache.protocol.groups import check_size
from aadcache.protocol.operating_points import positive_place

Cuts = Mapping[str, groups.Cut | None]
"""Each column of labels that is in use, with its cut if it has one."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The flags that both commands take. Columns are named as the table spells them."""

    by: str | None
    recodes: Recodes
    keep: Mapping[str, str]
    cuts: Mapping[str, groups.Cut]
    renames: Sequence[str]
    """The rules of --map, such as `Man=male`."""
    positive: str | int | None
    against: str | None

    def check_cuts_are_used(self, in_use: Collection[str | None]) -> None:
        if unused := [name for name in self.cuts if name not in in_use]:
            raise AadcacheError(
                f"--cut has no effect on '{unused[0]}'. Give that column to --attr or --by, or "
                "leave the cut out. Predictions are cut as their truth is, and for an audit's "
                "scores, use --threshold."
            )


@dataclass(frozen=True)
class Answers:
    """What one model says of every row, with "" where it says nothing."""

    entry: Entry
    written: Sequence[pd.Series]
    """For each seed, in the model's own words."""
    meanings: Mapping[str, str] = field(default_factory=dict)
    """The truth's word for each of those. It is empty if aadcache itself chose the words."""
    probabilities: np.ndarray | None = None
    """With the shape (seed, row, word), for the words in the order of `meanings`."""

    @cached_property
    def classes(self) -> list[pd.Series]:
        """For each seed, in the truth's words."""
        return [renamed(seed, self.meanings) for seed in self.written]

    def probabilities_of(self, rows: pd.Index, classes: pd.Index) -> np.ndarray | None:
        """None if there are none, or if some of the probability belongs to none of the classes."""
        places = classes.get_indexer(list(self.meanings.values()))
        if self.probabilities is None or (places < 0).any():
            return None
        return self.probabilities[:, rows] @ (places[:, np.newaxis] == np.arange(len(classes)))


def labelled_rows(
    table: pd.DataFrame, kept: np.ndarray, target: str, cuts: Cuts, request: Request
) -> pd.DataFrame:
    """`file` and `subject`, with the columns of `cuts` as categories in the kept rows."""
    if not kept.any():
        rules = "; ".join(groups.describe_keep(request.keep))
        raise AadcacheError(f"No row has {rules}. Check --keep.")
    in_use = list(dict.fromkeys([target, *cuts, *request.keep]))
    questions.check_codes(table.loc[kept, in_use], in_use, request.recodes, request.keep)

    rows = table.filter(["file", "subject"]).copy()
    for name, cut in cuts.items():
        rows[name] = as_categories(table[name], cut, name == target, kept)
    return rows


def as_categories(
    values: pd.Series, cut: groups.Cut | None, is_target: bool, kept: np.ndarray | bool = True
) -> pd.Categorical:
    """A word such as `NA` is missing in a target, but may name a group."""
    values = values.where(kept & ~(is_target & coding.is_missing(values)), "")
    return (cut.apply(values) if cut else groups.grouped(values)).remove_unused_categories()


def account(
    rows: pd.DataFrame, target: str, attrs: Sequence[str], answers: Sequence[Answers], fates: Masks
) -> tuple[Ledger, pd.DataFrame]:
    """The ledger, and the rows to score. A row that one model lacks is lost to all.

    `fates` are those that only the source can tell, such as which rows were trained on.
    """
    is_unanswered = [seed == "" for one in answers for seed in one.classes]
    for_missing_labels = {
        Fate.NO_ATTRIBUTE: rows[list(attrs)].isna().any(axis=1),
        Fate.NO_TRUTH: rows[target].isna(),
        Fate.NO_PREDICTION: np.any(is_unanswered, axis=0),
    }
    fate_of_row = first_fates({**fates, **for_missing_labels})
    counts = count_fates(rows[target], [rows[name] for name in attrs], fate_of_row)
    return Ledger(target=target, attrs=attrs, counts=counts), rows[fate_of_row.isin(SCORED)].copy()


def to_be_judged(answers: Sequence[Answers], exempt: Entry | None) -> list[Answers]:
    """`exempt` is only there to compare with, and is judged only if it is alone."""
    stored = [one for one in answers if not one.entry.redecided_from]
    return [one for one in stored if one.entry is not exempt] or stored


def compare(
    rows: pd.DataFrame,
    ledger: Ledger,
    answers: Sequence[Answers],
    judged: Sequence[Answers],
    request: Request,
    notes: Notes,
    others: Sequence[str] = (),
    partners: pd.Series | None = None,
) -> Comparison:
    """From the results of `account`. `others` and `partners` are as for `groupings`."""
    target, attrs = ledger.target, ledger.attrs
    # A row without a file counts as a subject of its own.
    files = rows.get("file", pd.Series("", rows.index, dtype=object))
    rows["file"] = files.where(files != "", rows.index.astype(str))
    # The ledger's groups and classes are shown even without rows. Other columns' are not.
    for name in rows.select_dtypes("category").columns.difference([target, *attrs]):
        rows[name] = rows[name].cat.remove_unused_categories()
    _check_rows(rows, ledger, request.by)
    for name, values in ledger.trained_with.items():
        absent = [value for value in values if value not in rows[name].cat.categories]
        rows[name] = rows[name].cat.add_categories(absent)

    # Refuse what would give wrong or meaningless figures.
    truth = rows[target].cat.remove_unused_categories()
    predicted = {one.entry: [seed[rows.index] for seed in one.classes] for one in answers}
    first_seeds = [seeds[0] for seeds in predicted.values()]
    is_users_table = not answers[0].entry.runs
    questions.check_classes(truth, request.recodes, first_seeds, may_have_total=is_users_table)
    for one in answers:
        if one.meanings and not one.entry.redecided_from:
            written = one.written[0][rows.index].rename(one.entry.label)
            check_coding(written, one.meanings, rows, truth, request.renames, notes)

    # The tested classes come first. Then those without test rows, and what only models say.
    answered = {name for seeds in predicted.values() for seed in seeds for name in seed.unique()}
    tested = truth.cat.categories.tolist()
    names = [*tested, *rows[target].cat.categories, *sorted(answered)]
    classes = pd.Index(list(dict.fromkeys(names)), dtype=object)
    for one in answers:
        seeds = predicted[one.entry]
        one.entry.predictions = np.array([classes.get_indexer(seed) for seed in seeds])
        one.entry.read_probabilities = partial(one.probabilities_of, rows.index, classes)
    found = groupings(rows, truth.cat.set_categories(classes), attrs, others, partners=partners)
    check_size(len(found[0].groups), len(classes))

    selected = judged[-1].entry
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
        entries=list(predicted),
        selected_model=selected,
        judged=[one.entry for one in judged],
        notes=notes,
        positive=positive_place(list(classes), request.positive, selected.positive, tested),
        by=rows[request.by] if request.by else None,
        family=target,
    )


def _check_rows(rows: pd.DataFrame, ledger: Ledger, by: str | None) -> None:
    """Refuse rows that leave nothing to compare, and say what became of the others."""
    grouped_by = [*ledger.attrs, by] if by else ledger.attrs
    for name in grouped_by:
        groups.check_attribute(name, rows[name].array)
    causes = " ".join([f"Left out: {ledger.left_out() or 'none'}.", *ledger.problems])
    if rows.empty:
        raise AadcacheError(f"No rows are left to score. {causes}")
    for name in (ledger.target, *grouped_by):
        present = rows[name].dropna().unique()
        if len(present) < 2:
            kind = "class" if name == ledger.target else "group"
            raise AadcacheError(
                f"'{name}' has only one {kind} ({listing(present)}); two are needed. {causes}"
            )
