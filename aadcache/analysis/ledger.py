"""The account of every row that a source knows, and what in it keeps a gate from passing.

Each row has one *fate*: it was scored, or else the reason why not. Three things fail the account:
too many rows lost, a group or class never tested, and too many test rows of trained subjects.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from aadcache.errors import listing
from aadcache.protocol.coding import recode_flags
from aadcache.protocol.fates import LOST, SCORED, Count, Fate
from aadcache.protocol.groups import JOIN

_TOLERATED = 0.05
"""The share of rows that may go unscored, or may show a trained subject."""
_BEYOND_CHANCE = 0.001  # a p-value
_MOST_NAMED = 3

_COULD_BE_TESTED = (*SCORED, *LOST, Fate.SURPLUS, Fate.DRAWN_FOR_TRAINING)


class Part(NamedTuple):
    """Some of the rows: all of them, a group, a class, or one group's rows of one class."""

    name: str
    has_class: bool = False
    is_cell: bool = False


_ALL = Part("all rows")


@dataclass(frozen=True, kw_only=True)
class Ledger:
    target: str
    attrs: Sequence[str]
    counts: Sequence[Count]
    trained_with: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For the target and each attribute, the values that the models were trained with."""
    faults: Sequence[str] = ()
    """Sentences on what else the source knows to be wrong, each with its remedy."""
    needs_refit: bool = False
    """Whether a remedy takes effect only in a new fit."""

    @cached_property
    def problems(self) -> list[str]:
        """Each cause with its remedy. A requirement can be met only if there are none."""
        found = [self._on_lost_rows(), self._on_untested_parts(), self._on_trained_subjects()]
        then = " Then fit again." if self.needs_refit else ""
        return [*self.faults, *(problem + then for problem in found if problem)]

    def rows(self, fate: Fate) -> int:
        return self._fates[_ALL][fate]

    def left_out(self, *, with_training: bool = True) -> str:
        """The rows that were not scored, as in `3 copies, 20 with no truth`."""
        passed_over = SCORED if with_training else (*SCORED, Fate.TRAINING, Fate.DRAWN_FOR_TRAINING)
        return self._by_fate([fate for fate in Fate if fate not in passed_over])

    @cached_property
    def _fates(self) -> dict[Part, Counter[Fate]]:
        fates: dict[Part, Counter[Fate]] = defaultdict(Counter, {_ALL: Counter()})
        for count in self.counts:
            for part in self._parts_of(count):
                fates[part][count.fate] += count.rows
        return dict(fates)

    def _parts_of(self, count: Count) -> Iterator[Part]:
        yield _ALL
        for attr, value in zip(self.attrs, count.group, strict=True):
            if value:
                yield Part(f"{attr} = {value}")
        has_group = bool(self.attrs) and all(count.group)
        group = f"{' × '.join(self.attrs)} = {JOIN.join(count.group)}"
        if has_group and len(self.attrs) > 1:
            yield Part(group)
        if count.truth:
            class_ = f"{self.target} = {count.truth}"
            yield Part(class_, has_class=True)
            if has_group:
                yield Part(f"{group} with {class_}", has_class=True, is_cell=True)

    def _on_lost_rows(self) -> str:
        shares = self._shares_over_tolerance(LOST, of=_COULD_BE_TESTED)
        if not shares:
            return ""
        totals = self._fates[_ALL]
        remedies = {
            Fate.SKIPPED: "Mend the skipped images, which `aadcache info` lists.",
            Fate.NO_SPLIT: "Fill in the split, or name the sides that you mean with --keep.",
            Fate.NO_ATTRIBUTE: self._remedy_for_empty_attributes(),
            Fate.ACROSS_THE_CUT: "Name the other bins with --keep, or fit with a cut between bins.",
            Fate.NO_TRUTH: f"Fill in {self.target}, or say what an empty cell means with "
            f"{recode_flags(self.target, {'': 'CLASS'})}.",
            Fate.NO_OTHER_TRUTH: f"Fill in the other targets, or fit {self.target} alone.",
            Fate.NO_PREDICTION: "Give those rows a prediction.",
        }
        return (
            f"Too many rows were not scored, and they may be the hard ones: {shares}. "
            f"Left out: {self._by_fate(LOST)}. "
            + " ".join(remedy for fate, remedy in remedies.items() if totals[fate])
        )

    def _remedy_for_empty_attributes(self) -> str:
        empty = self._empty_attributes()
        if not empty:
            return "Fill in the labels that the paper's protocol balances, or give --protocol all."
        flags = " ".join(recode_flags(attr, {"": "unknown"}) for attr in empty)
        return f"Fill in {listing(empty)}, or make those rows a group with {flags}."

    def _on_untested_parts(self) -> str:
        expected = [part.name for part in self._fates if part != _ALL and not part.is_cell]
        for column, values in self.trained_with.items():
            expected += [f"{column} = {value}" for value in values]
        tested = {part.name for part, fates in self._fates.items() if _total(fates, SCORED)}
        untested = [name for name in dict.fromkeys(expected) if name not in tested]
        if not untested:
            return ""
        return (
            f"No row was tested of {listing(untested, 2 * _MOST_NAMED)}, although the training or "
            "the labels have it. Add such test rows, or mend the names with --recode, or leave it "
            "out by naming the other values with --keep."
        )

    def _on_trained_subjects(self) -> str:
        shares = self._shares_over_tolerance([Fate.TRAINED_SUBJECT], of=SCORED)
        if not shares:
            return ""
        return (
            f"Too many test rows show a subject or an image that was trained on: {shares}. That "
            "flatters a model. Put all of a subject's rows on one side of the split, and give "
            "different files and people different names."
        )

    def _shares_over_tolerance(self, fates: Sequence[Fate], of: Sequence[Fate]) -> str:
        """The parts with the largest shares, as in `477 of 600 in site = c`."""
        of_groups: list[tuple[float, str]] = []
        of_classes: list[tuple[float, str]] = []
        for part, counted in self._fates.items():
            rows, whole = _total(counted, fates), _total(counted, of)
            if rows > _TOLERATED * whole and (not part.has_class or _is_surely_over(rows, whole)):
                over = of_classes if part.has_class else of_groups
                over.append((-rows / whole, f"{rows:,} of {whole:,} in {part.name}"))
        # A class or a cell is named only where no group shows the same loss.
        texts = [text for _, text in sorted(of_groups or of_classes)]
        return listing(texts, _MOST_NAMED) if texts else ""

    def _by_fate(self, fates: Sequence[Fate]) -> str:
        totals = self._fates[_ALL]
        words = {
            Fate.NOT_KEPT: "not kept",
            Fate.TRAINING: "on the training side",
            Fate.SKIPPED: "skipped image" if totals[Fate.SKIPPED] == 1 else "skipped images",
            Fate.COPY: "copy" if totals[Fate.COPY] == 1 else "copies",
            Fate.NO_SPLIT: "with no split",
            Fate.ACROSS_THE_CUT: "in a bin that the cut divides",
            Fate.NO_OTHER_TRUTH: "with no truth for another target",
            Fate.NO_ATTRIBUTE: f"with no {' or '.join(self._empty_attributes()) or 'attribute'}",
            Fate.NO_TRUTH: f"with no {self.target}",
            Fate.SURPLUS: "to balance or skew",
            Fate.DRAWN_FOR_TRAINING: "drawn for training",
            Fate.NO_PREDICTION: "with no prediction",
        }
        return ", ".join(f"{totals[fate]:,} {words[fate]}" for fate in fates if totals[fate])

    def _empty_attributes(self) -> list[str]:
        groups = [count.group for count in self.counts if count.fate == Fate.NO_ATTRIBUTE]
        places = range(len(self.attrs))
        return [self.attrs[place] for place in places if not all(one[place] for one in groups)]


def _total(counted: Counter[Fate], fates: Sequence[Fate]) -> int:
    return sum(counted[fate] for fate in fates)


def _is_surely_over(rows: int, whole: int) -> bool:
    """A binomial test against the tolerance, which a small class or cell can exceed by chance."""
    from scipy.special import bdtrc

    return bool(bdtrc(rows - 1, whole, _TOLERATED) < _BEYOND_CHANCE)
