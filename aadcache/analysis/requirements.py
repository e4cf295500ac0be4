"""Requirements such as `worst_cell>=80`: reading them, and holding an interval to one."""

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from aadcache.errors import AadcacheError, one_of
from aadcache.metrics.rates import FIGURES, HIGHER_IS_BETTER, FigureName, Interval

Sign = Literal[">=", "<=", ">", "<"]
Status = Literal["met", "failed", "too little data"]

_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(
    r"""\s* (?P<figure>\w+)
        \s* (?P<sign>[<>]=?)
        \s* (?P<limit>[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)
        \s* (?P<percent>%?) \s*""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Requirement:
    figure: FigureName
    sign: Sign
    limit: float
    """In percent, as the figures are."""

    @property
    def text(self) -> str:
        return f"{self.figure}{self.sign}{self.limit:.10g}"

    def holds_for(self, value: float) -> bool:
        """False for a value that is undefined."""
        return bool(_OPERATORS[self.sign](value, self.limit))

    def judge(self, interval: Interval) -> Status:
        """Met if the whole interval meets the limit, and failed if no part does."""
        if np.isnan(interval).any():
            return "too little data"
        ends_that_meet_it = [self.holds_for(end) for end in interval]
        if all(ends_that_meet_it):
            return "met"
        return "too little data" if any(ends_that_meet_it) else "failed"


def parse_requirements(texts: str | Iterable[str] | None) -> list[Requirement]:
    """Read texts such as `worst_cell>=80`. One that is given twice counts once."""
    if texts is None:
        return []
    if isinstance(texts, str):
        texts = [texts]
    return list(dict.fromkeys(_parse(str(text)) for text in texts))


def _parse(text: str) -> Requirement:
    parts = _FORM.fullmatch(text)
    if not parts:
        raise AadcacheError(
            f"Cannot read the requirement '{text}'. Give one figure, then >=, <=, > or <, then a "
            'number. Quote it, so that the shell leaves the sign alone: --require "worst_cell>=80"'
        )
    figure = one_of("figure to require", parts["figure"], FIGURES)
    sign, limit = cast(Sign, parts["sign"]), float(parts["limit"])
    if not 0 <= limit <= 100:
        raise AadcacheError(f"Figures are in percent, so '{text}' needs a number from 0 to 100.")
    is_higher_better = figure in HIGHER_IS_BETTER
    if sign.startswith(">") != is_higher_better:
        better, meant = ("higher", ">=") if is_higher_better else ("lower", "<=")
        raise AadcacheError(
            f"The sign of '{text}' is reversed: a {better} {figure} is better, so only a bad model "
            f'would meet it. Write "{figure}{meant}{limit:g}".'
        )
    if is_higher_better and 0 < limit <= 1 and not parts["percent"]:
        raise AadcacheError(
            f"Figures are in percent, so '{text}' sets the limit at {limit:g}%. "
            f'Write "{figure}{sign}{100 * limit:g}", or "{figure}{sign}{limit:g}%" if you mean it.'
        )
    return Requirement(figure=figure, sign=sign, limit=limit)
