"""Between pixels, maps and the Earth."""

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
    here, *beside = reprojected(points, crs, _GEOCENTRIC)
    steps = np.array(beside) - here
    if not np.isfinite(steps).all():
        return np.full((2, 2), np.nan)
    _, lengths, axes = np.linalg.svd(steps.T)
    seen_from_above = np.cross(*steps) @ here < 0
    return axes.T * lengths @ axes * [[1], [1 if seen_from_above else -1]]
