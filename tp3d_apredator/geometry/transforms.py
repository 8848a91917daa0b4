"""Rigid motions as (4, 4) float64 matrices. Angles are in radians."""

import numpy as np
from numpy.typing import ArrayLike


def rigid(yaw: float = 0.0, shift: ArrayLike = (0.0, 0.0, 0.0)) -> np.ndarray:
    """Turn anticlockwise about the z axis, then shift."""
    transform = np.eye(4)
    transform[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    transform[:3, 3] = shift
    return transform


def move(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Apply a transform to (..., 3) points."""
    return points @ transform[:3, :3].T + transform[:3, 3]


def yaw_of(transform: np.ndarray) -> float:
    """The turn about the z axis, in [-pi, pi]."""
    return float(np.arctan2(transform[1, 0] - transform[0, 1], transform[0, 0] + transform[1, 1]))


def advanced(motion: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The motion after a step of (x, y, z, roll, pitch, yaw) that turns about the source's origin.

    The turn is Cayley's: exactly orthogonal, and the exponential map to second order.
    """
    x, y, z = (step[3:] / 2).tolist()
    skew = np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])
    moved = motion.copy()
    moved[:3, :3] += 2 / (1 + x * x + y * y + z * z) * (skew + skew @ skew) @ motion[:3, :3]
    moved[:3, 3] += step[:3]
    return moved
