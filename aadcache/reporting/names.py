"""Plain names for a comparison's groups, cells, mistakes and models."""

from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.metrics.grouping import Grouping, Rate
from aadcache.metrics.rates import FigureName
from aadcache.training.methods import METHODS

_UNTELLING = {"yes", "no", "true", "false", "unknown", "none"}
_COLUMNS_FOR_ANY_TRUTH = {"truth", "label", "target", "class", "y", "y_true", "ground_truth"}
_FIGURES: dict[FigureName, str] = {
    "accuracy": "overall accuracy",
    "worst_cell": "accuracy in the worst {unit}",
    "dob": "the Degree of Bias (the spread of the groups' accuracies)",
    "accuracy_gap": "the gap between groups in accuracy",
    "equalized_odds_gap": "the widest gap between groups in any one kind of mistake",
    "demographic_parity_gap": "the widest gap between groups in how often a class is predicted",
    "recall": "the share of {positives} that is found",
    "false_positive_rate": "the {false_alarm} rate",
    "worst_recall": "the share of {positives} that is found in the worst group",
    "worst_false_positive_rate": "the worst group's {false_alarm} rate",
}


def group(grouping: Grouping, name: str) -> str:
    """A name such as `no` or `3` says nothing without its attribute."""
    is_telling = any(map(str.isalpha, name)) and name.casefold() not in _UNTELLING
    return name if is_telling else _has_value(grouping.name, name)


def rows_of(comparison: Comparison, rate: Rate) -> str:
    """Which rows a rate counts, as in `rows whose true gender is male`."""
    if rate.kind == "accuracy":
        return "all rows"
    if comparison.is_verification:
        is_match = rate.class_ == comparison.positive
        return f"pairs of {'the same person' if is_match else 'two different people'}"
    verb = "is not" if rate.kind == "false_positive_rate" else "is"
    return f"rows whose true {_target(comparison)} {verb} {comparison.main.classes[rate.class_]}"


def cell(comparison: Comparison, group_name: str, class_name: str) -> str:
    if not comparison.attrs:
        return _has_value(_target(comparison), class_name)
    who = group(comparison.main, group_name)
    if comparison.is_verification:
        rate = Rate("recall", comparison.main.classes.index(class_name))
        return f"{who}, in {rows_of(comparison, rate)}"
    return f"{who} with {_has_value(_target(comparison), class_name)}"


def rows(comparison: Comparison) -> str:
    return "test rows" if comparison.main.partner is None else "test pairs"


def unit(comparison: Comparison) -> str:
    """Without an attribute, each class counts as a cell."""
    return "cell" if comparison.attrs else "class"


def mistakes(comparison: Comparison, rate: Rate) -> str:
    """What the field calls the errors that a rate counts, or else which rows they are on."""
    if rate.kind == "accuracy":
        return "errors overall"
    name = comparison.main.classes[rate.class_]
    if rate.kind == "false_positive_rate":
        return f"false calls of {name}"
    is_positive = rate.class_ == comparison.positive
    if comparison.is_verification:
        return "false non-matches" if is_positive else "false matches"
    has_two_classes = comparison.main.rows.any(axis=0).sum() == 2
    if comparison.positive is not None and has_two_classes:
        return "false negatives" if is_positive else "false positives"
    return f"errors on {_has_value(_target(comparison), name)}"


def figure(comparison: Comparison, name: FigureName, positive: str | None = None) -> str:
    """A figure in words. By default, the comparison's own class is the positive one."""
    positive = positive or comparison.main.classes[comparison.class_of_interest]
    if comparison.is_verification:
        return _FIGURES[name].format(
            unit="cell", positives="genuine pairs", false_alarm="false-match"
        )
    text = _FIGURES[name].format(
        unit=unit(comparison), positives=f"the class {positive}", false_alarm="false-positive"
    )
    return f"{text} for {positive}" if name.endswith("false_positive_rate") else text


def model(entry: Entry) -> str:
    """Its label, and what that stands for."""
    if not entry.runs:
        return f"in the column '{entry.label}'"
    if entry.is_own_method:
        return f"{entry.label} (your own method)"
    description = METHODS[entry.method].description if entry.method in METHODS else entry.method
    if entry.is_plain_training:
        return f"{entry.label} ({description}, trained on the rows as they come)"
    return f"{entry.label} ({description})"


def reference(entry: Entry, other: Entry) -> str:
    """The other model's label, with what kind of baseline it is for this entry."""
    if other.is_plain_training:
        return f"plain training ({other.label})"
    if other.is_baseline and entry.sampling == other.sampling:
        return f"{other.label} with the same sampling"
    return other.label


def capitalised(text: str) -> str:
    """`str.capitalize` would lower the case of the labels in it."""
    return text[0].upper() + text[1:]


def _has_value(column: str, value: str) -> str:
    """A band such as `>=60` brings its own sign."""
    return f"{column} {value}" if value.startswith(("<", ">")) else f"{column} = {value}"


def _target(comparison: Comparison) -> str:
    """A column called `truth` or `label` does not say what is predicted."""
    return "class" if comparison.target.casefold() in _COLUMNS_FOR_ANY_TRUTH else comparison.target
