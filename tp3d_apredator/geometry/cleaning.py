"""Removing spikes and strays, which raw soundings always have."""

import numpy as np
from numba import njit

from tp3d_apredator.geometry.surface import HEIGHT, fit_surface, planes_at
from tp3d_apredator.geometry.voxels import voxel_means

MAD_TO_SIGMA = 1.4826


def bulk(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the spans of the middle 80 % of the soundings."""
    low, high = np.quantile(points[:: len(points) // 4096 | 1], [0.1, 0.9], axis=0)
    return (low + high) / 2, high - low


def drop_strays(points: np.ndarray) -> np.ndarray:
    """Drop soundings far from all the rest, such as the zeros and 9999s that stand for no data."""
    centre, spans = bulk(points)
    near = np.abs(points - centre) <= 4 * spans[:2].max()
    return points if near.all() else points[near.all(axis=1)]


def drop_spikes(points: np.ndarray, cell: float) -> np.ndarray:
    """Drop soundings that stand off the seabed by five times the scatter around them."""
    _, patch = voxel_means(points, 3 * cell, columns=True)
    residuals = np.abs(points[:, 2] - planes_at(fit_surface(points, cell), points)[:, HEIGHT])
    return points[~(residuals > 5 * MAD_TO_SIGMA * _group_medians(residuals, patch)[patch] + 1e-3 * cell)]


@njit(cache=True)
def _group_medians(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    ends = np.cumsum(np.bincount(group))
    starts = ends.copy()
    grouped = np.empty_like(values)
    for i in range(len(values)):
        if not np.isnan(values[i]):
            starts[group[i]] -= 1
            grouped[starts[group[i]]] = values[i]
    medians = np.full(len(ends), np.inf)
    for i in range(len(ends)):
        if ends[i] > starts[i]:
            medians[i] = np.median(grouped[starts[i] : ends[i]])
    return medians
