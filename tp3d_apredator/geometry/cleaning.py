"""Removing spikes and strays, which raw soundings always have."""

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.scale import sample_rows
from tp3d_apredator.geometry.surface import MAX_OFFSET, fit_surface, rises_above
from tp3d_apredator.geometry.voxels import voxel_means

MAD_TO_SIGMA = 1.4826
_CLEAN_SHARE = 0.99
_BULK_SAMPLE = 2048
_MAX_STEEPNESS = 5.0  # No survey is this many times as deep as it is wide.
_MAX_DEGREES = 2.0  # A narrower cloud near the origin may be in longitude and latitude.
_NINES = 99, 99.9, 99.99, 999, 999.9, 999.99, 999.999, 9999, 9999.9, 9999.99, 9999.999, 99999, 32767, 32768
_MARKERS = np.array([0, *_NINES], np.float32)  # With either sign. A file may have held them as float32.


def bulk(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the spans of the middle 80 % of the soundings."""
    ordered = np.sort(sample_rows(points, _BULK_SAMPLE), axis=0)
    low, high = ordered[len(ordered) // 10], ordered[-1 - len(ordered) // 10]
    return (low + high) / 2, high - low


def drop_strays(points: np.ndarray) -> np.ndarray:
    placed = are_placed(points)
    return points if placed.all() else points[placed]


def are_placed(points: np.ndarray) -> np.ndarray:
    """False for rows with NaN or a no-data marker, and for those far from the rest."""
    lost = np.isnan(points[:, 0]) | np.isnan(points[:, 1]) | np.isnan(points[:, 2])
    lost |= _are_markers(points, lost)
    centre, spans = bulk(points[sample_rows(np.flatnonzero(~lost), _BULK_SAMPLE)] if lost.any() else points)
    reach = 4 * spans.max()
    near = (points >= centre - reach) & (points <= centre + reach)
    return near[:, 0] & near[:, 1] & near[:, 2] & ~lost


def _are_markers(points: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """Repeated rows of zeros, and a z such as 0 or -9999 unless the seabed itself comes close to it."""
    z = points[:, 2].astype(np.float32)
    suspects = np.isin(np.abs(z), _MARKERS) & ~lost
    marked = np.zeros(len(points), bool)
    if not suspects.any() or not len(others := sample_rows(z[~suspects & ~lost], _BULK_SAMPLE)):
        return marked
    if len(zeros := np.flatnonzero(suspects)[~points[suspects].any(axis=1)]) > 1:
        marked[zeros] = True
    if len(steps := np.diff(np.unique(others))):
        near = max(2 * np.median(steps), 0.02 * np.ptp(np.quantile(others, (0.1, 0.9))))
        for marker in np.unique(z[suspects]):
            is_floor = marker == 0 and np.mean(z == 0) > 0.5  # As in a model of a tank.
            if not is_floor and np.quantile(np.abs(others - marker), 0.002) > near:
                marked |= z == marker
    return marked


def check_projected(points: np.ndarray, name: str) -> None:
    centre, spans = bulk(points)
    width = spans[:2].max()
    could_be_degrees = width < _MAX_DEGREES and np.abs(centre[:2]).max() <= 360
    if 0 < _MAX_STEEPNESS * width < max(spans[2], could_be_degrees * abs(centre[2])):
        raise InputError(
            f"{name} is far deeper than wide; if x and y are longitude and latitude in degrees, "
            "project them to metres"
        )


def drop_spikes(points: np.ndarray, cell: float, max_offset: float = MAX_OFFSET) -> np.ndarray:
    """Drop soundings that stand off the seabed by five times the scatter around them."""
    _, patch = voxel_means(points, 3 * cell, columns=True)
    residuals = np.abs(rises_above(fit_surface(points, cell, max_offset), points))
    spikes = residuals > 5 * MAD_TO_SIGMA * group_medians(residuals, patch) + 1e-3 * cell
    return points.compress(~spikes, axis=0)


def drop_all_spikes(points: np.ndarray, cell: float) -> np.ndarray:
    """Where spikes are many, look again: large ones hide small ones, and one on the rim bends its plane."""
    cleaned = drop_spikes(points, cell)
    if len(cleaned) > _CLEAN_SHARE * len(points):
        return cleaned
    return drop_spikes(drop_spikes(cleaned, 2 * cell, np.inf), cell, np.inf)


def group_medians(sizes: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Each row's group's median of ``sizes``, which are not negative. NaN is left out, and none give inf."""
    known = ~np.isnan(sizes)
    span = 1.001 * sizes.max(initial=1e-30, where=known)
    ordered = np.append(np.sort(group[known] * span + sizes[known]), np.inf)  # By group, then by size.
    counts = np.bincount(group[known], minlength=group.max(initial=0) + 1)
    ends = np.cumsum(counts)
    middles = (ordered[ends - (counts + 1) // 2] + ordered[ends - 1 - counts // 2]) / 2
    return np.where(counts, middles - span * np.arange(len(counts)), np.inf)[group]
