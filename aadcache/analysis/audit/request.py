"""What an audit is asked for, and the combinations of flags that it refuses."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aadcache.errors import AadcacheError, listing


@dataclass(frozen=True, kw_only=True)
class Request:
    """Columns are named as the table spells them."""

    truth: str
    predictions: Sequence[str]
    scores: Sequence[str]
    positive: str | None
    threshold: float | None
    attrs: Sequence[str]
    subjects: Sequence[str]
    """The columns given to --subject. There are two if the rows are pairs of people."""
    by: str | None
    keep: Mapping[str, str]
    """The values to keep of each column, as typed."""
    cuts: Mapping[str, tuple[float, ...]]
    renames: Sequence[str]
    """The rules of --map, such as `Man=male`."""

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
        """With as many scores as predictions, each belongs to its prediction instead."""
        return bool(self.scores) and len(self.scores) != len(self.predictions)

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
        if self.positive is not None and not self.scores:
            raise AadcacheError("--positive says what a high score means, so it needs --score.")
        if self.threshold is None:
            return
        if not self.scores_are_models:
            raise AadcacheError(
                "--threshold has no effect beside --prediction, which already names each row's "
                "class. Leave it out, or give --score without --prediction."
            )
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
