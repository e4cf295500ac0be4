"""Finding the rows of a cache whose image or subject some of the runs learned from.

Content is proof: the same bytes, or the same features. A name is only evidence, since two data sets
may both have a `1.jpg` and a subject 1. Where it is in doubt, a row counts as seen.

A run stores *fingerprints* of its training rows: hashes of their bytes, file names and subjects,
and a *sketch* of each, a few numbers that are nearly equal where the features are. A *unit* is
the rows that a subject or an image links. If one of them is seen, so are the others.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from aadcache.analysis.comparison import Notes
from aadcache.analysis.sources.from_runs import split_drawn_again
from aadcache.analysis.sources.models import AppliedModel
from aadcache.errors import AadcacheError
from aadcache.protocol.split import Identities
from aadcache.store.cache import Cache, cache_names, cache_path, current_digest
from aadcache.store.records import DECISIONS, LOGITS, UNKNOWN, Fingerprints
from aadcache.store.runs import TRAINED_ON, Run
from aadcache.training.fingerprinting import fingerprints, plain_name, training_fingerprints

_NO_MATCH = -1
_COUNTER = re.compile(r"[a-z_ -]*\d{1,6}")  # such as 17, img_0017 or 000017

# Distances between sketches. That between two unrelated rows is about 4.
_MOST_ROUNDING = 0.15
_LEAST_UNRELATED = 1.0

_MOST_ROUNDING_OF_A_PROBABILITY = 0.005
_SAMPLE_ROWS = 2000
_MOST_REPEATED = 0.1  # the share of training rows that may have another's features
_LEAST_AGREEMENT = 0.9
_FEWEST_SHARED_IMAGES = 10


def seen_in_training(
    models: Sequence[AppliedModel], identities: Identities, notes: Notes, *, unrelated: bool
) -> np.ndarray:
    """A mask of the cache's rows whose image or subject some model may have learned from."""
    images, subjects, unproven = np.zeros((3, len(identities.units)), bool)
    for model in models:
        if trained := _fingerprints_of(model.run):
            same_image, same_subject = _seen_rows(model, trained, notes, unrelated=unrelated)
            images |= same_image
            subjects |= same_subject
        else:
            unproven |= _not_known_to_be_new(model, identities, notes)

    # The cache's own labels may link a training image to its subject's other images.
    seen_units = _with_their_units(images | subjects, identities)
    notes.about.append(_counts(images, seen_units, identities))
    return seen_units | unproven


def like_training_rows(model: AppliedModel) -> np.ndarray:
    """A mask of the rows that are known to have a training row's content, file name or subject.

    Like `seen_in_training`, it refuses a cache in which the training images have other features.
    """
    trained = _fingerprints_of(model.run)
    if trained is None:
        return np.zeros(model.cache.rows, bool)
    same_image, same_subject = _seen_rows(model, trained, Notes(), unrelated=False)
    return same_image | same_subject


def _with_their_units(rows: np.ndarray, identities: Identities) -> np.ndarray:
    return np.isin(identities.units, identities.units[rows])


def _counts(images: np.ndarray, left_out: np.ndarray, identities: Identities) -> str:
    if not left_out.any():
        return "No image or subject here was found among those that the runs trained on."
    sentence = f"The runs trained or were tuned on {left_out.sum():,} images"
    subjects = set(identities.subjects[left_out]) - {""}
    if subjects:
        sentence += f" of {len(subjects):,} subjects"
    only_by_subject = (left_out & ~images).sum()
    if only_by_subject:
        sentence += f", of which {only_by_subject:,} only share their subject with a training image"
    return f"{sentence}."


def _fingerprints_of(run: Run) -> Fingerprints | None:
    """A run of the first release has none. They come from its cache as it was, under any name."""
    if TRAINED_ON in run.record.files:
        return Fingerprints.from_bytes(run.read(TRAINED_ON))
    for name in cache_names(run.data):
        if current_digest(run.data, name) == run.cache.digest:
            with Cache(cache_path(run.data, name)) as cache:
                return training_fingerprints(cache, run.task.layer, _learned_from(run, cache))
    return None


def _learned_from(run: Run, cache: Cache) -> np.ndarray:
    """The places of the training and validation rows, or of all that may have been such."""
    try:
        return split_drawn_again(run, cache).side("train", "val").index.to_numpy()
    except AadcacheError:  # a file is then new only if all its rows were test rows
        stored, files = run.predictions(["file", "split"]), cache.labels["file"]
        test_rows, all_rows = Counter(stored["file"][stored["split"] == "test"]), Counter(files)
        return np.flatnonzero([test_rows[file] < all_rows[file] for file in files])


