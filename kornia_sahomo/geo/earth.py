"""Between pixels, maps and the Earth."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from affine import Affine
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.errors import CRSError, TransformError

from kornia_sahomo import geometry
from kornia_sahomo.io.raster import gdal_settings

LONLAT, _GEOCENTRIC = CRS.from_epsg(4326), CRS.from_epsg(4978)
GDAL_FROM_PIXELS = geometry.translation(0.5, 0.5)  # GDAL's first centre is 0.5, and ours is 0
_crs_from = lru_cache(8)(CRS.from_wkt)


def map_from_pixels(geotransform: Affine) -> np.ndarray:
    return np.array(geotransform).reshape(3, 3) @ GDAL_FROM_PIXELS


def reprojected(points: np.ndarray, source: CRS | None, target: CRS) -> np.ndarray:
    """(N, 2) points at height zero, as (N, 3) in another CRS. They are NaN if it cannot hold them."""
    try:
        with gdal_settings():
            moved = np.transpose(warp.transform(source, target, *points.T, np.zeros(len(points))))
    except CPLE_BaseError, CRSError, TransformError:
        return np.full((len(points), 3), np.nan)
    if target == LONLAT:
        moved[:, 0] -= 360 * np.round(moved[:, 0] / 360)
    return moved


def ground_from_pixels(on_map: np.ndarray, crs: CRS | None, pixel: np.ndarray) -> np.ndarray:
    """The (2, 2) stretch from steps at `pixel` to metres on the ground, whatever the CRS's units.

    Its determinant is negative if the pixels show the ground as from below. It is NaN off the Earth.
    """
    points = geometry.transform(on_map, pixel + np.array([[0, 0], [1, 0], [0, 1]]))
    here, *others = reprojected(points, crs, _GEOCENTRIC)
    steps = np.array(others) - here
    if not np.isfinite(steps).all():
        return np.full((2, 2), np.nan)
    _, lengths, axes = np.linalg.svd(steps.T)
    seen_from_above = np.cross(*steps) @ here < 0
    return axes.T * lengths @ axes * [[1], [1 if seen_from_above else -1]]


def affine_between(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    middle = sources.mean(axis=0)
    fitted = np.linalg.lstsq(np.column_stack([sources - middle, np.ones(len(sources))]), targets)[0]
    return np.vstack([fitted.T, [0, 0, 1]]) @ geometry.translation(*-middle)


def beside(on_map: np.ndarray, crs: CRS, easting: float) -> np.ndarray:
    """The same points, with longitudes within half a turn of one: a map may run past 180 degrees."""
    if crs.is_geographic:
        return np.column_stack([(on_map[:, 0] - easting + 180) % 360 - 180 + easting, on_map[:, 1:]])
    return on_map


@dataclass(frozen=True)
class Ground:
    """Metres east and north of a point on a map. Over a flight's extent, any CRS is affine in them."""

    wkt: str
    entries: tuple[float, ...]  # the first two rows of `map_from_ground`

    @classmethod
    def around(cls, point: np.ndarray, crs: CRS) -> Ground:
        longitude, latitude, _ = reprojected(point[None], crs, LONLAT)[0]
        steps = 50.0 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
        local = CRS.from_dict(proj="aeqd", lon_0=longitude, lat_0=latitude, datum="WGS84")
        on_map = beside(reprojected(steps, local, crs)[:, :2], crs, point[0])
        return cls(crs.to_wkt(version="WKT2_2019"), tuple(affine_between(steps, on_map)[:2].ravel().tolist()))

    @property
    def crs(self) -> CRS:
        return _crs_from(self.wkt)

    @property
    def map_from_ground(self) -> np.ndarray:
        return np.reshape([*self.entries, 0, 0, 1], (3, 3))

    def on_map(self, points: np.ndarray) -> np.ndarray:
        return geometry.transform(self.map_from_ground, points[:, :2])

    def from_map(self, on_map: np.ndarray) -> np.ndarray:
        offsets = beside(on_map, self.crs, self.entries[2]) - self.map_from_ground[:2, 2]
        return offsets @ np.linalg.inv(self.map_from_ground[:2, :2]).T

    def from_earth(self, lonlat: np.ndarray) -> np.ndarray:
        return self.from_map(reprojected(lonlat, LONLAT, self.crs)[:, :2])


def homography_between(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """By least squares. OpenCV takes float32, so both are centred first."""
    first, second = sources.mean(axis=0), targets.mean(axis=0)
    found = cv2.findHomography(sources - first, targets - second)[0]
    if found is None:
        return affine_between(sources, targets)
    found = geometry.translation(*second) @ found @ geometry.translation(*-first)
    return found / found[2, 2]
