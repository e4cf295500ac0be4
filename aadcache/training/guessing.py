"""Guessing the groups of training rows from words. See docs/words.md.

1. Each row takes the group whose words are nearest to it (zero-shot classification).
2. A regression learns from the surer half of each group, and guesses again (self-training).
3. Rows with a label keep it, and decide how far the others' guesses follow the words (stacking).
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.protocol.experiment import Experiment
from aadcache.protocol.groups import combine
from aadcache.protocol.settings import Task
from aadcache.protocol.words import TextSpace
from aadcache.store.cache import Cache
from aadcache.store.records import Agreement, WordsRecord
from aadcache.training.data import cell_sizes
from aadcache.training.methods.components import principal_directions

_ROWS_AT_ONCE = 20_000
_COMPONENTS = 256
_COMPONENTS_TO_REFINE = 32
_LEAST_LIKENESS = 0.2
"""A model's image embeddings lie in a narrow cone, so even one of noise has a
far higher cosine than this with their mean. Another model's features have a cosine near 0."""
_FEWEST_LABELS_TO_TEST = 10
_Z_OF_5_PERCENT = 1.645
_FEWEST_EXCEPTIONS = 10
_GOOD_AGREEMENT = 0.9
_DEVIATION_OF_WORDS = 0.5  # beside components whose variances sum to 1


class Guesses(NamedTuple):
    column: pd.Series
    """The attribute of every training row, given or guessed. It is never stored."""
    record: WordsRecord


def guess_groups(cache: Cache, task: Task, experiment: Experiment, space: TextSpace) -> Guesses:
    """Only training rows are read. Refuses words or a model that cannot serve."""
    from aadcache.training.methods.auto.groups import with_guesses

    train = experiment.side("train")
    places, column = train.index.to_numpy(), train[task.attrs[0]]
    names, given = column.cat.categories.tolist(), column.cat.codes.to_numpy(np.int64)
    in_order = [list(task.descriptions).index(name) for name in names]
    similarities, components = _read(cache, task, places, space)

    similarities = similarities[:, in_order]
    _check_no_group_is_empty(similarities, names)
    logits = _refined(similarities, components[:, :_COMPONENTS_TO_REFINE])
    _check_no_group_is_empty(logits, names)
    by_words = logits.argmax(axis=1)
    agreement = _agreement(by_words, given, names)

    is_labelled = given >= 0
    groups = np.where(is_labelled, given, by_words)
    classes, _ = combine([train[name] for name in task.targets])
    # A regression on the labels would know only the groups that have some.
    if len(agreement) == len(names) and not _words_are_safer(agreement, given, classes):
        design = np.column_stack(
            [_DEVIATION_OF_WORDS * _unit_variance(logits), components, np.ones(len(given))]
        ).astype(np.float32)
        units = pd.factorize(experiment.units[places])[0]
        stacked = with_guesses(design, given, classes, units)
        if stacked is None:
            _check_good_enough_alone(agreement)
        else:
            groups = stacked

    counts = np.bincount(groups[~is_labelled], minlength=len(names))
    record = WordsRecord(
        guessed=dict(zip(names, counts.tolist(), strict=True)),
        agreement=agreement,
        tested=experiment.is_tested_by(task.attrs),
    )
    guessed = pd.Categorical.from_codes(groups, dtype=column.dtype)
    return Guesses(pd.Series(guessed, column.index, name=column.name), record)


