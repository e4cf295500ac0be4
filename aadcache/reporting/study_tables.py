"""The tables that follow each method across skews, numbers of labels and backbones."""

from aadcache.analysis.backbones import BackboneComparison, BackboneResult
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.trends import Axis, Trend
from aadcache.metrics.rates import FigureName
from aadcache.metrics.verdicts import ONE_SEED
from aadcache.reporting.blocks import Table
from aadcache.reporting.numbers import number, ranged

AXIS_NAMES: dict[Axis, str] = {"skew": "skew", "labelled": "labelled rows"}


def trend(comparison: Comparison, found: Trend) -> Table:
    rows = []
    for name, entry_at in found.series.items():
        texts = dict.fromkeys(found.points, "")
        for point, entry in entry_at.items():
            estimate = comparison.estimate(entry)
            texts[point] = ranged(estimate.figures["worst_cell"], *estimate.intervals["worst_cell"])
        rows.append([name, *texts.values()])
    header = ["model", *(f"{found.axis}={point}" for point in found.points)]
    return Table(f"Worst cell against {AXIS_NAMES[found.axis]}, with 95% intervals", header, rows)


def backbones(compared: BackboneComparison) -> Table:
    rows = []
    for result in compared.results:
        row = [result.model, str(result.source)]
        row += _figure_and_verdict(result, "accuracy")
        row += _figure_and_verdict(result, "worst_cell")
        rows.append(row)
    header = ["model", "features", "overall", "against the first", "worst cell"]
    header.append("against the first")

    verdicts = [verdict for result in compared.results for verdict in result.verdicts.values()]
    notes = [
        "Each model is paired with the same method on the first features, on the same test rows. "
        f"The verdicts are corrected for {len(verdicts)} comparisons (Holm), which the JSON lists. "
        "Unclear: not distinguishable."
    ]
    if any(verdict.left_out for verdict in verdicts):
        notes.append("* Among the larger cells only.")
    if any(verdict.note == ONE_SEED for verdict in verdicts):
        notes.append("With one seed, a verdict is about the trained models only.")
    return Table("Each method on each backbone (%)", header, rows, labels=2, note=" ".join(notes))


def _figure_and_verdict(result: BackboneResult, metric: FigureName) -> list[str]:
    figure = number(result.estimate.figures[metric])
    if not result.verdicts:
        return [figure, ""]
    verdict = result.verdicts[metric]
    word = verdict.verdict if verdict.verdict in ("better", "worse") else "unclear"
    mark = "*" if verdict.left_out else ""
    return [figure, f"{word}{mark} {ranged(verdict.difference, verdict.low, verdict.high, '+')}"]
