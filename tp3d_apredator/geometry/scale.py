"""The one length that all others derive from: the grid cell that suits a pair of clouds."""

import numpy as np

from tp3d_apredator.geometry.surface import HEIGHT, fit_surface, planes_at
from tp3d_apredator.geometry.voxels import voxel_means

TYPICAL_CELLS = 1900  # In a cloud, as in a Dotson-east submap at 3.3 m.
FEWEST_CELLS, MOST_CELLS = 1200, 60_000  # For the smaller and the larger of two unequal clouds.
MOST_BOX_CELLS = 2_000_000  # In a bounding box, which a diagonal or broken line leaves mostly empty.
SOUNDINGS_PER_CELL = 2.2  # Fewer leave the planes too noisy.
_MIN_COVERED, _MIN_NODES = 0.7, 60  # Share of the soundings that must lie on a surface, and its least size.
_SAMPLE = 200_000
_THINNEST = 1e-4  # Of the width over the length. A thinner cloud is a line.


def choose_cells(clouds: list[np.ndarray]) -> list[float]:
    """The cell to try first, then a finer one if the soundings fill it. Empty if they make no surface."""
    samples = [sample_rows(cloud, _SAMPLE) for cloud in clouds]
    areas = [footprint(sample) for sample in samples]
    finest = np.sqrt(
        max(
            max(area / MOST_CELLS, SOUNDINGS_PER_CELL * area / len(sample), _box(cloud) / MOST_BOX_CELLS)
            for area, sample, cloud in zip(areas, samples, clouds, strict=True)
        )
    )
    usual = np.sqrt(min(np.sqrt(areas[0] * areas[1]) / TYPICAL_CELLS, min(areas) / FEWEST_CELLS))
    # Pings far apart need a cell that bridges them, however close the beams are.
    for first in max(usual, finest) * 1.25 ** np.arange(8):
        if all(_makes_a_surface(sample, first) for sample in samples):
            second = max(first / 2.5, finest)
            dense = second < first / 1.5 and all(_makes_a_surface(sample, second) for sample in samples)
            return [first, second] if dense else [first]
    return []


def sample_rows(rows: np.ndarray, most: int) -> np.ndarray:
    """At most this many rows; the same ones every time."""
    if len(rows) <= most:
        return rows
    return rows.take(np.random.default_rng(0).choice(len(rows), most, replace=False, shuffle=False), axis=0)


def covers_an_area(points: np.ndarray) -> bool:
    if len(points) < 3:
        return False
    width, length = _spreads(sample_rows(points, 2000))
    return bool(width > _THINNEST * length)


def _spreads(points: np.ndarray) -> np.ndarray:
    """The deviations across and along the cloud, seen from above."""
    return np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(points[:, :2].T))))


def _box(points: np.ndarray) -> float:
    return float(np.ptp(points[:, 0]) * np.ptp(points[:, 1]))


def _makes_a_surface(points: np.ndarray, cell: float) -> bool:
    surface = fit_surface(points, cell)
    on_surface = ~np.isnan(planes_at(surface, points[::7])[:, HEIGHT])
    return bool(on_surface.mean() > _MIN_COVERED and surface.covered.sum() >= _MIN_NODES)


def footprint(points: np.ndarray) -> float:
    """The area surveyed, counted in cells that are large enough to bridge the gaps between soundings."""
    cells = min(len(points) / 6, TYPICAL_CELLS / 2)
    spreads = _spreads(points)
    area = 12 * spreads[1] * max(spreads[0], spreads[1] / cells)  # Exact for a rectangle.
    for _ in range(3):
        cell = np.sqrt(area / cells)
        area = len(voxel_means(points, cell, columns=True)[0]) * cell**2
    return float(area)
