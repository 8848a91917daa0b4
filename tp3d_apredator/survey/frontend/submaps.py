"""Cutting a strip into submaps, and keeping some of its soundings back as checks."""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tp3d_apredator.geometry.cleaning import drop_all_spikes
from tp3d_apredator.geometry.scale import covers_an_area
from tp3d_apredator.geometry.voxels import voxel_means
from tp3d_apredator.io.files import save_array
from tp3d_apredator.survey.frontend.clouds import cell_for
from tp3d_apredator.survey.line import CHECKS, OUTLINE_STEP, Course, Layer, Submap

# Lengths are in swath widths.
VOXEL = 1 / 256
FEWEST_SOUNDINGS = 500
_LENGTH = 0.5  # Drift bends a longer submap, and a shorter one shares too little relief.
_USUAL_PINGS, _USUAL_SOUNDINGS = 40, 4000  # A submap is made longer to hold these.
_MOST_SPREAD = 20.0  # Soundings further than this from their submap's middle are blunders.
_CHECK_SHARE, _MOST_CHECKS = 1 / 8, 2000
_MOST_COVER = 30_000


class Rows(NamedTuple):
    """The trusted rows of one look of a strip."""

    indexes: np.ndarray  # In the file.
    pings: np.ndarray  # In the strip.
    look: int


def cut_submaps(
    xyz: np.ndarray, layers: dict[Layer, np.ndarray], rows: Rows, course: Course, width: float, stem: Path
) -> list[Submap]:
    """``layers`` says which of the file's rows belong to each."""
    indexes, pings, look = rows
    if (pings[1:] < pings[:-1]).any():
        order = np.argsort(pings, kind="stable")
        indexes, pings = indexes[order], pings[order]
    advance, submaps = float(np.median(course.advances)), []
    length = max(
        _LENGTH * width, advance * max(_USUAL_PINGS, _USUAL_SOUNDINGS * len(course.poses) / len(pings))
    )
    for span in _spans(course, length):
        a, b = np.searchsorted(pings, np.array([span.start, span.stop], pings.dtype))
        if b - a < FEWEST_SOUNDINGS:
            continue
        origin = np.append(np.median(xyz[indexes[a : b : (b - a) // 200]], axis=0), 0)
        points = np.column_stack([xyz[indexes[a:b]], pings[a:b] - span.start]) - origin
        near = np.maximum(abs(points[:, 0]), abs(points[:, 1])) < _MOST_SPREAD * max(width, length)
        arrays: dict[Layer, np.ndarray] = {}
        for layer, members in layers.items():
            if covers_an_area(own := points[near & members[indexes[a:b]]]):
                arrays |= _arrays(own, layer, width, advance)
        if arrays:
            submaps.append(
                save_submap(Path(f"{stem}-{look}-{span.start}"), origin, span, arrays, width, look)
            )
    return submaps


def save_submap(
    stem: Path, origin: np.ndarray, pings: slice, arrays: dict[Layer, np.ndarray], width: float, look: int = 0
) -> Submap:
    """``arrays`` are rows of x, y, z and ping, less the origin."""
    for layer, points in arrays.items():
        save_array(Path(f"{stem}.{layer}.npy"), points.astype(np.float32))
    widest = arrays[Layer.COVER if Layer.COVER in arrays else Layer.BED]
    outline = thinned(widest, OUTLINE_STEP * width, columns=True) + origin
    return Submap(stem, origin, pings, outline, tuple(arrays), look)


def thinned(points: np.ndarray, size: float, columns: bool = False) -> np.ndarray:
    means, voxel = voxel_means(points, size, columns)
    return np.column_stack([means, np.rint(np.bincount(voxel, points[:, 3]) / np.bincount(voxel))])


def _arrays(points: np.ndarray, layer: Layer, width: float, advance: float) -> dict[Layer, np.ndarray]:
    draws = np.random.default_rng(0).random(len(points))
    is_check = draws < min(_CHECK_SHARE, _MOST_CHECKS / len(points))
    if layer == Layer.COVER:  # Its spikes are its features, and voxels would give it a pattern.
        is_kept = ~is_check & (draws > 1 - _MOST_COVER / len(points))
        return {layer: points[is_kept], CHECKS[layer]: points[is_check]}
    kept = thinned(points[~is_check], VOXEL * width)
    kept = drop_all_spikes(kept, 1.4 * cell_for(kept, width, advance))
    return {layer: kept, CHECKS[layer]: points[is_check], Layer.FULL: points}


def _spans(course: Course, length: float) -> list[slice]:
    """Equal stretches of about this length, none across a jump or the start of a leg."""
    spans = []
    for first, stop in pairwise([*np.flatnonzero(course.starts | (course.jumps > 0)), len(course.starts)]):
        along = np.append(0, course.advances[first + 1 : stop].cumsum())
        count = max(round(along[-1] / length), 1)
        starts = first + np.unique(np.searchsorted(along, np.arange(count) * along[-1] / count))
        spans += [slice(int(a), int(b)) for a, b in pairwise([*starts, stop])]
    return spans
