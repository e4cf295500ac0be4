"""Refusing a cache whose features are not the kind that a run was trained on."""

import numpy as np

from aadcache.analysis.comparison import Notes
from aadcache.errors import AadcacheError, listing
from aadcache.extraction.columns import check_numbered_in_order, check_same_columns
from aadcache.store.cache import Cache
from aadcache.store.runs import Run
from aadcache.training.fingerprinting import ReadFeatures

_MUST_MATCH = {
    "backbone": "backbone",
    "variant": "variant",
    "untrained": "untrained",
    "weights_digest": "weights",
    "preprocessing": "preprocessing",
    "revision": "extraction revision",
}
"""The fields of a recipe that decide what a feature means, and what messages call them."""
_LONGEST_VALUE = 40


def feature_reader(run: Run, cache: Cache, notes: Notes) -> ReadFeatures:
    """A function that reads the cache's features as the run takes them."""
    _check_same_recipe(run, cache)
    _check_same_computation(run, cache, notes)
    _check_layer(run, cache)
    _note_lesser_differences(run, cache, notes)
    order = _column_order(run, cache)

    def read(rows: np.ndarray) -> np.ndarray:
        features = cache.features(run.task.layer, rows)
        return features if order is None else features[:, order]

    return read


def other_features(run: Run, cache: Cache, evidence: str) -> AadcacheError:
    return AadcacheError(
        f"The cache '{cache.name}' holds features of another recipe than run {run.id} was trained "
        f"on: {evidence}. Make both caches in the same way, or fit a model on this one's features."
    )


def _check_same_recipe(run: Run, cache: Cache) -> None:
    for field, name in _MUST_MATCH.items():
        given, trained = getattr(cache.recipe, field), getattr(run.cache.recipe, field)
        if given == trained:
            continue
        if field == "preprocessing":
            name = next(key for key in given | trained if given.get(key) != trained.get(key))
            given, trained = given.get(name), trained.get(name)
        evidence = f"{name} {str(given)[:_LONGEST_VALUE]}, not {str(trained)[:_LONGEST_VALUE]}"
        raise other_features(run, cache, evidence)


def _check_same_computation(run: Run, cache: Cache, notes: Notes) -> None:
    """A user's module can keep its name and weights, and yet compute something else."""
    given, trained = cache.recipe.computation, run.cache.recipe.computation
    if given == trained:
        return
    if given and trained and cache.origin.torch == run.cache.origin.torch:
        raise other_features(run, cache, "the module has the same weights, but other code")
    notes.warnings.append(
        "The caches were made under different versions of PyTorch or aadcache, so it cannot be "
        "checked that your module computed the same in both."
    )


def _check_layer(run: Run, cache: Cache) -> None:
    layer = run.task.layer
    if layer not in cache.widths:
        raise other_features(run, cache, f"it has the layers {listing(cache.widths)}, not {layer}")
    if cache.widths[layer] != run.cache.width:
        evidence = f"{cache.widths[layer]:,} features a row, not {run.cache.width:,}"
        raise other_features(run, cache, evidence)


def _note_lesser_differences(run: Run, cache: Cache, notes: Notes) -> None:
    """Precision changes only the last digits. Alignment depends on what the photos need."""
    given, trained = cache.recipe, run.cache.recipe
    if given.precision != trained.precision:
        notes.about.append(
            f"The features were computed at {given.precision}, and in training at "
            f"{trained.precision}."
        )
    if given.align != trained.align:
        notes.warnings.append(
            f"The images were extracted with --align {given.align}, and in training with --align "
            f"{trained.align}. If that frames the faces differently, it costs accuracy too."
        )
    elif given.detector_sha256 != trained.detector_sha256:
        notes.about.append("The faces were found by another detector than in training.")
    if given.is_imported and cache.digest != run.cache.digest:
        notes.about.append(
            "Imported features do not say what computed them, so only their width, column names "
            "and range could be checked against training."
        )


def _column_order(run: Run, cache: Cache) -> list[int] | None:
    """Where each of the run's features lies in the cache. None if they go by position."""
    given, trained = cache.origin.feature_columns, run.cache.origin.feature_columns
    if given is None or given == trained:
        return None
    where = f"The cache '{cache.name}'"
    if trained is None:
        check_numbered_in_order(given, where)
        return None
    check_same_columns(given, trained, where)
    place = {name: number for number, name in enumerate(given)}
    return [place[name] for name in trained]
