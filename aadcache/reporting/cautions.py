"""The warnings of a report, in sentences."""

from collections.abc import Iterator
from typing import NamedTuple

from aadcache.analysis import findings
from aadcache.analysis.comparison import Comparison, Entry
from aadcache.analysis.pooling import group_by
from aadcache.analysis.sources.from_logits import UNKNOWN_TRAINING_ROWS
from aadcache.errors import listing
from aadcache.metrics.bands import Bands
from aadcache.metrics.grouping import FEWEST_SHOWN, Grouping
from aadcache.metrics.verdicts import FEWEST_JUDGED
from aadcache.reporting.wording import guessed_groups, has_guesses, number, percent, ranged
from aadcache.training.methods import of_earlier_revision

_MOST_EMPTY_CELLS = 60
_MOST_CANCELLING = 12


class Caution(NamedTuple):
    brief: str
    """A few words, which `fit` prints. If empty, only the report warns, with the whole `text`."""
    text: str


def cautions(comparison: Comparison) -> list[Caution]:
    """What a reader of the opening must know: first of the rows, then of the models."""
    problems = comparison.ledger.problems
    found = [Caution("no requirement can pass on these rows", text) for text in problems]
    found += [Caution("", text) for text in dict.fromkeys(comparison.notes.warnings)]
    if comparison.selected_model.runs:
        found += _on_words(comparison)
        found += [*_on_use_of_the_group(comparison), *_on_the_runs(comparison)]
    if comparison.is_of_stored_rows:
        found += _on_training_rows(comparison)
    if names := [entry.label for entry in comparison.best_settings if entry.has_constant_seed]:
        text = f"{listing(names)} predicts one class for every test row, so its gaps mean nothing."
        found.append(Caution(f"{listing(names)} predicts one class", text))
    bands = comparison.bands.get(comparison.selected_model)
    if bands and bands.vanishes:
        found.append(Caution("", _explained_gap(comparison, bands)))
    return found


def warnings(comparison: Comparison) -> list[str]:
    return [caution.text for caution in cautions(comparison)]


def on_the_table(comparison: Comparison) -> list[str]:
    """What the figures in the table of accuracies could hide."""
    return [
        f"{one.model} has a Degree of Bias of only {number(one.dob)}, yet its worst cell "
        f"({one.worst_cell_name}) scores {percent(one.worst_cell)}: "
        "errors of different classes cancel within each group."
        for one in findings.with_cancelling_errors(comparison).head(_MOST_CANCELLING).itertuples()
    ]


def on_selection(comparison: Comparison) -> list[str]:
    """A sentence if the selected model surely predicts some class more often for one group."""
    disparity = findings.in_selection(comparison)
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
        f"The model predicts the class {main.classes[class_]} for "
        f"{percent(disparity.higher)} of {main.groups[higher]} and {percent(disparity.lower)} of "
        f"{main.groups[lower]}, where the true shares are {true_higher} and {true_lower}."
    ]


def small_cells(grouping: Grouping) -> str:
    """The note under a table. It is empty if no cell is small."""
    undefined, uncertain = findings.small_cells(grouping)
    sentences = []
    if undefined:
        sentences.append(
            f"Undefined or too small, with under {FEWEST_SHOWN} test subjects, and left out of the "
            f"worst cell and the gaps: {listing(undefined, 4)}."
        )
    if uncertain:
        sentences.append(
            f"Very uncertain, with under {FEWEST_JUDGED} effective test subjects: "
            f"{listing(uncertain, 4)}."
        )
    return " ".join(sentences)


def _on_words(comparison: Comparison) -> Iterator[Caution]:
    """Which models learned from guessed groups, or else that words could serve the selected one."""
    described = [entry for entry in comparison.models if entry.run.record.words]
    for entries in group_by(described, lambda entry: guessed_groups(entry.run)):
        run, names = entries[0].run, listing(entry.label for entry in entries)
        brief = "the training rows' groups were guessed from words"
        if not run.tested_attrs and comparison.is_of_stored_rows:
            brief += ", and without true labels no gap can be measured"
        yield Caution(brief if has_guesses(run) else "", f"For {names}: {guessed_groups(run)}")

    run = comparison.run
    has_groups = run.task.descriptions or (run.task.attrs and run.split.train_cells)
    if comparison.is_of_stored_rows and not has_groups:
        yield Caution(
            "no training row has an attribute, and --describe could guess one from words",
            "No training row has an attribute. On a CLIP model's features, words can stand in for "
            'the labels, as in --attr gender --describe "male=a man" --describe "female=a woman".',
        )


