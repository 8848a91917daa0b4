"""The shape of the ground: a DEM in any CRS, and where rays meet it."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio.enums import Resampling
from scipy import ndimage

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.camera import Camera, Rays, pixel_grid
from kornia_sahomo.geo.earth import Ground, affine_between, reprojected
from kornia_sahomo.geo.reference import GeoRaster
from kornia_sahomo.io.raster import Box, reading, shrink_for

_LONGEST, _SNAP = 1024, 64  # cells: across a window; that its edges snap to, so that neighbours share it
_HEIGHTS = -12_000, 9_000  # m; beyond them lie nodata values that a file does not declare
_VOIDS = -9999, -32767, -32768
_SLOPE = 0.2  # by which the ground may depart from the nearest known height
_MOST_STEPS = 2000
_ON_THE_GROUND = 2e-3  # m


class Grid(NamedTuple):
    """Interpolated bilinearly, and level beyond its edges."""

    values: np.ndarray
    cells_from_ground: np.ndarray

    def at(self, points: np.ndarray) -> np.ndarray:
        cells = self.cells_from_ground[1::-1, :2] @ points[:, :2].T + self.cells_from_ground[1::-1, 2:]
        return ndimage.map_coordinates(self.values, np.nan_to_num(cells), np.float64, order=1, mode="nearest")

    @property
    def cell(self) -> float:
        return float(1 / np.linalg.norm(self.cells_from_ground[:2, :2], 2))


@dataclass(frozen=True)
class Surface:
    """The sum of some grids of heights. `gaps` is the distance to the nearest height that was measured."""

    layers: tuple[Grid, ...] = ()
    gaps: Grid | None = None

    def plus(self, layer: Grid) -> Surface:
        return Surface((*self.layers, layer), self.gaps)

    @property
    def cell(self) -> float:
        return min((layer.cell for layer in self.layers), default=np.inf)

    def heights(self, points: np.ndarray) -> np.ndarray:
        return sum((layer.at(points) for layer in self.layers), np.zeros(len(points)))

    def doubt(self, points: np.ndarray, side: float) -> np.ndarray:
        """Metres by which a height may be out, for want of data, under a frame `side` metres across."""
        if self.gaps is None:
            return np.zeros(len(points))
        cells = geometry.transform(self.gaps.cells_from_ground, points[:, :2]) + 0.5
        beyond = np.hypot(*(cells - cells.clip(0, geometry.size_of(self.gaps.values))).T) * self.gaps.cell
        return _SLOPE * (self.gaps.at(points) + beyond).clip(0, side / 2)

    def lifted(self, points: np.ndarray) -> np.ndarray:
        return np.column_stack([points, self.heights(points)])

    def hit(self, rays: Rays) -> np.ndarray:
        """(N, 3): where each ray first meets it, coming down."""
        low, high = (sum(float(end(x.values)) for x in self.layers) for end in (np.min, np.max))
        high = min(high, max(rays.top, low))
        if high <= low:
            return rays.at(low)
        travel = (high - low) * np.nanmax(np.hypot(*rays.lean.T), initial=0)
        levels = np.linspace(high, low, int(np.clip(2 * travel / self.cell, 4, _MOST_STEPS)) + 1)
        above, below = np.full((2, len(rays.foot)), low)
        open_ = np.arange(len(rays.foot))
        for some in np.array_split(np.arange(len(levels)), 1 + len(levels) * len(open_) // 100_000):
            points = rays.foot[open_] + rays.lean[open_] * levels[some, None, None]
            under = self.heights(points.reshape(-1, 2)).reshape(len(some), len(open_)) >= levels[some, None]
            met = under.any(axis=0)
            first = some[under[:, met].argmax(axis=0)] if met.any() else some[:0]
            above[open_[met]], below[open_[met]] = levels[(first - 1).clip(0)], levels[first]
            if not len(open_ := open_[~met]):
                break
        clear, sunk = (x - self.heights(rays.at(x)) for x in (above, below))
        for halve in (False, False, True) * 8:  # false position alone stalls where a ray grazes a slope
            share = 0.5 if halve else (-sunk / np.maximum(clear - sunk, 1e-12)).clip(0, 1)
            height = below + (above - below) * share
            over = (gap := height - self.heights(rays.at(height))) > 0
            if not (np.abs(gap) > _ON_THE_GROUND).any():
                break
            above, clear = np.where(over, [height, gap], [above, clear])
            below, sunk = np.where(over, [below, sunk], [height, gap])
        return rays.at(height)


def plane_through(points: np.ndarray) -> Grid:
    """The one that fits (N, 3) points best, out to well beyond them."""
    low, extent = points[:, :2].min(axis=0), np.ptp(points[:, :2], axis=0)
    cells_from_ground = np.diag([*1 / (2 * extent), 1]) @ geometry.translation(*extent / 2 - low)
    cells = geometry.transform(cells_from_ground, points[:, :2])
    across, down, level = np.linalg.lstsq(np.column_stack([cells, np.ones(len(cells))]), points[:, 2])[0]
    return Grid(level + np.array([[0, across], [down, across + down]]), cells_from_ground)


class Dem(GeoRaster):
    """Heights in its first band: in the unit that the band or the CRS declares, or else in metres."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, [1], "a DEM needs them", collar=False)
        if self.dataset.count > 2 and self.dtype == np.uint8:
            raise InputError(f"{path} is a colour image, and a DEM must hold heights")
        unit = (self.dataset.units[0] or self.crs.linear_units).casefold()
        feet = any(word in unit for word in ("ft", "foot", "feet"))
        self._scale, self._offset = np.multiply(
            [self.dataset.scales[0], self.dataset.offsets[0]], 0.3048 if feet else 1
        )
        self.cell = float(np.linalg.norm(self._stretch, 2))  # m
        self._window = lru_cache(16)(self._read_window)

    def around(self, points: np.ndarray, ground: Ground) -> Surface:
        """Gaps, and what lies beyond its edges, take the nearest height."""
        cells = self.pixels_at(ground.on_map(points), ground.crs)
        cells = np.nan_to_num(cells).clip(0, np.array(self.size) - 1)
        shrink = shrink_for(np.ptp(cells, axis=0).max() + 4, _LONGEST)
        left, top, right, bottom = np.array(Box.around(cells, 2 * shrink, self.size)) / (_SNAP * shrink)
        edges = np.array([np.floor([left, top]), np.ceil([right, bottom])]) * _SNAP * shrink
        return self._window(Box(*edges.clip(0, self.size).astype(int).ravel().tolist()), shrink, ground)

    def under(self, camera: Camera, ground: Ground) -> Surface:
        """All that a camera may see."""
        rays = camera.rays(pixel_grid(camera.size, 3))
        heights = self.around(rays.at(camera.pivot[2])[:, :2], ground).layers[0].values
        ends = 1.3 * heights.min() - 0.3 * camera.pivot[2], min(heights.max(), rays.top)
        return self.around(np.vstack([rays.at(height)[:, :2] for height in ends]), ground)

    def _read_window(self, box: Box, shrink: int, ground: Ground) -> Surface:
        width, height = (-(-length // shrink) for length in box.size)
        with reading(self.path):
            values = self.dataset.read(
                1, window=box.window, out_shape=(height, width), resampling=Resampling.nearest, masked=True
            )
        with np.errstate(all="ignore"):
            heights = values.astype(float).filled(np.nan) * self._scale + self._offset
        known = (heights > _HEIGHTS[0]) & (heights < _HEIGHTS[1]) & ~np.isin(values.data, _VOIDS)
        cells = pixel_grid((width, height), 3)
        map_from_cells = self.map_from_pixels @ geometry.translation(box.left, box.top)
        on_map = geometry.transform(map_from_cells @ geometry.resizing((width, height), box.size), cells)
        points = ground.from_map(reprojected(on_map, self.crs, ground.crs)[:, :2])
        cells_from_ground = affine_between(points, cells)
        if not known.any():
            if box == self.whole:
                raise InputError(f"the DEM {self.path} holds no heights")
            wider = Box.around(np.reshape(box, (2, 2)), max(box.size), self.size)
            return self._window(wider, shrink_for(max(wider.size), _LONGEST), ground)
        distances = np.zeros(known.shape, np.float32)
        if not known.all():
            distances, nearest = ndimage.distance_transform_edt(~known, return_indices=True)
            heights = heights[tuple(nearest)]
        layer = Grid(heights.astype(np.float32), cells_from_ground)
        return Surface((layer,), layer._replace(values=(distances * layer.cell).astype(np.float32)))


def open_dem(path: str | os.PathLike[str] | None, reference: GeoRaster) -> Dem | None:
    if path is None:
        return None
    dem = Dem(Path(path))
    # Either may be far larger than the other, and off the edge of its projection.
    for one, other in ((dem, reference), (reference, dem)):
        pixels = one.pixels_at(
            geometry.transform(other.map_from_pixels, pixel_grid(other.size, 5)), other.crs
        )
        if np.isfinite(pixels).all() and min(Box.around(pixels, 0, one.size).size) > 0:
            return dem
    raise InputError(f"the DEM {path} covers no part of {reference.path}")
