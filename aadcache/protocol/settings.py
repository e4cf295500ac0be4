"""The typed settings of a run, and how they and a method's own options are declared.

A field or keyword with a default is an option. Its annotation gives its type, and may add `Search`
for the values that `--tune` tries:

    penalty: Annotated[float, Search(0.1, 1, 10)] = 1.0
"""

import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

from aadcache.errors import AadcacheError, one_of

Value: TypeAlias = bool | int | float | str | None
ProtocolName = Literal["paper", "all"]
Sampling = Literal["groups", "cells", "natural"]
ScheduleName = Literal["paper", "adaptive"]
PROTOCOLS: tuple[ProtocolName, ...] = get_args(ProtocolName)

LATEST_REVISION = 5
"""The revision of what all methods share. It is part of a task, and so of a run's id.

1. The first release.
2. Every subject has the same chance of being held out, however many images it has. A target such
   as `NA` is missing, and no longer a class.
3. Probabilities are calibrated.
4. An operating point counts subjects and spares the worst cell. The adaptive schedule draws the
   small cells of many rows more often.
5. The adaptive schedule adds noise to small cells, and gives rare classes a margin.
"""

_WORDS: dict[str, Value] = {"true": True, "false": False, "none": None}


class Search:
    """The values of an option that `--tune` chooses among.

    Args:
        values: Numbers, texts, booleans or None.

    Example:
        >>> from typing import Annotated
        >>> class Mine:
        ...     def __init__(self, penalty: Annotated[float, aadcache.Search(0.1, 1, 10)] = 1.0):
        ...         self.penalty = penalty
    """

    def __init__(self, *values: Value) -> None:
        self.values = values


@dataclass(frozen=True)
class About:
    """How a setting is shown to people."""

    help: str
    label: str | None = None
    """Its name in a model's label, if that is not its own."""
    has_flag: bool = False
    """Whether it has a flag and a keyword of its own, besides `--set`."""


@dataclass(frozen=True, kw_only=True)
class Option:
    name: str
    default: Value
    kind: Any = None
    """`bool`, `int`, `float`, `str` or a `Literal` of texts. None allows any plain value."""
    search: tuple[Value, ...] = ()
    about: About = About("")

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    def checked(self, value: Any, shown_as: str) -> Value:
        """The value as a plain Python one, whether it came from NumPy or as text from a flag."""
        if self.choices:
            return one_of(self.name, str(value), self.choices)
        if isinstance(value, str) and self.kind is not str:
            value = _from_text(value)
        if type(value).__module__ == "numpy" and value.ndim == 0:
            value = value.item()

        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if isinstance(value, float) and not math.isfinite(value):
            raise AadcacheError(f"{shown_as} takes finite numbers, not {value!r}.")
        if self.kind is float and is_number:
            return float(value)
        if self.kind is None and isinstance(value, Value):
            return value
        if type(value) is self.kind:
            return value
        wanted = {int: "whole numbers", float: "numbers", bool: "true or false", str: "text"}
        expected = wanted.get(self.kind, "numbers, text, true, false or none")
        raise AadcacheError(f"{shown_as} takes {expected}, not {value!r}.")


def options_of(owner: Callable[..., Any]) -> dict[str, Option]:
    """The options of a class or function: its parameters that have a plain value as default."""
    options = {}
    for name, parameter in inspect.signature(owner).parameters.items():
        if isinstance(parameter.default, Value):
            annotation = _evaluated(parameter.annotation, owner)
            options[name] = _option(name, parameter.default, annotation)
    return options


def _evaluated(annotation: Any, owner: Callable[..., Any]) -> Any:
    """Under `from __future__ import annotations`, an annotation is text."""
    if not isinstance(annotation, str):
        return annotation
    function = inspect.getattr_static(owner, "__init__") if isinstance(owner, type) else owner
    try:
        return eval(annotation, inspect.unwrap(function).__globals__)
    except NameError:  # it names a type that is imported only for type checkers
        return None


def _option(name: str, default: Value, annotation: Any) -> Option:
    kind, *extras = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    if default is not None and get_origin(kind) in (UnionType, Union):
        # `int | None` counts as `int`. Any other union allows every plain value.
        kind = get_args(kind)[0] if get_args(kind)[1:] == (NoneType,) else None
    is_known = kind in (bool, int, float, str) or get_origin(kind) is Literal
    option = Option(name=name, default=default, kind=kind if is_known else None)
    for extra in extras:
        if isinstance(extra, Search):
            option = replace(option, search=extra.values)
        elif isinstance(extra, About):
            option = replace(option, about=extra)
    return option


def _from_text(text: str) -> Any:
    """A number, boolean or None if the text spells one, and otherwise the text."""
    if text.casefold() in _WORDS:
        return _WORDS[text.casefold()]
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text


@dataclass(frozen=True, kw_only=True)
class DatasetDefaults:
    """How a data set is used unless the user says otherwise."""

    target: str = "gender"
    attrs: tuple[str, ...] = ()
    """The attributes that every report covers. The first is the default to train against."""
    cuts: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    band_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    paper_keep: Mapping[str, str] | None = None
    """The rows that the paper uses, or None if it does not cover this data set."""
    lambda_: float = 6.0

    def names_for(
        self, column: str, cuts: Mapping[str, tuple[float, ...]]
    ) -> tuple[str, ...] | None:
        """Words such as young and old apply only to the protocol's own cut."""
        return self.band_names.get(column) if cuts.get(column) == self.cuts.get(column) else None