def _on_use_of_the_group(comparison: Comparison) -> Iterator[Caution]:
    """Treating groups differently may be unlawful, even if it makes their errors more even."""

    def groups_of(entry: Entry) -> str:
        """Those that it was trained on, which need not be the ones that it is tested on."""
        record = entry.run.record
        return "; ".join(
            f"{attr}: {listing(record.categories[attr], 7)}" for attr in record.task.attrs
        )

    guessing = [entry for entry in comparison.models if entry.run.record.guesses_group]
    for entries in group_by(guessing, groups_of):
        names = listing(entry.label for entry in entries)
        yield Caution(
            f"{names} guesses the group",
            f"The model {names} guesses the group ({groups_of(entries[0])}) from each input, and "
            "that guess shifts the decision. So groups are treated differently: check that this "
            "is acceptable and lawful where you deploy.",
        )
    if told := [entry.label for entry in comparison.models if entry.run.record.told_the_group]:
        yield Caution(
            f"{listing(told)} is told the group",
            f"The model {listing(told)} is told each row's true group ({comparison.main.name}) "
            "when predicting. So that label will be needed in use, and groups may be treated "
            "differently.",
        )


def _on_the_runs(comparison: Comparison) -> Iterator[Caution]:
    models = comparison.models
    if comparison.run.cache.recipe.untrained:
        yield Caution(
            "the backbone is untrained",
            "The backbone is untrained (random weights): this says nothing of a trained one.",
        )
    split_is_given = comparison.is_of_stored_rows and comparison.run.split.given
    if comparison.run.cache.recipe.classes and not split_is_given:
        yield Caution("your model may have been trained on test rows", UNKNOWN_TRAINING_ROWS)
    elif comparison.run.cache.recipe.classes and not comparison.selected_model.is_original:
        yield Caution(
            "a new head gains most from training rows that your model has not seen",
            "If your model was trained on this split's training rows, it knows them by heart. A "
            "new head then finds few mistakes to learn from, and its thresholds may not hold. Give "
            "a split whose training rows are new to your model, too.",
        )
    if names := [entry.label for entry in models if of_earlier_revision(entry.run)]:
        yield Caution(
            "",
            f"An earlier revision of aadcache made {listing(names)}, and the same command may give "
            "another result today (the changelog says why). Fit again.",
        )
    if names := [entry.label for entry in models if findings.did_not_learn(entry)]:
        yield Caution(
            "",  # the table marks them
            f"The training loss of {listing(names)} stayed at that of a "
            "blind guess, so it did not learn. Its figures say nothing of its method.",
        )
    if names := [one.label for one in models if not all(run.record.converged for run in one.runs)]:
        yield Caution(
            f"{listing(names)} had not converged",
            f"Training had not converged when it ended, for {listing(names)}: "
            "the loss was still falling. More --epochs may change the figures.",
        )


def _on_training_rows(comparison: Comparison) -> Iterator[Caution]:
    if overlap := comparison.run.split.overlap:
        counts = " and ".join(f"{count:,} {kind}" for kind, count in overlap.items())
        text = f"The given split has {counts} on more than one side, which can flatter the figures."
        yield Caution("the given split leaks", text)

    models = comparison.models
    empty = {entry: findings.cells_without_training_rows(comparison, entry) for entry in models}
    for entries in group_by(filter(empty.get, models), lambda entry: tuple(empty[entry])):
        rows = "training rows"
        if any(entry.run.split.train_without_attribute for entry in entries):
            rows = "labelled training rows"
        if len(entries) < len(models):
            rows += f" for {listing(entry.label for entry in entries)}"
        cells = listing(empty[entries[0]], _MOST_EMPTY_CELLS)
        yield Caution(
            "some cells had no training rows", f"These groups and classes had no {rows}: {cells}."
        )


def _explained_gap(comparison: Comparison, bands: Bands) -> str:
    overall, same_mix, band = bands.all_rows, bands.same_mix, bands.main_cause
    share_of_best = band.best_rows / overall.best_rows
    share_of_worst = band.worst_rows / overall.worst_rows
    return (
        f"The gap between {bands.best} and {bands.worst} largely goes away inside bands of "
        f"{comparison.by_name}. For {comparison.selected_model.label} it is "
        f"{ranged(overall.gap, overall.low, overall.high)} points, but "
        f"{ranged(same_mix.gap, same_mix.low, same_mix.high)} with the same mix of bands in both "
        f"groups. The band {band.band} is harder, and holds {share_of_worst:.0%} of the "
        f"{bands.worst} rows against {share_of_best:.0%} of the {bands.best} rows."
    )
