"""What a report shows, and in which order."""

from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from aadcache.analysis.backbones import BackboneComparison
from aadcache.analysis.baselines import missing_baselines
from aadcache.analysis.comparison import Comparison, RunComparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.pooling import group_by
from aadcache.analysis.requirements import Outcome
from aadcache.analysis.trends import trends
from aadcache.reporting import (
    cautions,
    commands,
    headline,
    paper,
    provenance,
    study_tables,
    tabulate,
)
from aadcache.reporting.blocks import (
    Block,
    Chart,
    Commands,
    Details,
    Heading,
    Items,
    Paragraph,
    Picture,
)

_MOST_DETAILED_MODELS = 24
_MOST_CLASSES_IN_MATRIX = 10
_MOST_IDS = 5
_CURVES_CAPTION = "Training loss by epoch, or by tenth of a chosen length; the mean over seeds."


def blocks(
    comparisons: Sequence[Comparison], outcomes: Sequence[Outcome], *, brief: bool, faces: bool
) -> Iterator[Block]:
    """Each experiment's first split in full, then its other splits in brief."""
    for family in group_by(comparisons, lambda comparison: comparison.family):
        first, *other_splits = family
        yield Heading(provenance.title(first))
        yield from _overview(first, published=not brief)
        judged = [outcome for outcome in outcomes if outcome.comparison in family]
        if judged:
            yield tabulate.requirements(judged)
        if other_splits:
            spread = tabulate.splits(family)
            if spread.rows:
                yield spread
        if brief:
            continue

        yield from _uncertainty(first)
        yield from _groups(first)
        if isinstance(first, RunComparison):
            yield from _training(first, faces)
        for split in other_splits:
            assert isinstance(split, RunComparison)  # an audit has only one comparison
            inner = [*_overview(split, published=False), *_how_to_repeat(split)]
            yield Details(provenance.title(split), inner)


def backbone_blocks(comparisons: Sequence[BackboneComparison]) -> Iterator[Block]:
    for compared in comparisons:
        yield Heading(provenance.backbones_title(compared.first))
        yield study_tables.backbones(compared)