@dataclass(frozen=True, kw_only=True)
class Task:
    """What to learn, and from which rows. Runs with one task share their data and split."""

    layer: str
    targets: tuple[str, ...]
    attrs: tuple[str, ...]
    protocol: ProtocolName
    keep: dict[str, str]
    cuts: dict[str, tuple[float, ...]]
    """These two are by column: the values or range to keep, and the edges between bands."""
    split_seed: int
    validation: float
    """The share of the training rows to hold out, if the data brings no validation rows."""
    standardize: bool
    revision: int = 1
    """Of what all methods share, such as the split: see `LATEST_REVISION`."""
    skew: float | None = None
    """The training rows are thinned until this share of each group is one class."""
    labelled: int | None = None
    """How many training and validation rows keep their attribute. None means all."""
    recodes: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each column, the values that are renamed before `keep` and `cuts` apply."""
    descriptions: dict[str, str] = field(default_factory=dict)
    """For each group of the one attribute, the words by which training rows are guessed."""
    text_model: str = ""
    """The CLIP model that reads those words, named as a backbone is."""

    def __post_init__(self) -> None:
        if not 0 <= self.validation < 1:
            raise AadcacheError("--validation is a share of the training rows, from 0 to under 1.")
        if self.split_seed < 0:
            raise AadcacheError("--split-seed must not be negative.")
        if not self.attrs and (self.skew is not None or self.labelled is not None):
            raise AadcacheError("--skew and --labelled need an attribute. Name one with --attr.")
        if both := set(self.targets) & set(self.attrs):
            raise AadcacheError(
                f"'{both.pop()}' is both the target and the attribute. "
                "Name another column with --target or --attr."
            )


_LAMBDA = About("The main loss's weight.  [default: 6; 2 for UTKFace]", "λ", has_flag=True)
_LR = About("The learning rate.  [default: 0.001]", has_flag=True)
_EPOCHS = About(
    "Passes over the training rows.  [default: chosen; 10 for the paper]", has_flag=True
)
_BATCH_SIZE = About(
    "Rows in each step.  [default: chosen; 50 for the paper]", "batch", has_flag=True
)
_SAMPLING = About("What to even out: groups (the default), cells, or natural.", has_flag=True)

_LARGEST_COUNT = 10_000_000

CHOSEN_FROM_THE_ROWS = ("epochs", "batch_size", "weight_decay")
"""The adaptive schedule chooses these where the user gives none. They are then None."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to learn it. A setting that the method does not use stays at its default.

    A setting that several methods share is declared here, once, with an `About`. One that a single
    method has is an option: a keyword of its class. A new default must mean "as before it existed".
    """

    method: str = ""
    lambda_: Annotated[float, _LAMBDA, Search(1, 2, 6, 12)] = 6.0
    lr: Annotated[float, _LR, Search(0.0003, 0.001, 0.003)] = 0.001
    epochs: Annotated[int | None, _EPOCHS] = 10
    batch_size: Annotated[int | None, _BATCH_SIZE] = 50
    sampling: Annotated[Sampling, _SAMPLING] = "groups"
    recipe: Annotated[ScheduleName, About("The schedule: paper or adaptive.")] = "paper"
    weight_decay: Annotated[float | None, About("Decoupled."), Search(0, 1, 3, 10, 30)] = 0.0
    seed: int = 0
    options: dict[str, Value] = field(default_factory=dict, hash=False)
    """The method's own options, where they differ from its defaults."""
    source: str = ""
    """For a user's own method, a random name for the version that one fit trained."""
    operating_point: str = ""
    """How probabilities become decisions, as `fpr=0.01`. Empty for the method's own rule."""
    positive: str = ""
    """The class that the operating point is about, if it is about one."""

    def __post_init__(self) -> None:
        for name in ("lambda_", "lr", "epochs", "batch_size"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise AadcacheError(f"{flag(name)} must be a positive number.")
        for name in ("epochs", "batch_size"):
            if (getattr(self, name) or 0) > _LARGEST_COUNT:
                raise AadcacheError(f"{flag(name)} may be at most {_LARGEST_COUNT:,}.")
        if self.weight_decay is not None and self.weight_decay < 0:
            raise AadcacheError("--set weight_decay must not be negative.")

    def flags(self, uses: Iterable[str]) -> list[str]:
        """These shared settings, and the method's changed options, as words for `fit`."""
        words = []
        for name in uses:
            if name not in SHARED or getattr(self, name) is None:
                continue
            text = plain(getattr(self, name))
            has_flag = SHARED[name].about.has_flag
            words += [flag(name), text] if has_flag else ["--set", f"{name}={text}"]
        for name, value in self.options.items():
            words += ["--set", f"{name}={plain(value)}"]
        if self.operating_point:
            words += ["--operating-point", self.operating_point]
        if self.positive:
            words += ["--positive", self.positive]
        return words

    def for_training(self) -> "Settings":
        """Without the operating point, which has no effect on training."""
        return replace(self, operating_point="", positive="")


SHARED = {name: option for name, option in options_of(Settings).items() if option.about.help}
"""The settings that several methods share, by name."""


def usual_settings(protocol: ProtocolName) -> Settings:
    """How a gradient method is trained under this protocol, unless the user says otherwise."""
    if protocol == "paper":
        return Settings()
    return Settings(recipe="adaptive", epochs=None, batch_size=None, weight_decay=None)


def whole_number(name: str, value: Any) -> int:
    """A setting as a plain int, which hashes alike whether or not it came from NumPy."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise AadcacheError(f"{flag(name)} takes one whole number, not {value!r}.")
    return int(value)


def plain(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def flag(name: str) -> str:
    """The command-line flag of a setting."""
    return "--" + name.strip("_").replace("_", "-")
