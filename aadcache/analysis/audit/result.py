"""What an audit finds out about its table, beyond what every comparison has."""

from dataclasses import dataclass

from aadcache.analysis.comparison import TableComparison


@dataclass(kw_only=True, eq=False)
class AuditComparison(TableComparison):
    often_unanswered: list[str]
    """The groups in which many rows are left out for want of a prediction or a score."""
