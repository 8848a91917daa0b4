"""A cloud as the pose stages see it: a surface that knows how noisy each node is."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tp3d_apredator.errors import TooSparse
from tp3d_apredator.geometry.correlation import Repeats, find_repeats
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
from tp3d_apredator.geometry.voxels import voxel_means
from tp3d_apredator.pose.views import CELL

VARIANCE = LEVERAGE  # In a seabed's surface, this channel is scaled to the variance of the height.
_SMOOTH_RADIUS = 3.0  # In cells.


class Seabed(NamedTuple):
    surface: Surface
    nodes: np.ndarray  # (N, 3)
    planes: np.ndarray  # (N, 4), a row a node.


class SurfacePair:
    """The source and the target: as soundings, and as seabeds with slopes from narrow and from wide fits."""

    def __init__(self, clouds: list[np.ndarray]) -> None:
        self.clouds = clouds[0], clouds[1]
        self.narrow = model_seabed(clouds[0], CELL), model_seabed(clouds[1], CELL)

    @cached_property
    def wide(self) -> tuple[Seabed, Seabed]:
        return _with_wide_slopes(self.narrow[0]), _with_wide_slopes(self.narrow[1])

    @cached_property
    def repeats(self) -> Repeats:
        return find_repeats(self.narrow[0].surface)


def model_seabed(points: np.ndarray, cell: float) -> Seabed:
    surface = fit_surface(points, cell)
    nodes, covered = surface.nodes(), surface.covered
    fitted = planes_at(surface, points)
    if not (on_surface := ~np.isnan(fitted[:, HEIGHT])).any():
        raise TooSparse("a cloud is too narrow or too sparse to show a surface")
    points, fitted = points[on_surface], fitted[on_surface]
    # A sounding pulls the surface towards itself, which hides part of its error.
    squares = (points[:, 2] - fitted[:, HEIGHT]) ** 2 / (1 - np.minimum(1.5 * fitted[:, LEVERAGE], 0.7))
    # Noise grows outward and on slopes, so it is pooled in patches, each leaning a little on the whole.
    _, patch = voxel_means(np.concatenate([points, nodes]), 4 * cell, columns=True)
    of_points, of_nodes = np.split(patch, [len(points)])
    totals, counts = (np.bincount(of_points, weights, patch.max() + 1) for weights in (squares, None))
    scatter = (totals + 8 * np.median(totals[counts > 0] / counts[counts > 0])) / (counts + 8)
    surface.planes[covered, VARIANCE] *= scatter[of_nodes] + (1e-4 * cell) ** 2
    return Seabed(surface, nodes, surface.planes[covered])


def _with_wide_slopes(seabed: Seabed) -> Seabed:
    """The same heights with slopes from a wider fit. On a gentle seabed the narrow fit's are mostly noise."""
    planes = seabed.surface.planes.copy()
    planes[..., [SLOPE_X, SLOPE_Y]] = smooth(seabed.surface, _SMOOTH_RADIUS).planes[..., [SLOPE_X, SLOPE_Y]]
    return Seabed(seabed.surface._replace(planes=planes), seabed.nodes, planes[seabed.surface.covered])
