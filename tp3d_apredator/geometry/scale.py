"""The one length that all others derive from: the grid cell that suits a pair of clouds."""

import numpy as np

from tp3d_apredator.geometry.voxels import voxel_means

TYPICAL_CELLS = 2300  # In a cloud, as in a Dotson-east submap at 3 m.
FEWEST_CELLS, MOST_CELLS = 1200, 60_000  # For the smaller and the larger of two unequal clouds.
SOUNDINGS_PER_CELL = 2.2  # Fewer leave the planes too noisy.
_SAMPLE = 200_000


def choose_cells(clouds: list[np.ndarray]) -> list[float]:
    """The cell to try first, then a finer one if the soundings are dense enough to fill it."""
    areas = [_footprint(cloud) for cloud in clouds]
    finest = max(
        np.sqrt(max(areas) / MOST_CELLS),
        *(np.sqrt(SOUNDINGS_PER_CELL * area / len(cloud)) for area, cloud in zip(areas, clouds, strict=True)),
    )
    first = max(np.sqrt(min(np.sqrt(areas[0] * areas[1]) / TYPICAL_CELLS, min(areas) / FEWEST_CELLS)), finest)
    second = max(first / 2.5, finest)
    return [first, second] if second < first / 1.5 else [first]


def _footprint(points: np.ndarray) -> float:
    """The area surveyed, counted in cells that are large enough to bridge the gaps between soundings."""
    if len(points) > _SAMPLE:
        points = points[np.random.default_rng(0).integers(len(points), size=_SAMPLE)]
    cells = min(len(points) / 6, TYPICAL_CELLS / 2)
    spreads = np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(points[:, :2].T))))
    area = 12 * spreads[1] * max(spreads[0], spreads[1] / cells)  # Exact for a rectangle.
    for _ in range(3):
        cell = np.sqrt(area / cells)
        area = len(voxel_means(points, cell, columns=True)[0]) * cell**2
    return float(area)
