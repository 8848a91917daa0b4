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
    batch = np.zeros(len(points), np.int64)
    if source_batch is not None and target_batch is not None:
        batch[: len(sources)], batch[len(sources) :] = source_batch, target_batch
    keys, side = _cell_keys(points, batch, radius)
    source_keys, target_keys = keys[: len(sources)], keys[len(sources) :]
    source_order = np.argsort(source_keys)
    target_order = source_order if np.array_equal(source_keys, target_keys) else np.argsort(target_keys)
    return Neighbours(
        *_search(
            points[source_order],
            source_keys[source_order],
            source_order,
            points[len(sources) :],
            target_keys,
            target_order,
            side,
            # The slack keeps a neighbour at exactly the radius when UTM rounding moves it.
            radius * radius * (1 + 1e-7),
        )
    )


@njit(cache=True)
def _cell_keys(points: np.ndarray, batch: np.ndarray, radius: float) -> tuple[np.ndarray, int]:
    side = int((2.0**62 / (batch.max() + 1)) ** (1 / 3))
    keys = batch.copy()
    for axis in range(3):
        low = points[:, axis].min()
        # Cells grow past the radius only where the keys would otherwise overflow.
        cell = max(radius * (1 + 1e-6), (points[:, axis].max() - low) / (side - 4))
        for i in range(len(points)):
            keys[i] = keys[i] * side + int((points[i, axis] - low) / cell) + 1
    return keys, side


@njit(cache=True)
def _search(
    sources: np.ndarray,
    source_keys: np.ndarray,
    source_order: np.ndarray,
    targets: np.ndarray,
    target_keys: np.ndarray,
    target_order: np.ndarray,
    side: int,
    squared_radius: float,
) -> tuple[np.ndarray, np.ndarray]:
    # Targets come in key order, so the nine runs of candidate cells only ever move forward.
    runs = np.zeros((len(targets), 9, 2), np.int32)
    for run in range(9):
        shift = ((run // 3 - 1) * side + run % 3 - 1) * side
        first = last = 0
        for target in target_order:
            while first < len(sources) and source_keys[first] < target_keys[target] + shift - 1:
                first += 1
            while last < len(sources) and source_keys[last] <= target_keys[target] + shift + 1:
                last += 1
            runs[target, run, 0], runs[target, run, 1] = first, last
    starts = np.zeros(len(targets) + 1, np.int64)
    found = np.empty(16 * len(targets) + len(sources), np.int32)
    count = 0
    for target in range(len(targets)):
        if count + len(sources) > len(found):
            found = np.concatenate((found, np.empty_like(found)))
        count = _collect(sources, source_order, targets[target], runs[target], squared_radius, found, count)
        starts[target + 1] = count
    return starts, found[:count]


@njit(cache=True, inline="always")
def _collect(
    sources: np.ndarray,
    source_order: np.ndarray,
    centre: np.ndarray,
    runs: np.ndarray,
    squared_radius: float,
    found: np.ndarray,
    count: int,
) -> int:
    x, y, z = centre[0], centre[1], centre[2]
    for run in range(9):
        for j in range(runs[run, 0], runs[run, 1]):
            found[count] = source_order[j]
            count += (sources[j, 0] - x) ** 2 + (sources[j, 1] - y) ** 2 + (
                sources[j, 2] - z
            ) ** 2 <= squared_radius
    return count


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


@njit(cache=True)
def group_edges(sources: np.ndarray, targets: np.ndarray, target_count: int, own_loops: bool) -> Neighbours:
    """Counting-sort edges by target. With ``own_loops`` each point hears itself exactly once."""
    starts = np.zeros(target_count + 1, np.int64)
    starts[1:] = own_loops
    for edge in range(len(sources)):
        starts[targets[edge] + 1] += not (own_loops and sources[edge] == targets[edge])
    starts = np.cumsum(starts)
    grouped = np.empty(starts[-1], np.int32)
    free = starts[:-1].copy()
    if own_loops:
        for target in range(target_count):
            grouped[free[target]] = target
            free[target] += 1
    for edge in range(len(sources)):
        if not (own_loops and sources[edge] == targets[edge]):
            grouped[free[targets[edge]]] = sources[edge]
            free[targets[edge]] += 1
    return Neighbours(starts, grouped)
