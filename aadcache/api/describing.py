"""`fit --describe`: checking the words against the cache, and finding their text model."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from aadcache.datasets import dataset
from aadcache.errors import AadcacheError
from aadcache.protocol import groups
from aadcache.protocol.experiment import grouped_rows, labels_of
from aadcache.protocol.settings import Task
from aadcache.protocol.words import CLIP, TextSpace, clip_name, matched_to
from aadcache.store.cache import Cache


def with_words(
    task: Task, cache: Cache, descriptions: dict[str, str], text_model: str | None
) -> Task:
    """The task, with the words for its attribute and the model that reads them."""
    if not descriptions:
        if text_model is not None:
            raise AadcacheError("--text-model has no effect without --describe. Leave it out.")
        return task
    if len(task.attrs) != 1:
        raise AadcacheError(
            "--describe is about one attribute. Name it with one --attr, which need not be a "
            "column of the labels."
        )

    (attr,) = task.attrs
    task = replace(task, descriptions=descriptions, text_model=_text_model(cache, text_model))
    labels = labels_of(cache.labels, task)
    if attr not in cache.labels:
        _check_no_column_holds(descriptions, labels, attr)
    column = grouped_rows(labels, [attr], task, dataset(cache.dataset).protocol)[attr]
    values = column[groups.kept(labels, task.keep)].dropna().unique().tolist()
    return replace(task, descriptions=matched_to(values or [*descriptions], descriptions, attr))


def embed_words(task: Task, cache: Cache, folder: Path) -> TextSpace:
    """This loads the model, so it is called only when a run must be trained."""
    from aadcache.extraction.backbones.clip_models import text_space
    from aadcache.serving.backbone import recorded_file

    is_backbone = task.text_model == cache.recipe.backbone
    weights = recorded_file(cache.origin.weights, folder) if is_backbone else None
    texts = list(task.descriptions.values())
    space = text_space(task.text_model.removeprefix(CLIP), weights, folder, texts)
    if is_backbone and space.weights_digest != cache.recipe.weights_digest:
        raise AadcacheError(
            f"The text model {task.text_model} does not fit the features: other weights made the "
            f"cache '{cache.name}'. Put those back, or extract again."
        )
    return space


def _text_model(cache: Cache, named: str | None) -> str:
    backbone = cache.recipe.backbone
    if cache.recipe.untrained:
        raise AadcacheError("--describe needs a trained backbone, and this cache's is untrained.")
    if backbone.startswith(CLIP):
        if named and clip_name(named) != backbone:
            raise AadcacheError(
                f"The text model {named} does not fit the features, which are from {backbone}. "
                "Leave --text-model out."
            )
        return backbone
    if not named:
        raise AadcacheError(
            f"--describe needs a CLIP model's features. Extract with --backbone {CLIP}NAME, or, "
            "if such a model made these features, name it with --text-model NAME."
        )
    return clip_name(named)


def _check_no_column_holds(descriptions: dict[str, str], labels: pd.DataFrame, attr: str) -> None:
    """An attribute that is no column may be a misspelling of one, whose labels would go unused."""
    described = {group.casefold() for group in descriptions}
    for name in labels:
        if {str(value).casefold() for value in labels[name].unique()} - {""} == described:
            raise AadcacheError(
                f"There is no column '{attr}', but '{name}' has the described groups. Write "
                f"--attr {name}, or, for another attribute, give the groups other names."
            )
