"""RANSAC over pairs of matches, which is all that a yaw and a shift need."""

from typing import NamedTuple

import numpy as np
from numba import njit

from tp3d_apredator.geometry.transforms import rigid, yaw_of
from tp3d_apredator.pose.matching import Matches

DRAWS = 40_000  # Finds a motion that 2 % of the matches share about ten times over.
MAX_HYPOTHESES = 600  # Draws that pass the cheap tests; only these are scored.
MIN_INLIERS = 6


class Window(NamedTuple):
    """The motions allowed: a yaw within ``yaw_reach`` of ``yaw``, and an origin sent near ``shift``."""

    yaw: float = 0.0
    yaw_reach: float = np.pi
    shift: tuple[float, float] = (0.0, 0.0)
    shift_reach: float = np.inf

    def holds(self, motion: np.ndarray) -> bool:
        turn = np.angle(np.exp(1j * (yaw_of(motion) - self.yaw)))
        return bool(abs(turn) <= self.yaw_reach and np.hypot(*motion[:2, 3] - self.shift) <= self.shift_reach)


class Consensus(NamedTuple):
    target_from_source: np.ndarray
    inliers: Matches


def find_consensus(
    matches: Matches,
    window: Window,
    radius: float,
    height_tolerance: float,
    rng: np.random.Generator,
    count: int,
) -> list[Consensus]:
    """Up to ``count`` motions, best first, each supported by matches that the earlier ones left over.

    An inlier lands within an ellipsoid ``radius`` wide and ``height_tolerance`` tall.
    """
    source, target = matches
    rises = (target[:, 2] - source[:, 2]) * (radius / height_tolerance)
    table = np.stack([*source.T[:2], *target.T[:2], rises]).astype(np.float32)
    motions = np.empty((MAX_HYPOTHESES, 5), np.float32)
    limits = np.array(
        [*window.shift, window.shift_reach, window.yaw, np.cos(min(window.yaw_reach, np.pi)) - 1e-6]
    )
    motions = motions[: _draw(table, rng.integers(len(source), size=(DRAWS, 2)), limits, radius, motions)]
    found: list[Consensus] = []
    free = np.arange(len(source))
    while len(found) < count and len(motions):
        left, support = table.take(free, axis=1), np.empty(len(motions), np.float32)
        _support(left, motions, np.float32(radius**2), support)
        motions = motions[np.argsort(-support)[: max(len(motions) // 2, 50)]]
        # As complex numbers, a turn is a product.
        before, after = left[0] + 1j * left[1], left[2] + 1j * left[3]
        turn, shift, rise = complex(*motions[0, :2]), complex(*motions[0, 2:4]), motions[0, 4]
        for _ in range(3):
            misses = np.abs(turn * before + shift - after) ** 2 + (left[4] - rise) ** 2
            if len(near := np.flatnonzero(misses < radius**2)) < MIN_INLIERS:
                return found
            start, end, rise = (values[near].sum() / len(near) for values in (before, after, left[4]))
            turn = np.exp(1j * np.angle(np.vdot(before[near] - start, after[near] - end)))
            shift = end - turn * start
        inliers = Matches(source[free[near]], target[free[near]])
        rise = np.median(inliers.target[:, 2] - inliers.source[:, 2])
        found.append(Consensus(rigid(float(np.angle(turn)), (shift.real, shift.imag, rise)), inliers))
        free = free[misses > (1.5 * radius) ** 2]
    return found


@njit(cache=True, error_model="numpy")
def _draw(table: np.ndarray, draws: np.ndarray, limits: np.ndarray, radius: float, out: np.ndarray) -> int:
    """Fill ``out`` with the (cos, sin, x, y, rise) of allowed draws that keep length and rise."""
    count, east, north = 0, np.cos(limits[3]), np.sin(limits[3])
    for draw in range(len(draws)):
        i, j = draws[draw, 0], draws[draw, 1]
        px, py = table[0, i] - table[0, j], table[1, i] - table[1, j]
        qx, qy = table[2, i] - table[2, j], table[3, i] - table[3, j]
        before, after = np.sqrt(px * px + py * py), np.sqrt(qx * qx + qy * qy)
        if before < 2 * radius or abs(before - after) > radius or abs(table[4, i] - table[4, j]) > radius:
            continue
        cos, sin = (px * qx + py * qy) / (before * after), (px * qy - py * qx) / (before * after)
        px, py = table[0, j] + px / 2, table[1, j] + py / 2
        x, y = table[2, j] + qx / 2 - cos * px + sin * py, table[3, j] + qy / 2 - sin * px - cos * py
        dx, dy = x - limits[0], y - limits[1]
        if cos * east + sin * north >= limits[4] and np.sqrt(dx * dx + dy * dy) <= limits[2]:
            out[count, 0], out[count, 1], out[count, 2], out[count, 3] = cos, sin, x, y
            out[count, 4] = (table[4, i] + table[4, j]) / 2
            count += 1
            if count == len(out):
                break
    return count


@njit(cache=True, fastmath=True)
def _support(table: np.ndarray, motions: np.ndarray, squared_radius: np.float32, out: np.ndarray) -> None:
    for k in range(len(motions)):
        cos, sin, x, y, rise = motions[k, 0], motions[k, 1], motions[k, 2], motions[k, 3], motions[k, 4]
        total = np.float32(0)
        for i in range(table.shape[1]):
            east = cos * table[0, i] - sin * table[1, i] + x - table[2, i]
            north, up = sin * table[0, i] + cos * table[1, i] + y - table[3, i], table[4, i] - rise
            gain = squared_radius - east * east - north * north - up * up
            total += gain if gain > 0 else np.float32(0)
        out[k] = total
