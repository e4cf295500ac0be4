"""Plain names for a comparison's groups, cells, mistakes and models."""

from collections.abc import Sequence

from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.error_rates import ErrorRate
from aadcache.metrics.grouping import Grouping, Rate
from aadcache.training.methods import METHODS

_UNTELLING = {"yes", "no", "true", "false", "unknown", "none"}


def group(comparison: Comparison, index: int, grouping: Grouping | None = None) -> str:
    """A name such as `no` or `3` says nothing without its attribute."""
    grouping = grouping or comparison.main
    name = grouping.groups[index]
    is_telling = any(map(str.isalpha, name)) and name.casefold() not in _UNTELLING
    if is_telling and grouping is comparison.main:
        return name
    return f"{grouping.name} = {name}"


def condition(comparison: Comparison, rate: Rate) -> str:
    """Which rows a class's rate is about, as in `smile is really yes`."""
    name = comparison.main.classes[rate.class_]
    if rate.kind == "false_positive_rate":
        return f"{comparison.target} is not {name}"
    if comparison.match_class is None:
        return f"{comparison.target} is really {name}"
    if rate.class_ == comparison.match_class:
        return "a pair shows the same person"
    return "a pair shows two different people"


def cell(comparison: Comparison, errors: ErrorRate) -> str:
    class_ = comparison.main.classes[errors.rate.class_]
    if not comparison.attrs:
        return f"{comparison.target} = {class_}"
    name = group(comparison, errors.group)
    if comparison.is_verification:
        return f"{name} when {condition(comparison, errors.rate)}"
    return f"{name} with {comparison.target} = {class_}"


def rows(comparison: Comparison) -> str:
    return "test rows" if comparison.main.partner is None else "test pairs"


def unit(comparison: Comparison) -> str:
    """Without an attribute, each class counts as a cell."""
    return "cell" if comparison.attrs else "class"


def mistakes(comparison: Comparison, rate: Rate) -> str:
    """The kind of mistake that a rate counts."""
    if rate.kind == "accuracy":
        return "errors overall"
    name = comparison.main.classes[rate.class_]
    if rate.kind == "false_positive_rate":
        return f"false calls of {name}"
    return usual_term(comparison, rate) or f"errors on the class {name}"


def usual_term(comparison: Comparison, rate: Rate) -> str:
    """What the field calls the errors on one of two classes. Empty if it has no such term."""
    if rate.kind != "recall":
        return ""
    if comparison.match_class is not None:
        return "false non-matches" if rate.class_ == comparison.match_class else "false matches"
    if comparison.positive is not None:
        return "false negatives" if rate.class_ == comparison.positive else "false positives"
    return ""


def model(entry: Entry) -> str:
    """Its label, and what that stands for."""
    if entry.is_plain_training and not entry.operating_point:
        return f"{entry.label} (plain training, with nothing done about bias)"
    if entry.is_own_method:
        return f"{entry.label} (your own method)"
    if entry.method in METHODS:
        return f"{entry.label} ({METHODS[entry.method].description})"
    return entry.label


def reference(entry: Entry, other: Entry) -> str:
    """The other model's label, with what kind of baseline it is for this entry."""
    if not other.is_baseline:
        return other.label
    if other.is_plain_training:
        return f"plain training ({other.label})"
    if entry.sampling == other.sampling:
        return f"{other.label} with the same sampling"
    return f"{other.label} with {other.sampling} sampled evenly"


def what_plain_training_is(entry: Entry) -> str:
    description = METHODS[entry.run.settings.method].description
    return f"The model {entry.label} is {description}, trained on the rows as they come."


def joined(words: Sequence[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def sentence(clause: str) -> str:
    return f"{capitalised(clause)}."


def capitalised(text: str) -> str:
    """`str.capitalize` would lower the case of the labels in it."""
    return text[0].upper() + text[1:]
