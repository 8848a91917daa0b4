"""Precise ties, patch by patch, in a pair that already lies together."""

import numpy as np

from tp3d_apredator.geometry.scale import choose_cells
from tp3d_apredator.geometry.surface import HEIGHT, fit_surface, planes_at
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.pose.refine import refine
from tp3d_apredator.pose.seabed import Overlay, Seabed
from tp3d_apredator.pose.views import CELL
from tp3d_apredator.survey.clouds import Measured, carried, tie, within
from tp3d_apredator.survey.ripples import without_ripples
from tp3d_apredator.survey.track import Piece

_RIPPLE = 0.2  # In swath widths along the track.
_PATCH_WIDTH, _PATCH_CELLS = 0.2, (10, 18)  # A share of the swath, but within these many cells.
_PATCH_DOUBT, _PATCH_SHIFT = 0.7, 2.0  # In cells. A patch that is looser, or moves further, gives no tie.


def measure_patches(source: Piece, targets: list[Piece], margin: float) -> Measured:
    """A tie for each patch of a pair that already lies together. They see the drift within a submap."""
    clouds = within(source, targets, margin)
    if not clouds:
        return Measured([])
    origin = clouds[0].moved[:, :3].mean(axis=0)
    local = [cloud.moved[:, :3] - origin for cloud in clouds]
    if not (cells := choose_cells(local)):
        return Measured([])
    for side in range(2):
        other = fit_surface(local[1 - side], cells[-1])
        local[side] = without_ripples(local[side], clouds[side].moved[:, 3], other, _RIPPLE * source.width)
    unit = cells[-1] / CELL
    overlay = Overlay([points / unit for points in local])
    nodes = overlay.narrow[0].nodes
    shared = np.flatnonzero(~np.isnan(planes_at(overlay.narrow[1].surface, nodes)[:, HEIGHT]))
    ties = []
    side = np.clip(_PATCH_WIDTH * source.width / cells[-1], *_PATCH_CELLS)
    for rows in _patches(nodes, shared, side**2):
        poses = (
            refine(Seabed(own.surface, nodes[rows], own.planes[rows]), other, np.eye(4), 4)
            for own, other in (overlay.narrow, overlay.wide)
        )
        pose = min(filter(None, poses), key=lambda pose: pose.doubt, default=None)
        if pose is None or pose.doubt > _PATCH_DOUBT * CELL:
            continue
        here = nodes[rows].mean(axis=0)
        there = move(here, pose.target_from_source)
        if np.hypot(*(there - here)[:2]) < _PATCH_SHIFT * CELL:
            axes = pose.axes[[0, 1, 2, 5]]
            covariance = unit**2 * carried(axes @ axes.T, here)
            ties.append(tie(clouds, origin + unit * here, origin + unit * there, covariance))
    return Measured(ties)


def _patches(nodes: np.ndarray, rows: np.ndarray, count: float) -> list[np.ndarray]:
    """Halve along the longest direction until the parts have about ``count`` nodes."""
    if len(rows) < 1.4 * count:
        return [rows] if len(rows) else []
    along = nodes[rows, :2] @ np.linalg.eigh(np.cov(nodes[rows, :2].T))[1][:, 1]
    return [
        patch for half in np.array_split(rows[np.argsort(along)], 2) for patch in _patches(nodes, half, count)
    ]
