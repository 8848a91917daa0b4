"""A frame to be placed: its pixels, their shape on the ground, and where it says that it was taken."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.earth import (
    GDAL_FROM_PIXELS,
    LONLAT,
    affine_between,
    ground_from_pixels,
    map_from_pixels,
)
from kornia_sahomo.geo.tags import CameraTags, read_tags
from kornia_sahomo.io.images import MOST_PIXELS, ImageLike, Picture, read_picture
from kornia_sahomo.io.raster import Raster, reading, shrink_for

MOST_BYTES = 1 << 31  # of all bands, which warping holds at once
_LONGEST = 2300  # px; no stage of an alignment looks closer


@dataclass(frozen=True, eq=False)
class Metadata:
    """The frame's own pixels are those that a viewer shows, turned as its EXIF tag says."""

    size: geometry.Size
    tags: CameraTags
    stored_from_frame: np.ndarray = field(default_factory=lambda: np.eye(3))
    # From steps in the stored pixels to steps on the ground, up to a turn and a zoom.
    ground_from_picture: np.ndarray = field(default_factory=lambda: np.eye(2))
    hint: tuple[np.ndarray, CRS] | None = None  # its position, or its stored corners
    georeferenced: bool = False
    rpcs: RPC | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class QueryImage(Metadata):
    picture: Picture  # perhaps shrunk, and as it is stored
    picture_from_frame: np.ndarray


def query_from_array(image: ImageLike) -> QueryImage:
    picture = read_picture(image, "frame")
    size = geometry.size_of(picture.pixels)
    return QueryImage(size, CameraTags.unknown(size), picture=picture, picture_from_frame=np.eye(3))


def open_frame(path: Path, bands: Sequence[int] | None = None, collar: bool = True) -> Raster:
    raster = Raster(path, bands, MOST_PIXELS, collar)
    if np.prod(raster.size) * raster.dataset.count * raster.dtype.itemsize > MOST_BYTES:
        raise InputError(f"{path} holds more than {MOST_BYTES >> 30} GiB of values")
    return raster


def read_query(raster: Raster) -> QueryImage:
    metadata = read_metadata(raster)
    shrink = min(shrink_for(np.sqrt(np.prod(raster.size)), _LONGEST), *raster.size)
    picture = read_picture(raster.read(raster.whole, shrink), "frame")
    picture_from_frame = geometry.scaling(1 / shrink) @ metadata.stored_from_frame
    return QueryImage(**vars(metadata), picture=picture, picture_from_frame=picture_from_frame)


def draft_query(path: Path, metadata: Metadata, side: float) -> QueryImage | None:
    """A camera's JPEG at `side` px across or more, which decodes many times as fast; or None."""
    if metadata.georeferenced or not metadata.tags.camera:
        return None
    shrink = min(8, shrink_for(np.sqrt(np.prod(metadata.size)), 2 * side))
    try:
        with JpegImageFile(path) as image:
            image.draft("L", (image.width // shrink, image.height // shrink))
            grey, shrink = np.asarray(image), image.decoderconfig[0]
    except SyntaxError, OSError, ValueError, IndexError:  # GDAL will name any damage
        return None
    if grey.ndim != 2 or not grey[[0, 0, -1, -1], [0, -1, 0, -1]].all():  # it may have a collar
        return None
    picture_from_frame = geometry.scaling(1 / shrink) @ metadata.stored_from_frame
    return QueryImage(**vars(metadata), picture=Picture(grey), picture_from_frame=picture_from_frame)


def read_metadata(raster: Raster) -> Metadata:
    with reading(raster.path):
        exif, dataset = raster.exif, raster.dataset
        # An orthorectified scene may still carry the RPCs of its raw form.
        rpcs = dataset.rpcs if dataset.transform.is_identity else None
        on_map, crs = _georeferencing(raster, rpcs)
    stored_from_frame, size = exif.stored_from_upright(raster.size)
    tags, shape = read_tags(exif, raster.size), np.linalg.inv(stored_from_frame[:2, :2])
    hint = None if exif.position is None else (np.array([exif.position]), LONLAT)
    if on_map is None or not np.isfinite(on_map).all() or not np.linalg.det(on_map):
        return Metadata(size, tags, stored_from_frame, shape, hint)
    shape = ground_from_pixels(on_map, crs, np.array(raster.size) / 2)
    if np.isfinite(shape).all():
        hint = geometry.transform(on_map, geometry.corners(raster.size)), crs
    else:  # a site's own grid, with y to the north
        shape, rpcs = on_map[:2, :2] * [[1], [-1]], None
    # Control points, or a world file, may have been put on a camera's own frame.
    mapped = bool(rpcs) or not tags.camera
    return Metadata(size, tags, stored_from_frame, shape, hint, mapped, rpcs)


def rpc_positions(rpcs: RPC, stored: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Longitude and latitude of (N, 2) pixels."""
    with RPCTransformer(rpcs, RPC_PIXEL_ERROR_THRESHOLD=1e-3, RPC_MAX_ITERATIONS=30) as camera:
        lonlat = np.transpose(camera.xy(*(stored + 0.5).T[::-1], heights, offset="ul"))
    return np.column_stack([np.unwrap(lonlat[:, 0], period=360), lonlat[:, 1]])


def _georeferencing(raster: Raster, rpcs: RPC | None) -> tuple[np.ndarray | None, CRS | None]:
    """An affine `map_from_pixels`, from a geotransform, RPCs or ground control points, and its CRS."""
    dataset = raster.dataset
    if not dataset.transform.is_identity:
        return map_from_pixels(dataset.transform), dataset.crs
    gcps, crs = dataset.gcps
    if rpcs:
        pixels, crs = geometry.corners(raster.size) + 0.5, LONLAT
        points = rpc_positions(rpcs, pixels - 0.5, np.full(4, rpcs.height_off))
    elif len(gcps) >= 3:
        pixels, points = np.hsplit(np.array([[gcp.col, gcp.row, gcp.x, gcp.y] for gcp in gcps]), 2)
    else:
        return None, None
    if not np.isfinite(points).all():
        return None, None
    if crs and crs.is_geographic:
        points[:, 0] = np.unwrap(points[:, 0], period=360)
    return affine_between(pixels, points) @ GDAL_FROM_PIXELS, crs
