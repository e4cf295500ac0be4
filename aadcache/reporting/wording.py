"""The words for a report's figures, groups, mistakes and models, and its numbers as text."""

import math
import shlex
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple

from aadcache.analysis.comparison import Comparison, Entry
from aadcache.errors import listing
from aadcache.metrics.figures import FigureName
from aadcache.metrics.grouping import Grouping, Rate
from aadcache.store.files import data_folder
from aadcache.store.records import ONNX, Origin, RecipeRecord
from aadcache.store.runs import Run
from aadcache.training.methods import METHODS, of_earlier_revision

_MEANINGLESS_ALONE = {"yes", "no", "true", "false", "unknown", "none"}
_COLUMNS_FOR_ANY_TRUTH = {"truth", "label", "target", "class", "y", "y_true", "ground_truth"}
Sign = Literal["", "+"]
"""With "+", a positive number is printed with its sign."""
UNDEFINED = "n/a"
_ROUNDING_ERROR = 1e-7
_NARROW_INTERVAL = 1.0  # in percentage points


class FigureWords(NamedTuple):
    """How a report speaks of one figure."""

    phrase: str
    """In a sentence."""
    heading: str = ""
    """That of its column in the tables of models. Without one, it has no column."""
    legend: str = ""
    """What the heading means."""


FIGURE_WORDS: dict[FigureName, FigureWords] = {
    "accuracy": FigureWords("overall accuracy", "overall"),
    "dob": FigureWords(
        "the Degree of Bias (the spread of the groups' accuracies)",
        "DoB",
        "Degree of Bias (DoB): the standard deviation of the groups' accuracies.",
    ),
    "worst_cell": FigureWords(
        "accuracy in the worst {unit}",
        "worst cell",
        "Worst cell: the lowest accuracy of any one group on any one true class.",
    ),
    "accuracy_gap": FigureWords("the gap between groups in accuracy"),
    "equalized_odds_gap": FigureWords(
        "the widest gap between groups in any one kind of mistake",
        "EO gap",
        "Equalised-odds (EO) gap: the widest gap between groups in any one kind of mistake.",
    ),
    "demographic_parity_gap": FigureWords(
        "the widest gap between groups in how often a class is predicted",
        "DP gap",
        "Demographic-parity (DP) gap: the widest gap in how often a class is predicted.",
    ),
    "recall": FigureWords("the share of {positives} that is found"),
    "false_positive_rate": FigureWords("the {false_alarm} rate"),
    "worst_recall": FigureWords("the share of {positives} that is found in the worst group"),
    "worst_false_positive_rate": FigureWords("the worst group's {false_alarm} rate"),
}
"""A figure that is not here is called by its own name, and has no column."""


def group(grouping: Grouping, name: str) -> str:
    """A name such as `no` or `3` says nothing without its attribute."""
    stands_alone = any(map(str.isalpha, name)) and name.casefold() not in _MEANINGLESS_ALONE
    return name if stands_alone else _has_value(grouping.name, name)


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
    """The word for a cell, which is one group with one class. With no groups, it is a class."""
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
    phrase = FIGURE_WORDS[name].phrase if name in FIGURE_WORDS else name.replace("_", " ")
    if comparison.is_verification:
        return phrase.format(unit="cell", positives="genuine pairs", false_alarm="false-match")
    positive = positive or comparison.main.classes[comparison.class_of_interest]
    text = phrase.format(
        unit=unit(comparison), positives=f"the class {positive}", false_alarm="false-positive"
    )
    return f"{text} for {positive}" if name.endswith("false_positive_rate") else text


def model(entry: Entry) -> str:
    """Its label, and what that stands for."""
    if entry.cache:
        return f"in the cache '{entry.cache}'"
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
    if other.is_original:
        return f"your model ({other.label})"
    if other.is_plain_training:
        return f"plain training ({other.label})"
    if other.is_baseline and entry.sampling == other.sampling:
        return f"{other.label} with the same sampling"
    return other.label


def title(comparison: Comparison) -> str:
    """The heading of a comparison's section."""
    if comparison.tested_on:
        return f"Tested on {comparison.tested_on}: {topic(comparison)}"
    if not comparison.is_of_stored_rows:
        return topic(comparison)
    run = comparison.run
    cache = run.cache.name
    if comparison.cache_state == "older":
        cache += f" (older state {run.cache.digest[:8]})"
    if of_earlier_revision(run):
        cache += " (earlier revision)"
    return f"{cache}: {topic(comparison)}"


def topic(comparison: Comparison) -> str:
    text = f"{comparison.target} across {comparison.main.name}"
    if comparison.is_of_stored_rows and comparison.run.task.split_seed:
        text += f", split {comparison.run.task.split_seed}"
    return text


def own_weights(recipe: RecipeRecord, origin: Origin) -> str:
    """The name of the file of weights, unless that is a copy of the published ones."""
    file = PureWindowsPath(origin.weights or "")  # this reads either kind of slash
    is_published = file.stem == recipe.backbone.removeprefix("timm:")
    return "" if is_published or file.name.startswith("LightCNN_29Layers") else file.name


