"""The base kernel points k_m: the centre, and the rest spread evenly around it."""

from functools import cache
from typing import Literal

import numpy as np

Layout = Literal["sphere", "disc"]
SHELL = 0.66  # Of the radius, as in KPConv.


def kernel_points(count: int, radius: float, layout: Layout = "sphere") -> np.ndarray:
    """(count, 3) points. A ``disc`` spends none above or below a surface."""
    if layout not in ("sphere", "disc"):
        raise ValueError(f"layout must be 'sphere' or 'disc', not {layout!r}")
    shell = _sphere(count - 1) if layout == "sphere" else _ring(count - 1)
    return np.concatenate([np.zeros((1, 3)), SHELL * radius * shell]).astype(np.float32)


def _ring(count: int) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros(count)])


@cache
def _sphere(count: int) -> np.ndarray:
    """A Fibonacci spiral, relaxed by mutual repulsion."""
    heights = 1 - (2 * np.arange(count) + 1) / max(count, 1)
    angles = np.arange(count) * np.pi * (3 - np.sqrt(5))
    widths = np.sqrt(1 - heights**2)
    points = np.column_stack([widths * np.cos(angles), widths * np.sin(angles), heights])
    for _ in range(100):
        apart = points[:, None] - points
        distances = np.linalg.norm(apart, axis=2, keepdims=True) + 1e-9
        points = points + (apart / distances**3).sum(axis=1) / max(count, 1)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points