def _read(
    cache: Cache, task: Task, places: np.ndarray, space: TextSpace
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cosine with each group's words, and its leading principal components."""
    similarities, components = [], []
    for start in range(0, len(places), _ROWS_AT_ONCE):
        features = cache.features(task.layer, places[start : start + _ROWS_AT_ONCE])
        embeddings = _in_the_space(features, space, task.text_model)
        if start == 0:  # the rows are shuffled, so the first ones are a sample
            mean = embeddings.mean(axis=0)
            directions, _ = principal_directions(embeddings - mean, _COMPONENTS)
        similarities.append(embeddings @ space.texts.T)
        components.append((embeddings - mean) @ directions)
    return np.concatenate(similarities), _unit_variance(np.concatenate(components))


def _in_the_space(features: np.ndarray, space: TextSpace, model: str) -> np.ndarray:
    """Unit embeddings, from features that were taken after the model's projection or before it."""
    width = features.shape[1]
    readings = [features] if width == len(space.any_image) else []
    if space.projection is not None and width == len(space.projection):
        readings.append(features @ space.projection)
    for reading in readings:
        embeddings = _unit_length(reading)
        if embeddings.mean(axis=0) @ _unit_length(space.any_image) >= _LEAST_LIKENESS:
            return embeddings

    cause = f"they are {width:,} wide, and its embeddings {len(space.any_image):,}"
    if readings:
        cause = "they do not lie where its embeddings of images do"
    raise AadcacheError(
        f"The text model {model} does not fit the features: {cause}. Name the model that made "
        "them with --text-model, and import them as it gave them, neither centred nor reduced."
    )


def _refined(scores: np.ndarray, components: np.ndarray) -> np.ndarray:
    """(row, group) logits of a regression on the surer half of each guessed group.

    Apply this only once. Under a skew, the surer rows are those whose class is usual in their
    group, so each further round moves the guesses towards the class, and empties the rare cells.
    """
    from sklearn.linear_model import LogisticRegression

    guesses = scores.argmax(axis=1)
    second, best = np.sort(scores, axis=1)[:, -2:].T
    is_surer = (
        pd.Series(best - second).groupby(guesses).rank(method="first", pct=True) > 0.5
    ).to_numpy()
    standardised = components / components.std()
    regression = LogisticRegression(class_weight="balanced", max_iter=1000)
    regression.fit(standardised[is_surer], guesses[is_surer])
    logits = regression.decision_function(standardised)
    return logits if logits.ndim == 2 else np.column_stack([-logits, logits]) / 2


def _check_no_group_is_empty(scores: np.ndarray, names: list[str]) -> None:
    counts = np.bincount(scores.argmax(axis=1), minlength=len(names))
    if empty := [name for name, count in zip(names, counts, strict=True) if not count]:
        raise AadcacheError(
            f"The words leave the group {listing(empty)} empty: every training row is nearer to "
            "another group's words. Give --describe other words, which say what the images show."
        )


def _agreement(by_words: np.ndarray, given: np.ndarray, names: list[str]) -> dict[str, Agreement]:
    """For each group that has labels. Refuses words that agree no better than chance."""
    by_words, given = by_words[given >= 0], given[given >= 0]
    present, sizes = np.unique(given, return_counts=True)
    agreed = np.bincount(given[by_words == given], minlength=len(names))[present]
    if len(present) > 1:
        # Words that ignore the truth find each group as often as they name it.
        chance = np.bincount(by_words, minlength=len(names))[present] / len(given)
        error = np.sqrt((chance * (1 - chance) / sizes).sum()) / len(present)
        # With very few labels, even good words could not pass a significance test.
        margin = _Z_OF_5_PERCENT * error if sizes.min() >= _FEWEST_LABELS_TO_TEST else 0
        if (agreed / sizes).mean() <= chance.mean() + margin:
            raise AadcacheError(
                f"The words agree with the {len(given):,} given labels no better than chance: "
                f"{(agreed / sizes).mean():.0%} in the mean over the groups, where chance gives "
                f"{chance.mean():.0%}. Check which words go with which group, or leave --describe "
                "out."
            )
    return {
        names[group]: Agreement(labelled=int(size), agreed=int(count))
        for group, size, count in zip(present, sizes, agreed, strict=True)
    }


def _words_are_safer(
    agreement: dict[str, Agreement], given: np.ndarray, classes: np.ndarray
) -> bool:
    """Whether the words agree well with labels from which a regression would learn the class.

    Only the *exceptions*, rows outside their class's commonest group, tell group and class apart.
    """
    sizes = cell_sizes(given[given >= 0], classes[given >= 0])  # (class, group)
    exceptions = sizes.sum() - sizes.max(axis=1).sum()
    mean_agreement = np.mean([one.agreed / one.labelled for one in agreement.values()])
    return bool(exceptions < _FEWEST_EXCEPTIONS and mean_agreement >= _GOOD_AGREEMENT)


def _check_good_enough_alone(agreement: dict[str, Agreement]) -> None:
    """Poor words that the labels cannot correct may do worse than those labels alone."""
    labelled = sum(one.labelled for one in agreement.values())
    share = sum(one.agreed for one in agreement.values()) / labelled
    standard_error = np.sqrt(share * (1 - share) / labelled)
    if share + standard_error < _GOOD_AGREEMENT:
        raise AadcacheError(
            f"The words agree with only {share:.0%} of the {labelled:,} given labels, which are "
            "too few to correct them. Give better words, label more rows, or leave --describe out."
        )


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def _unit_variance(columns: np.ndarray) -> np.ndarray:
    """Centred, and scaled together so that the columns' variances sum to 1."""
    return (columns - columns.mean(axis=0)) / (np.sqrt(columns.var(axis=0).sum()) or 1)
