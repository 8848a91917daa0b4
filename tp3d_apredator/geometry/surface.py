"""The seabed as a grid of locally fitted planes, free of the sonar's sampling pattern."""

from typing import NamedTuple

import numpy as np
from numba import njit

HEIGHT, SLOPE_X, SLOPE_Y, LEVERAGE = range(4)
FIT_RADIUS = 1.6  # In cells: reaches the diagonal nodes, so that neighbouring planes blend.
MAX_OFFSET = 1.2  # A node further than this many deviations from its soundings is extrapolated.


class Surface(NamedTuple):
    """Node (i, j) lies at ``corner + cell * (i, j)``.

    ``planes[i, j]`` holds its height, its two slopes and its leverage: the variance of the height, as a
    share of one sounding's. All four are NaN off the survey.
    """

    planes: np.ndarray
    corner: np.ndarray
    cell: float

    @property
    def covered(self) -> np.ndarray:
        return ~np.isnan(self.planes[..., HEIGHT])

    def nodes(self) -> np.ndarray:
        """The covered nodes as (N, 3) points, in the order of ``planes[covered]``."""
        covered = self.covered
        return np.column_stack([np.argwhere(covered) * self.cell + self.corner, self.planes[covered, HEIGHT]])


def fit_surface(points: np.ndarray, cell: float, max_offset: float = MAX_OFFSET) -> Surface:
    """Fit a weighted plane to the soundings within ``FIT_RADIUS`` cells of each node."""
    # Nodes sit at the middles of the voxels of this size, so that each coarser voxel holds four.
    corner = (np.floor(np.array([points[:, 0].min(), points[:, 1].min()]) / cell) - 0.5) * cell
    rows, columns = (int((points[:, axis].max() - corner[axis]) / cell) + 2 for axis in range(2))
    return Surface(_fit_planes(points, corner, cell, rows, columns, FIT_RADIUS, max_offset), corner, cell)


def smooth(surface: Surface, radius: float) -> Surface:
    """The same nodes, with planes fitted over ``radius`` cells."""
    rows, columns = surface.planes.shape[:2]
    planes = _fit_planes(surface.nodes(), surface.corner, surface.cell, rows, columns, radius, np.inf)
    return surface._replace(planes=planes)


@njit(cache=True, fastmath=True)
def _weighted_moments(
    points: np.ndarray, corner: np.ndarray, cell: float, rows: int, columns: int, radius: float
) -> np.ndarray:
    moments = np.zeros((rows, columns, 10))
    for point in range(len(points)):
        x, y = (points[point, 0] - corner[0]) / cell, (points[point, 1] - corner[1]) / cell
        z = points[point, 2]
        for i in range(max(int(np.ceil(x - radius)), 0), min(int(x + radius) + 1, rows)):
            for j in range(max(int(np.ceil(y - radius)), 0), min(int(y + radius) + 1, columns)):
                u, v = x - i, y - j
                weight = max(1 - (u * u + v * v) / (radius * radius), 0.0) ** 2
                terms = (1.0, u, v, z, u * u, u * v, v * v, u * z, v * z, weight)
                for term in range(10):
                    moments[i, j, term] += weight * terms[term]
    return moments


@njit(cache=True)
def _fit_planes(
    points: np.ndarray, corner: np.ndarray, cell: float, rows: int, columns: int, radius: float, offset: float
) -> np.ndarray:
    moments = _weighted_moments(points, corner, cell, rows, columns, radius)
    planes = np.full((rows, columns, 4), np.nan)
    for i in range(rows):
        for j in range(columns):
            m = moments[i, j]
            if m[0] < 0.3:
                continue
            u, v, z = m[1] / m[0], m[2] / m[0], m[3] / m[0]
            # The small ridge keeps a single ping row solvable.
            uu, uv, vv = m[4] / m[0] - u * u + 1e-3, m[5] / m[0] - u * v, m[6] / m[0] - v * v + 1e-3
            uz, vz = m[7] / m[0] - u * z, m[8] / m[0] - v * z
            determinant = uu * vv - uv * uv
            squared_offset = (vv * u * u - 2 * uv * u * v + uu * v * v) / determinant
            if squared_offset > offset * offset or determinant < 0.01 * (uu + vv) / offset:
                continue
            rise_x, rise_y = (vv * uz - uv * vz) / determinant, (uu * vz - uv * uz) / determinant
            planes[i, j, HEIGHT] = z - rise_x * u - rise_y * v
            planes[i, j, SLOPE_X], planes[i, j, SLOPE_Y] = rise_x / cell, rise_y / cell
            planes[i, j, LEVERAGE] = m[9] / m[0] ** 2 * (1 + squared_offset)
    return planes


@njit(cache=True, inline="always")
def plane_at(surface: Surface, x: float, y: float) -> tuple[float, float, float, float]:
    """Height, slopes and leverage between nodes; NaN where less than half the weight is on the survey."""
    planes, cell = surface.planes, surface.cell
    u, v = (x - surface.corner[0]) / cell, (y - surface.corner[1]) / cell
    total = height = slope_x = slope_y = leverage = 0.0
    if 0 <= u < planes.shape[0] - 1 and 0 <= v < planes.shape[1] - 1:
        for node in range(4):
            i, j = int(u) + node // 2, int(v) + node % 2
            if not np.isnan(planes[i, j, HEIGHT]):
                weight = (1 - abs(u - i)) * (1 - abs(v - j))
                total += weight
                slope_x += weight * planes[i, j, SLOPE_X]
                slope_y += weight * planes[i, j, SLOPE_Y]
                leverage += weight * planes[i, j, LEVERAGE]
                rise = cell * (planes[i, j, SLOPE_X] * (u - i) + planes[i, j, SLOPE_Y] * (v - j))
                height += weight * (planes[i, j, HEIGHT] + rise)
    if total < 0.5:
        return np.nan, np.nan, np.nan, np.nan
    slope_x, slope_y = slope_x / total, slope_y / total
    # Giving back half of each plane's rise makes the blend exact on a quadratic seabed.
    for node in range(4):
        i, j = int(u) + node // 2, int(v) + node % 2
        if not np.isnan(planes[i, j, HEIGHT]):
            bend = (planes[i, j, SLOPE_X] - slope_x) * (u - i) + (planes[i, j, SLOPE_Y] - slope_y) * (v - j)
            height -= 0.5 * cell * bend * (1 - abs(u - i)) * (1 - abs(v - j))
    return height / total, slope_x, slope_y, leverage / total


@njit(cache=True)
def planes_at(surface: Surface, points: np.ndarray) -> np.ndarray:
    """``plane_at`` under each point, as an (N, 4) array."""
    planes = np.empty((len(points), 4))
    for i in range(len(points)):
        planes[i, 0], planes[i, 1], planes[i, 2], planes[i, 3] = plane_at(surface, points[i, 0], points[i, 1])
    return planes