def _not_known_to_be_new(model: AppliedModel, identities: Identities, notes: Notes) -> np.ndarray:
    """Without fingerprints, that is every row but the test rows that the run stored.

    A name alone could now mean another image, so the model must also answer as it did then.
    """
    run, files = model.run, model.cache.labels["file"]
    cause = f"Run {run.id} is from before runs recorded what they trained on, and its cache"
    unprovable = AadcacheError(
        f"{cause} '{run.cache.name}' has changed or gone since. So no row here is known to be new "
        "to it. Put a copy of that cache, as it was, into the cache folder under any name. "
        "Or fit again."
    )
    stored = run.predictions().drop_duplicates("file", keep=False).set_index("file")
    stored = stored[stored["split"] == "test"]
    places = np.flatnonzero(files.isin(stored.index) & ~files.duplicated(keep=False))
    # A given split may have put a test row's subject into training too.
    if not len(places) or run.split.overlap.get("subjects"):
        raise unprovable

    target = run.task.targets[0]
    then = stored.loc[files[places], [f"p_{name}" for name in run.record.categories[target]]]
    now = model.predict(places, target).probabilities
    agrees = (np.abs(then.to_numpy() - now) <= _MOST_ROUNDING_OF_A_PROBABILITY).all(axis=1)
    if agrees.mean() < _LEAST_AGREEMENT:
        raise unprovable
    notes.warnings.append(
        f"{cause} has changed or gone since. Only its own test rows are known to be new to it, so "
        "only they count."
    )
    unknown = ~np.isin(np.arange(len(files)), places[agrees])
    # A split by image took no account of the subjects that are known now.
    return _with_their_units(unknown, identities) if run.split.unit == "image" else unknown


def _seen_rows(
    model: AppliedModel, trained: Fingerprints, notes: Notes, *, unrelated: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows that show a training image, and of those that show a training subject.

    `unrelated` is the user's word that equal names are a coincidence.
    """
    cache, of_training = model.cache, model.run.cache
    given = fingerprints(cache.labels, model.read, trained.mean, trained.directions)

    # For each row, a training row that it matches in one respect.
    by_bytes = _equal_rows(given.checksums, trained.checksums)
    by_file = _equal_rows(given.files, trained.files)
    by_subject = _equal_rows(given.subjects, trained.subjects)
    by_features, features_identify = _near_rows(given.sketches, trained.sketches)
    if model.run.task.layer in (LOGITS, DECISIONS):  # other images often have the same few numbers
        by_features, features_identify = by_bytes, True

    # Images that are in both caches can show that two imports come from different backbones.
    distances = _distances(given, trained, by_bytes)
    can_tell = cache.recipe.is_imported and len(distances) >= _FEWEST_SHARED_IMAGES
    if can_tell and np.median(distances) > _LEAST_UNRELATED:
        evidence = f"the {len(distances):,} images that it shares with training have other features"
        raise model.other_features(evidence)

    by_content = by_bytes
    if features_identify:
        by_content = np.where(by_bytes == _NO_MATCH, by_features, by_bytes)
    names_agree = _some_names_agree(given, trained, by_content)
    if unrelated and names_agree:
        raise AadcacheError(
            f"The cache '{cache.name}' has images that run {model.run.id} was trained on, under "
            "the same names, so the two are related. Leave out --unrelated."
        )

    # Unless content shows that names agree, drop the matches by name that may be coincidences:
    # all between unrelated or different published data sets, or else files such as `0017.jpg`.
    datasets = {of_training.dataset, cache.dataset}
    are_published = "table" not in datasets  # "table" is a user's own data
    is_same_source = of_training.name == cache.name or (are_published and len(datasets) == 1)
    same_image, same_file, same_subject = np.array([by_content, by_file, by_subject]) != _NO_MATCH
    if not names_agree and (unrelated or (are_published and len(datasets) == 2)):
        same_file = same_subject = np.zeros(cache.rows, bool)
    elif not names_agree and features_identify and not is_same_source:
        same_file &= ~_are_counters(cache.labels["file"])

    by_name_alone = (same_file | same_subject) & ~same_image
    by_features_alone = np.zeros(cache.rows, bool)
    if not features_identify:
        by_features_alone = (by_features != _NO_MATCH) & ~_told_apart_by_name(
            given, trained, by_file
        )
    if by_features_alone.any():
        notes.warnings.append(
            "Many training rows have the same features, and the rows have no names to tell them "
            "apart. So every row with a training row's features is left out, and the rest may not "
            "be typical. To avoid that, import with a `file` or `subject` column."
        )
    elif by_name_alone.any() and not names_agree and cache.digest != of_training.digest:
        notes.warnings.append(
            "Rows were left out for having the name of a training file or subject, although no "
            "training image is here under its name. If the names are only numbered alike, and mean "
            "other images and people, give --unrelated."
        )
    return same_image | same_file | by_features_alone, same_subject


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


def _are_counters(files: pd.Series) -> np.ndarray:
    names = [posixpath.basename(plain_name(file)) for file in files]
    return np.array([bool(_COUNTER.fullmatch(name)) for name in names])
