"""The principal components that `auto` fits its logistic regressions on."""

import numpy as np
from scipy import linalg

_MAX_COMPONENTS = 768
_MAX_WIDTH_FOR_EXACT_PCA = 2048


def principal_basis(features: np.ndarray) -> np.ndarray:
    """An affine map from the features to a design matrix. Its last row is the bias.

    The design's columns are centred principal components whose variances sum to 1, and then a
    column of ones.
    """
    mean = features.mean(axis=0)
    directions, sums_of_squares = _principal_directions(features - mean)
    total_deviation = np.sqrt(sums_of_squares.sum() / len(features))
    if total_deviation > 0:
        directions = directions / total_deviation

    width, components = directions.shape
    basis = np.zeros((width + 1, components + 1), np.float32)
    basis[:-1, :-1] = directions
    basis[-1, :-1] = -mean @ directions
    basis[-1, -1] = 1
    return basis


def _principal_directions(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leading directions as columns, and the rows' sum of squares along each."""
    if centred.shape[1] <= _MAX_WIDTH_FOR_EXACT_PCA:
        scatter = (centred.T @ centred).astype(float)
        eigenvalues, eigenvectors = linalg.eigh(scatter)  # in rising order
        return eigenvectors[:, -_MAX_COMPONENTS:], eigenvalues[-_MAX_COMPONENTS:]

    from sklearn.utils.extmath import randomized_svd

    _, singular_values, vectors = randomized_svd(centred, _MAX_COMPONENTS, n_iter=2, random_state=0)
    return vectors.T, singular_values**2
