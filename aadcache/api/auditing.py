"""`audit`."""

from collections.abc import Mapping, Sequence
from typing import Any

from aadcache import tables
from aadcache.analysis import from_table
from aadcache.analysis.audit import spelling
from aadcache.analysis.audit.request import Request
from aadcache.api import as_list
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import groups
from aadcache.reporting.report import Report


def audit(
    table: tables.Table,
    *,
    attr: str | Sequence[str],
    truth: str = "truth",
    prediction: str | Sequence[str] | None = None,
    score: str | Sequence[str] | None = None,
    positive: str | int | None = None,
    threshold: float | None = None,
    map: str | Sequence[str] | Mapping[Any, Any] | None = None,
    subject: str | Sequence[str] | None = None,
    keep: groups.Rules = None,
    cut: groups.Rules = None,
    by: str | None = None,
) -> Report:
    """Report on any models' predictions or scores. Later models are compared with the first.

    With as many `score` columns as `prediction` columns, each belongs to its prediction and adds
    AUC; otherwise each is a model, which says `positive` from `threshold` (0.5) up.

    `map` renames predicted values, all at once: `"Man=male"`, a list of such texts, or a mapping
    such as `{0: 1, 1: 0}`. If the table has a split, only its test rows count, unless `keep` names
    that column. Rows without a truth, prediction or score are left out, and counted by group.
    """
    subjects = [str(name).strip() for name in as_list(subject)]
    rows = tables.read_table(table, verbatim=subjects)
    if not as_list(attr):
        raise AadcacheError(f"Name the attribute with --attr. The table has: {listing(rows, 50)}.")

    def columns(names: str | Sequence[str] | None) -> list[str]:
        return as_list(tables.column(rows, str(name)) for name in as_list(names))

    def one_column(names: str | Sequence[str] | None, flag: str) -> str | None:
        found = columns(names)
        if len(found) > 1:
            raise AadcacheError(f"{flag} takes one column, not {listing(found)}.")
        return found[0] if found else None

    scores = columns(score)
    request = Request(
        truth=one_column(truth, "--truth") or tables.column(rows, "truth"),
        predictions=columns(prediction) or columns(None if scores else "prediction"),
        scores=scores,
        positive=None if positive is None else str(positive),
        threshold=threshold,
        attrs=columns(attr),
        subject=one_column(subjects, "--subject"),
        by=one_column(by, "--by"),
        keep=groups.rules_by_column(keep, rows, "--keep"),
        cuts=groups.parse_cuts(cut, rows),
        renames=_as_rules(map),
    )
    for name in {request.truth, *request.predictions, *request.grouping_columns}:
        plain = {text: spelling.plain_number(text) for text in rows[name].unique()}
        rows[name] = spelling.respell(rows[name], plain)
    return Report([from_table.comparison(rows, request)])


def _as_rules(renames: str | Sequence[str] | Mapping[Any, Any] | None) -> list[str]:
    if isinstance(renames, Mapping):
        return [f"{old}={'' if new is None else new}" for old, new in renames.items()]
    return [str(rule) for rule in as_list(renames)]
