"""The non-zero influences h of equation 9, as a sparse matrix. About four in five are zero."""

import warnings
from typing import Literal

import numpy as np
import torch
from numba import njit
from torch import Tensor

from tp3d_apredator.geometry.neighbours import Neighbours

Normalization = Literal["count", "influence", "none"]
INFLUENCE_FLOOR = 0.1  # Lets a kernel point fade out as its last neighbour leaves.
_MAX_ENTRIES = 2**31 - 1


def influence_matrix(
    sources: np.ndarray,
    targets: np.ndarray,
    graph: Neighbours,
    kernel: np.ndarray,
    frames: np.ndarray | None,
    sigma: float,
    normalization: Normalization,
) -> Tensor:
    """A CSR matrix whose row ``target * len(kernel) + m`` weighs the sources for kernel point m."""
    if frames is None:
        frames = np.empty((0, 3, 3), np.float32)
    starts = np.zeros(len(targets) * len(kernel) + 1, np.int32)
    columns, values = np.empty(0, np.int32), np.empty(0, np.float32)
    capacity = min(4, len(kernel)) * len(graph.sources) + 1
    done = 0
    while done < len(targets):
        if len(columns) == _MAX_ENTRIES:
            raise ValueError("the graph has over 2**31 influences: split the cloud or shrink the radius")
        filled = starts[done * len(kernel)]
        columns, values = (_grown(old[:filled], min(capacity, _MAX_ENTRIES)) for old in (columns, values))
        done = _list_influences(
            sources, targets, graph, kernel, frames, sigma,
            normalization == "count", normalization == "influence", done, starts, columns, values,
        )  # fmt: skip
        capacity *= 2
    parts = [torch.from_numpy(part) for part in (starts, columns[: starts[-1]], values[: starts[-1]])]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        return torch.sparse_csr_tensor(
            parts[0], parts[1], parts[2], (len(starts) - 1, len(sources)), check_invariants=False
        )


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    grown = np.empty(size, array.dtype)
    grown[: len(array)] = array
    return grown


@njit(cache=True, fastmath=True, error_model="numpy")
def _list_influences(
    sources: np.ndarray,
    targets: np.ndarray,
    graph: Neighbours,
    kernel: np.ndarray,
    frames: np.ndarray,
    sigma: float,
    by_count: bool,
    by_influence: bool,
    first_target: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> int:
    """Fill rows until the arrays are full, and return the first target left. Lengths are in sigmas."""
    size = len(kernel)
    widest = np.diff(graph.starts).max()
    base = np.ascontiguousarray(kernel.T) / np.float32(sigma)
    placed = base.copy()
    xs, ys, zs = np.empty(widest, np.float32), np.empty(widest, np.float32), np.empty(widest, np.float32)
    members = np.empty(widest, np.int32)
    # Unsigned indices spare Numba's test for negative ones.
    filled = np.uint64(starts[first_target * size])
    for target in range(first_target, len(targets)):
        first = graph.starts[target]
        count = graph.starts[target + 1] - first
        if filled + count * size >= len(values):
            return target
        for j in range(count):
            members[j] = source = graph.sources[first + j]
            xs[j] = (sources[source, 0] - targets[target, 0]) / sigma
            ys[j] = (sources[source, 1] - targets[target, 1]) / sigma
            zs[j] = (sources[source, 2] - targets[target, 2]) / sigma
        if len(frames):
            for axis in range(3):
                a, b, c = frames[target, axis, 0], frames[target, axis, 1], frames[target, axis, 2]
                for m in range(size):
                    placed[axis, m] = a * base[0, m] + b * base[1, m] + c * base[2, m]
        target_start = filled
        for m in range(size):
            x, y, z = placed[0, m], placed[1, m], placed[2, m]
            for j in range(count):
                squared = (xs[j] - x) * (xs[j] - x) + (ys[j] - y) * (ys[j] - y) + (zs[j] - z) * (zs[j] - z)
                columns[filled], values[filled] = members[j], squared
                filled += np.uint64(squared < np.float32(1))
            starts[target * size + m + 1] = filled
        share = np.float32(1 / max(count, 1) if by_count else 1)
        for entry in range(target_start, filled):
            values[entry] = (np.float32(1) - np.sqrt(values[entry])) * share
        if by_influence:
            for row in range(target * size, (target + 1) * size):
                total = np.float32(INFLUENCE_FLOOR)
                for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                    total += values[entry]
                for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                    values[entry] /= total
    return len(targets)
