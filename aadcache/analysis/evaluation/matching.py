"""Recognising, among a cache's rows, the images and subjects that one run learned from.

Content is proof: the same bytes, or the same features. A name is only evidence, since two data sets
may both have a `1.jpg` and a subject 1. Where it is in doubt, a row counts as seen.
"""

import posixpath
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from aadcache.analysis.evaluation.models import AppliedModel
from aadcache.analysis.evaluation.recipes import other_features
from aadcache.errors import AadcacheError
from aadcache.store.fingerprints import UNKNOWN, Fingerprints
from aadcache.training.fingerprinting import fingerprints, plain_name

_NO_MATCH = -1
_COUNTER = re.compile(r"[a-z_ -]*\d{1,6}")  # such as 17, img_0017 or 000017

# Distances between sketches. That between two unrelated rows is about 4.
_MOST_ROUNDING = 0.15
_LEAST_UNRELATED = 1.0

_SAMPLE_ROWS = 2000
_MOST_REPEATED = 0.1
_LEAST_AGREEMENT = 0.9
_FEWEST_SHARED_IMAGES = 10


@dataclass(frozen=True, kw_only=True)
class Seen:
    """Masks over a cache's rows."""

    images: np.ndarray
    subjects: np.ndarray
    doubt: Literal["names", "features"] | None = None
    """What some rows were matched by, although it may be a coincidence."""


def seen_rows(model: AppliedModel, trained: Fingerprints, *, unrelated: bool) -> Seen:
    """`unrelated` is the user's word that equal names are a coincidence."""
    labels = model.cache.labels
    given = fingerprints(labels, model.read, trained.mean, trained.directions)

    # For each row, a training row that it matches in one respect.
    by_bytes = _equal_rows(given.checksums, trained.checksums)
    by_file = _equal_rows(given.files, trained.files)
    by_subject = _equal_rows(given.subjects, trained.subjects)
    by_features, features_identify = _near_rows(given.sketches, trained.sketches)
    _check_same_features(model, given, trained, by_bytes)

    by_content = by_bytes
    if features_identify:
        by_content = np.where(by_bytes == _NO_MATCH, by_features, by_bytes)
    same_image = by_content != _NO_MATCH
    names_agree = _some_names_agree(given, trained, by_content)
    if unrelated and names_agree:
        raise AadcacheError(
            f"The cache '{model.cache.name}' has images that run {model.run.id} was trained on, "
            "under the same names, so the two are related. Leave out --unrelated."
        )

    same_file, same_subject = by_file != _NO_MATCH, by_subject != _NO_MATCH
    if not names_agree and (unrelated or _are_two_data_sets(model)):
        same_file = same_subject = np.zeros(len(labels), bool)
    elif not names_agree and features_identify and not _is_same_source(model):
        same_file &= ~_are_counters(labels["file"])

    doubt: Literal["names", "features"] | None = None
    is_own_cache = model.cache.digest == model.run.cache.digest
    if not (names_agree or is_own_cache) and ((same_file | same_subject) & ~same_image).any():
        doubt = "names"
    if not features_identify:
        may_be_same = (by_features != _NO_MATCH) & ~_told_apart_by_name(given, trained, by_file)
        same_image |= may_be_same
        if may_be_same.any():
            doubt = "features"
    return Seen(images=same_image | same_file, subjects=same_subject, doubt=doubt)


def _equal_rows(given: np.ndarray, trained: np.ndarray) -> np.ndarray:
    hashes, first_rows = np.unique(trained, return_index=True)
    found = pd.Index(hashes).get_indexer(given)
    return np.where((found >= 0) & (given != UNKNOWN), first_rows[found], _NO_MATCH)


def _near_rows(given: np.ndarray, trained: np.ndarray) -> tuple[np.ndarray, bool]:
    """The training rows with the same features up to rounding, and whether that identifies a row.

    It does not if many training rows share their features, as in a table of categories.
    """
    from scipy.spatial import KDTree

    tree = KDTree(trained)
    sample = trained[:: len(trained) // _SAMPLE_ROWS + 1]
    to_two_nearest, _ = tree.query(sample, k=2)
    to_next_row = to_two_nearest[:, 1]  # the nearest is the row itself
    # Rows with few features lie close together, and must not be taken for each other.
    tolerance = min(_MOST_ROUNDING, np.median(to_next_row) / 5) + 1e-6

    distances, nearest = tree.query(given, distance_upper_bound=tolerance)
    matches = np.where(np.isfinite(distances), nearest, _NO_MATCH)
    return matches, bool(np.mean(to_next_row <= tolerance) <= _MOST_REPEATED)


def _distances(given: Fingerprints, trained: Fingerprints, matches: np.ndarray) -> np.ndarray:
    """Between the sketches of each row that has a match, and of that match."""
    found = matches != _NO_MATCH
    differences = given.sketches[found].astype(float) - trained.sketches[matches[found]]
    return np.linalg.norm(differences, axis=1)


def _check_same_features(
    model: AppliedModel, given: Fingerprints, trained: Fingerprints, by_bytes: np.ndarray
) -> None:
    """Images that are in both caches can show that two imports come from different backbones."""
    distances = _distances(given, trained, by_bytes)
    if not model.cache.recipe.is_imported or len(distances) < _FEWEST_SHARED_IMAGES:
        return
    if np.median(distances) > _LEAST_UNRELATED:
        evidence = f"the {len(distances):,} images that it shares with training have other features"
        raise other_features(model.run, model.cache, evidence)


def _some_names_agree(given: Fingerprints, trained: Fingerprints, by_content: np.ndarray) -> bool:
    """Whether some training image is here with the file name or subject that it had."""
    found = by_content != _NO_MATCH
    for here, there in [(given.files, trained.files), (given.subjects, trained.subjects)]:
        names = here[found]
        if ((names == there[by_content[found]]) & (names != UNKNOWN)).any():
            return True
    return False


def _told_apart_by_name(
    given: Fingerprints, trained: Fingerprints, by_file: np.ndarray
) -> np.ndarray:
    """The rows whose names can be trusted to say whether they were trained on."""
    trusted = np.zeros(len(by_file), bool)
    if (trained.subjects != UNKNOWN).all():
        trusted |= given.subjects != UNKNOWN
    # If equal names have other features, the rows have been numbered afresh.
    agrees = _distances(given, trained, by_file) <= _MOST_ROUNDING
    if (trained.files != UNKNOWN).all() and agrees.sum() >= _LEAST_AGREEMENT * len(agrees):
        trusted |= given.files != UNKNOWN
    return trusted


def _is_same_source(model: AppliedModel) -> bool:
    """Whether it is a state of the run's own cache, or of the same published data set."""
    trained, given = model.run.cache, model.cache
    return trained.name == given.name or trained.dataset == given.dataset != "table"


def _are_two_data_sets(model: AppliedModel) -> bool:
    """Two published data sets, such as MORPH and CelebA, each give their own names."""
    datasets = {model.run.cache.dataset, model.cache.dataset}
    return len(datasets) == 2 and "table" not in datasets


def _are_counters(files: pd.Series) -> np.ndarray:
    names = [posixpath.basename(plain_name(file)) for file in files]
    return np.array([bool(_COUNTER.fullmatch(name)) for name in names])
