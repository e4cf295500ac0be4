"""Short names that tell the models of a comparison apart, such as `aad λ=3`."""

from collections import defaultdict
from collections.abc import Sequence

from aadcache.analysis.entries import Entry
from aadcache.protocol.settings import SHARED, plain
from aadcache.store.runs import Run

_ALWAYS_NAMED = {"sampling", "layer", "standardize"}
"""These traits are in a label even if all models share them. Their defaults have no text."""


def label_entries(entries: Sequence[Entry]) -> None:
    """Label each model by its method, and by the traits that vary among the models."""
    traits_of = {entry: _traits(entry.run) for entry in entries}
    texts_of_trait = defaultdict(set)
    for traits in traits_of.values():
        for name, text in traits.items():
            texts_of_trait[name].add(text)
    varying = {name for name, texts in texts_of_trait.items() if len(texts) > 1}

    named = varying | _ALWAYS_NAMED
    for entry, traits in traits_of.items():
        texts = [text for name, text in traits.items() if text and name in named]
        entry.label = " ".join([entry.run.settings.method, *texts])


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
    return traits
