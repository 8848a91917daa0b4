"""The ground under weed, fish and trees, by hierarchic robust interpolation (Kraus and Pfeifer).

Nothing says whether z points up or down. The ground is the side from which a cloud looks smoother.
"""

import numpy as np

from tp3d_apredator.geometry.cleaning import MAD_TO_SIGMA, group_medians
from tp3d_apredator.geometry.surface import fit_surface, rises_above
from tp3d_apredator.geometry.voxels import voxel_means

_PEELS = 3  # Each leaves about half, so the last finds ground that one beam in seven reaches.
_LOPSIDED = 1.25  # Bare ground is seldom this much rougher from one side than from the other.
_GROWTH = 2.0, 1.5, 1.0, 1.0  # The cells of the surfaces by which the ground grows back.
_BAND = 3.5  # In deviations of the ground's returns.
_THINNER = 1.6  # Crags are peeled off too, but that leaves a cloud hardly thinner than it was.


def find_ground(points: np.ndarray, cell: float) -> np.ndarray:
    """The ground's returns. That is ``points`` itself, if little stands on it."""
    rises = _rises(points, points, 2 * cell)
    (thin, side, rows), (thick, *_) = sorted(_peel(points, rises, side, 2 * cell) for side in (1, -1))
    if not _LOPSIDED * thin < thick < np.inf:
        return points
    patch = voxel_means(points, 5 * cell, columns=True)[1]
    kept = np.zeros(len(points), bool)
    kept[rows] = True
    for size in _GROWTH:
        rises = side * _rises(points.compress(kept, axis=0), points, size * cell)
        sizes = np.where(kept, np.abs(rises), np.nan)
        # Noise varies from patch to patch, but one that kept a crown must not take that for noise.
        scatter = np.clip(group_medians(sizes, patch), *np.nanmedian(sizes) * np.array([0.7, 2.5]))
        kept = np.where(np.isnan(rises), kept, rises < _BAND * MAD_TO_SIGMA * scatter + 1e-3 * cell)
    is_thinner = _THINNER * _mean_size(sizes) < _mean_size(_rises(points, points, cell))
    return points.compress(kept, axis=0) if is_thinner else points


def _peel(points: np.ndarray, rises: np.ndarray, side: int, cell: float) -> tuple[float, int, np.ndarray]:
    """Drop all that lies on one side of the surface, and fit it again. Gives the roughness that is left."""
    rows = np.arange(len(points))
    for _ in range(_PEELS):
        rows = rows[side * rises < 0]
        if not len(rows):
            return np.inf, side, rows
        left = points.take(rows, axis=0)
        rises = _rises(left, left, cell)
    return _mean_size(rises), side, rows


def _rises(ground: np.ndarray, points: np.ndarray, cell: float) -> np.ndarray:
    return rises_above(fit_surface(ground, cell, np.inf), points)


def _mean_size(rises: np.ndarray) -> float:
    known = rises[~np.isnan(rises)]
    return float(np.abs(known).mean()) if len(known) else np.inf
