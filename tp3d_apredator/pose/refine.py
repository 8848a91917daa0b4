"""Gauss-Newton on the depth differences between two seabeds, and the covariance of its answer."""

from typing import NamedTuple

import numpy as np
from numba import njit

from tp3d_apredator.geometry.surface import SLOPE_X, SLOPE_Y, plane_at
from tp3d_apredator.geometry.transforms import advanced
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
    basis = np.eye(6)[:, FREE_AXES[dof]]
    motion, misfits, jacobian, noise = _descend(source, target, target_from_source, basis)
    if len(misfits) < MIN_SHARED_NODES:
        return None
    metric = travel_metric(source.nodes @ motion[:3, :3].T)
    travel, precision = basis.T @ metric @ basis, _precision(misfits, jacobian @ basis, noise @ basis)
    squares, axes = _eigh(travel, precision + travel / (_WIDEST_CELLS * source.surface.cell) ** 2)
    return Refined(motion, basis @ axes, np.sqrt(squares.clip(0)))


def slide(source: Seabed, target: Seabed, pose: Refined, axis: int, distance: float) -> np.ndarray:
    """The best motion that lies ``distance`` away along one of the pose's axes."""
    motion = advanced(pose.target_from_source, pose.axes[:, axis] * distance / pose.doubts[axis])
    return _descend(source, target, motion, np.delete(pose.axes, axis, 1))[0]


def travel_metric(arms: np.ndarray) -> np.ndarray:
    """M such that ``step @ M @ step`` is the mean square of how far a step moves these points sideways."""
    lifted = np.column_stack([arms[:, :2], np.ones(len(arms))])
    (xx, _, x), (_, yy, y), _ = lifted.T @ lifted / len(arms)
    metric = np.zeros((6, 6))
    metric[np.ix_([0, 1, 5], [0, 1, 5])] = [[1, 0, -y], [0, 1, x], [-y, x, xx + yy]]
    return metric


def shared_information(
    jacobian: np.ndarray, noise: np.ndarray, weights: np.ndarray, power: float = 1
) -> np.ndarray:
    """Gauss-Newton's matrix, less what noise adds to it: noise tilts every normal, just as relief does."""
    total = (jacobian.T * weights) @ jacobian
    total += 1e-9 * total[2, 2] * np.eye(len(total))
    noise_shares, directions = _eigh((noise.T * weights) @ noise, total)
    # The margin is two deviations of the noise's own energy.
    real_shares = (1 - noise_shares * (1 + 4 * np.sqrt(_NODES_PER_SAMPLE / len(weights)))).clip(0)
    root = total @ directions
    return root * real_shares**power @ root.T


def _eigh(matrix: np.ndarray, metric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The generalised problem. SciPy's checks take longer than its solution at this size."""
    ridge = 1e-15 * np.trace(metric) * np.eye(len(metric))  # Nothing may fix the roll of a narrow strip.
    whiten = np.linalg.inv(np.linalg.cholesky(metric + ridge))
    values, vectors = np.linalg.eigh(whiten @ matrix @ whiten.T)
    return values, whiten.T @ vectors


def _precision(misfits: np.ndarray, jacobian: np.ndarray, noise: np.ndarray) -> np.ndarray:
    weights = _robust_weights(misfits)[0]
    # Misfit well above the noise comes from tide, refraction or drift, and does not average out.
    variance = max(np.mean(weights * misfits**2), 1.0)
    systematic = max(variance - 2, 0.0) * len(misfits) / _SYSTEMATIC_SAMPLES
    return shared_information(jacobian, noise, weights, 2) / (_NODES_PER_SAMPLE * variance + systematic)


def linearise(
    source: Seabed, target: Seabed, motion: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The shared nodes' misfits, their Jacobian, and half of how it differs between the clouds' slopes.

    All are in noise deviations.
    """
    table = np.empty((len(source.nodes), 13))
    table = table[: _fill_rows(source.nodes, source.planes, *target.surface, motion, table)]
    return table[:, 0], table[:, 1:7], table[:, 7:]


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def _fill_rows(
    nodes: np.ndarray,
    own: np.ndarray,
    planes: np.ndarray,
    corner: np.ndarray,
    cell: float,
    m: np.ndarray,
    out: np.ndarray,
) -> int:
    count = 0
    for node in range(len(nodes)):
        a, b, c = nodes[node, 0], nodes[node, 1], nodes[node, 2]
        x, y = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c, m[1, 0] * a + m[1, 1] * b + m[1, 2] * c
        u, v = (x + m[0, 3] - corner[0]) / cell, (y + m[1, 3] - corner[1]) / cell
        height, slope_x, slope_y, variance = plane_at(planes, u, v, cell)
        if height != height:
            continue
        z, weight = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c, (variance + own[node, VARIANCE]) ** -0.5
        out[count, 0] = weight * (z + m[2, 3] - height)
        own_x = m[0, 0] * own[node, SLOPE_X] + m[0, 1] * own[node, SLOPE_Y] - m[0, 2]
        own_y = m[1, 0] * own[node, SLOPE_X] + m[1, 1] * own[node, SLOPE_Y] - m[1, 2]
        for first, sign in ((1, 1), (7, -1)):
            east, north = -weight * (own_x + sign * slope_x) / 2, -weight * (own_y + sign * slope_y) / 2
            up = weight * (1 + sign) / 2
            out[count, first], out[count, first + 1], out[count, first + 2] = east, north, up
            out[count, first + 3], out[count, first + 4] = y * up - z * north, z * east - x * up
            out[count, first + 5] = x * north - y * east
        count += 1
    return count


def _robust_weights(misfits: np.ndarray) -> tuple[np.ndarray, float]:
    """Cauchy's, at a width that shrinks with the misfit until it meets the noise; and the mean misfit."""
    typical = float(np.abs(misfits).sum()) / len(misfits)
    return 1 / (1 + (misfits / (3 * max(typical, 0.8))) ** 2), typical


def _descend(
    source: Seabed, target: Seabed, motion: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The motion after steps along the columns of ``basis``, and the last linearisation."""
    ridge = 1e-6 * np.eye(basis.shape[1])
    for _ in range(_ITERATIONS):
        misfits, jacobian, noise = linearise(source, target, motion)
        if len(misfits) < MIN_SHARED_NODES:
            break
        (weights, typical), along = _robust_weights(misfits), jacobian @ basis
        weighted = along.T * weights
        gradient = weighted @ misfits
        step = -np.linalg.solve(weighted @ along + ridge, gradient)
        motion = advanced(motion, basis @ step)
        # The step is a small part of one deviation. That of a fit which is far worse than the noise is large.
        if -step @ gradient < 0.05 * max(typical, 1.0) ** 4:
            break
    return motion, misfits, jacobian, noise
