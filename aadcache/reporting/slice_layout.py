"""A search for slices in words, as blocks."""

from collections.abc import Sequence
from functools import partial

from aadcache.analysis.slices.finding import Slice, SliceSearch
from aadcache.reporting.blocks import Block, Heading, Items, Paragraph, Picture, Table
from aadcache.reporting.faces import Photos
from aadcache.reporting.wording import number, ranged

_PHOTOS_OF_A_SLICE = 16
_FILES_NAMED = 3
_TABLE_NOTE = (
    "Accuracy is in percent. The 95% intervals hold for all the slices at once. "
    "'Others' is the accuracy of the rows outside the slice, with the same mix of true classes. "
    "Slices may overlap."
)


def blocks(searches: Sequence[SliceSearch], photos: Photos | None) -> list[Block]:
    """`searches` has one for each target of a run."""
    laid_out: list[Block] = [Heading(f"Where run {searches[0].run.id} fails", level=2)]
    for search in searches:
        if len(searches) > 1:
            laid_out.append(Heading(f"Predicting {search.target}"))
        laid_out += _of_one_target(search, photos)
    return laid_out


def _of_one_target(search: SliceSearch, photos: Photos | None) -> list[Block]:
    laid_out: list[Block] = [Paragraph(_finding(search), "finding")]
    laid_out += [Paragraph(problem, "warning") for problem in search.ledger.problems]
    if search.slices:
        laid_out.append(_table(search))
    for rank, one in enumerate(search.slices, start=1):
        laid_out.append(Items(f"Slice {rank}: {description(one, search)}", _details(one)))
        if photos:
            caption = f"Photos from slice {rank}."
            laid_out.append(Picture(caption, partial(_images, one, search, photos)))
    return [*laid_out, Paragraph(_method(search), "note")]


def description(one: Slice, search: SliceSearch) -> str:
    """The slice by its labels, such as `Blond_Hair = yes and gender = male`."""
    of_class = [] if one.truth is None else [f"{search.target} = {one.truth}"]
    if one.kind == "labels":
        return " and ".join([*of_class, *one.conditions])
    text = " in ".join([*of_class, "a feature region"])
    if one.traits:
        text += f", mostly {one.traits[0].label}"
    return text


def _finding(search: SliceSearch) -> str:
    if not search.slices:
        return (
            f"No slice was confirmed, on {len(search.confirming):,} test rows. "
            "A weak slice that is small, or only a little worse than the rest, would need more."
        )
    worst = search.slices[0]
    return (
        f"The worst slice is: {description(worst, search)}. "
        f"The model is right on {number(worst.evidence.accuracy)}% of its {len(worst.rows):,} "
        f"rows, against {number(worst.evidence.others)}% of comparable other rows."
    )


def _table(search: SliceSearch) -> Table:
    rows = []
    for rank, one in enumerate(search.slices, start=1):
        evidence = one.evidence
        rows.append(
            [
                f"{rank}. {description(one, search)}",
                f"{len(one.rows):,}",
                ranged(evidence.accuracy, evidence.low, evidence.high),
                number(evidence.others),
            ]
        )
    header = ["Slice", "Rows", "Accuracy", "Others"]
    return Table("Confirmed slices, worst first", header, rows, note=_TABLE_NOTE)


def _details(one: Slice) -> list[str]:
    lines = []
    if one.rows.subject_count < len(one.rows):
        lines.append(f"Its {len(one.rows):,} rows show {one.rows.subject_count:,} subjects.")
    for trait in one.traits:
        others = f"{trait.others_share:.0f}% of the others"
        lines.append(f"{trait.share:.0f}% have {trait.label}, against {others}.")
    if one.kind == "region" and not one.traits:
        lines.append("No label sets it apart, so look at its files to see what they share.")
    return [*lines, f"For example: {', '.join(one.files[:_FILES_NAMED])}"]


def _images(one: Slice, search: SliceSearch, photos: Photos) -> list[tuple[str, str]]:
    files = one.files[:_PHOTOS_OF_A_SLICE]
    texts = []
    for truth, predicted in zip(one.rows.truth[: len(files)], one.rows.predicted, strict=False):
        if predicted == truth:
            texts.append(f"right: {search.classes[truth]}")
        elif predicted < 0:
            texts.append(f"labelled {search.classes[truth]}, with no prediction")
        else:
            texts.append(f"labelled {search.classes[truth]}, predicted {search.classes[predicted]}")
    return photos.images(files, texts)


def _method(search: SliceSearch) -> str:
    run = search.run
    return (
        f"The model is {run.settings.method}, predicting {search.target} on the cache "
        f"{run.cache.name}. A slice is a set of rows that share some labels, or a region of "
        f"rows with similar features. "
        f"A search of {len(search.searched):,} held-out rows proposed {search.tested}. "
        f"These were tested on {len(search.confirming):,} test rows of other {run.split.unit}s, "
        f"which confirmed {search.tested - search.unconfirmed}. Every figure comes from those rows "
        "alone. A region that only repeats a slice of labels is not listed."
    )
