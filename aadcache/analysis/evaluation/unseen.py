"""Finding the rows of a cache that some of the compared runs learned from."""

from collections.abc import Sequence

import numpy as np

from aadcache.analysis.comparison import Notes
from aadcache.analysis.evaluation import older_runs
from aadcache.analysis.evaluation.matching import seen_rows
from aadcache.analysis.evaluation.models import AppliedModel
from aadcache.protocol.identities import Identities
from aadcache.store.fingerprints import Fingerprints
from aadcache.store.run_folders import TRAINED_ON
from aadcache.store.runs import Run

_DOUBTS = {
    "names": (
        "Rows were left out for having the name of a training file or subject, although no "
        "training image is here under its name. If the names are only numbered alike, and mean "
        "other images and people, give --unrelated."
    ),
    "features": (
        "Many training rows have the same features, and the rows have no names to tell them "
        "apart. So every row with a training row's features is left out, and the rest may not be "
        "typical. To avoid that, import with a `file` or `subject` column."
    ),
}


def seen_in_training(
    models: Sequence[AppliedModel], identities: Identities, notes: Notes, *, unrelated: bool
) -> np.ndarray:
    """A mask of the cache's rows whose image or subject some model may have learned from."""
    images, subjects, unproven = np.zeros((3, len(identities.units)), bool)
    for model in models:
        trained = _fingerprints_of(model.run)
        if trained is None:
            unproven |= _not_known_to_be_new(model, identities, notes)
            continue
        seen = seen_rows(model, trained, unrelated=unrelated)
        images |= seen.images
        subjects |= seen.subjects
        if seen.doubt:
            notes.warnings.append(_DOUBTS[seen.doubt])

    # The cache's own labels may link a training image to its subject's other images.
    seen_units = _with_their_units(images | subjects, identities)
    notes.about.append(_counts(images, seen_units, identities))
    return seen_units | unproven


def _fingerprints_of(run: Run) -> Fingerprints | None:
    if TRAINED_ON in run.record.files:
        return Fingerprints.from_bytes(run.read(TRAINED_ON))
    return older_runs.rebuilt_fingerprints(run, run.data)


def _not_known_to_be_new(model: AppliedModel, identities: Identities, notes: Notes) -> np.ndarray:
    run = model.run
    unknown = ~older_runs.known_test_rows(model)
    notes.warnings.append(
        f"Run {run.id} is from before runs recorded what they trained on, and its cache has "
        "changed or gone since. Only its own test rows are known to be new to it, so only they "
        "count."
    )
    if run.split.unit == "image":  # its split took no account of the subjects that are known now
        return _with_their_units(unknown, identities)
    return unknown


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
