"""What a report shows, and in which order.

A `Comparison` holds the models that were tested on the same rows, and an `Entry` is one of them.
A *family* is the comparisons that differ only in their split. A family shares one heading.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from aadcache.analysis import probabilities
from aadcache.analysis.comparison import Comparison, Entry
from aadcache.analysis.gate import Outcome
from aadcache.analysis.pooling import group_by
from aadcache.analysis.trends import BackboneComparison, trends
from aadcache.reporting import cautions, charts, model_card, opening, paper, tables, wording
from aadcache.reporting.render.blocks import (
    Block,
    Chart,
    Details,
    Heading,
    Items,
    Opening,
    Paragraph,
    Picture,
)

_MOST_DETAILED_MODELS = 24
_MOST_CLASSES_IN_MATRIX = 10
_MOST_CURVES = 6
_MOST_ROWS_UNFOLDED = 24
HOW_TO_SEE_MORE = Paragraph(
    "For intervals, paired tests, each group and calibration, add --details to `aadcache report`, "
    "`audit` or `evaluate`. For the charts, add --output report.html.",
    "note",
)


def sections(
    comparisons: Sequence[Comparison], every_outcome: Sequence[Outcome], brief: bool, faces: bool
) -> Iterator[Block]:
    """Each experiment's first split in full, then its other splits in brief."""
    for family in group_by(comparisons, lambda comparison: comparison.family):
        first, *other_splits = family
        outcomes = [one for one in every_outcome if one.comparison in family]
        yield Heading(wording.title(first), level=2)
        yield Paragraph(opening.summary(first), "finding")
        yield _opening(first, every_outcome)
        if brief:
            yield from _overview(family, outcomes, published=False)
            yield from _bands(first, [first.selected_model])
            yield model_card.brief(first)
            continue

        yield Heading("About this model")
        yield model_card.whole(first, outcomes)
        if first.ledger.counts:
            yield tables.ledger(first)
        yield Heading("The models side by side")
        yield from _overview(family, outcomes, published=True)
        entries = first.best_settings
        if len(entries) > _MOST_DETAILED_MODELS:
            entries = [*first.selected_model.references, first.selected_model]
        yield from _uncertainty(first)
        yield from _probabilities(first, entries)
        yield from _groups(first, entries)
        if first.is_of_stored_rows:
            yield from _training(first, faces)
        yield from map(_other_split, other_splits)


