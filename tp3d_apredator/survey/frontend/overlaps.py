"""Which submaps may share seabed, by a k-d tree of their outlines."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tp3d_apredator.survey.line import OUTLINE_STEP, Submap
from tp3d_apredator.survey.track import Track

REACH = 0.4  # In swath widths: how far two passes are first taken to be misplaced, at most.
_FEWEST_NEAR = 4  # Points of the source's outline.
_LONGEST_STRETCH = 8  # Submaps.


class Pair(NamedTuple):
    """A submap, and a stretch of a later pass or its window of the reference."""

    source: int
    targets: range
    near: np.ndarray  # The rows of the source's outline, as recorded, that are within reach of the targets.


def window_stem(submap: Submap) -> Path:
    return Path(f"{submap.stem}-reference")


def find_pairs(track: Track, corrections: np.ndarray, reaches: np.ndarray) -> list[Pair]:
    """``reaches`` says how far each submap may be from where it belongs, relative to any other."""
    surveyed = np.flatnonzero(~track.is_reference[track.submap_starts])
    pieces = [track.piece(int(index), corrections) for index in surveyed]
    if not pieces:
        return []
    outlines = [piece.moved(piece.submap.outline) for piece in pieces]
    owners = np.repeat(surveyed, list(map(len, outlines)))
    points = np.concatenate(outlines)
    pings, tree = points[:, 3].astype(int), cKDTree(points[:, :2])
    legs, windows = track.submap_legs, {submap.stem: index for index, submap in enumerate(track.submaps)}
    pairs = []
    for source, (piece, outline) in enumerate(zip(pieces, outlines, strict=True)):
        reach = reaches[source] + 0.7 * OUTLINE_STEP * piece.width
        close = cKDTree(outline[:, :2]).sparse_distance_matrix(tree, reach, output_type="ndarray")
        own, other = close["i"], close["j"]
        # Along its own leg a submap is near the next ones, but it shares seabed only after a turn.
        onward = track.along[pings[other]] - track.along[outline[own, 3].astype(int)]
        has_turned = (onward > 1.5 * reach + piece.width) & track.is_swath[piece.first_ping]
        is_own = legs[owners[other]] == legs[source]
        is_later = (~is_own | has_turned) & (owners[other] > source + is_own)
        own, other = own[is_later], owners[other[is_later]]
        for targets in _stretches(np.unique(other), track.submap_runs):
            near = np.unique(own[(other >= targets.start) & (other < targets.stop)])
            if len(near) >= _FEWEST_NEAR:
                pairs.append(Pair(source, targets, piece.submap.outline[near]))
        if window := windows.get(window_stem(piece.submap)):
            pairs.append(Pair(source, range(window, window + 1), piece.submap.outline))
    return pairs


def _stretches(submaps: np.ndarray, runs: np.ndarray) -> list[range]:
    whole = np.split(submaps, np.flatnonzero((np.diff(submaps) > 1) | (np.diff(runs[submaps]) != 0)) + 1)
    parts = (
        part for run in whole if len(run) for part in np.array_split(run, -(-len(run) // _LONGEST_STRETCH))
    )
    return [range(int(part[0]), int(part[-1]) + 1) for part in parts]
