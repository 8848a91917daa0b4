"""The last refinement, on every sounding, and the sources of the answer's error.

Both clouds are averaged in the same small balls. Ground, roofs and walls are thin there, and count for much.
Leaves, weed and fish are thick, or in one cloud alone, and count for little.
"""

from typing import NamedTuple

import numpy as np

from tp3d_apredator.geometry import balls
from tp3d_apredator.geometry.surface import Surface, rises_above
from tp3d_apredator.geometry.transforms import advanced, move
from tp3d_apredator.geometry.voxels import voxel_means
from tp3d_apredator.pose.evidence import Agreement
from tp3d_apredator.pose.hypotheses import Hypothesis
from tp3d_apredator.pose.refine import FREE_AXES, shared_information, travel_metric
from tp3d_apredator.pose.seabed import SurfacePair
from tp3d_apredator.pose.views import CELL, View

_SOUNDINGS = 8  # Of the sparser cloud, in the smallest ball.
_WIDEST = 1.5 * CELL  # The radius of the largest.
_SPACING = 0.8  # Of the balls, in radii.
_MOST_BALLS, _FEWEST_BALLS = 20_000, 30
_ITERATIONS = 15
_NOISIER = 1.5
_THIN_SHARE = 0.1  # The thinnest balls are so by luck. None is trusted more than this quantile.
_SHARING = 12.0  # Balls share soundings, so the variance is this many times that of independent ones.
_BLOCKS = 16  # The overlap is cut into about this many, to see how errors vary from place to place.


class Polished(NamedTuple):
    target_from_source: np.ndarray
    errors: dict[str, np.ndarray]  # A (6, 6) covariance for each source of error, before calibration.
    doubt: float  # How far noise moves a typical point of the overlap, horizontally.


class _Gaps(NamedTuple):
    """The distances between the clouds, at the balls that have one."""

    centres: np.ndarray
    gaps: np.ndarray
    weights: np.ndarray
    table: np.ndarray


def polish(hypothesis: Hypothesis, pair: SurfacePair, view: View) -> Polished:
    """The most precise of the surfaces' fit and of fits with ever smaller balls."""
    start, motion, (own, other) = hypothesis.pose, hypothesis.motion, pair.narrow
    source, target = (cloud / view.unit for cloud in view.soundings)
    nodes = _over(other.surface, own.nodes, motion)
    source, target = _over(other.surface, source, motion), _over(own.surface, target, np.linalg.inv(motion))
    area, travel = len(nodes) * CELL**2, travel_metric(nodes @ motion[:3, :3].T)
    covariance = start.axes @ start.axes.T
    best = Polished(motion, {"surface noise": covariance}, float(np.sqrt(np.trace(travel @ covariance))))
    finest = np.sqrt(area * max(_SOUNDINGS / np.pi / max(min(len(source), len(target)), 1), 1 / _MOST_BALLS))
    cover, free = 0.0, FREE_AXES[start.axes.shape[1]]
    for radius in finest * 2.0 ** np.arange(max(int(np.log2(_WIDEST / finest)), 0), -1, -1):
        if not (descended := _descend(_Comparison(source, target, motion, radius), motion, free)):
            break
        motion, gaps = descended
        fit, cover = _assess(motion, gaps, free, travel, area), _cover(gaps)
        # Smaller balls cut fewer corners, so they win unless they are clearly noisier.
        if fit.doubt < best.doubt * (_NOISIER if "ball noise" in best.errors else 1):
            best = fit
    return best._replace(errors=best.errors | _systematic(best, hypothesis.agreement, len(nodes), cover))


def _systematic(fit: Polished, agreement: Agreement, nodes: int, cover: float) -> dict[str, np.ndarray]:
    """Errors that do not average out. Refraction, tide and drift show as a misfit beyond the noise."""
    noise, upward = next(iter(fit.errors.values())), np.diag([0, 0, 1.0, 0, 0, 0])
    return {
        "bending": noise * agreement.distortion * nodes / 100,
        "cover": upward * cover**2,
    }


def _over(surface: Surface, points: np.ndarray, motion: np.ndarray) -> np.ndarray:
    return points.compress(~np.isnan(rises_above(surface, move(points, motion))), axis=0)


