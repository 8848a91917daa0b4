"""The CPU's fast path for ``influence.py``. It lists only non-zero influences: about one in five."""

from typing import Any

import numpy as np
from numba import njit

from tp3d_apredator.geometry.neighbours import Neighbours
from tp3d_apredator.nn.frames import affine_frame
from tp3d_apredator.nn.influence import INFLUENCE_FLOOR, Normalization

_MAX_ENTRIES = 2**31 - 1


def affine_frames(
    sources: np.ndarray, targets: np.ndarray, graph: Neighbours, radius: float, frames: str, signs: str
) -> np.ndarray:
    """(targets, 3, 3) matrices that place the kernel."""
    out = np.empty((len(targets), 3, 3), np.float32)
    _fill_frames(sources, targets, *graph, 1 / radius, frames == "stretch", signs == "world", out)
    return out


def list_influences(
    sources: np.ndarray,
    targets: np.ndarray,
    graph: Neighbours,
    kernel: np.ndarray,
    frames: np.ndarray,
    sigma: float,
    normalization: Normalization,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CSR arrays, with a row for each target's kernel points. One frame may serve them all."""
    size, kernel = len(kernel), kernel / np.float32(sigma)
    starts = np.zeros(len(targets) * size + 1, np.int32)
    columns, values = np.empty(0, np.int32), np.empty(0, np.float32)
    scratch = tuple(np.zeros((4, np.diff(graph.starts).max(initial=0) + 8), np.float32))
    capacity, done = min(4, size) * len(graph.sources) + 1, 0
    while done < len(targets):
        if len(columns) == _MAX_ENTRIES:
            raise ValueError("the graph has over 2**31 influences: split the cloud or shrink the radius")
        filled = starts[done * size]
        columns, values = (_grown(old[:filled], min(capacity, _MAX_ENTRIES)) for old in (columns, values))
        done = _fill_rows(
            sources, targets, *graph, kernel, frames, 1 / sigma,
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
@njit(cache=True, fastmath=True, error_model="numpy")
def _fill_frames(
    sources: np.ndarray,
    targets: np.ndarray,
    edge_starts: np.ndarray,
    members: np.ndarray,
    scale: float,
    stretch: bool,
    world_signs: bool,
    out: np.ndarray,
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
        count = edge_starts[target + 1] - edge_starts[target]
        s = 1 / count if count else 0.0
        moments: Any = (
            mx * s, my * s, mz * s, xx * s, xy * s, xz * s, yy * s, yz * s, zz * s,
            xxx * s, xxy * s, xxz * s, xyy * s, xyz * s, xzz * s, yyy * s, yyz * s, yzz * s, zzz * s,
        )  # fmt: skip
        columns = affine_frame(moments, stretch, world_signs, True)
        for row in range(3):
            for column in range(3):
                out[target, row, column] = columns[column][row]


@njit(cache=True, fastmath=True, error_model="numpy")
def _fill_rows(
    sources: np.ndarray,
    targets: np.ndarray,
    edge_starts: np.ndarray,
    members: np.ndarray,
    kernel: np.ndarray,
    frames: np.ndarray,
    scale: float,
    by_count: bool,
    by_influence: bool,
    first_target: int,
    scratch: tuple[np.ndarray, ...],
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> int:
    """Fill rows until the arrays are full, and return the first target left. Lengths are in sigmas."""
    size, one = len(kernel), np.float32(1)
    xs, ys, zs, squares = scratch
    filled = np.uint64(starts[first_target * size])
    for target in range(first_target, len(targets)):
        first = np.uint64(edge_starts[target])
        count = np.uint64(edge_starts[target + 1]) - first
        if filled + count * size >= len(values):
            return target
        for j in range(count):
            source = np.uint32(members[first + j])
            xs[j] = (sources[source, 0] - targets[target, 0]) * scale
            ys[j] = (sources[source, 1] - targets[target, 1]) * scale
            zs[j] = (sources[source, 2] - targets[target, 2]) * scale
        target_start, own = filled, target if len(frames) > 1 else 0
        for m in range(size):
            a, b, c = kernel[m, 0], kernel[m, 1], kernel[m, 2]
            x = frames[own, 0, 0] * a + frames[own, 0, 1] * b + frames[own, 0, 2] * c
            y = frames[own, 1, 0] * a + frames[own, 1, 1] * b + frames[own, 1, 2] * c
            z = frames[own, 2, 0] * a + frames[own, 2, 1] * b + frames[own, 2, 2] * c
            for j in range((count + np.uint64(7)) & ~np.uint64(7)):  # Whole SIMD vectors.
                squares[j] = (xs[j] - x) * (xs[j] - x) + (ys[j] - y) * (ys[j] - y) + (zs[j] - z) * (zs[j] - z)
            for j in range(count):
                squared = squares[j]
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
