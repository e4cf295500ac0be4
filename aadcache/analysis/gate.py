"""Requirements such as `worst_cell>=80`, and whether the models meet them.

The gate fails closed. A requirement is met only if all of these hold:
1. The figure's whole interval meets the limit, for the seeds' mean and for the first seed alone.
2. There is no *failing*: a fault of the model itself, such as predicting only one class.
3. There is no *doubt*: a problem in the ledger of rows, or a group too small to measure.
"""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, cast

import numpy as np

from aadcache.analysis import frames
from aadcache.analysis.comparison import Comparison, Entry
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.figures import FIGURES, Figure, FigureName, Interval
from aadcache.metrics.grouping import FEWEST_SHOWN, Rate
from aadcache.protocol.groups import JOIN
from aadcache.protocol.operating_points import OperatingPoint, positive_class

_GROWTHS = np.geomspace(1.05, 1000, 64)
"""The multiples of the test subjects that are tried, to see how many would tell."""
_MOST_NAMED = 4
_LARGEST_LIKELY_SHARE = 0.25
"""An upper limit this small may be a slip, such as `dob<=0.05` for 5%."""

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


class Outcome:
    """One model against one requirement. It starts from what the interval alone says."""

    def __init__(self, comparison: Comparison, entry: Entry, requirement: Requirement) -> None:
        self.comparison, self.entry, self.requirement = comparison, entry, requirement
        estimate = comparison.estimate(entry)
        self.value = estimate.figures[requirement.figure]
        self.low, self.high = estimate.intervals[requirement.figure]
        self.status = requirement.judge((self.low, self.high))
        self.causes: list[str] = []
        """What keeps it from being met, whatever its interval is. Each says what to do."""
        self.remarks: list[str] = []
        self.more_subjects: int | None = None
        """With too little data, roughly how many more test subjects would tell, if any would."""

    @property
    def note(self) -> str:
        return " ".join([*self.causes, *self.remarks])

    def record(self) -> frames.Record:
        return frames.identity(self.comparison) | {
            "model": self.entry.label,
            "requirement": self.requirement.text,
            "value": self.value,
            "low": self.low,
            "high": self.high,
            "status": self.status,
            "more_subjects": self.more_subjects,
            "note": self.note,
        }


def check(comparisons: Sequence[Comparison], requirements: Sequence[Requirement]) -> list[Outcome]:
    """An outcome for each comparison, each model that is judged in it, and each requirement."""
    if requirements and not comparisons:
        raise AadcacheError("There is no model to hold to --require. Fit one first.")
    for comparison, requirement in product(comparisons, requirements):
        if FIGURES[requirement.figure].needs_positive and comparison.positive is None:
            # Called only for its error, which asks the user for --positive.
            positive_class(None, comparison.main.classes, requirement.text)
    return [
        _outcome_with_first_seed(comparison, entry, requirement)
        for comparison in comparisons
        for entry in comparison.judged
        for requirement in requirements
    ]


def own_limit(comparison: Comparison, entry: Entry) -> Outcome | None:
    """The limit of a model's operating point as a requirement. None if it sets no limit."""
    point = OperatingPoint.parse(entry.operating_point) if entry.operating_point else None
    if point is None or point.limit is None:
        return None
    if point.goal == "gap":
        requirement = Requirement(figure="equalized_odds_gap", sign="<=", limit=point.limit)
        return Outcome(comparison, entry, requirement)
    if entry.positive not in comparison.main.classes:
        return None
    positive = comparison.main.classes.index(entry.positive)
    if positive != comparison.positive:
        comparison = replace(comparison, positive=positive)
    if point.goal == "fpr":
        requirement = Requirement(figure="false_positive_rate", sign="<=", limit=100 * point.limit)
    else:
        requirement = Requirement(figure="recall", sign=">=", limit=100 * point.limit)
    return Outcome(comparison, entry, requirement)


def _outcome_with_first_seed(
    comparison: Comparison, entry: Entry, requirement: Requirement
) -> Outcome:
    """A mean over seeds cannot be shipped. So the first seed, which is, must meet it too."""
    outcome = _outcome(comparison, entry, requirement)
    if outcome.status != "met":
        limit = requirement.limit
        if requirement.sign.startswith("<") and 0 < limit <= _LARGEST_LIKELY_SHARE:
            outcome.remarks.append(f"The limit is {limit:g} in percent, and not {100 * limit:g}.")
        return outcome

    by_seed = comparison.estimate(entry).seed_figures[requirement.figure]
    if len(by_seed) > 1:
        first = replace(entry, predictions=entry.predictions[:1], runs=entry.runs[:1])
        of_first = _outcome(comparison, first, requirement)
        if of_first.status != "met":
            remark = (
                f"The mean of {len(by_seed)} seeds meets it, but this is the figure of the first "
                "seed, which is the one to be shipped. To judge another seed, name its run alone."
            )
            of_first.entry, of_first.remarks = entry, [remark, *of_first.remarks]
            return of_first

    # It is met. Say what that does not cover: other seeds, and other models.
    if misses := sum(not requirement.holds_for(value) for value in by_seed):
        outcome.remarks.append(
            f"This is the mean of {len(by_seed)} seeds, and {misses} of them would not meet it "
            "alone. The first seed does. To ship another, judge its run alone."
        )
    if others := [one.label for one in comparison.models if one not in comparison.judged]:
        names = listing(others, _MOST_NAMED)
        outcome.remarks.append(f"Not judged: {names}. To judge one, name it alone.")
    return outcome


