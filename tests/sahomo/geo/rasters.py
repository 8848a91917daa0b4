"""Small references and frames on disk, with known answers."""

import warnings
from functools import cache

import cv2
import numpy as np
import rasterio
from affine import Affine
from PIL import ExifTags, Image
from rasterio import warp

from tests.sahomo.scenes import close_up, photo

UTM, GRID = "EPSG:32614", Affine(2, 0, 500_000, 0, -2, 5_200_000)


@cache
def ground():
    """800 x 1,024 px, made of four photos."""
    names = ("astronaut", "coffee"), ("immunohistochemistry", "motorcycle")
    return np.vstack([np.hstack([photo(name)[:400, :512] for name in row]) for row in names])


def shot(zoom=5.0, degrees=130.0, middle=(0.25, 0.25), image=None, size=(400, 300)):
    """A frame that spans 1 / zoom of the ground's side, and `reference_from_frame`."""
    pair = close_up(ground() if image is None else image, zoom, degrees, size, middle)
    return pair.template, pair.search_from_template


def write_raster(path, image, crs=UTM, transform=GRID, **options):
    bands = np.atleast_3d(image).transpose(2, 0, 1)
    layout = *bands.shape[:0:-1], len(bands), crs, transform, bands.dtype
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", "GTiff", *layout, **options) as out,
    ):
        out.write(bands)
    return path


def write_jpeg(path, image, position=None, orientation=1):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    if position is not None:
        longitude, latitude = ((abs(x) // 1, abs(x) % 1 * 60 // 1, abs(x) * 60 % 1 * 60) for x in position)
        signs = "WE"[position[0] > 0], "SN"[position[1] > 0]
        tags[ExifTags.IFD.GPSInfo] = {1: signs[1], 2: latitude, 3: signs[0], 4: longitude}
    Image.fromarray(image).save(
        path, exif=tags.tobytes(), **({} if path.suffix == ".tif" else {"quality": 95})
    )
    return path


def lonlat(column, row):
    return tuple(x[0] for x in warp.transform(UTM, "EPSG:4326", *zip(GRID @ (column, row), strict=True)))


def corner_error(location, truth, size=(400, 300), transform=GRID):
    """The worst of the reported corners, in reference pixels, with GDAL's half pixel written out."""
    edges = np.array([[0, 0], [size[0], 0], size, [0, size[1]]])
    wanted = cv2.perspectiveTransform(edges[None] - 0.5, truth)[0] + 0.5
    return np.linalg.norm([~transform @ tuple(corner) for corner in location.corners] - wanted, axis=1).max()