def probe_blocks(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    """Only the probes' tables."""
    for comparison in comparisons:
        if comparison.probes:
            yield Heading(provenance.title(comparison))
            yield tabulate.probes(comparison)


def _overview(comparison: Comparison, published: bool) -> Iterator[Block]:
    finding, *gains = headline.paragraphs(comparison)
    yield Paragraph(finding, "finding")
    for text in gains:
        yield Paragraph(text)
    for text in cautions.warnings(comparison):
        yield Paragraph(text, "warning")
    yield tabulate.accuracy(comparison, published)
    if isinstance(comparison, RunComparison):
        yield from _trends(comparison)
    if comparison.paired_tests:
        yield tabulate.verdicts(comparison)
    yield _note(comparison)
    if isinstance(comparison, RunComparison):
        yield from _choices(comparison)
        yield from _baselines_to_add(comparison)


def _trends(comparison: RunComparison) -> Iterator[Block]:
    for trend in trends(comparison):
        table = study_tables.trend(comparison, trend)
        yield table
        draw = partial(_draw, "figures", "trend", comparison, trend)
        yield Chart(f"trend {trend.axis}", f"{table.title}.", draw)


def _choices(comparison: RunComparison) -> Iterator[Block]:
    lines = [
        f"{entry.label}: {entry.run.record.choice}"
        for entry in comparison.selected
        if entry.run.record.choice
    ]
    if lines:
        yield Items("What each training chose", lines)


def _note(comparison: Comparison) -> Paragraph:
    """The data and the split, and a single run's id."""
    sentences = list(provenance.about(comparison))
    if isinstance(comparison, RunComparison) and len(comparison.runs) == 1:
        sentences.append(f"Run {comparison.record.id}.")
    return Paragraph(" ".join(sentences), "note")


def _baselines_to_add(comparison: RunComparison) -> Iterator[Block]:
    missing = missing_baselines(comparison)
    if missing:
        yield Paragraph(
            "The training rows are unbalanced. To see what plain training does, and what even "
            "sampling alone does, add the missing baselines:"
        )
        yield Commands([commands.add_baseline(comparison.lead.run, one) for one in missing])


def _uncertainty(comparison: Comparison) -> Iterator[Block]:
    yield Heading("Uncertainty", 3)
    yield _figure(comparison, "error_bars", "Each model, with 95% intervals over test subjects.")
    yield tabulate.intervals(comparison, comparison.main)
    if isinstance(comparison, RunComparison) and len(comparison.runs) > len(comparison.selected):
        yield Details("Settings and seeds", [tabulate.settings(comparison)])
    if comparison.attrs and len(comparison.entries) > 2:
        caption = "Accuracy against the gap, for every setting. Up and left is better."
        yield _figure(comparison, "trade_off", caption)


def _groups(comparison: Comparison) -> Iterator[Block]:
    main, *other_groupings = comparison.groupings
    entries = comparison.selected
    if len(entries) > _MOST_DETAILED_MODELS:
        entries = [*comparison.lead.references, comparison.lead]

    yield Heading("Groups", 3)
    if comparison.attrs:
        yield tabulate.groups(comparison, main, entries)
    by_class = [tabulate.cells(comparison, main, entries)]
    if len(main.classes) <= _MOST_CLASSES_IN_MATRIX:
        by_class.append(tabulate.confusion(comparison, entries))
    yield Details("Rates by class, and confusion matrices", by_class)
    yield from _bands(comparison, entries)

    for grouping in other_groupings:
        yield tabulate.intervals(comparison, grouping)
        by_group = tabulate.groups(comparison, grouping, entries)
        by_cell = tabulate.cells(comparison, grouping, entries)
        yield Details(f"Each group of {grouping.name}", [by_group, by_cell])


def _bands(comparison: Comparison, entries: Sequence[Entry]) -> Iterator[Block]:
    lead = comparison.lead
    if lead not in comparison.bands:
        return
    yield tabulate.bands(comparison, lead)
    others = [entry for entry in entries if entry is not lead and entry in comparison.bands]
    if others:
        tables = [tabulate.bands(comparison, entry) for entry in others]
        yield Details("The other models within bands", tables)


def _training(comparison: RunComparison, faces: bool) -> Iterator[Block]:
    """What only stored runs have: probes, loss curves, photos and the commands that made them."""
    if comparison.probes:
        yield Heading("Is the attribute still there?", 3)
        yield tabulate.probes(comparison)
        caption = "t-SNE of test rows: the features, and what the main head reads."
        yield _figure(comparison, "tsne", caption)
    if paper.has_ablation(comparison):
        yield _figure(comparison, "ablation", paper.ABLATION_CAPTION)
    if any(entry.run.record.curves for entry in comparison.selected):
        yield _figure(comparison, "curves", _CURVES_CAPTION)
    if faces:
        caption = (
            f"The surest mistakes of {comparison.lead.label}. "
            "Check the photos' licence before sharing."
        )
        yield Picture(caption, partial(_draw, "faces", "misclassified", comparison))
    if paper.experiment(comparison):
        yield Items("Deviations from the paper", paper.deviations(comparison))
    yield Details("Repeating these runs", _how_to_repeat(comparison))


def _how_to_repeat(comparison: RunComparison) -> list[Block]:
    record, cache = comparison.record, comparison.cache
    facts = (
        f"aadcache {record.aadcache} on {record.device}. Cache digest {cache.digest[:16]}, "
        f"test rows' digest {record.split.test_digest[:16]}."
    )
    if cache.origin.weights_sha256:
        facts += f" Weights' SHA-256 {cache.origin.weights_sha256}."

    lines = [commands.make_cache(cache)]
    for entry in comparison.entries:
        ids = " ".join(run.id for run in entry.runs[:_MOST_IDS])
        if len(entry.runs) > _MOST_IDS:
            ids += " ..."
        seeds = max(run.settings.seed for run in entry.runs) + 1
        lines += [f"# {entry.label}: {ids}", commands.repeat_run(entry.run, seeds)]
    return [Paragraph(facts, "note"), Commands(lines)]


def _figure(comparison: Comparison, function: str, caption: str) -> Chart:
    """The chart that this function of `figures.py` draws."""
    return Chart(function, caption, partial(_draw, "figures", function, comparison))


def _draw(module_name: str, function: str, *arguments: object) -> Any:
    """The import waits until now, since matplotlib loads more slowly than a text report runs."""
    module = import_module(f"aadcache.reporting.{module_name}")
    return getattr(module, function)(*arguments)