def _outcome(comparison: Comparison, entry: Entry, requirement: Requirement) -> Outcome:
    outcome = Outcome(comparison, entry, requirement)
    failings = _failings(comparison, entry)
    doubts = [*comparison.ledger.problems, *_unmeasured(outcome)]
    outcome.causes = [*failings, *doubts]
    if failings or outcome.status == "failed":  # doubts can only hide something worse
        outcome.status = "failed"
    elif doubts:
        outcome.status = "too little data"
    elif outcome.status == "too little data":
        outcome.more_subjects = _subjects_that_would_tell(comparison.estimate(entry), requirement)
        if not outcome.more_subjects:
            remark = "The figure is so near the limit that hardly any number of subjects can tell."
            outcome.remarks.append(remark)
    return outcome


def _failings(comparison: Comparison, entry: Entry) -> list[str]:
    """What the rows show to be wrong with the model itself, whatever is required of it."""
    failings = []
    if entry.has_constant_seed:
        subject = "The model" if len(entry.predictions) == 1 else "A seed of the model"
        failings.append(f"{subject} predicts one class for every row, so its figures mean nothing.")
    limit = own_limit(comparison, entry)
    if limit and limit.status == "failed" and FIGURES[limit.requirement.figure].needs_positive:
        rate = "recall" if limit.requirement.figure == "recall" else "false-positive rate"
        failings.append(
            f"The model's own limit, {entry.operating_point}, is broken here: its {rate} for "
            f"{entry.positive} is {limit.value:.3g}%. Choose the operating point on rows like "
            "these, or choose a stricter one."
        )
    return failings


def _unmeasured(outcome: Outcome) -> list[str]:
    """A sentence if the figure speaks for groups or cells that it has to leave out."""
    comparison, figure = outcome.comparison, FIGURES[outcome.requirement.figure]
    if figure.over == "groups" and not comparison.attrs:
        return ["There is no attribute, so there are no groups to compare."]
    if figure.over != "all rows" and (too_small := _too_small(comparison, figure)):
        return [
            f"The figure leaves out {listing(too_small, _MOST_NAMED)}, with fewer than "
            f"{FEWEST_SHOWN} test subjects. Add test subjects there, or narrow the groups with "
            "--keep, --recode or --cut."
        ]
    if np.isnan([outcome.low, outcome.high]).any():
        return ["The test rows have too few subjects or groups for this figure."]
    return []


def _too_small(comparison: Comparison, figure: Figure) -> list[str]:
    """The groups and cells that a figure rests on, but that have too few subjects for a rate."""
    main, positive = comparison.main, comparison.class_of_interest
    names = []
    if len(comparison.attrs) > 1:  # a grouping omits the intersections that no test row has
        values = [comparison.rows[attr].cat.categories for attr in comparison.attrs]
        every_group = [JOIN.join(combination) for combination in product(*values)]
        present = set(main.groups)
        names += [f"({name})" for name in every_group if name not in present]

    rates = figure.rests_on(main, positive)
    needed = [rate.class_ for rate in rates if rate.kind == "recall"]
    if not figure.needs_positive:
        # A class without any test row is the ledger's concern, or is only a word such as `unsure`.
        needed = [class_ for class_ in needed if main.rows[:, class_].any()]
    needs_negatives = figure.needs_positive and Rate("false_positive_rate", positive) in rates
    observed = comparison.estimate(comparison.selected_model).rates
    for group, name in enumerate(main.groups):
        if main.group_subjects[group] < FEWEST_SHOWN:
            names.append(f"({name})")
        elif needs_negatives and np.isnan(observed.false_positive_rate[group, positive]):
            names.append(f"({name}, not {main.classes[positive]})")
        else:
            too_small = [one for one in needed if main.cell_subjects[group, one] < FEWEST_SHOWN]
            names += [f"({name}, {main.classes[one]})" for one in too_small]
    return names


def _subjects_that_would_tell(estimate: Estimate, requirement: Requirement) -> int | None:
    """How many further subjects would more likely than not decide, if the rates seen are true."""
    subjects = int(estimate.grouping.pooled.group_subjects[0])
    for growth in _GROWTHS:
        # New subjects narrow the interval, but also move the rates. So it is widened by one
        # standard deviation of that move, which is at most half of a 95% margin.
        widening = 1 + math.sqrt(1 - 1 / growth) / 2
        interval = estimate.interval(requirement.figure, growth / widening**2)
        if requirement.judge(interval) != "too little data":
            more = (growth - 1) * subjects
            step = 10 ** max(math.floor(math.log10(more)) - 1, 0)  # for two significant digits
            return int(math.ceil(more / step) * step)
    return None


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
    is_higher_better = FIGURES[figure].higher_is_better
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
