"""What `auto` does where attribute labels are scarce or absent."""

import numpy as np
from scipy.special import softmax

from aadcache.training.data import cell_sizes, with_even_classes
from aadcache.training.methods.auto.regressions import OffsetRegression

_FEWEST_LABELS = 5
"""Two groups must have this many labelled rows."""
_LEAST_SHARE_FOUND = 0.3
"""Of the rows expected outside their class's commonest group, the guesses must find this share."""
_CLUSTER_COUNTS = (2, 4, 8, 16)
_CLUSTERINGS_EACH = 2
_CLUSTERED_COMPONENTS = 32
_FEWEST_ROWS_IN_A_CLUSTER = 20
_LEAST_PROBABILITY = 0.01
_SHORTCUT_SHARE = 0.4
"""How much of a row's weight comes from the nearest-centroid model. The rest is from clusters."""
_DOUBT = 0.25
"""At 0, strong skews are undone best. Higher values do less harm where there is no skew."""
_PRIOR_STRENGTH = 0.5
"""At 1 the guesses would be right most often, but would leave a rare cell with almost no rows."""


def with_guesses(
    design: np.ndarray, attr: np.ndarray, classes: np.ndarray, units: np.ndarray
) -> np.ndarray | None:
    """The attribute, with each unknown row (-1) given its most probable group.

    The guess reads the row's features and its class, as both are known in training. The result is
    None if the labelled rows are too few to tell the groups apart from the classes.
    """
    known = attr >= 0
    if known.all():
        return attr
    groups, labels, counts = np.unique(attr[known], return_inverse=True, return_counts=True)
    if (counts >= _FEWEST_LABELS).sum() < 2:
        return None
    guesser = OffsetRegression(design[known], labels, classes[known], units[known]).fit()

    sizes = np.zeros((classes.max() + 1, len(groups)))
    np.add.at(sizes, (classes[known], labels), 1)
    log_prior = _PRIOR_STRENGTH * np.log(sizes + 1)[classes]
    guessed = (design @ guesser.head + log_prior).argmax(axis=1)
    guessed[known] = labels

    # Guesses that merely repeat the class would let the offsets explain the whole target away.
    expected = _share_of_exceptions(labels, classes[known])
    if expected == 0 or _share_of_exceptions(guessed, classes) < _LEAST_SHARE_FOUND * expected:
        return None
    return groups[guessed]


def _share_of_exceptions(groups: np.ndarray, classes: np.ndarray) -> float:
    """The share of the rows that are not in the commonest group of their class."""
    return 1 - cell_sizes(groups, classes).max(axis=1).sum() / len(groups)


def rarity_weights(design: np.ndarray, labels: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Row weights that even out cells which nobody has named. Each class has the same total.

    A row counts for more where its class is unusual among rows like it. No one notion of "like it"
    is best, so two are mixed. Clusters of the leading principal components find the groups that
    shape the features most. The nearest-centroid model finds the shortcut, if there is one.
    The labels are numbered from 0, and each has rows.
    """
    rarity = with_even_classes(_inverse_probability_by_centroids(design, labels), labels)
    by_cluster = []
    for clusters in _clusterings(design):
        sizes = cell_sizes(labels, clusters) + 1
        by_cluster.append(sizes.sum(axis=1)[clusters] / sizes[clusters, labels])  # 1 / its share
    if by_cluster:
        by_clusters = with_even_classes(np.mean(by_cluster, axis=0), labels)
        rarity = _SHORTCUT_SHARE * rarity + (1 - _SHORTCUT_SHARE) * by_clusters

    # A mislabelled or ambiguous row is unusual too. Unlike a rare cell's, no model gets it right.
    careful = OffsetRegression(design, labels, np.zeros_like(labels), units).fit()
    plausibility = softmax(careful.held_out, axis=1)[np.arange(len(labels)), labels]
    return with_even_classes(rarity * plausibility.clip(min=1e-6) ** _DOUBT, labels)


def _clusterings(design: np.ndarray) -> list[np.ndarray]:
    from sklearn.cluster import KMeans

    leading = design[:, :-1][:, :_CLUSTERED_COMPONENTS]  # the last column is the constant
    distinct_rows = len(np.unique(leading, axis=0))
    return [
        KMeans(count, n_init=1, random_state=seed).fit_predict(leading)
        for count in _CLUSTER_COUNTS
        for seed in range(_CLUSTERINGS_EACH)
        if distinct_rows >= count * _FEWEST_ROWS_IN_A_CLUSTER
    ]


def _inverse_probability_by_centroids(design: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One over the probability that the simplest model gives to each row's own class."""
    from sklearn.linear_model import LogisticRegression

    features = design[:, :-1]
    counts = np.bincount(labels)
    centroids = np.array([features[labels == label].mean(axis=0) for label in range(len(counts))])
    scores = features @ centroids.T
    # A row is left out of its own centroid, or it would always seem to belong to its class.
    rows = np.arange(len(labels))
    others = np.maximum(counts[labels] - 1, 1)
    scores[rows, labels] += (scores[rows, labels] - (features**2).sum(axis=1)) / others
    scores = scores - scores.mean(axis=1, keepdims=True)
    scores /= scores.std() or 1

    calibration = LogisticRegression(max_iter=200).fit(scores, labels)
    return 1 / calibration.predict_proba(scores)[rows, labels].clip(min=_LEAST_PROBABILITY)
