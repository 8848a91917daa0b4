"""Taking out the ripples that uncorrected roll and heave draw across a swath, which pass for relief."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tp3d_apredator.geometry.surface import HEIGHT, Surface, planes_at

_HALF_TRUSTED = 8  # A ping with this many soundings in the overlap gets half of its correction.


def without_ripples(points: np.ndarray, pings: np.ndarray, other: Surface, longest: float) -> np.ndarray:
    """Each ping, raised and tilted to fit the other pass, but only by what changes within ``longest``.

    Slower changes stay, since a shift on a smooth seabed looks the same.
    """
    gaps = points[:, 2] - planes_at(other, points)[:, HEIGHT]
    shared = ~np.isnan(gaps)
    if shared.sum() < 10 * _HALF_TRUSTED:
        return points
    places, ping = points[shared, :2], (pings[shared] - pings[shared].min()).astype(int)
    gaps = gaps[shared] - np.median(gaps[shared])
    gaps = gaps.clip(*np.median(np.abs(gaps)) * np.array([-4, 4]))  # Walls and trees are no ripples.
    counts = np.bincount(ping)
    arms = places - np.column_stack([np.bincount(ping, axis) / counts.clip(1) for axis in places.T])[ping]
    forward, sideways = np.linalg.eigh(arms.T @ arms)[1].T
    across, reach = arms @ sideways, len(counts) * longest / max(np.ptp(places @ forward), longest)
    levelled = points.copy()
    for shape in (np.ones(len(ping)), across / (across.std() or 1.0)):
        sums, weights = moments = np.array([np.bincount(ping, shape * gaps), np.bincount(ping, shape**2)])
        slow_sums, slow_weights = gaussian_filter1d(moments, reach, mode="constant")
        quick = (sums - weights * slow_sums / (slow_weights + 1e-9)) / (weights + _HALF_TRUSTED)
        levelled[shared, 2] -= shape * quick[ping]
    return levelled
