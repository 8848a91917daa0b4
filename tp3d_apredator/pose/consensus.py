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
    motions = _hypotheses(table, rng.integers(len(source), size=(DRAWS, 2)), window, radius)
    found: list[Consensus] = []
    free = np.arange(len(source))
    while len(found) < count and len(motions):
        table_left = np.ascontiguousarray(table[:, free])
        support = _support(table_left, motions, radius)
        motions = motions[np.argsort(-support)[: max(len(motions) // 2, 50)]]
        motion = motions[0]
        for _ in range(3):
            misses = _squared_misses(table_left, motion)
            if (misses < radius**2).sum() < MIN_INLIERS:
                return found
            motion = _fit(table_left[:, misses < radius**2])
        inliers = free[misses < radius**2]
        rise = np.median(target[inliers, 2] - source[inliers, 2])
        transform = rigid(np.arctan2(float(motion[1]), float(motion[0])), (motion[2], motion[3], rise))
        found.append(Consensus(transform, Matches(source[inliers], target[inliers])))
        free = free[misses > (1.5 * radius) ** 2]
    return found


@njit(cache=True)
def _fit(table: np.ndarray) -> np.ndarray:
    """The least-squares (cos, sin, x, y, rise) of some columns of the match table."""
    px, py, qx, qy = table[0].mean(), table[1].mean(), table[2].mean(), table[3].mean()
    dot = cross = 0.0
    for i in range(table.shape[1]):
        dot += (table[0, i] - px) * (table[2, i] - qx) + (table[1, i] - py) * (table[3, i] - qy)
        cross += (table[0, i] - px) * (table[3, i] - qy) - (table[1, i] - py) * (table[2, i] - qx)
    yaw = np.arctan2(cross, dot)
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array(
        [cos, sin, qx - cos * px + sin * py, qy - sin * px - cos * py, table[4].mean()], np.float32
    )


@njit(cache=True)
def _hypotheses(table: np.ndarray, draws: np.ndarray, window: Window, radius: float) -> np.ndarray:
    motions = np.empty((MAX_HYPOTHESES, 5), np.float32)
    count = 0
    for draw in range(len(draws)):
        i, j = draws[draw, 0], draws[draw, 1]
        before = np.sqrt((table[0, i] - table[0, j]) ** 2 + (table[1, i] - table[1, j]) ** 2)
        after = np.sqrt((table[2, i] - table[2, j]) ** 2 + (table[3, i] - table[3, j]) ** 2)
        if before < 2 * radius or abs(before - after) > radius or abs(table[4, i] - table[4, j]) > radius:
            continue
        motion = _fit(table[:, draws[draw]])
        alignment = motion[0] * np.cos(window.yaw) + motion[1] * np.sin(window.yaw)
        if window.yaw_reach < np.pi and alignment < np.cos(window.yaw_reach):
            continue
        if np.hypot(motion[2] - window.shift[0], motion[3] - window.shift[1]) <= window.shift_reach:
            motions[count] = motion
            count += 1
            if count == MAX_HYPOTHESES:
                break
    return motions[:count]


@njit(cache=True, fastmath=True)
def _squared_misses(table: np.ndarray, motion: np.ndarray) -> np.ndarray:
    cos, sin, x, y, rise = motion
    misses = np.empty(table.shape[1], np.float32)
    for i in range(len(misses)):
        east = cos * table[0, i] - sin * table[1, i] + x - table[2, i]
        north = sin * table[0, i] + cos * table[1, i] + y - table[3, i]
        misses[i] = east * east + north * north + (table[4, i] - rise) * (table[4, i] - rise)
    return misses


@njit(cache=True, fastmath=True)
def _support(table: np.ndarray, motions: np.ndarray, radius: float) -> np.ndarray:
    support = np.empty(len(motions), np.float32)
    limit = np.float32(radius * radius)
    for hypothesis in range(len(motions)):
        misses = _squared_misses(table, motions[hypothesis])
        total = np.float32(0)
        for i in range(len(misses)):
            total += max(limit - misses[i], np.float32(0))
        support[hypothesis] = total
    return support
