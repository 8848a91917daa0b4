"""What a ping's correction does to its soundings."""

from enum import IntEnum

import numpy as np


class Pose(IntEnum):
    """The columns that say where a ping was made."""

    X = 0
    Y = 1
    EAST = 2  # Like the next, of the unit vector ahead.
    NORTH = 3
    SENSOR_Z = 4
    SEABED_Z = 5
    FAN = 6  # No beam's tangent is taken to be larger.


# The columns of corrections, with angles in radians. From ROLL on, they vary across the swath.
COLUMNS = 9
DX, DY, DZ, YAW, ROLL, PITCH, K2, K4, KH = range(COLUMNS)


def correct(points: np.ndarray, poses: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    """Each argument has a row a point. A correction of zero changes no bit."""
    moved: np.ndarray = points + displacement(points, poses, corrections)
    return moved


def uncorrect(moved: np.ndarray, poses: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    """The inverse of :func:`correct`."""
    points = moved
    for _ in range(6):
        points = moved - displacement(points, poses, corrections)
    return points


def displacement(points: np.ndarray, poses: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    """Mend the swath's shape, turn it about the ping's centre, and shift it."""
    shifts = np.zeros(points.shape)
    if corrections[:, ROLL:].any():
        roll, pitch, k2, k4, kh = corrections[:, ROLL:].T
        starboard, below, tangents = beams(points, poses)
        sideways, ahead, squares = roll * below, pitch * np.abs(below), tangents**2
        shifts[:, 0] = ahead * poses[:, Pose.EAST] + sideways * poses[:, Pose.NORTH]
        shifts[:, 1] = ahead * poses[:, Pose.NORTH] - sideways * poses[:, Pose.EAST]
        shifts[:, 2] = roll * starboard + (k2 + k4 * squares + kh * np.abs(below)) * squares
    east, north = (points[:, axis] - poses[:, axis] + shifts[:, axis] for axis in range(2))
    sine, versine = np.sin(corrections[:, YAW]), 2 * np.sin(corrections[:, YAW] / 2) ** 2
    shifts += corrections[:, :YAW]
    shifts[:, 0] -= versine * east + sine * north
    shifts[:, 1] += sine * east - versine * north
    return shifts


def beams(points: np.ndarray, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How far to starboard each point lies, the sensor's z less its own, and its beam's tangent."""
    east, north = (points[:, axis] - poses[:, axis] for axis in range(2))
    starboard = east * poses[:, Pose.NORTH] - north * poses[:, Pose.EAST]
    below, fan = poses[:, Pose.SENSOR_Z] - points[:, 2], poses[:, Pose.FAN]
    return starboard, below, np.clip(starboard / (np.abs(below) + 1e-9), -fan, fan)


def jacobians(points: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """(points, 3, columns): how each point moves with each column of its ping's correction."""
    nudges = (np.broadcast_to(1e-9 * unit, (len(points), COLUMNS)) for unit in np.eye(COLUMNS))
    return np.stack([displacement(points, poses, nudge) / 1e-9 for nudge in nudges], axis=2)
