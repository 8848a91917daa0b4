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


def spacing_of(points: np.ndarray) -> float:
    return float(np.sqrt(footprint(points[:: len(points) // 8000 + 1]) / len(points)))


def cell_for(points: np.ndarray, width: float, advance: float) -> float:
    """The spacing of a grid that these soundings fill, with about two to a cell."""
    return max(1.5 * spacing_of(points), _FINEST * width, 1.1 * advance)


def load(pieces: list[Piece], layer: Layer) -> np.ndarray:
    return np.concatenate([piece.load(layer) for piece in pieces])


def cropped(cloud: np.ndarray, around: np.ndarray, margin: float) -> np.ndarray:
    """To the other's bounding box."""
    x, y = (
        (cloud[:, axis] > around[:, axis].min() - margin) & (cloud[:, axis] < around[:, axis].max() + margin)
        for axis in range(2)
    )
    return cloud.compress(x & y, 0)


def within(source: Piece, targets: list[Piece], reach: float, layer: Layer) -> Clouds | None:
    """The parts of the two sides that are within reach of each other, if they amount to anything."""
    if len(own := source.load(layer)) < _FEWEST_SOUNDINGS:
        return None
    step = max(np.ptp(own[:, 0]), np.ptp(own[:, 1])) / min(60, np.sqrt(len(own)) / 2)
    if len(other := cropped(load(targets, layer), own, reach + 2 * step)) < _FEWEST_SOUNDINGS:
        return None
    if len(own := cropped(own, other, reach + 2 * step)) < _FEWEST_SOUNDINGS:
        return None
    (own_blocks, in_own), (other_blocks, in_other) = (voxel_means(c, step, True) for c in (own, other))
    near = [
        cKDTree(b[:, :2]).query(a[:, :2], distance_upper_bound=reach + step)[0] < np.inf
        for a, b in ((own_blocks, other_blocks), (other_blocks, own_blocks))
    ]
    clouds = own.compress(near[0][in_own], 0), other.compress(near[1][in_other], 0)
    return clouds if all(len(c) > _FEWEST_SOUNDINGS and covers_an_area(c) for c in clouds) else None


def halves(nodes: np.ndarray, rows: np.ndarray, count: float) -> list[np.ndarray]:
    """Halve along the longest direction until the parts have about ``count`` nodes."""
    parts = [rows]
    while len(parts[0]) >= 1.4 * count:
        lengthwise = (nodes[p, :2] @ np.linalg.eigh(np.cov(nodes[p, :2].T))[1][:, 1] for p in parts)
        parts = [
            h
            for p, along in zip(parts, lengthwise, strict=True)
            for h in np.array_split(p[along.argsort()], 2)
        ]
    return parts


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
    """The nearest sounding's. On a wrong ping, a tie would bear out the correction that it was made on."""
    points = cloud[:, 0] + 1j * cloud[:, 1]
    return cloud[[np.abs(points - place).argmin() for place in places[:, :2] @ (1, 1j)], 3].astype(int)
