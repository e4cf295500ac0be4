"""Putting the opening together."""

from collections.abc import Sequence

from aadcache.analysis.comparison import Comparison
from aadcache.analysis.requirements import Outcome
from aadcache.reporting import cautions
from aadcache.reporting.blocks import Answer, Chart, Opening, Step, later
from aadcache.reporting.numbers import UNDEFINED, number, percent
from aadcache.reporting.opening import gains, harm, names, shipping
from aadcache.reporting.opening.chart_contents import chart_contents
from aadcache.reporting.palette import Palette


def opening(
    comparison: Comparison, outcomes: Sequence[Outcome], steps: Sequence[Step], palette: Palette
) -> Opening:
    """`outcomes` are those of the whole report."""
    return Opening(
        summary=summary(comparison),
        answers=answers(comparison, outcomes),
        warnings=cautions.warnings(comparison),
        steps=steps,
        chart=_chart(comparison, palette),
    )


def summary(comparison: Comparison) -> str:
    lead = comparison.lead
    model = f"The model {names.model(lead)}"
    accuracy = number(comparison.estimate(lead).figures["accuracy"])
    if accuracy == UNDEFINED:
        return f"{model} has too few test subjects for any figure."
    rows = f"{comparison.main.rows.sum():,} {names.rows(comparison)}"
    if comparison.match_class is None:
        return f"{model} predicts {comparison.target} rightly for {accuracy}% of {rows}."
    errors = 100 - comparison.estimate(lead).pooled.rates.recall[0]
    return (
        f"{model} takes two people for one {percent(errors[1 - comparison.match_class])} of the "
        f"time (false matches), and one person for two {percent(errors[comparison.match_class])} "
        f"of the time (false non-matches), in {rows}."
    )


def answers(comparison: Comparison, outcomes: Sequence[Outcome]) -> list[Answer]:
    return [
        *harm.answers(comparison),
        *gains.answers(comparison),
        shipping.answer(comparison, outcomes),
    ]


def finding(comparison: Comparison) -> str:
    """The summary and the answers that need no requirements, as one paragraph."""
    found = [*harm.answers(comparison), *gains.answers(comparison)]
    answered = [f"{answer.question} {answer.verdict} {answer.text}".strip() for answer in found]
    return " ".join([summary(comparison), *answered])


def _chart(comparison: Comparison, palette: Palette) -> Chart | None:
    if not comparison.main.rows.any():
        return None
    contents = chart_contents(comparison)
    draw = later("opening.chart", "error_rates_by_group", comparison, contents, palette)
    return Chart("error rates", contents.caption, draw)
