"""A frame to be placed: its pixels, which way up it is, and where it says that it was taken."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from rasterio.crs import CRS

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.raster import Raster, reading, shrink_for
from kornia_sahomo.geo.reference import LONLAT, map_from_pixels
from kornia_sahomo.io.images import MOST_PIXELS, ImageLike, Picture, read_picture, turned_upright

MOST_BYTES = 1 << 31  # of all bands, which warping holds at once
_LONGEST = 2300  # px; no stage of an alignment looks closer


@dataclass(frozen=True)
class Shot:
    """The frame's own pixels are those that a viewer shows, turned as its EXIF tag says."""

    picture: Picture  # perhaps shrunk, and as it is stored
    picture_from_frame: np.ndarray
    size: geometry.Size
    stored_from_frame: np.ndarray
    mirrored: bool = False  # whether the picture shows the ground as from below
    hint: tuple[np.ndarray, CRS] | None = None  # its position or its outline


def shot_from_array(image: ImageLike) -> Shot:
    picture = read_picture(image, "frame")
    return Shot(picture, np.eye(3), geometry.size_of(picture.pixels), np.eye(3))


def open_frame(path: Path, bands: Sequence[int] | None = None) -> Raster:
    raster = Raster(path, bands, MOST_PIXELS)
    if raster.dataset.count * np.prod(raster.size) * np.dtype(raster.dataset.dtypes[0]).itemsize > MOST_BYTES:
        raise InputError(f"{path} holds more than {MOST_BYTES >> 30} GiB of values")
    return raster


def read_shot(raster: Raster) -> Shot:
    dataset = raster.dataset
    with reading(raster.path):
        shrink = min(shrink_for(np.sqrt(np.prod(raster.size)), _LONGEST), *raster.size)
        grey = raster.read(raster.whole, shrink)
        tags = dataset.tags() | dataset.tags(ns="EXIF")
        gcps, gcps_crs = dataset.gcps
        placed = bool(dataset.crs) and not dataset.transform.is_identity
        hint = _gps_position(tags)
        if placed:
            outline = geometry.transform(map_from_pixels(dataset.transform), geometry.corners(raster.size))
            hint = outline, dataset.crs
        elif gcps and gcps_crs:
            hint = np.array([[gcp.x, gcp.y] for gcp in gcps]), gcps_crs
        south_up = placed and dataset.transform.determinant > 0
    stored_from_frame, size = _upright(raster.size, int(sum(_numbers(tags.get("EXIF_Orientation", "1")))))
    mirrored = south_up if placed else bool(np.linalg.det(stored_from_frame) < 0)
    picture_from_frame = geometry.scaling(1 / shrink) @ stored_from_frame
    return Shot(read_picture(grey, "frame"), picture_from_frame, size, stored_from_frame, mirrored, hint)


def _numbers(tag: str) -> list[float]:
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?(?:e[-+]\d+)?", tag)]


def _gps_position(tags: dict[str, str]) -> tuple[np.ndarray, CRS] | None:
    position = []
    for name, negative in (("EXIF_GPSLongitude", "W"), ("EXIF_GPSLatitude", "S")):
        if not (parts := _numbers(tags.get(name, ""))):
            return None
        degrees = sum(part / 60**index for index, part in enumerate(parts))
        position.append(-degrees if tags.get(f"{name}Ref", "").upper().startswith(negative) else degrees)
    return np.array([position]), LONLAT


def _upright(stored: geometry.Size, orientation: int) -> tuple[np.ndarray, geometry.Size]:
    """`stored_from_frame`, and the frame's size."""
    width, height = geometry.size_of(turned_upright(np.broadcast_to(0, stored[::-1]), orientation))
    outline = turned_upright(geometry.outer_corners(stored)[[[0, 1], [3, 2]]], orientation)
    pairs = geometry.outer_corners((width, height))[[0, 1, 3]], outline.reshape(4, 2)[:3]
    matrix = cv2.getAffineTransform(*(points.astype(np.float32) for points in pairs))
    return np.vstack([matrix.round(), [0, 0, 1]]), (width, height)
