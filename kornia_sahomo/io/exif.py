"""A file's EXIF and XMP tags, in whichever format, and the turn that they ask for."""

import re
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
_XMP_VALUE = re.compile(r"""[<\s][\w-]{1,40}:(\w{1,40})(?:\s*=\s*["']([^"'<>]*)["']|>([^<>]+)<)""")
_NUMBER = re.compile(r"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?")


class Exif:
    """`orientation` is from 1 to 8. `position` is the longitude and latitude, if the file has them.

    `copied` gives GDAL's metadata, where a file that GDAL converted keeps its tags.
    """

    def __init__(self, path: Path, driver: str, copied: Callable[[], dict[str, str]] = dict) -> None:
        self.orientation = 1
        self._values: dict[str, object] = {}
        # Viewers show a file with damaged tags as it is stored.
        damage = SyntaxError, struct.error, OSError, ValueError, TypeError, KeyError, ZeroDivisionError
        with path.open("rb") as file, suppress(*damage):
            tags, xmp = Image.Exif(), b""
            if driver == "GTiff":
                self._values = {x[5:]: value for x, value in copied().items() if x.startswith("EXIF_")}
                head = file.read(16)
                tags.endian, tags.bigtiff = "<" if head[:2] == b"II" else ">", 43 in head[2:4]
                first = TiffImagePlugin.ImageFileDirectory_v2(head if tags.bigtiff else head[:8]).next
                tags.load_from_fp(file, first)
                xmp = tags.get(ExifTags.Base.XMLPacket, b"")
            elif driver in _FORMATS:
                image = _FORMATS[driver](file)
                tags, xmp = image.getexif(), image.info.get("xmp", b"")
            self.orientation = tags.get(ExifTags.Base.Orientation, 1)
            text = xmp if isinstance(xmp, str) else bytes(xmp).decode(errors="replace")
            self._values |= {name: value or inner for name, value, inner in _XMP_VALUE.findall(text)}
            self._values |= {
                ExifTags.GPSTAGS.get(x, ""): v for x, v in tags.get_ifd(ExifTags.IFD.GPSInfo).items()
            }
            self._values |= {ExifTags.TAGS.get(x, ""): v for x, v in tags.items() if isinstance(v, str)}
            self._values |= {ExifTags.TAGS.get(x, ""): v for x, v in tags.get_ifd(ExifTags.IFD.Exif).items()}
        longitude, latitude = self._degrees("GPSLongitude", "W"), self._degrees("GPSLatitude", "S")
        self.position = (longitude, latitude) if np.isfinite(longitude + latitude) else None

    def text(self, name: str) -> str:
        """A tag by its name in EXIF, or in XMP without the prefix. It is empty if there is none."""
        return str(self._values.get(name, "")).strip("\0 ")

    def numbers(self, name: str) -> list[float]:
        value = self._values.get(name, ())
        with suppress(TypeError, ValueError, ZeroDivisionError):
            if isinstance(value, str):
                return [float(x) for x in _NUMBER.findall(value.replace("0x", "").rpartition(";")[2])]
            return [float(x) for x in (value if isinstance(value, tuple | bytes) else [value])]  # type: ignore[arg-type]
        return []

    def number(self, *names: str) -> float:
        """The first of these tags that holds one, or else NaN."""
        return next((x for name in names for x in self.numbers(name)[:1] if np.isfinite(x)), np.nan)

    def _degrees(self, name: str, negative: str) -> float:
        degrees = sum(part / 60**index for index, part in enumerate(self.numbers(name) or [np.nan]))
        # XMP writes the hemisphere after the number.
        hemisphere = self.text(f"{name}Ref")[:1] or self.text(name)[-1:]
        return -degrees if hemisphere.upper() == negative else degrees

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
