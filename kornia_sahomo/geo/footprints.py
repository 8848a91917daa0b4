"""The footprints of a run, as GeoJSON and as a picture."""

import json
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rasterio.crs import CRS
from rasterio.warp import transform_geom

from kornia_sahomo import geometry
from kornia_sahomo.geo.earth import LONLAT, reprojected
from kornia_sahomo.geo.location import FORMAT_VERSION, Location
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.images import read_picture
from kornia_sahomo.io.raster import Box, gdal_settings, shrink_for

_LONGEST = 1600  # px of the picture
_LEAST_SURROUNDINGS = 1000  # reference pixels on each side of the footprints
_MOST_LABELS = 100
_COLOURS, _LINK, _ERROR = {"map": "lime", "neighbours": "cyan"}, (255, 255, 0, 170), (255, 0, 0, 90)
_LEGEND = "green: tied to the map    blue: through neighbours    yellow: links    red: error, to scale"

Reader = Callable[[Box, int], np.ndarray]


def encode_geojson(locations: list[Location], reference: Reference) -> bytes:
    features = [
        {
            "type": "Feature",
            "geometry": _outline(location.corners, reference.crs),
            "properties": {
                "frame": location.frame,
                "error_m": location.error_m,
                "placed_by": location.placed_by or "map",
            },
        }
        for location in locations
        if location.corners is not None
    ]
    collection = {"type": "FeatureCollection", "format_version": FORMAT_VERSION, "features": features}
    return json.dumps(collection).encode() + b"\n"


def _outline(corners: np.ndarray, crs: CRS) -> dict[str, Any]:
    """RFC 7946: longitude and latitude, anticlockwise, and cut at 180 degrees."""
    # GDAL cuts only what comes from a projection.
    lonlat = reprojected(corners[[0, 1, 2, 3, 0]], crs, LONLAT)[:, :2]
    local = CRS.from_dict(proj="aeqd", lon_0=lonlat[0, 0], lat_0=lonlat[0, 1], datum="WGS84")
    ring = reprojected(lonlat, LONLAT, local)[:, :2].tolist()
    with gdal_settings():
        shape = transform_geom(local, LONLAT, {"type": "Polygon", "coordinates": [ring]})
    for rings in shape["coordinates"] if shape["type"] == "MultiPolygon" else [shape["coordinates"]]:
        if geometry.area(np.subtract(rings[0], rings[0][0])) < 0:
            rings[0].reverse()
    return shape


def draw_footprints(locations: list[Location], reference: Reference, read: Reader) -> bytes:
    """Outlines with a dot at each top left, links between middles, and a disc of each frame's error there.

    An ambiguous frame has a ring at each of its places.
    """
    marks = []
    for location in locations:
        if location.corners is not None:
            marks.append((location, reference.pixels_at(location.corners, reference.crs)))
        elif location.status == "ambiguous" and location.fits is not None:
            marks.append((location, reference.pixels_at(location.fits, LONLAT)))
    points = np.concatenate([points for _, points in marks] or [geometry.corners(reference.size)])
    picture, picture_from_reference = _surroundings(points, reference, read)
    pen, font = ImageDraw.Draw(picture, "RGBA"), ImageFont.load_default(14)
    middles = {
        x.frame: geometry.transform(picture_from_reference, points).mean(axis=0).tolist()
        for x, points in marks
        if x
    }
    for location, _ in marks:
        for other in middles.keys() & set(location.neighbours) if location else ():
            pen.line([middles[location.frame], middles[other]], _LINK)
    pixels_in_a_metre = reference.pixels_in(1) * picture_from_reference[0, 0]
    for location, points in marks:
        drawn = geometry.transform(picture_from_reference, points).tolist()
        colour = _COLOURS.get(location.placed_by or "map") if location else "orange"
        label = " ".join(Path(location.frame or "").name.split()) + (
            f" ±{location.error_m:.2g} m" if location else "?"
        )
        if location:
            pen.line([*drawn, drawn[0]], colour, 2 if len(marks) <= _MOST_LABELS else 1)
            pen.circle(
                middles[location.frame], max(2, (location.error_m or 0) * pixels_in_a_metre), _ERROR, "red"
            )
        for x, y in drawn[:1] if location else drawn:
            pen.circle((x, y), 4 if location else 10, colour if location else None, colour, 2)
            if len(marks) <= _MOST_LABELS:
                at = (
                    min(x + 12, picture.width - pen.textlength(label, font)),
                    np.clip(y, 10, picture.height - 10),
                )
                pen.text(at, label, colour, font, "lm", stroke_width=2, stroke_fill="black")
    pen.text((8, picture.height - 22), _LEGEND, "white", font, stroke_width=2, stroke_fill="black")
    picture.save(file := BytesIO(), "png", compress_level=1)
    return file.getvalue()


def _surroundings(points: np.ndarray, reference: Reference, read: Reader) -> tuple[Image.Image, np.ndarray]:
    """The reference around some of its pixels, and `picture_from_reference`."""
    margin = max(_LEAST_SURROUNDINGS, 0.1 * np.ptp(points, axis=0).max())
    extent = Box.around(points, margin, reference.size).size
    shrink = min(shrink_for(max(extent), 1.5 * _LONGEST), shrink_for(min(extent), 2))
    box = Box.around(points, margin, reference.size, shrink)
    pixels, shown = read_picture(read(box, shrink))
    grey = cv2.convertScaleAbs(to_grey(pixels, shown).clip(0, 1) * (1 if shown is None else shown), alpha=230)
    # Frames that their neighbours placed may lie beyond the reference.
    ends = np.vstack([points, np.reshape(box, (2, 2)) - 0.5])
    scale = _LONGEST / np.ptp(ends, axis=0).max()
    picture_from_reference = geometry.scaling(scale) @ geometry.translation(*-ends.min(axis=0) - 0.5)
    size = np.ceil(np.ptp(ends, axis=0) * scale).astype(int).tolist()
    picture = cv2.warpAffine(grey, (picture_from_reference @ box.image_from_view(shrink))[:2], size)
    return Image.fromarray(picture).convert("RGB"), picture_from_reference
