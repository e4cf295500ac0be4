"""What an audit is asked for, and the combinations of flags that it refuses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from aadcache.analysis.scoring import Request
from aadcache.errors import AadcacheError, listing
from aadcache.protocol.operating_points import OperatingPoint


@dataclass(frozen=True, kw_only=True)
class AuditRequest(Request):
    truth: str
    predictions: Sequence[str]
    scores: Sequence[str]
    threshold: float | None
    operating_point: OperatingPoint | None
    attrs: Sequence[str]
    subjects: Sequence[str]
    """The columns that say who a row shows. There are two if the rows are pairs of people."""

    def __post_init__(self) -> None:
        self._check_roles()
        self._check_scores()
        self._check_cuts()

    @property
    def grouping_columns(self) -> list[str]:
        return [*self.attrs, self.by] if self.by else list(self.attrs)

    @property
    def rows_are_pairs(self) -> bool:
        return len(self.subjects) == 2

    @property
    def scores_are_models(self) -> bool:
        """Without a threshold, as many scores as predictions belong to those instead."""
        return bool(self.scores) and (
            len(self.scores) != len(self.predictions) or self.threshold is not None
        )

    def _check_roles(self) -> None:
        for flag, names in [
            ("--attr", self.attrs),
            ("--prediction", self.predictions),
            ("--score", self.scores),
        ]:
            if self.truth in names:
                raise AadcacheError(
                    f"'{self.truth}' is both the truth and given to {flag}. Name another column."
                )
        if len(self.subjects) > 2:
            raise AadcacheError(
                "--subject takes one column, or two if the rows are pairs of people, "
                f"not {listing(self.subjects)}."
            )
        if self.by in self.attrs:
            raise AadcacheError(
                f"'{self.by}' is given to both --attr and --by, so no band would hold two groups. "
                "Give --by another column."
            )
        for name in self.grouping_columns:
            if name in ("file", "subject", *self.subjects):
                raise AadcacheError(
                    f"'{name}' says who or what a row shows, so each of its groups would be one "
                    "subject. Give --attr and --by a column of groups. If this is one, rename it."
                )

    def _check_scores(self) -> None:
        if both := set(self.scores) & set(self.predictions):
            raise AadcacheError(
                f"'{both.pop()}' is given to both --prediction and --score. Keep one."
            )
        point = self.operating_point
        if point and (self.predictions or self.threshold is not None):
            raise AadcacheError(
                "--operating-point chooses each model's threshold, so every model must be a "
                "--score. Leave out --prediction and --threshold."
            )
        if point and not point.needs_positive:
            raise AadcacheError("In an audit, --operating-point takes fpr=0.01 or recall=0.95.")
        if self.threshold is None:
            return
        if not self.scores:
            raise AadcacheError("--threshold has no effect without --score. Leave it out.")
        if not math.isfinite(self.threshold):
            raise AadcacheError(f"--threshold must be a finite number, not {self.threshold}.")

    def _check_cuts(self) -> None:
        for name in self.cuts:
            if name in (self.truth, *self.grouping_columns):
                continue
            if name in self.scores:
                remedy = "To turn scores into classes, use --threshold."
            elif name in self.predictions:
                remedy = f"Cut '{self.truth}', and the predictions are cut with it."
            else:
                remedy = f"Add --attr {name} or --by {name}, or leave the cut out."
            raise AadcacheError(f"--cut has no effect on '{name}'. {remedy}")
