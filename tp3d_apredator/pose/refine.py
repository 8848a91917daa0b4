"""Gauss-Newton on the depth differences between two seabeds, and the covariance of its answer."""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.linalg import eigh

from tp3d_apredator.geometry.surface import SLOPE_X, SLOPE_Y, plane_at
from tp3d_apredator.pose.seabed import VARIANCE, Seabed

# Steps are (x, y, z, roll, pitch, yaw), turning about the source's origin.
FREE_AXES = {4: np.array([0, 1, 2, 5]), 6: np.arange(6)}
MIN_SHARED_NODES = 25
_ITERATIONS = 25
_SYSTEMATIC_SAMPLES = 20.0
_NODES_PER_SAMPLE = 4.0  # Neighbouring nodes share soundings, so this many make one independent sample.
_WIDEST_CELLS = 1.5  # No deviation is larger, since a pose that can slide twice as far is refused.


class Refined(NamedTuple):
    target_from_source: np.ndarray
    axes: np.ndarray  # (6, dof) independent errors, each one deviation long; the loosest is the last.
    doubts: np.ndarray  # How far each moves a typical point of the source, horizontally.

    @property
    def doubt(self) -> float:
        return float(np.linalg.norm(self.doubts))


def refine(source: Seabed, target: Seabed, target_from_source: np.ndarray, dof: int) -> Refined | None:
    """The nearby motion that best lays the source on the target, or None if it leaves too little overlap."""
    basis = np.eye(6)[:, FREE_AXES[dof]].copy()
    motion = _refine(source, target, target_from_source.copy(), basis)
    misfits, of_source, of_target = linearise(source, target, motion)
    if len(misfits) < MIN_SHARED_NODES:
        return None
    travel = basis.T @ _travel_metric(source.nodes @ motion[:3, :3].T) @ basis
    precision = _precision(misfits, of_source @ basis, of_target @ basis)
    squares, axes = eigh(travel, precision + travel / (_WIDEST_CELLS * source.surface.cell) ** 2)
    return Refined(motion, basis @ axes, np.sqrt(squares.clip(0)))


def slide(source: Seabed, target: Seabed, pose: Refined, axis: int, distance: float) -> np.ndarray:
    """The best motion that lies ``distance`` away along one of the pose's axes."""
    motion = pose.target_from_source.copy()
    _advance(motion, pose.axes[:, axis] * distance / pose.doubts[axis])
    return _refine(source, target, motion, np.delete(pose.axes, axis, 1).copy())


def _travel_metric(arms: np.ndarray) -> np.ndarray:
    """M such that ``step @ M @ step`` is the mean square of how far a step moves these points sideways."""
    lifted = np.column_stack([arms[:, :2], np.ones(len(arms))])
    (xx, _, x), (_, yy, y), _ = lifted.T @ lifted / len(arms)
    metric = np.zeros((6, 6))
    metric[np.ix_([0, 1, 5], [0, 1, 5])] = [[1, 0, -y], [0, 1, x], [-y, x, xx + yy]]
    return metric


def _precision(misfits: np.ndarray, of_source: np.ndarray, of_target: np.ndarray) -> np.ndarray:
    """The inverse covariance. Noise tilts every node like relief, so only shared slopes count."""
    weights = _robust_weights(misfits)
    both, noise = (of_source + of_target) / 2, (of_source - of_target) / 2
    total = (both.T * weights) @ both
    total += 1e-9 * total[2, 2] * np.eye(len(total))
    noise_shares, directions = eigh((noise.T * weights) @ noise, total)
    # The margin is two deviations of the noise's own energy.
    real_shares = (1 - noise_shares * (1 + 4 * np.sqrt(_NODES_PER_SAMPLE / len(misfits)))).clip(0)
    root = total @ directions * real_shares
    # Misfit well above the noise comes from tide, refraction or drift, and does not average out.
    variance = max(np.mean(weights * misfits**2), 1.0)
    systematic = max(variance - 2, 0.0) * len(misfits) / _SYSTEMATIC_SAMPLES
    return root @ root.T / (_NODES_PER_SAMPLE * variance + systematic)


@njit(cache=True)
def linearise(
    source: Seabed, target: Seabed, motion: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Misfits of the shared nodes, and their Jacobians by each cloud's slopes, all in noise deviations."""
    misfits, jacobians = np.empty(len(source.nodes)), np.empty((2, len(source.nodes), 6))
    arms = source.nodes @ np.ascontiguousarray(motion[:3, :3].T)
    count = 0
    for node in range(len(arms)):
        x, y, z = arms[node, 0], arms[node, 1], arms[node, 2]
        height, slope_x, slope_y, variance = plane_at(target.surface, x + motion[0, 3], y + motion[1, 3])
        if np.isnan(height):
            continue
        weight = 1 / np.sqrt(variance + source.planes[node, VARIANCE])
        misfits[count] = weight * (z + motion[2, 3] - height)
        own_x, own_y = source.planes[node, SLOPE_X], source.planes[node, SLOPE_Y]
        turned_x = motion[0, 0] * own_x + motion[0, 1] * own_y - motion[0, 2]
        turned_y = motion[1, 0] * own_x + motion[1, 1] * own_y - motion[1, 2]
        for cloud, (east, north) in enumerate(((turned_x, turned_y), (slope_x, slope_y))):
            row = (-east, -north, 1.0, y + z * north, -x - z * east, y * east - x * north)
            for axis in range(6):
                jacobians[cloud, count, axis] = weight * row[axis]
        count += 1
    return misfits[:count], jacobians[0, :count], jacobians[1, :count]


@njit(cache=True)
def _robust_weights(misfits: np.ndarray) -> np.ndarray:
    """Cauchy's, at a width that shrinks with the misfit until it meets the noise."""
    return 1 / (1 + (misfits / (3 * max(np.abs(misfits).mean(), 0.8))) ** 2)


@njit(cache=True)
def _refine(source: Seabed, target: Seabed, motion: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Improve ``motion`` in place, by steps along the columns of ``basis``."""
    for _ in range(_ITERATIONS):
        misfits, of_source, of_target = linearise(source, target, motion)
        if len(misfits) < MIN_SHARED_NODES:
            break
        jacobian = (of_source + of_target) / 2
        weighted = jacobian.T * _robust_weights(misfits)
        normal = basis.T @ (weighted @ jacobian) @ basis + 1e-6 * np.eye(basis.shape[1])
        gradient = basis.T @ (weighted @ misfits)
        step = -np.linalg.solve(normal, gradient)
        _advance(motion, basis @ step)
        # The step is a small part of one deviation. That of a fit which is far worse than the noise is large.
        if -(step * gradient).sum() < 0.02 * max(np.abs(misfits).mean(), 1.0) ** 4:
            break
    return motion


@njit(cache=True)
def _advance(motion: np.ndarray, step: np.ndarray) -> None:
    """The turn is Cayley's: exactly orthogonal, and the exponential map to second order."""
    x, y, z = step[3:] / 2
    skew = np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])
    turn = np.eye(3) + 2 / (1 + x * x + y * y + z * z) * (skew + skew @ skew)
    motion[:3, :3] = turn @ np.ascontiguousarray(motion[:3, :3])
    motion[:3, 3] += step[:3]
