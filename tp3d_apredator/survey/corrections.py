"""What a ping's correction does to its soundings."""

from enum import IntEnum

import numpy as np
from numba import njit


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
    moved: np.ndarray = points + displacement(np.ascontiguousarray(points), poses, corrections)
    return moved


def uncorrect(moved: np.ndarray, poses: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    """The inverse of :func:`correct`."""
    points = np.ascontiguousarray(moved)
    for _ in range(6):
        points = moved - displacement(points, poses, corrections)
    return points


@njit(cache=True, nogil=True)
def displacement(points: np.ndarray, poses: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    """Mend the swath's shape, turn it about the ping's centre, and shift it."""
    shifts, last_yaw, sine, versine = np.empty((len(points), 3)), 0.0, 0.0, 0.0
    for row in range(len(points)):
        x, y, east, north, sensor_z, _, fan = poses[row]
        dx, dy, dz, yaw, roll, pitch, k2, k4, kh = corrections[row]
        if yaw != last_yaw:
            last_yaw, sine, versine = yaw, np.sin(yaw), 2 * np.sin(yaw / 2) ** 2
        u, v, below = points[row, 0] - x, points[row, 1] - y, sensor_z - points[row, 2]
        starboard, sideways, ahead = u * north - v * east, roll * below, pitch * abs(below)
        square = min(abs(starboard) / (abs(below) + 1e-9), fan) ** 2  # Of the beam's tangent.
        du, dv = ahead * east + sideways * north, ahead * north - sideways * east
        shifts[row, 0] = dx + du - versine * (u + du) - sine * (v + dv)
        shifts[row, 1] = dy + dv + sine * (u + du) - versine * (v + dv)
        shifts[row, 2] = dz + roll * starboard + (k2 + k4 * square + kh * abs(below)) * square
    return shifts


def jacobians(points: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """(points, 3, columns): how each point moves with each column of its ping's correction."""
    nudges = (np.tile(1e-9 * unit, (len(points), 1)) for unit in np.eye(COLUMNS))
    return np.stack(
        [displacement(np.ascontiguousarray(points), poses, nudge) / 1e-9 for nudge in nudges], axis=2
    )
