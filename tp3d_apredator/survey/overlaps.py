"""Which submaps may share seabed, by a k-d tree of their outlines."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tp3d_apredator.survey.lines import OUTLINE_STEP
from tp3d_apredator.survey.track import Track

_FEWEST_NEAR = 4  # Points of the source's outline.
_LONGEST_STRETCH = 8  # Submaps.


class Pair(NamedTuple):
    """A submap, and a stretch of a later pass."""

    source: int
    targets: range
    near: np.ndarray  # The rows of the source's outline, as recorded, that are within reach of the targets.


def find_pairs(track: Track, corrections: np.ndarray, reaches: np.ndarray) -> list[Pair]:
    """``reaches`` says how far each submap may be from where it belongs, relative to any other."""
    pieces = [track.piece(index, corrections) for index in range(len(track.submaps))]
    if not pieces:
        return []
    outlines = [piece.moved(piece.submap.outline) for piece in pieces]
    owners = np.repeat(np.arange(len(pieces)), list(map(len, outlines)))
    points = np.concatenate(outlines)
    pings, tree = points[:, 3].astype(int), cKDTree(points[:, :2])
    legs = track.submap_legs
    pairs = []
    for source, outline in enumerate(outlines):
        width = pieces[source].width
        reach = reaches[source] + 0.7 * OUTLINE_STEP * width
        close = cKDTree(outline[:, :2]).sparse_distance_matrix(tree, reach, output_type="ndarray")
        own, other = close["i"], close["j"]
        # Along its own leg a submap is near the next ones, but it shares seabed only after a turn.
        onward = track.along[pings[other]] - track.along[outline[own, 3].astype(int)]
        is_later = (legs[owners[other]] != legs[source]) | (onward > 1.5 * reach + width)
        is_later &= owners[other] > source + (legs[owners[other]] == legs[source])
        own, other = own[is_later], owners[other[is_later]]
        for targets in _stretches(np.unique(other), legs):
            near = np.unique(own[(other >= targets.start) & (other < targets.stop)])
            if len(near) >= _FEWEST_NEAR:
                pairs.append(Pair(source, targets, pieces[source].submap.outline[near]))
    return pairs


def _stretches(submaps: np.ndarray, legs: np.ndarray) -> list[range]:
    runs = np.split(submaps, np.flatnonzero((np.diff(submaps) > 1) | (np.diff(legs[submaps]) != 0)) + 1)
    parts = (
        part for run in runs if len(run) for part in np.array_split(run, -(-len(run) // _LONGEST_STRETCH))
    )
    return [range(int(part[0]), int(part[-1]) + 1) for part in parts]
