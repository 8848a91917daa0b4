"""Removing spikes and strays, which raw soundings always have."""

import numpy as np
from numba import njit

from tp3d_apredator.geometry.scale import sample_rows
from tp3d_apredator.geometry.surface import HEIGHT, MAX_OFFSET, fit_surface, planes_at
from tp3d_apredator.geometry.voxels import voxel_means

MAD_TO_SIGMA = 1.4826
_CLEAN_SHARE = 0.99


def bulk(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the spans of the middle 80 % of the soundings."""
    ordered = np.sort(sample_rows(points, 2048), axis=0)
    low, high = ordered[len(ordered) // 10], ordered[-1 - len(ordered) // 10]
    return (low + high) / 2, high - low


def drop_strays(points: np.ndarray) -> np.ndarray:
    """Drop rows with NaN, and those far from all the rest, such as the zeros and 9999s that mean no data."""
    if np.isnan(points).any():
        points = points[~np.isnan(points).any(axis=1)]
    centre, spans = bulk(points)
    reach = 4 * spans.max()
    near = (points >= centre - reach) & (points <= centre + reach)
    return points if near.all() else points[near.all(axis=1)]


def drop_spikes(points: np.ndarray, cell: float, max_offset: float = MAX_OFFSET) -> np.ndarray:
    """Drop soundings that stand off the seabed by five times the scatter around them."""
    _, patch = voxel_means(points, 3 * cell, columns=True)
    residuals = np.abs(points[:, 2] - planes_at(fit_surface(points, cell, max_offset), points)[:, HEIGHT])
    return points[~(residuals > 5 * MAD_TO_SIGMA * _group_medians(residuals, patch)[patch] + 1e-3 * cell)]


def drop_all_spikes(points: np.ndarray, cell: float) -> np.ndarray:
    """Where spikes are many, look again: large ones hide small ones, and one on the rim bends its plane."""
    cleaned = drop_spikes(points, cell)
    if len(cleaned) > _CLEAN_SHARE * len(points):
        return cleaned
    return drop_spikes(drop_spikes(cleaned, 2 * cell, np.inf), cell, np.inf)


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
