"""The two sides of a pair as a worker holds them, and the ties that it traces back from them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tp3d_apredator.geometry.scale import covers_an_area
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.geometry.voxels import voxel_means
from tp3d_apredator.survey.track import Piece

_FEWEST_SOUNDINGS = 200


class Measured(NamedTuple):
    """Plain values, so that the journal can keep them as JSON."""

    ties: list[list[Any]]  # Source ping, target ping, place, offset, covariance and sigma z.
    reason: str = ""  # Of a refusal. Its tie, if any, is only the likeliest guess.
    evidence: float = 0.0


class Cloud(NamedTuple):
    """The same soundings as recorded, and as corrected so far with their pings."""

    recorded: np.ndarray
    moved: np.ndarray

    def take(self, rows: np.ndarray) -> Cloud:
        return Cloud(self.recorded[rows], self.moved[rows])

    def thinned(self, size: float) -> Cloud:
        means, column = voxel_means(self.moved, size, columns=True)
        sample = np.empty(len(means), int)
        sample[column] = np.arange(len(column))
        recorded, moved = self.take(sample)
        return Cloud(recorded[:, :3] + means - moved[:, :3], np.column_stack([means, moved[:, 3]]))

    def trace(self, point: np.ndarray) -> tuple[int, np.ndarray]:
        """The ping that saw a corrected point, and where it recorded it."""
        row = np.argmin((self.moved[:, 0] - point[0]) ** 2 + (self.moved[:, 1] - point[1]) ** 2)
        return int(self.moved[row, 3]), point + self.recorded[row, :3] - self.moved[row, :3]


def within(source: Piece, targets: list[Piece], reach: float) -> tuple[Cloud, Cloud] | None:
    """The parts of the two sides that are within reach of each other, if they amount to anything."""
    own, other = _load([source]), _load(targets)
    step = max(np.ptp(own.moved[:, 0]), np.ptp(own.moved[:, 1])) / 60
    (own_blocks, in_own), (other_blocks, in_other) = (voxel_means(c.moved, step, True) for c in (own, other))
    near = [
        cKDTree(b[:, :2]).query(a[:, :2], distance_upper_bound=reach + step)[0] < np.inf
        for a, b in ((own_blocks, other_blocks), (other_blocks, own_blocks))
    ]
    clouds = own.take(near[0][in_own]), other.take(near[1][in_other])
    return (
        clouds if all(len(c.moved) > _FEWEST_SOUNDINGS and covers_an_area(c.moved) for c in clouds) else None
    )


def overlap_middle(clouds: tuple[Cloud, Cloud], transform: np.ndarray) -> np.ndarray:
    source, target = (cloud.moved[:: len(cloud.moved) // 2000 + 1, :3] for cloud in clouds)
    tree = cKDTree(target[:, :2])
    gaps = tree.query(move(source, transform)[:, :2])[0]
    usual = np.mean(tree.query(target[::20, :2], 4)[0][:, -1])
    middle: np.ndarray = source[gaps <= max(usual, gaps.min())].mean(axis=0)
    return middle


def carried(covariance: np.ndarray, arm: np.ndarray) -> np.ndarray:
    """The covariance of a point's x, y and z, from that of x, y, z and yaw at ``arm`` before it."""
    jacobian = np.column_stack([np.eye(3), (-arm[1], arm[0], 0)])
    result: np.ndarray = jacobian @ covariance @ jacobian.T
    return result


def tie(
    clouds: tuple[Cloud, Cloud], here: np.ndarray, there: np.ndarray, covariance: np.ndarray
) -> list[Any]:
    (source, place), (target, other_place) = clouds[0].trace(here), clouds[1].trace(there)
    values = place[:2], other_place - place, covariance[:2, :2], np.sqrt(covariance[2, 2])
    return [source, target, *(value.tolist() for value in values)]


def _load(pieces: list[Piece]) -> Cloud:
    recorded = [piece.submap.load() for piece in pieces]
    moved = [piece.moved(points) for piece, points in zip(pieces, recorded, strict=True)]
    return Cloud(np.concatenate(recorded), np.concatenate(moved))
