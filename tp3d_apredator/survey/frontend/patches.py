"""Precise ties, patch by patch, in a pair that already lies together.

Each patch is laid on the other pass by least squares on the depths. A plane still gives a tie: it fixes the
depth, and its covariance says that it fixes nothing else.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from tp3d_apredator.geometry.surface import (
    HEIGHT,
    LEVERAGE,
    SLOPE_X,
    SLOPE_Y,
    Surface,
    fit_surface,
    planes_at,
    smooth,
)
from tp3d_apredator.survey.frontend.clouds import Clouds, Measured, cell_for, halves, ties_of, within
from tp3d_apredator.survey.frontend.cover import cover_ties
from tp3d_apredator.survey.frontend.ripples import without_ripples
from tp3d_apredator.survey.line import Layer
from tp3d_apredator.survey.track import Piece

_RIPPLE = 0.2  # In swath widths along the track.
_PATCH_WIDTH, _PATCH_CELLS = 0.2, (7, 18)  # A share of the swath, but within these many cells.
_FEWEST_NODES, _COARSER = 25, 3
_GENTLE = 0.02  # The root mean square of a patch's slopes, less their mean.
_WIDE_RADIUS = 3.0  # In cells. On a gentle seabed a narrower fit's slopes are mostly noise.
_FURTHEST, _LOOSEST, _UNKNOWN = 4.0, 2.0, 100.0  # In cells: a shift, its deviation, and that of no answer.
_NODES_PER_SAMPLE = 4.0  # Neighbouring nodes share soundings, so this many make one independent sample.
_SYSTEMATIC_SAMPLES = 20.0  # Misfit well above the noise averages out no further than this.
_ALIKE = 4.0  # The largest misfit of two passes over one seabed.
_HIGHEST_TIDE = 0.1  # In swath widths.
_SLOPES = [SLOPE_X, SLOPE_Y]


class _Fit(NamedTuple):
    """An entry a patch."""

    weights: np.ndarray  # Of its nodes.
    gaps: np.ndarray
    slopes: np.ndarray  # Of the two passes' mean.
    total: np.ndarray  # (2, 2), the normal matrix of the shift.
    noise: np.ndarray  # The part of that which the two passes' slopes do not share.
    gradient: np.ndarray
    misfits: np.ndarray  # The gaps' variance over the noise's.


def measure_patches(
    source: Piece, targets: list[Piece], margin: float, tilt: float, is_joined: bool
) -> Measured:
    """``tilt`` is the slope by which roll and refraction may still make the two passes differ.

    Passes that no loop closure has joined get coarser cells, which reach further and see gentler relief.
    A steep patch of theirs may lie on the wrong dune, and gives only a depth.
    """
    ties = []
    if beds := within(source, targets, margin, Layer.BED):
        sides = zip(beds, (source, targets[0]), strict=True)
        cell = max(cell_for(cloud, side.width, side.advance) for cloud, side in sides)
        ties += _ties(beds, cell * (1 if is_joined else _COARSER), source.width, tilt, is_joined)
    if is_joined and (clouds := within(source, targets, margin, Layer.COVER)):
        ties += cover_ties(clouds, beds)
    return Measured(ties)


def _ties(clouds: Clouds, cell: float, width: float, tilt: float, is_joined: bool) -> list[list[Any]]:
    origin = clouds[0][:, :3].mean(axis=0)
    local = [cloud[:, :3] - origin for cloud in clouds]
    for side in range(2):
        other = fit_surface(local[1 - side], cell)
        local[side] = without_ripples(local[side], clouds[side][:, 3], other, _RIPPLE * width)
    own, other = (_noisy_surface(points, cell) for points in local)
    nodes = own.nodes()
    shared = np.flatnonzero(~np.isnan(planes_at(other, nodes)[:, HEIGHT]))
    if len(shared) < _FEWEST_NODES:
        return []
    parts = halves(nodes, shared, np.clip(_PATCH_WIDTH * width / cell, *_PATCH_CELLS) ** 2)
    rows = np.array([part[: min(map(len, parts))] for part in parts])
    patches = _Patches(own, other, rows, tilt)
    fit, shifts, covariances = patches.aligned()

    totals = fit.weights.sum(axis=1) + 1e-30
    here, gaps, slopes = (
        np.einsum("pn,pn...->p...", fit.weights / totals[:, None], values)
        for values in (patches.nodes, fit.gaps, fit.slopes)
    )
    rises = np.sum(slopes * (shifts - patches.shifts), axis=1) - gaps
    kept = (np.hypot(*shifts.T) < _FURTHEST * cell) & ((fit.weights > 0).sum(axis=1) >= _FEWEST_NODES)
    if not is_joined:
        kept &= (fit.misfits < _ALIKE) & (np.abs(rises) < _HIGHEST_TIDE * width)
        is_steep = np.trace(fit.total - fit.noise, axis1=1, axis2=2) > _GENTLE**2 * totals
        covariances[is_steep] = (_UNKNOWN * cell) ** 2 * np.eye(2)
    sigmas = totals**-0.5
    columns = origin + here, origin + here + np.column_stack([shifts, rises]), covariances, slopes, sigmas
    return ties_of(clouds, *(column[kept] for column in columns))


class _Patches:
    """Arrays are (patches, nodes, ...)."""

    def __init__(self, own: Surface, other: Surface, rows: np.ndarray, tilt: float) -> None:
        self.nodes, self.cell, self.tilt = own.nodes()[rows], own.cell, tilt
        self.own = [surface.planes[own.covered][rows] for surface in (own, smooth(own, _WIDE_RADIUS))]
        self.other = other, smooth(other, _WIDE_RADIUS)
        self.shifts = np.zeros((len(rows), 2))
        arms = self.nodes[..., :2] - self.nodes[..., :2].mean(axis=1, keepdims=True)
        self.plane = np.dstack([np.ones(rows.shape), arms])

    def aligned(self) -> tuple[_Fit, np.ndarray, np.ndarray]:
        """The last fit, and each patch's shift with its covariance. Wide slopes go first, for reach."""
        is_wide = np.ones(len(self.shifts), bool)
        for iteration in range(6):
            if iteration == 3:
                narrow, wide = (self._answer(self._fit(choice))[1] for choice in (~is_wide, is_wide))
                is_wide = np.linalg.det(wide) < np.linalg.det(narrow)
            fit = self._fit(is_wide)
            if iteration < 5:
                self.shifts += np.linalg.solve(self._damped(fit), fit.gradient[..., None])[..., 0]
        steps, covariances = self._answer(fit)
        return fit, self.shifts + steps, covariances

    def _damped(self, fit: _Fit) -> np.ndarray:
        damped: np.ndarray = fit.total + np.eye(2) / (_FURTHEST * self.cell) ** 2
        return damped

    def _fit(self, is_wide: np.ndarray) -> _Fit:
        places = (self.nodes[..., :2] + self.shifts[:, None]).reshape(-1, 2)
        narrow = under = planes_at(self.other[0], places).reshape(*self.nodes.shape[:2], 4)
        if is_wide.any():
            under = np.where(
                is_wide[:, None, None], planes_at(self.other[1], places).reshape(narrow.shape), narrow
            )
        own = np.where(is_wide[:, None, None], self.own[1], self.own[0])[..., _SLOPES]
        shared = ~np.isnan(narrow[..., HEIGHT] + under[..., HEIGHT] + own[..., 0])
        gaps = np.where(shared, self.nodes[..., 2] - narrow[..., HEIGHT], 0)
        precisions = np.where(shared, 1 / (narrow[..., LEVERAGE] + self.own[0][..., LEVERAGE]), 0)
        both, apart = (np.nan_to_num(own + sign * under[..., _SLOPES]) / 2 for sign in (1, -1))
        counts = shared.sum(axis=1, keepdims=True).clip(1)

        # Cauchy's weights, on what a plane leaves of the gaps, at a width that shrinks to the noise.
        weighted = self.plane.mT * precisions[:, None]
        plane = np.linalg.solve(weighted @ self.plane + 1e-9 * np.eye(3), weighted @ gaps[..., None])
        squares = precisions * (gaps - (self.plane @ plane)[..., 0]) ** 2
        robust = 1 / (
            1 + squares / (3 * np.maximum(np.sqrt(squares).sum(1, keepdims=True) / counts, 0.8)) ** 2
        )
        variance = np.maximum((robust * squares).sum(axis=1, keepdims=True) / counts, 1.0)
        systematic = (variance - 2).clip(0) * counts / _SYSTEMATIC_SAMPLES
        weights = precisions * robust / (_NODES_PER_SAMPLE * variance + systematic)

        columns = np.dstack([self.plane, both, apart, gaps])
        gram = columns.mT * weights[:, None] @ columns
        free = gram[:, :3, :3] + np.diag([1e-9, self.tilt**-2, self.tilt**-2])
        left = gram[:, 3:, 3:] - gram[:, 3:, :3] @ np.linalg.solve(free, gram[:, :3, 3:])
        return _Fit(weights, gaps, both, left[:, :2, :2], left[:, 2:4, 2:4], left[:, :2, 4], variance[:, 0])

    def _answer(self, fit: _Fit) -> tuple[np.ndarray, np.ndarray]:
        """The last step and its covariance. Noise tilts nodes as relief does, so only shared slopes count."""
        root = np.linalg.cholesky(self._damped(fit))
        whiten = np.linalg.inv(root)
        noisy, directions = np.linalg.eigh(whiten @ (self._damped(fit) - fit.total + fit.noise) @ whiten.mT)
        # The margin is two deviations of the noise's own energy.
        margin = 1 + 4 * np.sqrt(_NODES_PER_SAMPLE / (fit.weights > 0).sum(axis=1, keepdims=True).clip(1))
        shared = root @ directions * (1 - noisy * margin).clip(0)[:, None]
        precisions, axes = np.linalg.eigh(shared @ shared.mT)
        is_known = precisions > (_LOOSEST * self.cell) ** -2
        variances = 1 / np.where(is_known, precisions, (_UNKNOWN * self.cell) ** -2)
        inverse = whiten.mT @ directions / (1 - noisy).clip(0.2)[:, None] @ directions.mT @ whiten
        steps = axes * is_known[:, None] @ axes.mT @ inverse @ fit.gradient[..., None]
        return steps[..., 0], axes * variances[:, None] @ axes.mT


def _noisy_surface(points: np.ndarray, cell: float) -> Surface:
    """A surface whose leverage is scaled to the variance of its heights, which grows outward and at walls."""
    surface = fit_surface(points, cell)
    fitted = planes_at(surface, points)
    on = ~np.isnan(fitted[:, HEIGHT])
    # A sounding pulls the surface towards itself, which hides part of its error.
    squares = (points[on, 2] - fitted[on, HEIGHT]) ** 2 / (1 - np.minimum(1.5 * fitted[on, LEVERAGE], 0.7))
    shape = surface.covered.shape
    nearest = np.ravel_multi_index(
        tuple(np.rint((points[on, :2] - surface.corner) / cell).astype(int).T), shape
    )
    totals, counts = (
        gaussian_filter(np.bincount(nearest, values, shape[0] * shape[1]).reshape(shape).astype(float), 1.2)
        for values in (squares, None)
    )
    usual = 2 * np.median(squares) if on.any() else 0.0
    surface.planes[..., LEVERAGE] *= (totals + 0.4 * usual) / (counts + 0.4) + (1e-4 * cell) ** 2
    return surface
