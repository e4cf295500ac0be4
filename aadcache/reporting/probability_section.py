"""The part of a report on probabilities: the choice of a threshold, and calibration by group."""

from collections.abc import Iterator, Sequence

from aadcache.analysis import calibration, thresholds
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.reporting.blocks import Block, Chart, Details, Heading, Table, later
from aadcache.reporting.numbers import number
from aadcache.reporting.palette import Palette

_MOST_CURVES = 6
_MOST_ROWS_UNFOLDED = 24


def blocks(comparison: Comparison, entries: Sequence[Entry], palette: Palette) -> Iterator[Block]:
    """Nothing, for models that have only predictions."""
    drawn = list(dict.fromkeys([comparison.lead, *comparison.lead.references, *entries]))
    drawn = drawn[:_MOST_CURVES]

    with_scores = [entry for entry in drawn if thresholds.can_trade_off(comparison, entry)]
    if with_scores:
        draw = later("probability_charts", "threshold", comparison, with_scores, palette)
        yield Heading("What would another decision rule give?", 3)
        yield Chart("threshold", _threshold_caption(comparison), draw)

    with_probabilities = [entry for entry in drawn if calibration.has_probabilities(entry)]
    if with_probabilities:
        yield Heading("Can the probabilities be trusted?", 3)
        draw = later("probability_charts", "reliability", comparison, with_probabilities, palette)
        caption = (
            "Calibration in the largest groups. On the dotted line, a probability of 30% comes "
            "true 30% of the time. Below it, the model's probabilities are too high."
        )
        yield Chart("calibration", caption, draw)
        table = _calibration_table(comparison, entries)
        if len(table.rows) > _MOST_ROWS_UNFOLDED:
            yield Details("Calibration of each group and class", [table])
        else:
            yield table


def _threshold_caption(comparison: Comparison) -> str:
    change = "moving the decision threshold"
    if len(comparison.main.classes) > 2:
        change = "favouring the rare classes more and more"
    return (
        f"The trade-off that {change} offers. A dot is the rule in use, and can lie off its line "
        "if that rule is of another kind. These are test rows, so choose no rule from them."
    )


def _calibration_table(comparison: Comparison, entries: Sequence[Entry]) -> Table:
    main = comparison.main
    rows = [
        [
            entry.label,
            main.groups[result.group],
            main.classes[result.class_],
            f"{result.rows:,}",
            number(result.mean_predicted),
            number(result.observed),
            number(result.error),
        ]
        for entry in entries
        for result in calibration.by_group(comparison, entry)
    ]
    header = ["model", main.name, comparison.target, "rows", "predicted", "observed", "error"]
    legend = (
        "Predicted: the mean probability of the class. Observed: its real share. Error: the mean "
        "distance between the two within up to ten bins of probability (expected calibration "
        "error). Chance alone gives a small group some error."
    )
    return Table(
        "Calibration by group (%)", header, rows, labels=3, legend=legend, name="calibration"
    )
