"""The two sides of a pair as a worker holds them: rows of x, y, z and ping, as corrected so far."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tp3d_apredator.geometry.scale import covers_an_area, footprint
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.geometry.voxels import voxel_means
from tp3d_apredator.survey.line import Layer
from tp3d_apredator.survey.track import Piece

type Clouds = tuple[np.ndarray, np.ndarray]
_FEWEST_SOUNDINGS = 60
_FINEST = 1 / 150  # In swath widths.


class Measured(NamedTuple):
    """Plain values, so that the journal can keep them as JSON."""

    ties: list[list[Any]]  # The two pings, the two corrected points, covariance, slope and sigma z.
    reason: str = ""  # Of a refusal. Its tie, if any, is only the likeliest guess.
    evidence: float = 0.0


def cell_for(points: np.ndarray, width: float, advance: float) -> float:
    """The spacing of a grid that these soundings fill, with about two to a cell."""
    step = len(points) // 8000 + 1
    return max(1.5 * float(np.sqrt(footprint(points[::step]) / len(points))), _FINEST * width, 1.1 * advance)


def load(pieces: list[Piece], layer: Layer) -> np.ndarray:
    return np.concatenate([piece.load(layer) for piece in pieces])


def within(source: Piece, targets: list[Piece], reach: float, layer: Layer) -> Clouds | None:
    """The parts of the two sides that are within reach of each other, if they amount to anything."""
    own = source.load(layer)
    if len(own) < _FEWEST_SOUNDINGS or len(other := load(targets, layer)) < _FEWEST_SOUNDINGS:
        return None
    step = max(np.ptp(own[:, 0]), np.ptp(own[:, 1])) / min(60, np.sqrt(len(own)) / 2)
    (own_blocks, in_own), (other_blocks, in_other) = (voxel_means(c, step, True) for c in (own, other))
    near = [
        cKDTree(b[:, :2]).query(a[:, :2], distance_upper_bound=reach + step)[0] < np.inf
        for a, b in ((own_blocks, other_blocks), (other_blocks, own_blocks))
    ]
    clouds = own[near[0][in_own]], other[near[1][in_other]]
    return clouds if all(len(c) > _FEWEST_SOUNDINGS and covers_an_area(c) for c in clouds) else None


def overlap_middle(clouds: Clouds, transform: np.ndarray) -> np.ndarray:
    source, target = (cloud[:: len(cloud) // 2000 + 1, :3] for cloud in clouds)
    tree = cKDTree(target[:, :2])
    gaps = tree.query(move(source, transform)[:, :2])[0]
    usual = np.mean(tree.query(target[::20, :2], 4)[0][:, -1])
    middle: np.ndarray = source[gaps <= max(usual, gaps.min())].mean(axis=0)
    return middle


def ties_of(clouds: Clouds, here: np.ndarray, there: np.ndarray, *errors: np.ndarray) -> list[list[Any]]:
    """The ties of ``Measured``. Each argument but the first has a row a tie."""
    columns = _pings_at(clouds[0], here), _pings_at(clouds[1], there), here, there, *errors
    return [list(tie) for tie in zip(*(column.tolist() for column in columns), strict=True)]


def rigid_tie(clouds: Clouds, here: np.ndarray, there: np.ndarray, covariance: np.ndarray) -> list[list[Any]]:
    """One tie, from the (3, 3) covariance of a whole pair's motion."""
    values = here, there, covariance[:2, :2], np.zeros(2), np.sqrt(covariance[2, 2])
    return ties_of(clouds, *(np.array([value]) for value in values))


def _pings_at(cloud: np.ndarray, places: np.ndarray) -> np.ndarray:
    sample = cloud[:: len(cloud) // 3000 + 1]
    nearest = cKDTree(sample[:, :2]).query(places[:, :2], 5)[1]
    pings: np.ndarray = np.median(sample[nearest, 3], axis=1).astype(int)
    return pings
