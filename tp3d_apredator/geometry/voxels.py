"""Voxel averaging in one pass over a hash table."""

import numpy as np
from numba import njit


def voxel_means(points: np.ndarray, size: float, columns: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each occupied voxel, and each point's voxel. ``columns`` makes voxels infinitely tall."""
    points = np.ascontiguousarray(points, np.float64)
    table = np.full(2 << len(points).bit_length(), -1, np.int32)
    # Only the pages that are written take memory.
    cells, sums = np.empty((len(points), 3), np.int64), np.empty((len(points), 4))
    voxels = np.empty(len(points), np.int64)
    count = _add_up(points, 1 / float(size), 0.0 if columns else 1 / float(size), table, cells, sums, voxels)
    return sums[:count, :3] / sums[:count, 3:], voxels


@njit(cache=True)
def _add_up(
    points: np.ndarray,
    per_width: float,
    per_height: float,
    table: np.ndarray,
    cells: np.ndarray,
    sums: np.ndarray,
    voxel_of_point: np.ndarray,
) -> int:
    count, mask = 0, len(table) - 1
    for i in range(len(points)):
        x = int(np.floor(points[i, 0] * per_width))
        y = int(np.floor(points[i, 1] * per_width))
        z = int(np.floor(points[i, 2] * per_height))
        slot = (x * 73856093 + y * 19349663 + z * 83492791) & mask
        voxel = table[slot]
        while voxel >= 0 and (cells[voxel, 0] != x or cells[voxel, 1] != y or cells[voxel, 2] != z):
            slot = (slot + 1) & mask
            voxel = table[slot]
        if voxel < 0:
            table[slot] = voxel = count
            cells[voxel, 0], cells[voxel, 1], cells[voxel, 2] = x, y, z
            sums[voxel, 0] = sums[voxel, 1] = sums[voxel, 2] = sums[voxel, 3] = 0.0
            count += 1
        for axis in range(3):
            sums[voxel, axis] += points[i, axis]
        sums[voxel, 3] += 1
        voxel_of_point[i] = voxel
    return count
