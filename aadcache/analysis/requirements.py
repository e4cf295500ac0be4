"""Requirements such as `worst_cell>=80`, and whether the models of a report meet them."""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, cast, get_args

import numpy as np

from aadcache.analysis.audit.result import AuditComparison
from aadcache.analysis.comparison import Comparison, RunComparison
from aadcache.analysis.entries import Entry
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.metrics.estimates import Estimate, Interval
from aadcache.metrics.grouping import FEWEST_SHOWN
from aadcache.metrics.rates import FigureName
from aadcache.protocol.groups import JOIN

Sign = Literal[">=", "<=", ">", "<"]
Status = Literal["met", "failed", "too little data"]

_FIGURES: tuple[FigureName, ...] = get_args(FigureName)
_ACCURACIES: tuple[FigureName, ...] = ("accuracy", "worst_cell")
"""The figures that are better when higher. The others compare groups, and are better when lower."""
_FIGURES_OF_CELLS: tuple[FigureName, ...] = ("worst_cell", "equalized_odds_gap")
_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(
    r"""\s* (?P<figure>\w+)
        \s* (?P<sign>[<>]=?)
        \s* (?P<limit>[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)
        \s* (?P<percent>%?) \s*""",
    re.VERBOSE | re.IGNORECASE,
)
_LARGEST_LIKELY_SHARE = 0.25
"""A limit on a gap, up to which it may have been meant as a share: 0.05 for 5 points."""
_GROWTHS = np.geomspace(1.05, 1000, 64)
"""The multiples of the test subjects that are tried, to see how many would tell."""
_MOST_NAMED = 4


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
        return judge_interval(interval, self.sign, self.limit)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One model against one requirement."""

    comparison: Comparison
    entry: Entry
    requirement: Requirement
    value: float
    low: float
    high: float
    """The figure and its 95% interval, or the first seed's if only that falls short. NaN if
    the figure is undefined."""
    status: Status
    more_subjects: int | None
    """With too little data, roughly how many more test subjects would tell, if any number would."""
    note: str
    """Sentences on what the numbers do not show. Often there are none."""


def judge_interval(interval: Interval, sign: Sign, limit: float) -> Status:
    """Met if the whole interval meets the limit, and failed if no part does."""
    if np.isnan(interval).any():
        return "too little data"
    ends_that_meet_it = [_OPERATORS[sign](end, limit) for end in interval]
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


def check(comparisons: Sequence[Comparison], requirements: Sequence[Requirement]) -> list[Outcome]:
    """An outcome for each comparison, each model that is judged in it, and each requirement."""
    if requirements and not comparisons:
        raise AadcacheError("There is no model to hold to --require. Fit one first.")
    return [
        _outcome_with_first_seed(comparison, entry, requirement)
        for comparison in comparisons
        for entry in judged_models(comparison)
        for requirement in requirements
    ]


def judged_models(comparison: Comparison) -> list[Entry]:
    """The models that must meet the requirements. A baseline that is there to be beaten need not.

    Stored runs pile up, so among them it is the lead model. Where the user has named each model,
    all are judged but the mere references.
    """
    if isinstance(comparison, RunComparison) and not comparison.is_of_named_runs:
        return [comparison.lead]
    references = _mere_references(comparison)
    return [entry for entry in comparison.entries if entry not in references]


def _mere_references(comparison: Comparison) -> list[Entry]:
    """The models that are there only for others to be tested against."""
    references = {reference for entry in comparison.selected for reference in entry.references}
    found = [entry for entry in comparison.selected if entry in references]
    if isinstance(comparison, RunComparison):
        # Here the user does not choose the reference, so one that debiases is a candidate too.
        return [entry for entry in found if entry.is_baseline and entry is not comparison.lead]
    return found


def _parse(text: str) -> Requirement:
    parts = _FORM.fullmatch(text)
    if not parts:
        raise AadcacheError(
            f"Cannot read the requirement '{text}'. Give one figure, then >=, <=, > or <, then a "
            'number. Quote it, so that the shell leaves the sign alone: --require "worst_cell>=80"'
        )
    figure = one_of("figure to require", parts["figure"], _FIGURES)
    sign, limit = cast(Sign, parts["sign"]), float(parts["limit"])
    if not 0 <= limit <= 100:
        raise AadcacheError(f"Figures are in percent, so '{text}' needs a number from 0 to 100.")
    if figure in _ACCURACIES and 0 < limit <= 1 and not parts["percent"]:
        raise AadcacheError(
            f"Figures are in percent, so '{text}' sets the limit at {limit:g}%. "
            f'Write "{figure}{sign}{100 * limit:g}", or "{figure}{sign}{limit:g}%" if you mean it.'
        )
    return Requirement(figure=figure, sign=sign, limit=limit)


def _outcome_with_first_seed(
    comparison: Comparison, entry: Entry, requirement: Requirement
) -> Outcome:
    """A mean over seeds cannot be shipped. So the first seed, which is, must meet it too."""
    of_mean = _outcome(comparison, entry, requirement)
    seeds = len(entry.predictions)
    if seeds == 1 or of_mean.status != "met":
        return of_mean

    first_seed = replace(entry, predictions=entry.predictions[:1], runs=entry.runs[:1])
    of_first_seed = _outcome(comparison, first_seed, requirement)
    if of_first_seed.status == "met":
        return of_mean
    run = f" (run {entry.run.id})" if entry.runs else ""
    note = (
        f"The mean of {seeds} seeds meets it, but this is the figure of the first seed{run}, "
        "which is the one to be shipped. To judge another seed, name its run alone."
    )
    return replace(of_first_seed, entry=entry, note=f"{note} {of_first_seed.note}".strip())


def _outcome(comparison: Comparison, entry: Entry, requirement: Requirement) -> Outcome:
    estimate = comparison.estimate(entry)
    low, high = estimate.intervals[requirement.figure]
    status, reason = _status_and_reason(comparison, entry, requirement)

    more_subjects = None
    if status == "too little data" and not reason:
        more_subjects = _subjects_that_would_tell(estimate, requirement)
        if more_subjects is None:
            reason = "The figure is so near the limit that hardly any number of subjects can tell."

    notes = [reason, _on_seeds(estimate, requirement, status), _on_wording(requirement, status)]
    if status == "met":
        notes.append(_on_other_models(comparison))
    return Outcome(
        comparison=comparison,
        entry=entry,
        requirement=requirement,
        value=estimate.figures[requirement.figure],
        low=low,
        high=high,
        status=status,
        more_subjects=more_subjects,
        note=" ".join(note for note in notes if note),
    )


def _status_and_reason(
    comparison: Comparison, entry: Entry, requirement: Requirement
) -> tuple[Status, str]:
    """The reason is empty where the interval alone decides the status."""
    figure = requirement.figure
    estimate = comparison.estimate(entry)
    interval = estimate.intervals[figure]

    if not comparison.attrs and figure not in _ACCURACIES:
        return "too little data", "There is no attribute, so there are no groups to compare."
    if _has_a_constant_seed(entry) and requirement.judge(interval) != "failed":
        subject = "The model" if len(entry.predictions) == 1 else "A seed of the model"
        return "failed", f"{subject} predicts one class for every row, so its figures mean nothing."

    often_unanswered = (
        comparison.often_unanswered if isinstance(comparison, AuditComparison) else []
    )
    if often_unanswered and requirement.judge(interval) != "failed":
        return "too little data", (
            f"Many rows of {listing(often_unanswered, _MOST_NAMED)} have no prediction or score, "
            "and they may be the hard ones. Fill them in, or take them out of the table."
        )

    unmeasured = _unmeasured(comparison, entry, figure)
    if unmeasured:
        status = requirement.judge(_whatever_is_unmeasured(figure, interval))
        if status != "too little data":
            return status, ""
        return status, (
            f"The figure leaves out {listing(unmeasured, _MOST_NAMED)}, with fewer than "
            f"{FEWEST_SHOWN} test subjects. Add test subjects there, or narrow the groups with "
            "--keep or --cut."
        )
    if np.isnan(interval).any():
        return "too little data", "The test rows have too few subjects or groups for this figure."
    return requirement.judge(interval), ""


def _has_a_constant_seed(entry: Entry) -> bool:
    """Such a model has no gaps, and is as accurate as its class is common."""
    return not np.ptp(entry.predictions, axis=1).all()


def _unmeasured(comparison: Comparison, entry: Entry, figure: FigureName) -> list[str]:
    """The names of the groups or cells that the figure speaks for, but that it has to leave out."""
    if figure == "accuracy":
        return []
    grouping = comparison.main
    names = [f"({name})" for name in _absent_groups(comparison)]

    # In an audit, a value that only predictions have, such as `unsure`, is no class to measure.
    is_a_class = grouping.rows.any(axis=0) | bool(entry.runs)
    for group, group_name in enumerate(grouping.groups):
        if grouping.group_subjects[group] < FEWEST_SHOWN:
            names.append(f"({group_name})")
        elif figure in _FIGURES_OF_CELLS:
            is_too_small = is_a_class & (grouping.cell_subjects[group] < FEWEST_SHOWN)
            for class_ in np.flatnonzero(is_too_small).tolist():
                names.append(f"({group_name}, {grouping.classes[class_]})")
    return names


def _absent_groups(comparison: Comparison) -> list[str]:
    """The combinations of several attributes that no test row has. A grouping omits them."""
    if len(comparison.attrs) < 2:
        return []
    values = [comparison.rows[attr].cat.categories for attr in comparison.attrs]
    every_group = [JOIN.join(combination) for combination in product(*values)]
    present = set(comparison.main.groups)
    return [name for name in every_group if name not in present]


def _whatever_is_unmeasured(figure: FigureName, interval: Interval) -> Interval:
    """The interval, widened because a group or cell that it leaves out may have any accuracy."""
    low, high = interval
    if figure == "worst_cell":
        return 0.0, high
    return low, 100.0


def _subjects_that_would_tell(estimate: Estimate, requirement: Requirement) -> int | None:
    """How many further subjects would more likely than not decide, if the rates seen are true."""
    subjects = int(estimate.grouping.pooled.group_subjects[0])
    for growth in _GROWTHS:
        # New subjects narrow the interval, but also move the rates. So it is widened by one
        # standard deviation of that move, which is at most half of a 95% margin.
        widening = 1 + math.sqrt(1 - 1 / growth) / 2
        interval = estimate.interval(requirement.figure, growth / widening**2)
        if requirement.judge(interval) != "too little data":
            return _round_up((growth - 1) * subjects)
    return None


def _round_up(number: float) -> int:
    """To two significant digits."""
    step = 10 ** max(math.floor(math.log10(number)) - 1, 0)
    return int(math.ceil(number / step) * step)


def _on_seeds(estimate: Estimate, requirement: Requirement, status: Status) -> str:
    """The figure is a mean over the seeds, but the model that is shipped is one of them."""
    values = estimate.seed_figures[requirement.figure]
    misses = sum(not requirement.holds_for(value) for value in values)
    if status != "met" or not misses:
        return ""
    return (
        f"This is the mean of {len(values)} seeds, and {misses} of them would not meet it alone. "
        "The first seed does. To ship another, judge its run alone."
    )


def _on_other_models(comparison: Comparison) -> str:
    """Name the models that a reader might think had passed too."""
    references = _mere_references(comparison)
    accounted_for = [*judged_models(comparison), *references]
    others = [entry.label for entry in comparison.selected if entry not in accounted_for]
    sentences = []
    if others:
        sentences.append(f"Not judged: {listing(others, _MOST_NAMED)}.")
    if references:
        labels = listing((entry.label for entry in references), _MOST_NAMED)
        sentences.append(f"Only compared with, and not judged: {labels}.")
    if sentences:
        sentences.append("To judge such a model, name it alone.")
    return " ".join(sentences)


def _on_wording(requirement: Requirement, status: Status) -> str:
    """Point out a requirement that may not say what was meant."""
    figure, limit = requirement.figure, requirement.limit
    is_a_least_value = requirement.sign in (">=", ">")
    if figure in _ACCURACIES:
        return "" if is_a_least_value else f"Check the sign: a higher {figure} is better."
    if is_a_least_value:
        return f"Check the sign: a lower {figure} is better."
    if status != "met" and 0 < limit <= _LARGEST_LIKELY_SHARE:
        return f"The limit is {limit:g} percentage points, and not {100 * limit:g}."
    return ""
