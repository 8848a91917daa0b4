"""Airborne lidar: its classes and returns, and the strips and looks that one file may hold."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tp3d_apredator.errors import import_extra
from tp3d_apredator.geometry.scale import footprint, sample_rows
from tp3d_apredator.geometry.voxels import voxel_means

_GROUND = 2, 8, 11, 40  # ASPRS classes: ground, its key points, roads and the bathymetric bottom.
_WATER = 9, 41, 42, 45  # Its surface and its column, which differ from pass to pass.
_LEAST_GROUND = 0.005  # A file with a smaller share of ground has not been classified.
_PAUSE, _SHORTEST_PAUSE = 20.0, 10.0  # Between strips: times the usual longest interval, and seconds.
_SWEEP_ROWS = 2048
_LOOK_POINTS = 30  # In a cell whose points are divided between the two looks.


class Labels(NamedTuple):
    """An entry a row."""

    is_bed: np.ndarray
    is_cover: np.ndarray | None = None
    sources: np.ndarray | None = None
    is_lidar: bool = False


def read_labels(path: Path) -> Labels:
    """Of a LAS file. Without classes, the last returns stand for the ground."""
    laspy = import_extra("laspy", "points")
    needed = laspy.DecompressionSelection.base().decompress_classification().decompress_point_source_id()
    fields = "classification", "return_number", "number_of_returns", "point_source_id"
    with laspy.open(path, decompression_selection=needed) as reader:
        chunks = [[np.array(chunk[name]) for name in fields] for chunk in reader.chunk_iterator(1_000_000)]
    classes, returns, counts, sources = map(np.concatenate, zip(*chunks, strict=True))
    is_ground, is_dry, is_lidar = np.isin(classes, _GROUND), ~np.isin(classes, _WATER), bool(counts.max() > 1)
    is_cover = is_dry & (returns <= max(returns.min(), 1))
    if is_ground.mean() < _LEAST_GROUND:
        return Labels(is_dry & (returns >= counts), is_cover if is_lidar else None, sources, is_lidar)
    has_cover = (is_cover & ~is_ground).sum() > 0.05 * is_cover.sum()
    return Labels(is_ground, is_cover if has_cover else None, sources, is_lidar)


def split_strips(
    placed: np.ndarray, times: np.ndarray | None, sources: np.ndarray | None
) -> list[np.ndarray]:
    """The rows of each strip, in the order flown. A strip ends with its point source, or with a pause."""
    rows = np.flatnonzero(placed).astype(np.int32)
    ends = np.zeros(len(rows) - 1, bool)
    if times is not None and np.isfinite(times[rows]).all() and np.ptp(times[rows]) > 0:
        order = np.argsort(times[rows], kind="stable")
        intervals = np.diff(times[rows][order])
        usual = np.median(np.maximum.reduceat(intervals, np.arange(0, len(intervals), _SWEEP_ROWS)))
        ends = intervals > max(_PAUSE * usual, _SHORTEST_PAUSE) if usual else ends
        if not 0.99 < np.ptp(times[rows]) / 86_400 < 1:  # A line that runs through midnight.
            rows = rows[order]
        else:
            ends[:] = False
    elif sources is not None:
        rows = rows[np.argsort(sources[rows], kind="stable")]
    if sources is not None:
        changes = np.diff(sources[rows]) != 0
        if changes.sum() < len(np.unique(sources[rows])):  # Else they take turns, as a scanner's channels do.
            ends |= changes
    return [np.sort(strip) for strip in np.split(rows, np.flatnonzero(ends) + 1)]


def split_looks(xyz: np.ndarray, along: np.ndarray) -> np.ndarray:
    """1 for the rows of a conical scanner's second look. ``along`` is how far the aircraft had come."""
    if len(xyz) < 10 * _LOOK_POINTS:
        return np.zeros(len(xyz), np.int8)
    size = np.sqrt(_LOOK_POINTS * footprint(sample_rows(xyz, 200_000)) / min(len(xyz), 200_000))
    cells = voxel_means(xyz, size, columns=True)[1]
    first, last = pd.Series(along).groupby(cells).agg(["min", "max"]).to_numpy().T
    has_two = np.median(last - first) > 3 * size
    return (has_two & (along > (first + last)[cells] / 2)).astype(np.int8)
