"""Principal components, in which correlated features become independent ones."""

import numpy as np

MOST_EXACT = 2048
"""With more rows and more features than this, the components are found by random projection."""
_NEGLIGIBLE = 1e-6
"""A component with this share of the first one's variance is only float32's rounding."""


def principal_directions(centred: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading directions as columns, strongest first, and the rows' variance along each."""
    rows, width = centred.shape
    if min(rows, width) > MOST_EXACT:
        from sklearn.utils.extmath import randomized_svd

        _, singular_values, vectors = randomized_svd(centred, most, n_iter=2, random_state=0)
        return vectors.T, singular_values**2 / rows

    # With fewer rows than features, the rows' smaller matrix has the same eigenvalues.
    gram = centred.T @ centred if width <= rows else centred @ centred.T
    squares, vectors = np.linalg.eigh(gram.astype(float))  # in rising order
    if squares[-1] <= 0:  # every feature is constant, so any direction serves
        return np.eye(width, 1, dtype=np.float32), np.zeros(1)
    kept = np.flatnonzero(squares > _NEGLIGIBLE * squares[-1])[::-1][:most]
    squares, vectors = squares[kept], vectors[:, kept]
    if width > rows:
        vectors = centred.T @ (vectors / np.sqrt(squares)).astype(np.float32)
    return vectors.astype(np.float32), squares / rows