def backbone(recipe: RecipeRecord, origin: Origin) -> str:
    if recipe.is_imported:
        return "imported"
    name = recipe.backbone
    if recipe.backbone == "lightcnn29":
        name += f" {recipe.variant}"
    if file := own_weights(recipe, origin):
        name = file if recipe.backbone == ONNX else f"{name} with the weights in {file}"
    if recipe.untrained:
        name += " with untrained, random weights"
    return f"{name}, {recipe.precision}, align {recipe.align}"


def has_guesses(run: Run) -> bool:
    return bool(run.record.words and any(run.record.words.guessed.values()))


def guessed_groups(run: Run) -> str:
    """Sentences on the words that stood in for a run's attribute, and on how they fared."""
    task, words = run.task, run.record.words
    assert words is not None
    texts = "; ".join(
        f'{group} from "{text}" ({words.guessed[group]:,} rows)'
        for group, text in task.descriptions.items()
    )
    sentences = [
        f"The groups of {task.attrs[0]} were guessed from words for the training rows without a "
        f"label, by {task.text_model}: {texts}. Such guesses carry that model's own biases, and "
        "may be restricted by law. No test figure rests on them."
    ]
    if not has_guesses(run):
        sentences = [f"Every training row has its {task.attrs[0]}, so the words guessed none."]
    if words.agreement:
        shares = (
            f"{one.agreed:,} of {one.labelled:,} for {group}"
            for group, one in words.agreement.items()
        )
        sentences.append(f"The words agree with the given labels on {listing(shares, 50)}.")
    return " ".join(sentences)


def command(run: Run, *words: str) -> str:
    """A command line, with --data if the run is not in the folder that it would use."""
    is_in_usual_folder = run.data.resolve() == data_folder(None).resolve()
    data = [] if is_in_usual_folder else ["--data", str(run.data)]
    return shlex.join(["aadcache", *data, *words])


def capitalised(text: str) -> str:
    """`str.capitalize` would lower the case of the labels in it."""
    return text[0].upper() + text[1:]


def _has_value(column: str, value: str) -> str:
    """A band such as `>=60` brings its own sign."""
    return f"{column} {value}" if value.startswith(("<", ">")) else f"{column} = {value}"


def _target(comparison: Comparison) -> str:
    """A column called `truth` or `label` does not say what is predicted."""
    return "class" if comparison.target.casefold() in _COLUMNS_FOR_ANY_TRUTH else comparison.target


def number(value: float | None, digits: int = 1, sign: Sign = "") -> str:
    """With `digits` decimals, or more for a percentage so near 0 or 100 that they would hide it."""
    if value is None or math.isnan(value):
        return UNDEFINED
    return _fixed(value, max(digits, _digits_needed(value)), sign)


def ranged(value: float, low: float, high: float, sign: Sign = "") -> str:
    """A value with its interval. The bounds get more decimals if it does, or if they are close."""
    if math.isnan(low) or math.isnan(high):
        return number(value, 1, sign)
    digits = _digits_between(low, high)
    if not sign:  # a rate near 0 or 100 needs more decimals, but a signed difference does not
        if high - low >= _NARROW_INTERVAL and _digits_needed(value):
            return f"{number(value)} [{number(low)}, {number(high)}]"
        digits = max(digits, _digits_needed(value))
    return f"{_fixed(value, digits, sign)} [{_fixed(low, digits)}, {_fixed(high, digits)}]"


def percent(value: float) -> str:
    return UNDEFINED if math.isnan(value) else f"{number(value)}%"


def points(value: float) -> str:
    """A difference between percentages, in a sentence."""
    text = _fixed(value, 1)
    return "less than 0.1 points" if value > 0 and float(text) == 0 else f"{text} points"


def probably(low: float, high: float) -> str:
    """An interval in a sentence. Both ends have the decimals that its width needs."""
    digits = _digits_between(low, high)
    if float(_fixed(low, digits)) == 0:
        return f"probably at most {_fixed(high, digits)}"
    return f"probably {_fixed(low, digits)} to {_fixed(high, digits)}"


def moved(before: float, after: float, unit: Literal["%", " points"]) -> str:
    """A change in a sentence, such as `fell from 12.0% to 9.5%`."""
    first, second = number(before), number(after)
    if first == second:
        return f"stayed at {first}{unit}"
    verb = "rose" if after > before else "fell"
    return f"{verb} from {first}{unit if unit == '%' else ''} to {second}{unit}"


def plus_or_minus(mean: float, spread: float) -> str:
    """Both get the decimals that the mean needs. Without a spread, the mean stands alone."""
    if math.isnan(mean) or math.isnan(spread):
        return number(mean)
    return f"{number(mean)} ± {_fixed(spread, max(1, _digits_needed(mean)))}"


def _fixed(value: float, digits: int, sign: Sign = "") -> str:
    return f"{value:{sign}z.{digits}f}"  # `z` prints -0.0 as 0.0


def _digits_between(low: float, high: float) -> int:
    return max(1, _digits_needed(min(high - low, _NARROW_INTERVAL)))


def _digits_needed(percent: float) -> int:
    """The decimals for two significant digits of its distance from 0 or 100, if that is under 1."""
    distance = min(abs(percent), abs(100 - percent))
    if _ROUNDING_ERROR < distance < 1:
        return 1 - math.floor(math.log10(distance))
    return 0
