"""The warnings of a report, in sentences."""

from collections.abc import Sequence

from aadcache.analysis import findings
from aadcache.analysis.comparison import Comparison, RunComparison, TableComparison
from aadcache.analysis.entries import Entry
from aadcache.errors import listing
from aadcache.metrics.bands import Bands
from aadcache.metrics.contrasts import FEWEST_JUDGED
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import FEWEST_SHOWN, Grouping
from aadcache.reporting.numbers import number, percent, ranged

_MOST_EMPTY_CELLS = 60


def warnings(comparison: Comparison) -> list[str]:
    """What a reader of the opening must know: first of the models, then of the data and runs."""
    sentences = _on_use_of_the_group(comparison)
    if isinstance(comparison, TableComparison):
        sentences += comparison.warnings
    if isinstance(comparison, RunComparison):
        sentences += _on_the_runs(comparison)
    constant = findings.constant_models(comparison)
    if constant:
        names = listing(entry.label for entry in constant)
        sentences.append(
            f"One class is predicted for every test row by {names}, so its gaps mean nothing."
        )
    bands = findings.bands_that_explain_the_gap(comparison)
    if bands:
        sentences.append(_explained_gap(comparison, bands))
    return sentences


def on_the_table(comparison: Comparison) -> list[str]:
    """What the figures in the table of accuracies could hide."""
    return [
        _cancelling_errors(entry.label, comparison.estimate(entry))
        for entry in findings.models_with_cancelling_errors(comparison)
    ]


def on_selection(comparison: Comparison) -> list[str]:
    """A sentence if the lead model surely predicts some class more often for one group."""
    disparity = findings.disparities(comparison).in_selection
    if not disparity:
        return []
    main, class_ = comparison.main, disparity.rate.class_
    if len(main.classes) == 2 and class_ != comparison.class_of_interest:
        class_, disparity = comparison.class_of_interest, disparity.complement()

    higher, lower = disparity.higher_group, disparity.lower_group
    true_higher, true_lower = (
        percent(100 * main.rows[group, class_] / main.rows[group].sum())
        for group in (higher, lower)
    )
    return [
        f"The model {comparison.lead.label} predicts the class {main.classes[class_]} for "
        f"{percent(disparity.higher)} of {main.groups[higher]} and {percent(disparity.lower)} of "
        f"{main.groups[lower]}, where the true shares are {true_higher} and {true_lower}."
    ]


def small_cells(grouping: Grouping) -> str:
    """The note under a table. It is empty if no cell is small."""
    cells = findings.small_cells(grouping)
    sentences = []
    if cells.undefined:
        sentences.append(
            f"Undefined or too small, with under {FEWEST_SHOWN} test subjects, and left out of the "
            f"worst cell and the gaps: {_cell_names(cells.undefined)}."
        )
    if cells.uncertain:
        sentences.append(
            f"Very uncertain, with under {FEWEST_JUDGED} effective test subjects: "
            f"{_cell_names(cells.uncertain)}."
        )
    return " ".join(sentences)


def _on_use_of_the_group(comparison: Comparison) -> list[str]:
    """Treating groups differently may be unlawful, even if it makes their errors more even."""
    sentences = []
    attribute = comparison.main.name
    guessing = findings.models_that_guess_the_group(comparison)
    if guessing:
        sentences.append(
            f"{_models(guessing, 'guesses', 'guess')} the group ({attribute}) from each input, "
            "and that guess shifts the decision. So groups are treated differently: check that "
            "this is acceptable and lawful where you deploy."
        )
    told = findings.models_told_the_group(comparison)
    if told:
        sentences.append(
            f"{_models(told, 'is', 'are')} told each row's true group ({attribute}) when "
            "predicting. So that label will be needed in use, and groups may be treated "
            "differently."
        )
    return sentences


def _models(entries: Sequence[Entry], singular_verb: str, plural_verb: str) -> str:
    names = listing(entry.label for entry in entries)
    if len(entries) == 1:
        return f"The model {names} {singular_verb}"
    return f"The models {names} {plural_verb}"


def _on_the_runs(comparison: RunComparison) -> list[str]:
    sentences = []
    if comparison.cache.recipe.untrained:
        sentences.append(
            "The backbone is untrained (random weights): this says nothing of a trained one."
        )
    if comparison.cache_state == "older":
        sentences.append(
            "These runs are of an older state of the cache, and are kept apart from newer ones."
        )
    if comparison.earlier_revision:
        sentences.append(
            "An earlier revision of aadcache made these runs, and the same command may give "
            "another result today (the changelog says why). They are kept apart from newer runs. "
            "Fit them again."
        )
    unconverged = findings.unconverged_models(comparison)
    if unconverged:
        names = listing(entry.label for entry in unconverged)
        sentences.append(
            f"Training had not converged when it ended, for {names}: "
            "the loss was still falling. More --epochs may change the figures."
        )
    sentences += _empty_cells(comparison)
    overlap = comparison.record.split.overlap
    if overlap:
        counts = " and ".join(f"{count:,} {kind}" for kind, count in overlap.items())
        sentences.append(
            f"The given split has {counts} on more than one side, which can flatter the figures."
        )
    return sentences


def _empty_cells(comparison: RunComparison) -> list[str]:
    """A sentence for each set of cells that some models had no training rows in."""
    models_of: dict[tuple[str, ...], list[Entry]] = {}
    for entry in comparison.selected:
        cells = findings.cells_without_training_rows(comparison, entry)
        if cells:
            models_of.setdefault(tuple(cells), []).append(entry)

    sentences = []
    for names, entries in models_of.items():
        rows = "training rows"
        if any(entry.run.split.train_without_attribute for entry in entries):
            rows = "labelled training rows"
        if len(entries) < len(comparison.selected):
            rows += f" for {listing(entry.label for entry in entries)}"
        sentences.append(
            f"These groups and classes had no {rows}: {listing(names, _MOST_EMPTY_CELLS)}."
        )
    return sentences


def _cancelling_errors(label: str, estimate: Estimate) -> str:
    figures = estimate.figures
    return (
        f"{label} has a Degree of Bias of only {number(figures['dob'])}, yet its worst cell "
        f"({estimate.worst_cell_name}) scores {number(figures['worst_cell'])}%: "
        "errors of different classes cancel within each group."
    )


def _explained_gap(comparison: Comparison, bands: Bands) -> str:
    overall, same_mix, band = bands.all_rows, bands.same_mix, bands.main_cause
    share_of_best = band.best_rows / overall.best_rows
    share_of_worst = band.worst_rows / overall.worst_rows
    return (
        f"The gap between {bands.best} and {bands.worst} largely goes away inside bands of "
        f"{comparison.by_name}. For {comparison.lead.label} it is "
        f"{ranged(overall.gap, overall.low, overall.high)} points, but "
        f"{ranged(same_mix.gap, same_mix.low, same_mix.high)} with the same mix of bands in both "
        f"groups. The band {band.band} is harder, and holds {share_of_worst:.0%} of the "
        f"{bands.worst} rows against {share_of_best:.0%} of the {bands.best} rows."
    )


def _cell_names(cells: Sequence[tuple[str, str]]) -> str:
    return listing((f"({group}, {class_})" for group, class_ in cells), 4)
