"""What a report says, and in which order."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from aadcache.analysis.comparison import Comparison
from aadcache.reporting import baselines, findings, headline, paper, provenance, tabulate
from aadcache.reporting.blocks import Block, Commands, Details, Heading, Items, Paragraph, Picture

_MOST_DETAILED = 24
_MOST_CONFUSED_CLASSES = 10


def blocks(comparisons: Sequence[Comparison], *, brief: bool, faces: bool) -> Iterator[Block]:
    """Each experiment's first split in full, then its other splits in brief."""
    families = defaultdict(list)
    for comparison in comparisons:
        families[comparison.family].append(comparison)
    for family in families.values():
        first, *others = family
        yield from _overview(first, published=not brief)
        if others and (spread := tabulate.splits(family)).rows:
            yield spread
        if not brief:
            yield from _in_depth(first, faces)
            yield from (
                Details(provenance.title(c), [*_overview(c, published=False)][1:] + _repeat(c))
                for c in others
            )


def _overview(comparison: Comparison, published: bool) -> Iterator[Block]:
    yield Heading(provenance.title(comparison))
    overview, *gains = headline.paragraphs(comparison)
    yield Paragraph(overview, "finding")
    yield from map(Paragraph, gains)
    for text in (*provenance.warnings(comparison), *findings.cautions(comparison)):
        yield Paragraph(text, "warning")
    yield tabulate.accuracy(comparison, published)
    if comparison.verdicts:
        yield tabulate.verdicts(comparison)
    chosen = [(e.label, e.runs[0].record.choice) for e in comparison.shown if e.runs]
    choices = [f"{label}: {choice}" for label, choice in chosen if choice]
    runs = [run for entry in comparison.entries for run in entry.runs]
    ids = [f"Run {runs[0].id}."] if len(runs) == 1 else []
    yield Paragraph(" ".join([*provenance.about(comparison), *choices, *ids]), "note")
    if commands := baselines.missing_baselines(comparison):
        yield Paragraph(
            "The training rows are unbalanced. To see what plain training does, and what even "
            "sampling alone does, add the missing baselines:"
        )
        yield Commands(commands)


def _in_depth(comparison: Comparison, faces: bool) -> Iterator[Block]:
    def picture(caption: str, name: str, module: str = "figures") -> Picture:
        return Picture(caption, functools.partial(_draw, module, name, comparison))

    lead, main = comparison.lead, comparison.main
    focus = [*lead.references, lead]
    detailed = comparison.shown if len(comparison.shown) <= _MOST_DETAILED else focus
    methods = {entry.runs[0].settings.method for entry in comparison.shown if entry.runs}

    yield Heading("Uncertainty", 3)
    yield picture("Each model, with 95% intervals over test subjects.", "error_bars")
    yield tabulate.intervals(comparison, main)
    if lead.runs and sum(len(entry.runs) for entry in comparison.entries) > len(comparison.shown):
        yield Details("Settings and seeds", [tabulate.settings(comparison)])
    if len(comparison.entries) > 2:
        yield picture(
            "Accuracy against the gap, for every setting. Up and left is better.", "trade_off"
        )

    yield Heading("Groups", 3)
    yield tabulate.groups(comparison, main, detailed)
    by_class: list[Block] = [tabulate.cells(comparison, main, detailed)]
    if len(main.classes) <= _MOST_CONFUSED_CLASSES:
        by_class.append(tabulate.confusion(comparison, detailed))
    yield Details("Rates by class, and confusion matrices", by_class)
    if lead in comparison.bands:
        yield tabulate.bands(comparison, lead)
        if rest := [entry for entry in detailed if entry is not lead and entry in comparison.bands]:
            yield Details(
                "The other models within bands", [tabulate.bands(comparison, e) for e in rest]
            )
    for grouping in comparison.groupings[1:]:
        yield tabulate.intervals(comparison, grouping)
        tables = [
            table(comparison, grouping, detailed) for table in (tabulate.groups, tabulate.cells)
        ]
        yield Details(f"Each group of {grouping.name}", tables)
    if not lead.runs:
        return

    if comparison.probed:
        yield Heading("Is the attribute still there?", 3)
        yield tabulate.probes(comparison)
        yield picture("t-SNE of test rows: the features, and what the main head reads.", "tsne")
    if {"aad", "mam"} <= methods:
        yield picture("The ablation: AAD, and the same without SAM (mam).", "ablation")
    if any(entry.runs[0].record.curves for entry in comparison.shown):
        yield picture("Training loss by epoch, averaged over seeds.", "curves")
    if faces:
        caption = f"The surest mistakes of {lead.label}. Check the photos' licence before sharing."
        yield picture(caption, "misclassified", "faces")
    if paper.experiment(comparison):
        yield Items("Deviations from the paper", paper.deviations(comparison))
    yield Details("Repeating these runs", _repeat(comparison))


def _repeat(comparison: Comparison) -> list[Block]:
    record = comparison.entries[0].runs[0].record
    cache = record.cache
    weights = cache.origin.weights_sha256
    lines = [provenance.cache_command(comparison.entries[0].runs[0])]
    for entry in comparison.entries:
        seeds = max(run.settings.seed for run in entry.runs) + 1
        ids = " ".join(run.id for run in entry.runs[:5]) + " ..." * (len(entry.runs) > 5)
        lines += [f"# {entry.label}: {ids}", provenance.fit_command(entry.runs[0], seeds)]
    facts = (
        f"aadcache {record.aadcache} on {record.device}. "
        f"Cache digest {cache.digest[:16]}, "
        f"test rows' digest {record.split.test_digest[:16]}."
    )
    return [
        Paragraph(facts + (f" Weights' SHA-256 {weights}." if weights else ""), "note"),
        Commands(lines),
    ]


def _draw(module: str, name: str, comparison: Comparison) -> Any:
    """Imported late: matplotlib takes longer to load than a whole text report takes."""
    return getattr(import_module(f"aadcache.reporting.{module}"), name)(comparison)
