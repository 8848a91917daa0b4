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


def planes_at(surface: Surface, points: np.ndarray) -> np.ndarray:
    """``plane_at`` under each point, as an (N, 4) array."""
    planes = np.empty((len(points), 4))
    _fill_planes_at(*surface[:2], float(surface.cell), np.ascontiguousarray(points, float), planes)
    return planes


def rises_above(surface: Surface, points: np.ndarray) -> np.ndarray:
    """Each point's z less the surface's; NaN off the survey."""
    return points[:, 2] - planes_at(surface, points)[:, HEIGHT]


def _fit_planes(
    points: np.ndarray, corner: np.ndarray, cell: float, rows: int, columns: int, radius: float, offset: float
) -> np.ndarray:
    moments, planes = np.zeros((rows, columns, 10)), np.full((rows, columns, 4), np.nan)
    _add_moments(np.ascontiguousarray(points, float), corner, float(cell), radius, moments)
    _solve_planes(moments, float(cell), offset, planes)
    return planes


# Compiled loops allocate nothing and take one type of array, since either would multiply the compile time.
@njit(cache=True, fastmath=True, error_model="numpy")
def _add_moments(points: np.ndarray, corner: np.ndarray, cell: float, radius: float, out: np.ndarray) -> None:
    for point in range(len(points)):
        x, y = (points[point, 0] - corner[0]) / cell, (points[point, 1] - corner[1]) / cell
        z = points[point, 2]
        for i in range(max(int(x - radius + 1), 0), min(int(x + radius) + 1, out.shape[0])):
            for j in range(max(int(y - radius + 1), 0), min(int(y + radius) + 1, out.shape[1])):
                u, v, row, column = x - i, y - j, np.uint64(i), np.uint64(j)
                weight = max(1 - (u * u + v * v) / (radius * radius), 0.0)
                weight *= weight
                terms = (1.0, u, v, z, u * u, u * v, v * v, u * z, v * z, weight)
                for term in range(10):
                    out[row, column, term] += weight * terms[term]


@njit(cache=True, error_model="numpy")
def _solve_planes(moments: np.ndarray, cell: float, offset: float, planes: np.ndarray) -> None:
    for i in range(planes.shape[0]):
        for j in range(planes.shape[1]):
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
            planes[i, j, LEVERAGE] = m[9] / (m[0] * m[0]) * (1 + squared_offset)


@njit(cache=True, error_model="numpy", forceinline=True)
def plane_at(planes: np.ndarray, u: float, v: float, cell: float) -> tuple[float, float, float, float]:
    """Height, slopes and leverage between nodes; NaN where less than half the weight is on the survey."""
    total = height = slope_x = slope_y = leverage = east = north = 0.0
    if 0 <= u < planes.shape[0] - 1 and 0 <= v < planes.shape[1] - 1:
        for node in range(4):
            i, j = int(u) + (node >> 1), int(v) + (node & 1)
            if planes[i, j, HEIGHT] == planes[i, j, HEIGHT]:
                weight = (1 - abs(u - i)) * (1 - abs(v - j))
                total, east, north = total + weight, east + weight * (u - i), north + weight * (v - j)
                slope_x += weight * planes[i, j, SLOPE_X]
                slope_y += weight * planes[i, j, SLOPE_Y]
                leverage += weight * planes[i, j, LEVERAGE]
                rise = cell * (planes[i, j, SLOPE_X] * (u - i) + planes[i, j, SLOPE_Y] * (v - j))
                height += weight * (planes[i, j, HEIGHT] + rise / 2)
    if total < 0.5:
        return np.nan, np.nan, np.nan, np.nan
    slope_x, slope_y = slope_x / total, slope_y / total
    # Half of the rise is by each plane's own slope and half by their mean: exact on a quadratic seabed.
    return (
        (height + cell * (slope_x * east + slope_y * north) / 2) / total,
        slope_x,
        slope_y,
        leverage / total,
    )


@njit(cache=True, error_model="numpy")
def _fill_planes_at(
    planes: np.ndarray, corner: np.ndarray, cell: float, points: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(points)):
        u, v = (points[i, 0] - corner[0]) / cell, (points[i, 1] - corner[1]) / cell
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = plane_at(planes, u, v, cell)
