"""The rules by which a user asks for probabilities to become decisions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self, get_args

from aadcache.errors import AadcacheError, listing, one_of
from aadcache.protocol.coding import spelled_as

Goal = Literal["accuracy", "worst-cell", "fpr", "recall", "gap"]
OWN_RULE = "own"
"""What a user writes for the method's own rule. It is stored as an empty text."""

_LIMITS = {  # for each goal that takes a number: its largest value, and what it means
    "fpr": (1, "a share from 0 to 1, as in fpr=0.01"),
    "recall": (1, "a share from 0 to 1, as in recall=0.95"),
    "gap": (100, "points from 0 to 100, as in gap=2"),
}
_NEGATIVE_AND_POSITIVE = (["0", "1"], ["-1", "1"], ["false", "true"], ["no", "yes"])


@dataclass(frozen=True)
class OperatingPoint:
    goal: Goal
    limit: float | None = None
    """A share for `fpr` and `recall`, and percentage points for `gap`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        name, has_value, value = str(text).partition("=")
        goal = one_of("operating point", name.strip().replace("_", "-"), get_args(Goal))
        if goal not in _LIMITS:
            if has_value:
                raise AadcacheError(f"--operating-point {goal} takes no value.")
            return cls(goal)
        largest, meaning = _LIMITS[goal]
        with suppress(ValueError):
            if 0 <= float(value) <= largest:
                return cls(goal, float(value))
        raise AadcacheError(f"--operating-point {goal} needs a number: {meaning}.")

    @property
    def needs_positive(self) -> bool:
        return self.goal in ("fpr", "recall")

    def __str__(self) -> str:
        return self.goal if self.limit is None else f"{self.goal}={self.limit:.12g}"


def parse_operating_points(given: str | Sequence[str | None] | None) -> list[OperatingPoint | None]:
    """From one rule, a comma list or a list. None stands for the method's own rule."""
    texts = given.split(",") if isinstance(given, str) else given
    points: list[OperatingPoint | None] = []
    for text in texts or [None]:
        is_own = text is None or str(text).strip().casefold() == OWN_RULE
        points.append(None if is_own else OperatingPoint.parse(str(text)))
    return list(dict.fromkeys(points))


def usual_positive(classes: Sequence[str]) -> int | None:
    """The number of the positive class, where the names say which it is, as with no and yes."""
    return 1 if [name.casefold() for name in classes] in _NEGATIVE_AND_POSITIVE else None


def positive_place(
    classes: Sequence[str], named: object, of_model: str, tested: Sequence[str] | None = None
) -> int | None:
    """The index of the positive class: the one `named`, else the model's, else `usual_positive`.

    `tested` are the classes that have test rows. They must come first among `classes`.
    """
    if named is not None:
        return classes.index(positive_class(named, classes, "--positive"))
    return classes.index(of_model) if of_model in classes else usual_positive(tested or classes)


def positive_class(named: object, classes: Sequence[str], needed_for: str) -> str:
    """The class that the user named as positive, or else the usual one. Every command asks here."""
    if named is not None:
        meant = spelled_as([str(named)], classes).get(str(named), str(named))
        return one_of("class for --positive", meant, classes)
    usual = usual_positive(classes)
    if usual is None:
        raise AadcacheError(
            f"{needed_for} is about one class. Name it with --positive: {listing(classes)}."
        )
    return classes[usual]
