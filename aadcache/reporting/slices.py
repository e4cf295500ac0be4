"""The result of `slices`, as a table and a page. A slice is a set of rows where a model fails."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import pandas as pd

from aadcache.analysis.slices.finding import Slice, SliceSearch
from aadcache.reporting.faces import Photos
from aadcache.reporting.render.blocks import Block, Heading, Items, Paragraph, Picture, Table
from aadcache.reporting.render.formats import Document
from aadcache.reporting.wording import number, percent, ranged

_PHOTOS_OF_A_SLICE = 16
_FILES_NAMED = 3
_CSV_COLUMNS = [
    *("description", "kind", "class", "rows", "subjects"),
    *("accuracy", "low", "high", "others_accuracy"),
]


class SliceReport(Document):
    """Where one model fails. Printing it shows the slices, as `render` and `save` do.

    Example:
        >>> aadcache.slices(run_id)
        Where run ... fails
        ...
    """

    def __init__(self, searches: Sequence[SliceSearch], photos: Photos | None = None) -> None:
        self._searches = searches
        self._photos = photos
        self._has_faces = photos is not None

    @property
    def slices(self) -> pd.DataFrame:
        """A row for each confirmed slice, worst first, with the keys of the JSON as columns."""
        return pd.DataFrame(self._records(), columns=[*_CSV_COLUMNS, "target", "traits", "files"])

    def _blocks(self, brief: bool) -> Iterator[Block]:
        yield Heading(f"Where run {self._searches[0].run.id} fails", level=2)
        for search in self._searches:
            if len(self._searches) > 1:
                yield Heading(f"Predicting {search.target}")
            yield from _of_one_target(search, self._photos)

    def _csv(self) -> pd.DataFrame:
        return self.slices[_CSV_COLUMNS]

    def _records(self) -> list[dict[str, Any]]:
        found = [(one, search) for search in self._searches for one in search.slices]
        found.sort(key=lambda pair: pair[0].evidence.accuracy)
        records = []
        for one, search in found:
            description = _description(one, search)
            if len(self._searches) > 1:
                description += f" (predicting {search.target})"
            records.append(
                {
                    "description": description,
                    "kind": one.kind,
                    "target": search.target,
                    "class": one.truth,
                    "rows": len(one.rows),
                    "subjects": one.rows.subject_count,
                    "accuracy": one.evidence.accuracy,
                    "low": one.evidence.low,
                    "high": one.evidence.high,
                    "others_accuracy": one.evidence.others,
                    "traits": [asdict(trait) for trait in one.traits],
                    "files": one.files,
                }
            )
        return records

    def _json(self) -> dict[str, Any]:
        run = self._searches[0].run
        searches = [
            {
                "target": search.target,
                "searched_rows": len(search.searched),
                "confirming_rows": len(search.confirming),
                "tested": search.tested,
                "about": search.notes.about,
                "warnings": search.notes.warnings,
            }
            for search in self._searches
        ]
        return {
            "run": run.id,
            "cache": run.cache.name,
            "tested_on": self._searches[0].cache,
            "searches": searches,
            "slices": self._records(),
        }


def _of_one_target(search: SliceSearch, photos: Photos | None) -> Iterator[Block]:
    yield Paragraph(_finding(search), "finding")
    yield from (Paragraph(problem, "warning") for problem in search.notes.warnings)
    if search.slices:
        yield _table(search)
    for rank, one in enumerate(search.slices, start=1):
        yield Items(f"Slice {rank}: {_description(one, search)}", _details(one))
        if photos:
            yield Picture(f"Photos from slice {rank}.", partial(_images, one, search, photos))
    yield Paragraph(_method(search), "note")
    if search.notes.about:
        yield Paragraph(" ".join(search.notes.about), "note")


def _description(one: Slice, search: SliceSearch) -> str:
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
        f"The worst slice is: {_description(worst, search)}. "
        f"The model is right on {percent(worst.evidence.accuracy)} of its {len(worst.rows):,} "
        f"rows, against {percent(worst.evidence.others)} of comparable other rows."
    )


def _table(search: SliceSearch) -> Table:
    rows = []
    for rank, one in enumerate(search.slices, start=1):
        accuracy = ranged(one.evidence.accuracy, one.evidence.low, one.evidence.high)
        label = f"{rank}. {_description(one, search)}"
        rows.append([label, f"{len(one.rows):,}", accuracy, number(one.evidence.others)])
    note = (
        "Accuracy is in percent. The 95% intervals hold for all the slices at once. "
        "'Others' is the accuracy of the rows outside the slice, with the same mix of true "
        "classes. Slices may overlap."
    )
    header = ["Slice", "Rows", "Accuracy", "Others"]
    return Table("Confirmed slices, worst first", header, rows, note=note)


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
        f"{search.cache}. A slice is a set of rows that share some labels, or a region of "
        f"rows with similar features. "
        f"A search of {len(search.searched):,} held-out rows proposed {search.tested}. "
        f"These were tested on {len(search.confirming):,} test rows of other {search.unit}s, "
        f"which confirmed {search.tested - search.unconfirmed}. Every figure comes from those rows "
        "alone. A region that only repeats a slice of labels is not listed."
    )
