"""Ties from trees and roofs, by kernel correlation of the points themselves.

A grid blurs crowns and walls, and moves them away from each scanner, which sees under their near sides.
"""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import cKDTree

from tp3d_apredator.survey.frontend.clouds import Clouds, halves, spacing_of, ties_of
from tp3d_apredator.survey.ties import densest_half

# Lengths are in the points' spacings.
_REACH, _STEP = 6.0, 0.2
_WIDTH = 0.45  # Of the kernel. A narrower one would lay one scan pattern on the other.
FLATTENING = 3.0  # The kernel is this many times wider than high.
_LOPSIDED = 2.2  # A point whose neighbours' mean is further off lies at the other strip's edge.
_PATCH_POINTS, _FEWEST_POINTS, _FEWEST_GROUND = 200, 150, 20
_HALF_EFFICIENT = 3.0  # The densest half's middle is this many times less certain than a mean.
_RIVAL = 0.8  # Of the peak's height. Scan patterns and rows of houses give several peaks.
_LEAST_PULL = 0.03  # The scatter that even a point on level ground is taken to add.
_LOOSEST = 0.5  # In kernel widths. A peak that is less certain could be the noise's own.


def cover_ties(clouds: Clouds, grounds: Clouds | None) -> list[list[Any]]:
    """A tie a patch. The height of trees depends on the season and the angle, so dz is the ground's."""
    own, other = (cloud[:, :3] for cloud in clouds)
    spacing = np.sqrt(spacing_of(own) * spacing_of(other))
    pairs = cKDTree(own[:, :2]).sparse_distance_matrix(
        cKDTree(other[:, :2]), _REACH * spacing, output_type="ndarray"
    )
    point, offsets = pairs["i"].copy(), (other[pairs["j"]] - own[pairs["i"]]) / spacing
    likeness = 1 / (1 + (FLATTENING / _WIDTH * offsets[:, 2]) ** 2)
    counts = np.bincount(point, minlength=len(own))
    east, north, usual = (
        np.bincount(point, values, len(own)) / counts.clip(1) for values in (*offsets.T[:2], likeness)
    )
    inside = np.flatnonzero((counts > 5) & (np.hypot(east, north) < _LOPSIDED))
    if len(inside) < _FEWEST_POINTS:
        return []
    parts, patch = halves(own, inside, _PATCH_POINTS), np.full(len(own), -1)
    for index, rows in enumerate(parts):
        patch[rows] = index
    # On level ground every pair is alike, and its points get no say.
    weights, used = likeness - usual[point] ** 2, patch[point] >= 0
    shifts, covariances, is_peak = _peaks(offsets[used, :2], weights[used], point[used], patch)

    here = np.array([own[rows].mean(axis=0) for rows in parts])
    rises, slopes, sigmas = np.zeros(len(parts)), 0 * shifts, np.full(len(parts), np.nan)
    if grounds:
        low, under = grounds
        nearest = cKDTree(here[:, :2]).query(low[:, :2])[1]
        places = low[:, :2] + spacing * shifts[nearest]
        distances, rows = cKDTree(under[:, :2]).query(places, distance_upper_bound=spacing_of(under))
        for index in range(len(parts)):
            if (mine := (nearest == index) & (distances < np.inf)).sum() >= _FEWEST_GROUND:
                arms = low[mine, :3] - low[mine, :3].mean(axis=0)
                slopes[index] = np.linalg.lstsq(arms[:, :2], arms[:, 2])[0]
                climbs = (under[rows[mine], :2] - places[mine]) @ slopes[index]
                rises[index], spread = densest_half(under[rows[mine], 2] - low[mine, 2] - climbs)
                sigmas[index] = _HALF_EFFICIENT * spread / np.sqrt(mine.sum()) + 1e-3 * spacing
    there = here + np.column_stack([spacing * shifts, rises])
    columns = here, there, spacing**2 * covariances, slopes, sigmas
    return ties_of(clouds, *(column[is_peak] for column in columns))


def _peaks(
    offsets: np.ndarray, weights: np.ndarray, point: np.ndarray, patch: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each patch's offsets are densest, that place's covariance, and whether it is a clear peak."""
    half, count = round(_REACH / _STEP), patch.max() + 1
    shape = count, 2 * half + 1, 2 * half + 1
    bins = np.ravel_multi_index((patch[point], *np.rint(offsets / _STEP + half).astype(int).T), shape)
    votes = np.bincount(bins, weights, np.prod(shape)).reshape(shape)
    density = gaussian_filter(votes, _WIDTH / _STEP, mode="constant", axes=(1, 2)).reshape(count, -1)
    places = _STEP * (np.indices(shape[1:]).reshape(2, -1).T - half)
    starts = places[density.argmax(axis=1)]
    density -= np.median(density[:, np.hypot(*places.T) < _REACH], axis=1, keepdims=True)
    is_rival = np.linalg.norm(places - starts[:, None], axis=2) > 3 * _WIDTH
    is_alone = (density * is_rival).max(axis=1) < _RIVAL * density.max(axis=1)

    # One Newton step, and a sandwich covariance in which each point is one sample.
    arms = (offsets - starts[patch[point]]) / _WIDTH
    is_near = np.einsum("ni,ni->n", arms, arms) < 4**2
    arms, point = arms[is_near], point[is_near]
    kernel = weights[is_near] * np.exp(-np.einsum("ni,ni->n", arms, arms) / 2)
    pulls = np.column_stack([np.bincount(point, kernel * arm, len(patch)) for arm in arms.T])[patch >= 0]
    gradient, (spread, curvature) = np.zeros((count, 2)), np.zeros((2, count, 2, 2))
    np.add.at(gradient, patch[patch >= 0], pulls)
    np.add.at(spread, patch[patch >= 0], pulls[:, :, None] * pulls[:, None])
    spread += _LEAST_PULL**2 * np.bincount(patch[patch >= 0])[:, None, None] * np.eye(2)
    for i, j in np.ndindex(2, 2):
        curvature[:, i, j] = np.bincount(patch[point], kernel * ((i == j) - arms[:, i] * arms[:, j]), count)
    inverse = np.linalg.pinv(curvature)
    covariances, steps = inverse @ spread @ inverse, (inverse @ gradient[..., None])[..., 0]
    is_peak = (np.linalg.eigvalsh(curvature)[:, 0] > 0) & (
        np.linalg.eigvalsh(covariances)[:, 1] < _LOOSEST**2
    )
    is_peak &= is_alone & (np.hypot(*starts.T) < _REACH - 2 * _WIDTH)
    return starts + _WIDTH * steps, _WIDTH**2 * covariances, is_peak
