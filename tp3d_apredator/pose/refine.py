"""Gauss-Newton on the depth differences between two seabeds, and the covariance of its answer."""

from typing import NamedTuple

import numpy as np
from numba import njit

from tp3d_apredator.geometry.surface import SLOPE_X, SLOPE_Y, plane_at
from tp3d_apredator.pose.seabed import VARIANCE, Seabed

# Steps are (x, y, z, roll, pitch, yaw), turning about the source's origin.
FREE_AXES = {4: np.array([0, 1, 2, 5]), 6: np.arange(6)}
MIN_SHARED_NODES = 30
_ITERATIONS = 25
_SYSTEMATIC_SAMPLES = 20.0
_NODES_PER_SAMPLE = 4.0  # Neighbouring nodes share soundings, so this many make one independent sample.


class Refined(NamedTuple):
    target_from_source: np.ndarray
    covariance: np.ndarray | None
    doubt: float  # The horizontal standard deviation of a typical point of the source.


def refine(source: Seabed, target: Seabed, target_from_source: np.ndarray, dof: int) -> Refined:
    """The nearby motion that best lays the source on the target."""
    motion = _refine(source, target, target_from_source.copy(), FREE_AXES[dof])
    covariance = pose_covariance(source, target, motion, dof)
    if covariance is None:
        return Refined(motion, None, np.inf)
    x, y = motion[:2, :2] @ source.nodes[:, :2].T
    from_yaw = covariance[-1, -1] * (x * x + y * y) + 2 * (covariance[1, -1] * x - covariance[0, -1] * y)
    variance = covariance[0, 0] + covariance[1, 1] + from_yaw.mean()
    return Refined(motion, covariance, float(np.sqrt(variance)))


def pose_covariance(
    source: Seabed, target: Seabed, target_from_source: np.ndarray, dof: int
) -> np.ndarray | None:
    """(dof, dof), or None where the relief leaves a direction free.

    Noise tilts every node, and would pass for relief. Only slopes that both clouds show count here.
    """
    misfits, of_source, of_target = linearise(source, target, target_from_source)
    if len(misfits) < MIN_SHARED_NODES:
        return None
    roots = np.sqrt(_robust_weights(misfits))
    of_source, of_target = (rows[:, FREE_AXES[dof]] * roots[:, None] for rows in (of_source, of_target))
    both, noise = (of_source + of_target) / 2, (of_source - of_target) / 2
    # Their difference is the cross term; the margin is two deviations of its noise.
    margin = 1 + 4 * np.sqrt(_NODES_PER_SAMPLE / len(misfits))
    information = both.T @ both - margin * noise.T @ noise
    if np.linalg.eigvalsh(information)[0] <= 1e-9:
        return None
    gain = both @ np.linalg.inv(information)
    # Misfit well above the noise comes from tide, refraction or drift, and does not average out.
    variance = max(np.mean((roots * misfits) ** 2), 1.0)
    systematic = max(variance - 2, 0.0) * len(misfits) / _SYSTEMATIC_SAMPLES
    return (_NODES_PER_SAMPLE * variance + systematic) * gain.T @ gain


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
def _refine(source: Seabed, target: Seabed, motion: np.ndarray, free: np.ndarray) -> np.ndarray:
    for _ in range(_ITERATIONS):
        misfits, of_source, of_target = linearise(source, target, motion)
        if len(misfits) < MIN_SHARED_NODES:
            break
        jacobian = (of_source + of_target) / 2
        weighted = jacobian.T * _robust_weights(misfits)
        normal = (weighted @ jacobian)[free][:, free] + 1e-6 * np.eye(len(free))
        gradient = (weighted @ misfits)[free]
        step = np.zeros(6)
        step[free] = -np.linalg.solve(normal, gradient)
        motion[:3, :3] = _rotation(step[3:]) @ np.ascontiguousarray(motion[:3, :3])
        motion[:3, 3] += step[:3]
        if -(step[free] * gradient).sum() < 0.02:  # The step is a small part of one deviation.
            break
    return motion


@njit(cache=True)
def _rotation(vector: np.ndarray) -> np.ndarray:
    """Cayley's rotation: exactly orthogonal, and the exponential map to second order."""
    x, y, z = vector / 2
    skew = np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])
    return np.eye(3) + 2 / (1 + x * x + y * y + z * z) * (skew + skew @ skew)