class _Comparison:
    """Balls of one size, which stay with the target."""

    def __init__(self, source: np.ndarray, target: np.ndarray, motion: np.ndarray, radius: float) -> None:
        self.radius = radius
        # Far denser soundings than the balls can tell apart are averaged first.
        source, target = (
            voxel_means(cloud, radius / 4)[0] if len(cloud) > 20 * _MOST_BALLS else cloud
            for cloud in (source, target)
        )
        self.centres = voxel_means(np.concatenate([move(source, motion), target]), _SPACING * radius)[0]
        self.source = balls.Columns.of(source, radius)
        self.theirs = balls.Columns.of(target, radius).moments(self.centres, np.eye(3))

    def at(self, motion: np.ndarray) -> _Gaps | None:
        ours = self.source.moments(move(self.centres, np.linalg.inv(motion)), motion[:3, :3])
        table = balls.compare(ours, self.theirs, self.centres - motion[:3, 3], self.radius)
        used = np.flatnonzero(table[:, balls.RESPONSE])
        if len(used) < _FEWEST_BALLS:
            return None
        table = table.take(used, axis=0)
        distances, responses, shares, _, thickness = table.T[: balls.THICKNESS + 1]
        variances = shares * (thickness + _quantile(thickness, _THIN_SHARE) + (1e-4 * self.radius) ** 2)
        squares = distances**2 / variances
        cauchy = 1 / (1 + squares / (14 * max(_quantile(squares, 0.5), 0.04)))  # 2.5 deviations wide.
        return _Gaps(self.centres[used], distances / responses, cauchy * responses**2 / variances, table)


def _descend(
    comparison: _Comparison, motion: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, _Gaps] | None:
    """Gauss-Newton. Noisy normals make its steps too short, so they are stretched by the secant rule."""
    stretch, last = 1.3, None
    for _ in range(_ITERATIONS):
        if not (gaps := comparison.at(motion)):
            return None
        jacobian = gaps.table[:, balls.JACOBIAN][:, free]
        weighted = jacobian.T * gaps.weights
        hessian, gradient = weighted @ jacobian, weighted @ gaps.gaps
        step = -np.linalg.lstsq(hessian, gradient)[0]
        if last is not None:
            stretch = np.clip(stretch / max(1 + gradient @ last / (last @ hessian @ last), 0.1), 1, 4)
        motion, last = advanced(motion, np.eye(6)[:, free] @ (stretch * step)), step
        if -step @ gradient <= np.mean(gaps.weights * gaps.gaps**2):  # Far less than a deviation.
            break
    return (motion, gaps) if gaps else None


def _assess(motion: np.ndarray, gaps: _Gaps, free: np.ndarray, travel: np.ndarray, area: float) -> Polished:
    """Sandwich estimates of the covariance: if balls err each alone, and if whole blocks err together."""
    jacobian, noise = (gaps.table[:, part][:, free] for part in (balls.JACOBIAN, balls.NOISE))
    hessian = (
        shared_information(jacobian, noise, gaps.weights) + 1e-3 * (jacobian.T * gaps.weights) @ jacobian
    )
    pulls = jacobian.T * (gaps.weights * gaps.gaps)
    moves = np.eye(6)[:, free] @ np.linalg.pinv(hessian, hermitian=True) @ pulls
    block = voxel_means(gaps.centres, np.sqrt(area / _BLOCKS), columns=True)[1]
    sums = np.array([np.bincount(block, row) for row in moves])
    errors = {"ball noise": _SHARING * moves @ moves.T, "blocks": sums @ sums.T}
    return Polished(motion, errors, float(np.sqrt(np.trace(travel @ errors["ball noise"]))))


def _cover(gaps: _Gaps) -> float:
    """The height that goes with one cloud being thicker, as it is with weed too low to tell from noise."""
    own, both = gaps.table[:, balls.OWN_THICKNESS].clip(0), gaps.table[:, balls.THICKNESS]
    thicker = np.sqrt(own) - np.sqrt((2 * both - own).clip(0))
    (variance, covariance), _ = np.cov(thicker, gaps.table[:, balls.DISTANCE])
    return float(thicker.mean() * covariance / (variance + 1e-30))


def _quantile(values: np.ndarray, share: float) -> float:
    """A tenth of ``np.quantile``'s time."""
    rank = int(share * len(values))
    return float(np.partition(values, rank)[rank])