def after_a_fit(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    """The table, one verdict, what was left out, and the next command."""
    for family in group_by(comparisons, lambda comparison: comparison.family):
        first = family[0]
        yield Heading(wording.title(first), level=2)
        yield replace(tables.accuracy(first, most_groups=3), legend="", note="")
        yield from _range_over_splits(family)
        yield Paragraph(opening.one_verdict(first))
        yield Paragraph(f"Left out: {first.ledger.left_out(with_training=False) or 'nothing'}.")
        if notes := dict.fromkeys(one.brief for one in cautions.cautions(first) if one.brief):
            yield Paragraph(f"{'; '.join(notes)}.", "warning")
    run = comparisons[0].run
    yield Paragraph(f"Next: {wording.command(run, 'report', '--cache', run.cache.name)}")


def backbones(comparisons: Sequence[BackboneComparison]) -> Iterator[Block]:
    for compared in comparisons:
        yield Heading(f"Backbones compared: {wording.topic(compared.first)}", level=2)
        yield tables.backbones(compared)


def probes(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    """Only the probes' tables."""
    for comparison in comparisons:
        if comparison.probes:
            yield Heading(wording.title(comparison), level=2)
            yield tables.probes(comparison)


def _opening(comparison: Comparison, outcomes: Sequence[Outcome]) -> Opening:
    """The five answers, warnings and a chart. What "May we ship?" says is not warned of again."""
    answers = opening.answers(comparison, outcomes)
    warnings = [text for text in cautions.warnings(comparison) if text not in answers[-1].sentences]
    draw = partial(charts.errors, comparison)
    chart = Chart("error rates", charts.caption_of_errors(comparison), draw)
    return Opening([*answers, *(Paragraph(text, "warning") for text in warnings), chart])


def _overview(
    family: Sequence[Comparison], outcomes: Sequence[Outcome], published: bool
) -> Iterator[Block]:
    first = family[0]
    yield tables.accuracy(first, published=published)
    for text in cautions.on_the_table(first):
        yield Paragraph(text, "warning")
    if outcomes:
        yield tables.requirements(outcomes)
    for trend in trends(first) if first.is_of_stored_rows else []:
        table = tables.trend(first, trend)
        yield table
        draw = partial(charts.trend, first, trend)
        yield Chart(f"trend {trend.axis}", f"{table.title}.", draw)
    yield from _range_over_splits(family)


def _range_over_splits(family: Sequence[Comparison]) -> Iterator[Block]:
    if len(family) > 1 and (table := tables.splits(family)).rows:
        yield table


def _uncertainty(comparison: Comparison) -> Iterator[Block]:
    yield Heading("How sure is that?")
    caption = "Each model, with 95% intervals over test subjects."
    yield Chart("error_bars", caption, partial(charts.error_bars, comparison))
    yield tables.intervals(comparison, comparison.main)
    if comparison.paired_tests:
        yield tables.verdicts(comparison)
    if any(len(entry.runs) > 1 for entry in comparison.best_settings):
        yield tables.over_seeds(comparison)
    if not all(entry.is_best_setting for entry in comparison.entries):
        yield Details("Every setting that was tried", [tables.settings(comparison)])
    if comparison.attrs and len(comparison.entries) > 2:
        caption = "Accuracy against the gap, for every setting. Up and left is better."
        yield Chart("trade_off", caption, partial(charts.trade_off, comparison))


def _probabilities(comparison: Comparison, entries: Sequence[Entry]) -> Iterator[Block]:
    """Nothing, for models that have only predictions."""
    model = comparison.selected_model
    drawn = list(dict.fromkeys([model, *model.references, *entries]))[:_MOST_CURVES]

    if with_scores := [entry for entry in drawn if probabilities.can_trade_off(comparison, entry)]:
        change = "moving the decision threshold"
        if len(comparison.main.classes) > 2:
            change = "favouring the rare classes more and more"
        caption = (
            f"The trade-off that {change} offers. A dot is the rule in use, and can lie off its "
            "line if that rule is of another kind. These are test rows, so choose no rule by them."
        )
        draw = partial(charts.threshold, comparison, with_scores)
        yield Chart("threshold", caption, draw, "What would another decision rule give?")

    if with_probabilities := list(filter(probabilities.has_probabilities, drawn)):
        yield Heading("Can the probabilities be trusted?")
        caption = (
            "Calibration in the largest groups. On the dotted line, a probability of 30% comes "
            "true 30% of the time. Below it, the model's probabilities are too high."
        )
        caption = " ".join([caption, *model_card.on_even_shares(model)])
        curves = partial(charts.reliability, comparison, with_probabilities)
        yield Chart("calibration", caption, curves)
        table = tables.calibration(comparison, entries)
        is_long = len(table.rows) > _MOST_ROWS_UNFOLDED
        yield Details("Calibration of each group and class", [table]) if is_long else table


def _groups(comparison: Comparison, entries: Sequence[Entry]) -> Iterator[Block]:
    main, *other_groupings = comparison.groupings
    yield Heading("Each group" if comparison.attrs else "Each class")
    if comparison.is_verification:
        yield tables.match_errors(comparison, entries)
    if comparison.attrs:
        yield tables.groups(comparison, main, entries)
    yield from map(Paragraph, cautions.on_selection(comparison))
    by_class = [tables.cells(comparison, main, entries)]
    if len(main.classes) <= _MOST_CLASSES_IN_MATRIX:
        by_class.append(tables.confusion(comparison, entries))
    yield Details("Rates by class, and confusion matrices", by_class)
    yield from _bands(comparison, entries)

    for grouping in other_groupings:
        yield tables.intervals(comparison, grouping)
        by_group = tables.groups(comparison, grouping, entries)
        by_cell = tables.cells(comparison, grouping, entries)
        yield Details(f"Each group of {grouping.name}", [by_group, by_cell])


def _bands(comparison: Comparison, entries: Sequence[Entry]) -> Iterator[Block]:
    model = comparison.selected_model
    if model not in comparison.bands:
        return
    yield tables.bands(comparison, model)
    if others := [entry for entry in entries if entry is not model and entry in comparison.bands]:
        of_others = [tables.bands(comparison, entry) for entry in others]
        yield Details("The other models within bands", of_others)


def _training(comparison: Comparison, faces: bool) -> Iterator[Block]:
    """What only stored runs have: probes, loss curves, photos and the commands that made them."""
    if comparison.probes:
        yield Heading("Is the attribute still there?")
        yield tables.probes(comparison)
        caption = (
            "A map of test rows in which similar rows lie close together (t-distributed stochastic "
            "neighbour embedding, t-SNE): the features, and what the main head reads."
        )
        yield Chart("tsne", caption, partial(charts.tsne, comparison))
    if faces:
        from aadcache.reporting.faces import misclassified  # it imports the image decoders

        caption = (
            f"The surest mistakes of {comparison.selected_model.label}. "
            "Check the photos' licence before sharing."
        )
        yield Picture(caption, partial(misclassified, comparison))
    if set(paper.ABLATION) <= set(paper.methods_in(comparison)):
        caption = (
            "The ablation, with 95% intervals: Attention Aware Debiasing (aad), and the same "
            "without the branch that attends to the attribute (mam)."
        )
        yield Chart("ablation", caption, partial(charts.ablation, comparison))
    if paper.experiment(comparison):
        yield Items("Deviations from the paper", paper.deviations(comparison))
    yield from _choices(comparison)
    if any(entry.run.record.curves for entry in comparison.best_settings):
        caption = "Training loss by epoch, or by tenth of a chosen length; the mean over seeds."
        yield Chart("curves", caption, partial(charts.curves, comparison))
    yield Details("Repeating these runs", model_card.how_to_repeat(comparison))


def _choices(comparison: Comparison) -> Iterator[Block]:
    choices = {entry.label: entry.run.record.choice for entry in comparison.models}
    if lines := [f"{label}: {choice}" for label, choice in choices.items() if choice]:
        yield Items("What each training chose", lines)


def _other_split(split: Comparison) -> Details:
    inner: list[Block] = [Paragraph(opening.finding(split))]
    inner += [Paragraph(text, "warning") for text in cautions.warnings(split)]
    inner += _overview([split], [], published=False)
    if split.paired_tests:
        inner.append(tables.verdicts(split))
    inner += [model_card.brief(split), *_choices(split), *model_card.how_to_repeat(split)]
    return Details(wording.title(split), inner, is_section=True)
