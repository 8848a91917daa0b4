"""The CPU's fast path for ``influence.py``. It lists only non-zero influences: about one in five."""

import numpy as np
from numba import njit

from tp3d_apredator.geometry.neighbours import Neighbours
from tp3d_apredator.nn.influence import INFLUENCE_FLOOR, Normalization

_MAX_ENTRIES = 2**31 - 1


def offset_moments(sources: np.ndarray, targets: np.ndarray, graph: Neighbours, radius: float) -> np.ndarray:
    """(19, targets) means of x, y, z, xx, xy, ... zzz over each target's offsets, in radii."""
    moments = np.empty((19, len(targets)))
    _fill_moments(sources, targets, graph.starts, graph.sources, 1 / radius, moments)
    return moments


def list_influences(
    sources: np.ndarray,
    targets: np.ndarray,
    graph: Neighbours,
    kernels: np.ndarray,
    sigma: float,
    normalization: Normalization,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CSR arrays, with a row for each target's kernel points. ``kernels`` is (targets or 1, 3, kernel)."""
    size = kernels.shape[2]
    starts = np.zeros(len(targets) * size + 1, np.int32)
    columns, values = np.empty(0, np.int32), np.empty(0, np.float32)
    scratch = np.empty((4, np.diff(graph.starts).max(initial=0) + 8), np.float32)
    capacity, done = min(4, size) * len(graph.sources) + 1, 0
    while done < len(targets):
        if len(columns) == _MAX_ENTRIES:
            raise ValueError("the graph has over 2**31 influences: split the cloud or shrink the radius")
        filled = starts[done * size]
        columns, values = (_grown(old[:filled], min(capacity, _MAX_ENTRIES)) for old in (columns, values))
        done = _fill_rows(
            sources, targets, graph.starts, graph.sources, kernels, 1 / sigma,
            normalization == "count", normalization == "influence", done, scratch, starts, columns, values,
        )  # fmt: skip
        capacity *= 2
    return starts, columns[: starts[-1]], values[: starts[-1]]


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    grown = np.empty(size, array.dtype)
    grown[: len(array)] = array
    return grown


# These loops allocate nothing and call no NumPy function, either of which multiplies Numba's compile time.
# Unsigned indices spare its test for negative ones.
@njit(cache=True, error_model="numpy")
def _fill_moments(
    sources: np.ndarray,
    targets: np.ndarray,
    edge_starts: np.ndarray,
    members: np.ndarray,
    scale: float,
    moments: np.ndarray,
) -> None:
    for target in range(len(targets)):
        mx = my = mz = xx = xy = xz = yy = yz = zz = 0.0
        xxx = xxy = xxz = xyy = xyz = xzz = yyy = yyz = yzz = zzz = 0.0
        for edge in range(np.uint64(edge_starts[target]), np.uint64(edge_starts[target + 1])):
            source = np.uint32(members[edge])
            x = (sources[source, 0] - targets[target, 0]) * scale
            y = (sources[source, 1] - targets[target, 1]) * scale
            z = (sources[source, 2] - targets[target, 2]) * scale
            a, b, c, d = x * x, y * y, z * z, x * y
            mx, my, mz = mx + x, my + y, mz + z
            xx, xy, xz, yy, yz, zz = xx + a, xy + d, xz + x * z, yy + b, yz + y * z, zz + c
            xxx, xxy, xxz, xyy, xyz = xxx + a * x, xxy + a * y, xxz + a * z, xyy + b * x, xyz + d * z
            xzz, yyy, yyz, yzz, zzz = xzz + c * x, yyy + b * y, yyz + b * z, yzz + c * y, zzz + c * z
        sums = mx, my, mz, xx, xy, xz, yy, yz, zz, xxx, xxy, xxz, xyy, xyz, xzz, yyy, yyz, yzz, zzz
        count = edge_starts[target + 1] - edge_starts[target]
        share = 1 / count if count else 0.0
        for term in range(19):
            moments[term, target] = sums[term] * share


@njit(cache=True, fastmath=True, error_model="numpy")
def _fill_rows(
    sources: np.ndarray,
    targets: np.ndarray,
    edge_starts: np.ndarray,
    members: np.ndarray,
    kernels: np.ndarray,
    scale: float,
    by_count: bool,
    by_influence: bool,
    first_target: int,
    scratch: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> int:
    """Fill rows until the arrays are full, and return the first target left. Lengths are in sigmas."""
    size, one = kernels.shape[2], np.float32(1)
    filled = np.uint64(starts[first_target * size])
    for target in range(first_target, len(targets)):
        first, count = (
            np.uint64(edge_starts[target]),
            np.uint64(edge_starts[target + 1] - edge_starts[target]),
        )
        if filled + count * size >= len(values):
            return target
        for j in range(count):
            for axis in range(3):
                scratch[axis, j] = (
                    sources[np.uint32(members[first + j]), axis] - targets[target, axis]
                ) * scale
        target_start, own = filled, target % len(kernels)
        for m in range(size):
            x, y, z = kernels[own, 0, m], kernels[own, 1, m], kernels[own, 2, m]
            for j in range(count):
                dx, dy, dz = scratch[0, j] - x, scratch[1, j] - y, scratch[2, j] - z
                squared = dx * dx + dy * dy + dz * dz
                columns[filled], values[filled] = members[first + j], squared
                filled += np.uint64(squared < one)
            starts[target * size + m + 1] = filled
        share = one / np.float32(count) if by_count else one
        for entry in range(target_start, filled):
            values[entry] = (one - np.sqrt(values[entry])) * share
        if by_influence:
            for row in range(target * size, (target + 1) * size):
                total = np.float32(INFLUENCE_FLOOR)
                for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                    total += values[entry]
                for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                    values[entry] /= total
    return len(targets)
