"""What navigation error is expected to look like: a Matern process along the mission."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

# By smoothness: from a random walk at 0, to three continuous derivatives at 3.
_MATERN_POLYNOMIALS = ((1.0,), (1.0, 1.0), (1 / 3, 1.0, 1.0), (1 / 15, 2 / 5, 1.0, 1.0))
SMOOTHNESSES = range(len(_MATERN_POLYNOMIALS))
_MEMORY = 6  # Knots. Given this many, earlier ones say almost nothing more of the next.
_JITTER = 1e-10


class Precision(NamedTuple):
    """``root @ values`` is white noise of unit variance."""

    root: sparse.csr_array
    log_determinant: float  # Of ``root.T @ root``.


def matern(distances: np.ndarray, length: float, smoothness: int) -> np.ndarray:
    scaled = np.abs(distances) * np.sqrt(2 * smoothness + 1) / length
    return np.polyval(_MATERN_POLYNOMIALS[smoothness], scaled) * np.exp(-scaled)


def drift_precision(path: np.ndarray, length: float, smoothness: int) -> Precision:
    """For a process of unit variance at these distances. Each is predicted from the few before it."""
    order = np.argsort(path, kind="stable")
    windows = np.arange(len(path))[:, None] + np.arange(-_MEMORY, 1)
    # The first knots have no past, which distant stand-ins express.
    places = np.where(windows >= 0, path[order][windows.clip(0)], path.min() + 100 * length * windows)
    gaps, pattern = np.unique(np.round((places - places[:, -1:]) / length, 9), axis=0, return_inverse=True)
    covariances = matern(gaps[:, :, None] - gaps[:, None], 1.0, smoothness) + _JITTER * np.eye(_MEMORY + 1)
    rows = np.linalg.inv(np.linalg.cholesky(covariances))[:, -1][pattern.ravel()]
    entries = np.repeat(order, _MEMORY + 1), order[windows.clip(0)].ravel()
    root = sparse.csr_array((rows.ravel(), entries), (len(path), len(path)))
    return Precision(root, 2 * float(np.log(rows[:, -1]).sum()))
