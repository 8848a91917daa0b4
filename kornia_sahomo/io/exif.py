"""A file's EXIF tags, in whichever format, and the turn that they ask for."""

import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin

from kornia_sahomo import geometry

# By GDAL's driver. `Image.open` would refuse large images and most multispectral TIFFs.
_FORMATS: dict[str, Callable[..., Image.Image]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
}
# For each orientation: anticlockwise quarter turns, and whether a mirroring follows.
_UPRIGHT = {2: (0, 1), 3: (2, 0), 4: (2, 1), 5: (3, 1), 6: (3, 0), 7: (1, 1), 8: (1, 0)}


class Exif:
    """`orientation` is from 1 to 8. `position` is the longitude and latitude, if the file has them."""

    def __init__(self, path: Path, driver: str) -> None:
        self.orientation = 1
        self.position: tuple[float, float] | None = None
        # Viewers show a file with damaged tags as it is stored.
        damage = SyntaxError, struct.error, OSError, ValueError, TypeError, KeyError, ZeroDivisionError
        with path.open("rb") as file, suppress(*damage):
            tags = Image.Exif()
            if driver == "GTiff":
                head = file.read(16)
                tags.endian, tags.bigtiff = "<" if head[:2] == b"II" else ">", 43 in head[2:4]
                first = TiffImagePlugin.ImageFileDirectory_v2(head if tags.bigtiff else head[:8]).next
                tags.load_from_fp(file, first)
            elif driver in _FORMATS:
                tags = _FORMATS[driver](file).getexif()
            self.orientation = tags.get(ExifTags.Base.Orientation, 1)
            gps = tags.get_ifd(ExifTags.IFD.GPSInfo)
            self.position = _degrees(gps[4], gps.get(3, ""), "W"), _degrees(gps[2], gps.get(1, ""), "S")

    def upright(self, image: np.ndarray) -> np.ndarray:
        """An (H, W, ...) image as a viewer shows it."""
        turns, mirrored = _UPRIGHT.get(self.orientation, (0, 0))
        return np.rot90(image, turns)[:, :: -1 if mirrored else 1]

    def stored_from_upright(self, stored: geometry.Size) -> tuple[np.ndarray, geometry.Size]:
        """The map between the two, and the upright size."""
        size = geometry.size_of(self.upright(np.broadcast_to(0, stored[::-1])))
        outline = self.upright(geometry.outer_corners(stored)[[[0, 1], [3, 2]]])
        pairs = geometry.outer_corners(size)[[0, 1, 3]], outline.reshape(4, 2)[:3]
        matrix = cv2.getAffineTransform(*(points.astype(np.float32) for points in pairs))
        return np.vstack([matrix.round(), [0, 0, 1]]), size


def _degrees(parts: tuple[float, ...], hemisphere: str, negative: str) -> float:
    degrees = sum(float(part) / 60**index for index, part in enumerate(np.ravel(parts)))
    return -degrees if str(hemisphere).upper().startswith(negative) else degrees
