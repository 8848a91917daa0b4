"""The footprints of a run, as GeoJSON and as a picture."""

import json
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rasterio.warp import transform_geom

from kornia_sahomo import geometry
from kornia_sahomo.geo.location import FORMAT_VERSION, Location
from kornia_sahomo.geo.raster import Box, gdal_settings, shrink_for
from kornia_sahomo.geo.reference import LONLAT, Reference
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.files import whole_file
from kornia_sahomo.io.images import read_picture

_LONGEST = 1600  # px of the picture
_LEAST_SURROUNDINGS = 1000  # reference pixels on each side of the footprints
_MOST_LABELS = 100

Reader = Callable[[Box, int], np.ndarray]


def write_geojson(locations: list[Location], reference: Reference, path: Path) -> None:
    """RFC 7946: longitude and latitude, anticlockwise."""
    features = []
    for location in locations:
        if location.corners is not None:
            turn = 1 if geometry.area(location.corners - location.corners[0]) > 0 else -1
            ring = location.corners[[0, 1, 2, 3, 0]][::turn].tolist()
            with gdal_settings():
                shape = transform_geom(reference.crs, LONLAT, {"type": "Polygon", "coordinates": [ring]})
            properties = {"frame": location.frame, "error_m": location.error_m}
            features.append({"type": "Feature", "geometry": shape, "properties": properties})
    with whole_file(path) as draft:
        collection = {"type": "FeatureCollection", "format_version": FORMAT_VERSION, "features": features}
        draft.write_text(json.dumps(collection) + "\n")


def draw_footprints(locations: list[Location], reference: Reference, read: Reader, path: Path) -> None:
    """Outlines with a dot at each frame's top left, and a ring at each place of an ambiguous frame."""
    marks = []
    for location in locations:
        if location.corners is not None:
            marks.append((location, reference.pixels_at(location.corners, reference.crs)))
        elif location.status == "ambiguous" and location.fits is not None:
            marks.append((location, reference.pixels_at(location.fits, LONLAT)))
    points = np.concatenate([points for _, points in marks] or [geometry.corners(reference.size)])
    picture, picture_from_reference = _surroundings(points, reference, read)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    for location, points in marks:
        drawn = geometry.transform(picture_from_reference, points).tolist()
        colour = "lime" if location else "orange"
        label = " ".join(Path(location.frame or "").name.split()) + ("" if location else "?")
        if location:
            pen.line([*drawn, drawn[0]], colour, 2)
        for x, y in drawn[:1] if location else drawn:
            pen.circle((x, y), 4 if location else 10, colour if location else None, colour, 2)
            if len(marks) <= _MOST_LABELS:
                at = (
                    min(x + 12, picture.width - pen.textlength(label, font)),
                    np.clip(y, 10, picture.height - 10),
                )
                pen.text(at, label, colour, font, "lm", stroke_width=2, stroke_fill="black")
    with whole_file(path) as draft:
        picture.save(draft, compress_level=1)


def _surroundings(points: np.ndarray, reference: Reference, read: Reader) -> tuple[Image.Image, np.ndarray]:
    """The reference around some of its pixels, and `picture_from_reference`."""
    margin = max(_LEAST_SURROUNDINGS, 0.1 * np.ptp(points, axis=0).max())
    extent = Box.around(points, margin, reference.size).size
    shrink = min(shrink_for(max(extent), 1.5 * _LONGEST), shrink_for(min(extent), 2))
    box = Box.around(points, margin, reference.size, shrink)
    pixels, shown = read_picture(read(box, shrink))
    grey = cv2.convertScaleAbs(to_grey(pixels, shown).clip(0, 1) * (1 if shown is None else shown), alpha=230)
    size = np.ceil(np.array(geometry.size_of(grey)) * _LONGEST / max(grey.shape)).astype(int).tolist()
    reference_from_picture = box.image_from_view(shrink) @ geometry.resizing(size, geometry.size_of(grey))
    return Image.fromarray(cv2.resize(grey, size)).convert("RGB"), np.linalg.inv(reference_from_picture)
