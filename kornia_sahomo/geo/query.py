"""A frame to be placed: its pixels, their shape on the ground, and where it says that it was taken."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from rasterio.crs import CRS
from rasterio.transform import RPCTransformer

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.earth import GDAL_FROM_PIXELS, LONLAT, ground_from_pixels, map_from_pixels
from kornia_sahomo.io.images import MOST_PIXELS, ImageLike, Picture, read_picture
from kornia_sahomo.io.raster import Raster, reading, shrink_for

MOST_BYTES = 1 << 31  # of all bands, which warping holds at once
_LONGEST = 2300  # px; no stage of an alignment looks closer


@dataclass(frozen=True)
class QueryImage:
    """The frame's own pixels are those that a viewer shows, turned as its EXIF tag says."""

    picture: Picture  # perhaps shrunk, and as it is stored
    picture_from_frame: np.ndarray
    size: geometry.Size
    stored_from_frame: np.ndarray
    # From steps in the picture to steps on the ground, up to a turn and a zoom. A camera's is the identity.
    ground_from_picture: np.ndarray = field(default_factory=lambda: np.eye(2))
    hint: tuple[np.ndarray, CRS] | None = None  # its position or its outline


def query_from_array(image: ImageLike) -> QueryImage:
    picture = read_picture(image, "frame")
    return QueryImage(picture, np.eye(3), geometry.size_of(picture.pixels), np.eye(3))


def open_frame(path: Path, bands: Sequence[int] | None = None) -> Raster:
    raster = Raster(path, bands, MOST_PIXELS)
    if np.prod(raster.size) * raster.dataset.count * raster.dtype.itemsize > MOST_BYTES:
        raise InputError(f"{path} holds more than {MOST_BYTES >> 30} GiB of values")
    return raster


def read_query(raster: Raster) -> QueryImage:
    shrink = min(shrink_for(np.sqrt(np.prod(raster.size)), _LONGEST), *raster.size)
    picture = read_picture(raster.read(raster.whole, shrink), "frame")
    stored_from_frame, size = raster.exif.stored_from_upright(raster.size)
    shape = np.linalg.inv(stored_from_frame[:2, :2])
    hint = None if raster.exif.position is None else (np.array([raster.exif.position]), LONLAT)
    with reading(raster.path):
        on_map, crs = _georeferencing(raster)
    if on_map is not None and np.isfinite(on_map).all() and np.linalg.det(on_map):
        shape = ground_from_pixels(on_map, crs, np.array(raster.size) / 2)
        if np.isfinite(shape).all():
            hint = geometry.transform(on_map, geometry.corners(raster.size)), crs
        else:  # a site's own grid, with y to the north
            shape = on_map[:2, :2] * [[1], [-1]]
    return QueryImage(
        picture, geometry.scaling(1 / shrink) @ stored_from_frame, size, stored_from_frame, shape, hint
    )


def _georeferencing(raster: Raster) -> tuple[np.ndarray | None, CRS | None]:
    """An affine `map_from_pixels`, from a geotransform, ground control points or RPCs, and its CRS."""
    dataset = raster.dataset
    if not dataset.transform.is_identity:
        return map_from_pixels(dataset.transform), dataset.crs
    gcps, crs = dataset.gcps
    if len(gcps) >= 3:
        pixels, points = np.hsplit(np.array([[gcp.col, gcp.row, gcp.x, gcp.y] for gcp in gcps]), 2)
    elif dataset.rpcs:
        pixels, crs = geometry.corners(raster.size), LONLAT
        with RPCTransformer(dataset.rpcs) as camera:
            points = np.transpose(camera.xy(*pixels.T[::-1], [dataset.rpcs.height_off] * 4, offset="ul"))
    else:
        return None, None
    if not np.isfinite(points).all():
        return None, None
    if crs and crs.is_geographic:
        points[:, 0] = np.unwrap(points[:, 0], period=360)
    fitted = np.linalg.lstsq(np.column_stack([pixels, np.ones(len(pixels))]), points)[0]
    return np.vstack([fitted.T, [0, 0, 1]]) @ GDAL_FROM_PIXELS, crs
