"""What a report shows, and in which order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from aadcache.analysis.backbones import BackboneComparison
from aadcache.analysis.comparison import Comparison, RunComparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.pooling import group_by
from aadcache.analysis.requirements import Outcome
from aadcache.analysis.trends import trends
from aadcache.reporting import (
    cautions,
    commands,
    model_card,
    model_tables,
    paper,
    probability_section,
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
    later,
)
from aadcache.reporting.opening import assembly, shipping, steps
from aadcache.reporting.palette import Palette

_MOST_DETAILED_MODELS = 24
_MOST_CLASSES_IN_MATRIX = 10
_MOST_IDS = 5
_CURVES_CAPTION = "Training loss by epoch, or by tenth of a chosen length; the mean over seeds."
_TSNE_CAPTION = (
    "A map of test rows in which similar rows lie close together (t-distributed stochastic "
    "neighbour embedding, t-SNE): the features, and what the main head reads."
)
HOW_TO_SEE_MORE = Paragraph(
    "For intervals, paired tests, each group and calibration, add --details to `aadcache report`, "
    "`audit` or `evaluate`. For the charts, add --output report.html.",
    "note",
)


@dataclass(frozen=True, kw_only=True)
class View:
    """What a rendering needs to know beyond the comparisons."""

    brief: bool
    faces: bool
    outcomes: Sequence[Outcome]
    command_line: Sequence[str]
    """The words of the command that made the report, if one did."""
    will_be_shared: bool


def blocks(comparisons: Sequence[Comparison], view: View) -> Iterator[Block]:
    """Each experiment's first split in full, then its other splits in brief."""
    palette = Palette(comparisons)
    for family in group_by(comparisons, lambda comparison: comparison.family):
        first, *other_splits = family
        outcomes = shipping.of_family(first, view.outcomes)
        next_steps = steps.next_steps(first, outcomes, view.command_line)
        if view.will_be_shared:
            next_steps = [steps.with_relative_paths(step) for step in next_steps]

        yield Heading(provenance.title(first))
        yield assembly.opening(first, view.outcomes, next_steps, palette)
        if view.brief:
            yield from _overview(family, outcomes, palette, published=False)
            yield from _bands(first, [first.lead])
            yield model_card.brief(first)
            continue

        yield Heading("About this model", 3)
        yield model_card.whole(first, outcomes)
        yield Heading("The models side by side", 3)
        yield from _overview(family, outcomes, palette, published=True)
        yield from _evidence(first, palette)
        if isinstance(first, RunComparison):
            yield from _training(first, palette, view.faces)
        for split in other_splits:
            assert isinstance(split, RunComparison)  # an audit has only one comparison
            yield _other_split(split, palette)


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


def _overview(
    family: Sequence[Comparison], outcomes: Sequence[Outcome], palette: Palette, published: bool
) -> Iterator[Block]:
    first = family[0]
    yield model_tables.accuracy(first, published)
    for text in cautions.on_the_table(first):
        yield Paragraph(text, "warning")
    if outcomes:
        yield model_tables.requirements(outcomes)
    if isinstance(first, RunComparison):
        yield from _trends(first, palette)
    spread = model_tables.splits(family)
    if len(family) > 1 and spread.rows:
        yield spread


def _trends(comparison: RunComparison, palette: Palette) -> Iterator[Block]:
    for trend in trends(comparison):
        table = study_tables.trend(comparison, trend)
        yield table
        draw = later("figures", "trend", comparison, trend, palette)
        yield Chart(f"trend {trend.axis}", f"{table.title}.", draw)


def _evidence(comparison: Comparison, palette: Palette) -> Iterator[Block]:
    entries = comparison.selected
    if len(entries) > _MOST_DETAILED_MODELS:
        entries = [*comparison.lead.references, comparison.lead]
    yield from _uncertainty(comparison, palette)
    yield from probability_section.blocks(comparison, entries, palette)
    yield from _groups(comparison, entries)


def _uncertainty(comparison: Comparison, palette: Palette) -> Iterator[Block]:
    yield Heading("How sure is that?", 3)
    caption = "Each model, with 95% intervals over test subjects."
    yield _chart(comparison, palette, "error_bars", caption)
    yield model_tables.intervals(comparison, comparison.main)
    if comparison.paired_tests:
        yield model_tables.verdicts(comparison)
    if any(len(entry.runs) > 1 for entry in comparison.selected):
        yield model_tables.over_seeds(comparison)
    if comparison.has_rejected_settings:
        yield Details("Every setting that was tried", [model_tables.settings(comparison)])
    if comparison.attrs and len(comparison.entries) > 2:
        caption = "Accuracy against the gap, for every setting. Up and left is better."
        yield _chart(comparison, palette, "trade_off", caption)


def _groups(comparison: Comparison, entries: Sequence[Entry]) -> Iterator[Block]:
    main, *other_groupings = comparison.groupings
    yield Heading("Each group" if comparison.attrs else "Each class", 3)
    if comparison.match_class is not None:
        yield tabulate.match_errors(comparison, entries)
    if comparison.attrs:
        yield tabulate.groups(comparison, main, entries)
    for text in cautions.on_selection(comparison):
        yield Paragraph(text)
    by_class = [tabulate.cells(comparison, main, entries)]
    if len(main.classes) <= _MOST_CLASSES_IN_MATRIX:
        by_class.append(tabulate.confusion(comparison, entries))
    yield Details("Rates by class, and confusion matrices", by_class)
    yield from _bands(comparison, entries)

    for grouping in other_groupings:
        yield model_tables.intervals(comparison, grouping)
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


def _training(comparison: RunComparison, palette: Palette, faces: bool) -> Iterator[Block]:
    """What only stored runs have: probes, loss curves, photos and the commands that made them."""
    if comparison.probes:
        yield Heading("Is the attribute still there?", 3)
        yield tabulate.probes(comparison)
        yield Chart("tsne", _TSNE_CAPTION, later("figures", "tsne", comparison))
    if faces:
        caption = (
            f"The surest mistakes of {comparison.lead.label}. "
            "Check the photos' licence before sharing."
        )
        yield Picture(caption, later("faces", "misclassified", comparison))
    if paper.has_ablation(comparison):
        yield _chart(comparison, palette, "ablation", paper.ABLATION_CAPTION)
    if paper.experiment(comparison):
        yield Items("Deviations from the paper", paper.deviations(comparison))
    yield from _choices(comparison)
    if any(entry.run.record.curves for entry in comparison.selected):
        yield _chart(comparison, palette, "curves", _CURVES_CAPTION)
    yield Details("Repeating these runs", _how_to_repeat(comparison))


def _choices(comparison: RunComparison) -> Iterator[Block]:
    lines = [
        f"{entry.label}: {entry.run.record.choice}"
        for entry in comparison.selected
        if entry.run.record.choice
    ]
    if lines:
        yield Items("What each training chose", lines)


def _other_split(split: RunComparison, palette: Palette) -> Details:
    inner: list[Block] = [Paragraph(assembly.finding(split))]
    inner += [Paragraph(text, "warning") for text in cautions.warnings(split)]
    inner += _overview([split], [], palette, published=False)
    if split.paired_tests:
        inner.append(model_tables.verdicts(split))
    inner += [model_card.brief(split), *_choices(split), *_how_to_repeat(split)]
    return Details(provenance.title(split), inner, is_section=True)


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


def _chart(comparison: Comparison, palette: Palette, function: str, caption: str) -> Chart:
    """The chart that this function of `figures.py` draws."""
    return Chart(function, caption, later("figures", function, comparison, palette))
