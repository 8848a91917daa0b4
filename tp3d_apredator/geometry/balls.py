"""Two clouds compared in small balls: the distance between them along a shared normal, as in M3C2."""

from typing import NamedTuple

import numpy as np
from numba import njit

# The columns of ``compare``'s table.
DISTANCE, RESPONSE, SHARE, OWN_THICKNESS, THICKNESS = range(5)
JACOBIAN, NOISE = slice(5, 11), slice(11, 17)
_LEAST_WIDTH = 0.1  # Of a ball's points over its radius. One ping's row is a line, and has no normal.
_LEAST_RESPONSE = 0.15


class Columns(NamedTuple):
    """A cloud sorted into square columns, so that a ball's points lie in three runs."""

    points: np.ndarray
    starts: np.ndarray
    corner: np.ndarray
    width: int
    size: float

    @classmethod
    def of(cls, points: np.ndarray, size: float) -> Columns:
        corner = np.array([points[:, 0].min(), points[:, 1].min()]) - 2 * size
        i, j = (((points[:, axis] - corner[axis]) / size).astype(int) for axis in range(2))
        width = int(j.max()) + 3
        keys = i * width + j
        starts = np.append(0, np.cumsum(np.bincount(keys, minlength=(i.max() + 3) * width)))
        return cls(points.take(np.argsort(keys), axis=0), starts, corner, width, float(size))

    def moments(self, centres: np.ndarray, turn: np.ndarray) -> np.ndarray:
        out = np.zeros((len(centres), 10))
        _ball_moments(*self, centres, np.ascontiguousarray(turn), out)
        return out


def compare(ours: np.ndarray, theirs: np.ndarray, arms: np.ndarray, radius: float) -> np.ndarray:
    """A row for each ball, from both clouds' moments. Its response is zero unless they make a thin sheet.

    The distance is the response times the true gap. Its variance is the thickness (a variance, of both
    clouds together) times the share. The Jacobian is the gap's, for a step that turns about where ``arms``
    start, and its noise is half of how the clouds' own normals would make it differ.
    """
    table = np.zeros((len(arms), 17))
    _compare(ours, theirs, arms, float(radius), table)
    return table


@njit(cache=True, fastmath=True, error_model="numpy")
def _ball_moments(
    points: np.ndarray,
    starts: np.ndarray,
    corner: np.ndarray,
    width: int,
    radius: float,
    centres: np.ndarray,
    turn: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each ball's effective count, then the mean and the covariance of its points' turned offsets."""
    for ball in range(len(centres)):
        east, north, up = centres[ball, 0], centres[ball, 1], centres[ball, 2]
        i, j = int((east - corner[0]) / radius), int((north - corner[1]) / radius)
        if not (0 < j < width - 1 and 0 < i < len(starts) // width - 1):
            continue
        total = squares = mx = my = mz = xx = xy = xz = yy = yz = zz = 0.0
        for row in range(i - 1, i + 2):
            for k in range(np.uint64(starts[row * width + j - 1]), np.uint64(starts[row * width + j + 2])):
                a, b, c = points[k, 0] - east, points[k, 1] - north, points[k, 2] - up
                w = 1 - (a * a + b * b + c * c) / (radius * radius)
                if w > 0:
                    x = turn[0, 0] * a + turn[0, 1] * b + turn[0, 2] * c
                    y = turn[1, 0] * a + turn[1, 1] * b + turn[1, 2] * c
                    z = turn[2, 0] * a + turn[2, 1] * b + turn[2, 2] * c
                    total, squares = total + w, squares + w * w
                    mx, my, mz = mx + w * x, my + w * y, mz + w * z
                    xx, xy, xz = xx + w * x * x, xy + w * x * y, xz + w * x * z
                    yy, yz, zz = yy + w * y * y, yz + w * y * z, zz + w * z * z
        if total > 0:
            mx, my, mz, s = mx / total, my / total, mz / total, 1 / total
            out[ball, 0], out[ball, 1], out[ball, 2], out[ball, 3] = total * total / squares, mx, my, mz
            out[ball, 4], out[ball, 5], out[ball, 6] = xx * s - mx * mx, xy * s - mx * my, xz * s - mx * mz
            out[ball, 7], out[ball, 8], out[ball, 9] = yy * s - my * my, yz * s - my * mz, zz * s - mz * mz


@njit(cache=True, fastmath=True, error_model="numpy")
def _compare(ours: np.ndarray, theirs: np.ndarray, arms: np.ndarray, radius: float, out: np.ndarray) -> None:
    for ball in range(len(arms)):
        p, q = ours[ball], theirs[ball]
        if p[0] < 2 or q[0] < 2 or p[0] + q[0] < 6:
            continue
        a, b = p[0] / (p[0] + q[0] - 2), q[0] / (p[0] + q[0] - 2)
        xx, xy, xz = a * p[4] + b * q[4], a * p[5] + b * q[5], a * p[6] + b * q[6]
        yy, yz, zz = a * p[7] + b * q[7], a * p[8] + b * q[8], a * p[9] + b * q[9]
        # The adjugate. Its powers find the thinnest direction.
        ii, ij, ik = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
        jj, jk, kk = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
        spread = xx + yy + zz
        if ii + jj + kk <= (_LEAST_WIDTH * radius) ** 2 * spread:
            continue
        x, y, z = 0.13, 0.17, 1.0
        for _ in range(6):
            x, y, z = ii * x + ij * y + ik * z, ij * x + jj * y + jk * z, ik * x + jk * y + kk * z
            size = 1 / np.sqrt(x * x + y * y + z * z)
            x, y, z = x * size, y * size, z * size
        thickness = abs(xx * x * x + yy * y * y + zz * z * z + 2 * (xy * x * y + xz * x * z + yz * y * z))
        # A ball full of points has its mean at its centre, however they move. Its variance is a seventh.
        response = 1 - 6.5 * thickness / radius**2
        if response < _LEAST_RESPONSE:
            continue
        u, v, w = (
            p[4] * x + p[5] * y + p[6] * z,
            p[5] * x + p[7] * y + p[8] * z,
            p[6] * x + p[8] * y + p[9] * z,
        )
        own = u * x + v * y + w * z
        row = out[ball]
        row[DISTANCE] = (p[1] - q[1]) * x + (p[2] - q[2]) * y + (p[3] - q[3]) * z
        row[RESPONSE], row[SHARE] = response, 1 / p[0] + 1 / q[0]
        row[OWN_THICKNESS], row[THICKNESS] = own * p[0] / (p[0] - 1), thickness
        east, north, up = arms[ball, 0] + q[1], arms[ball, 1] + q[2], arms[ball, 2] + q[3]
        u, v, w = u - own * x, v - own * y, w - own * z
        tilt = 1 / np.sqrt(b / a * (spread - 3 * thickness) ** 2 / 4 + 4 * (u * u + v * v + w * w) + 1e-30)
        for first in range(5, 17, 6):
            row[first], row[first + 1], row[first + 2] = x, y, z
            row[first + 3], row[first + 4] = north * z - up * y, up * x - east * z
            row[first + 5] = east * y - north * x
            x, y, z = tilt * u, tilt * v, tilt * w
