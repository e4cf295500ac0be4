"""`audit`."""

from collections.abc import Sequence

from aadcache import tables
from aadcache.api import as_list
from aadcache.errors import AadcacheError, listing
from aadcache.protocol.groups import Rules
from aadcache.reporting import from_table
from aadcache.reporting.report import Report


def audit(
    table: tables.Table,
    *,
    attr: str | Sequence[str],
    truth: str = "truth",
    prediction: str | Sequence[str] | None = None,
    score: str | Sequence[str] | None = None,
    positive: str | None = None,
    threshold: float | None = None,
    subject: str | None = None,
    keep: Rules = None,
    cut: Rules = None,
    by: str | None = None,
) -> Report:
    """Report on any models' predictions or scores. Later models are compared with the first.

    With as many `score` columns as `prediction` columns, each belongs to its prediction and adds
    AUC; otherwise each is a model, which says `positive` from `threshold` (0.5) up.
    """
    rows = tables.read_table(table, rename={"subject": subject})

    def columns(names: str | Sequence[str] | None) -> list[str]:
        return as_list(tables.column(rows, name) for name in as_list(names))

    if not as_list(attr):
        raise AadcacheError(f"Name the attribute with --attr. The table has: {listing(rows, 50)}.")
    comparison = from_table.comparison(
        rows,
        truth=tables.column(rows, truth),
        predictions=columns(prediction or (None if score else "prediction")),
        scores=columns(score),
        positive=None if positive is None else str(positive),
        threshold=threshold,
        attrs=columns(attr),
        keep=keep,
        cut=cut,
        by=by and tables.column(rows, by),
    )
    return Report([comparison])
