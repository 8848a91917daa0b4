"""Radius graphs in compressed sparse rows, from a sorted cell list."""

from typing import NamedTuple

import numpy as np
from numba import njit


class Neighbours(NamedTuple):
    """Target ``i`` hears from ``sources[starts[i]:starts[i + 1]]``."""

    starts: np.ndarray
    sources: np.ndarray

    def edge_index(self) -> np.ndarray:
        """The same graph as PyG's (2, E) array of sources and targets."""
        targets = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        return np.stack([self.sources.astype(np.int64), targets])


def radius_neighbours(
    sources: np.ndarray,
    targets: np.ndarray,
    radius: float,
    source_batch: np.ndarray | None = None,
    target_batch: np.ndarray | None = None,
) -> Neighbours:
    """Every source within ``radius`` of each target of the same cloud (equation 5)."""
    if len(sources) == 0 or len(targets) == 0:
        return Neighbours(np.zeros(len(targets) + 1, np.int64), np.empty(0, np.int32))
    points = np.concatenate([sources, targets], dtype=np.float64)
    keys = np.zeros(len(points), np.int64)
    if source_batch is not None and target_batch is not None:
        keys[: len(sources)], keys[len(sources) :] = source_batch, target_batch
    side = int((2.0**62 / (keys.max() + 1)) ** (1 / 3))
    for coordinates in points.T:
        above = coordinates - coordinates.min()
        # Cells grow past the radius only where the keys would otherwise overflow.
        cell = max(radius * (1 + 1e-6), above.max() / (side - 4))
        keys = keys * side + (above / cell).astype(np.int64) + 1
    source_keys, target_keys = keys[: len(sources)], keys[len(sources) :]
    source_order = np.argsort(source_keys)
    target_order = source_order if np.array_equal(source_keys, target_keys) else np.argsort(target_keys)
    runs = np.empty((len(targets), 9, 2), np.int32)
    candidates = _find_runs(source_keys[source_order], target_keys, target_order, side, runs)
    # Only the pages that are written take memory.
    starts, found = np.zeros(len(targets) + 1, np.int64), np.empty(candidates + 1, np.int32)
    # The slack keeps a neighbour at exactly the radius when UTM rounding moves it.
    reach = radius * radius * (1 + 1e-7)
    _collect(points[source_order], source_order, points[len(sources) :], runs, reach, starts, found)
    return Neighbours(starts, found[: starts[-1]])


@njit(cache=True)
def _find_runs(
    source_keys: np.ndarray, target_keys: np.ndarray, target_order: np.ndarray, side: int, runs: np.ndarray
) -> int:
    """Each target's nine runs of sorted sources in the cells around it, and their total length."""
    total = 0
    for run in range(9):
        shift = ((run // 3 - 1) * side + run % 3 - 1) * side
        first = last = 0
        for target in target_order:  # In key order, so the runs only ever move forward.
            while first < len(source_keys) and source_keys[first] < target_keys[target] + shift - 1:
                first += 1
            while last < len(source_keys) and source_keys[last] <= target_keys[target] + shift + 1:
                last += 1
            runs[target, run, 0], runs[target, run, 1] = first, last
            total += last - first
    return total


@njit(cache=True)
def _collect(
    sources: np.ndarray,
    source_order: np.ndarray,
    targets: np.ndarray,
    runs: np.ndarray,
    squared_radius: float,
    starts: np.ndarray,
    found: np.ndarray,
) -> None:
    count = np.uint64(0)
    for target in range(len(targets)):
        for run in range(9):
            for j in range(np.uint64(runs[target, run, 0]), np.uint64(runs[target, run, 1])):
                x, y = sources[j, 0] - targets[target, 0], sources[j, 1] - targets[target, 1]
                z = sources[j, 2] - targets[target, 2]
                found[count] = source_order[j]
                count += np.uint64(x * x + y * y + z * z <= squared_radius)
        starts[target + 1] = count


@njit(cache=True)
def keep_nearest(graph: Neighbours, sources: np.ndarray, targets: np.ndarray, most: int) -> Neighbours:
    """Cap each neighbourhood by distance; dropping arbitrary neighbours would bias the frames."""
    starts = np.zeros_like(graph.starts)
    kept = np.empty_like(graph.sources)
    for target in range(len(targets)):
        members = graph.sources[graph.starts[target] : graph.starts[target + 1]]
        if len(members) > most:
            distances = np.zeros(len(members))
            for j, member in enumerate(members):
                for axis in range(3):
                    distances[j] += (sources[member, axis] - targets[target, axis]) ** 2
            members = members[np.argsort(distances)[:most]]
        starts[target + 1] = starts[target] + len(members)
        kept[starts[target] : starts[target + 1]] = members
    return Neighbours(starts, kept[: starts[-1]])


def group_edges(sources: np.ndarray, targets: np.ndarray, target_count: int, own_loops: bool) -> Neighbours:
    """Counting-sort edges by target. With ``own_loops`` each point hears itself exactly once."""
    starts, grouped = np.zeros(target_count + 2, np.int64), np.empty(len(sources) + target_count, np.int32)
    _sort_edges(sources, targets, own_loops, starts, grouped)
    return Neighbours(starts[:-1], grouped[: starts[-1]])


@njit(cache=True)
def _sort_edges(
    sources: np.ndarray, targets: np.ndarray, own_loops: bool, starts: np.ndarray, grouped: np.ndarray
) -> None:
    for edge in range(len(sources)):
        starts[targets[edge] + 2] += not (own_loops and sources[edge] == targets[edge])
    # ``starts[i + 1]`` is target i's next free place, and so ends as the start of target i + 1.
    for target in range(len(starts) - 2):
        starts[target + 2] += starts[target + 1] + own_loops
        if own_loops:
            grouped[starts[target + 1]] = target
            starts[target + 1] += 1
    for edge in range(len(sources)):
        if not (own_loops and sources[edge] == targets[edge]):
            grouped[starts[targets[edge] + 1]] = sources[edge]
            starts[targets[edge] + 1] += 1
