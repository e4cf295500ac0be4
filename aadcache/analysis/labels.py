"""Short names that tell the models of a comparison apart, such as `aad λ=3`."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from aadcache.analysis.entries import Entry
from aadcache.analysis.pooling import group_by
from aadcache.protocol.settings import SHARED, plain
from aadcache.store.runs import Run

_ALWAYS_NAMED = {"sampling", "layer", "standardize", "skew", "labelled", "operating_point"}
"""These traits are in a label even if all models share them. Their defaults have no text."""
_DISTINCTIONS: tuple[Callable[[Run], str], ...] = (
    lambda run: f"from {run.cache.name}",
    lambda run: f"split {run.task.split_seed}",
    lambda run: f"of {run.record.created[:10]}",
    lambda run: run.id[:6],
)
"""What may tell apart two models of one method and setting, the most telling first."""


def label_entries(entries: Sequence[Entry]) -> None:
    """Label each model by its method, and by as much else as it takes to make labels unique."""
    for entry, label in _names(entries, _varying(entries) | _ALWAYS_NAMED).items():
        entry.label = label
    for distinction in _DISTINCTIONS:
        for namesakes in group_by(entries, lambda entry: entry.label):
            if len({distinction(entry.run) for entry in namesakes}) > 1:
                for entry in namesakes:
                    entry.label += f" {distinction(entry.run)}"


def series_names(point_of: Mapping[Entry, Hashable], trait: str) -> dict[Entry, str]:
    """Names under which a method can be followed from one point to the next, as `trait` changes.

    Each point may have selected another setting. So settings are named only for a method that
    has several at one point.
    """
    entries = list(point_of)
    names = _names(entries, _ALWAYS_NAMED - {trait})
    for series in group_by(entries, names.__getitem__):
        if len({point_of[entry] for entry in series}) < len(series):
            names |= _names(series, (_varying(series) | _ALWAYS_NAMED) - {trait})
    return names


def _varying(entries: Sequence[Entry]) -> set[str]:
    texts_of_trait = defaultdict(set)
    for entry in entries:
        for name, text in _traits(entry.run).items():
            texts_of_trait[name].add(text)
    return {name for name, texts in texts_of_trait.items() if len(texts) > 1}


def _names(entries: Sequence[Entry], named: set[str]) -> dict[Entry, str]:
    names = {}
    for entry in entries:
        texts = [text for name, text in _traits(entry.run).items() if text and name in named]
        names[entry] = " ".join([entry.run.settings.method, *texts])
    return names


def _traits(run: Run) -> dict[str, str]:
    """The text for each trait of a run, by the trait's name.

    A trait that belongs to one method has that method in its name, so that it is compared only
    among that method's runs.
    """
    task, settings = run.task, run.settings
    traits = {}
    for name, value in run.settings_in_use.items():
        if value is None and name in run.record.uses:  # it was chosen from the training rows
            traits[name] = ""
        elif name in run.record.uses:
            traits[name] = f"{SHARED[name].about.label or name}={plain(value)}"
        else:
            traits[f"{name} of {settings.method}"] = f"{name}={plain(value)}"
    if "sampling" in traits:
        traits["sampling"] = "" if settings.sampling == "groups" else settings.sampling
    if "recipe" in traits:
        traits["recipe"] = "paper-recipe" if settings.recipe == "paper" else ""
        if settings.recipe == "paper" and not settings.weight_decay:
            traits["weight_decay"] = ""
    traits[f"source of {settings.method}"] = f"source={settings.source[:6]}"
    traits["layer"] = "" if task.layer == "embedding" else task.layer
    traits["standardize"] = "" if task.standardize else "raw"
    traits["validation"] = f"val={plain(task.validation)}" if task.validation else ""
    traits[f"revision of {settings.method}"] = f"rev={run.record.revision}"
    traits["skew"] = "" if task.skew is None else f"skew={plain(task.skew)}"
    traits["labelled"] = "" if task.labelled is None else f"labelled={task.labelled}"
    traits["operating_point"] = f"at {settings.operating_point}" if settings.operating_point else ""
    if settings.positive:
        traits["positive"] = f"for {settings.positive}"
    return traits
