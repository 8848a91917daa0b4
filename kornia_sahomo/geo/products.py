"""A placed frame as files that GDAL reads. They are made in memory: GDAL does not report a full disk."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import MemoryFile
from rasterio.windows import Window

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.camera import pixel_grid
from kornia_sahomo.geo.earth import GDAL_FROM_PIXELS
from kornia_sahomo.geo.flight.site import Site
from kornia_sahomo.geo.projection import Projection, projection_from, remapping
from kornia_sahomo.geo.query import open_frame
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.io.raster import Raster, gdal_settings

_TILE = 256
_COMPRESSION = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}
_OUTLINE = 33  # points along each side that bound a footprint
_MOST_GROWTH = 6  # of the warped frame's area, over the square of the frame's long side
_CONTROL_POINTS = 5  # along each side: enough for GDAL's cubic to follow a tilt


def encode_products(
    site: Site, path: Path, bands: Sequence[int] | None, stored: dict[str, Any] | None
) -> tuple[bytes, ...] | InputError:
    """A frame's warped GeoTIFF, its control points and the former's sidecar, if it has a projection."""
    if stored is None:
        return ()
    try:
        frame, projection = open_frame(path, bands), projection_from(stored, site.dem)
        warped, sidecar = encode_warped(frame, frame.read_bands(), site.reference, projection)
    except InputError as error:
        return error
    return warped, encode_control_points(frame, site.reference, projection), sidecar


def encode_warped(
    frame: Raster, values: np.ndarray, reference: Reference, projection: Projection
) -> tuple[bytes, bytes]:
    """Every band along the reference's axes, at the frame's own resolution, by the nearest pixel.

    Returns a GeoTIFF and its sidecar, which is empty unless the CRS is one that GeoTIFF cannot hold.
    """
    stored_from_frame, size = frame.exif.stored_from_upright(frame.size)
    on_map = projection.to_map(pixel_grid(size, _OUTLINE))
    outline = geometry.transform(np.linalg.inv(reference.map_from_pixels), on_map[:, :2])
    down, across = np.gradient(outline.reshape(_OUTLINE, _OUTLINE, 2) @ [1, 1j])
    areas = np.abs((across.conj() * down).imag) * (_OUTLINE - 1) ** 2 / np.prod(size)  # of a pixel
    pitch = np.sqrt(np.median(areas))
    pitch = max(pitch, np.sqrt(np.ptp(outline, axis=0).prod() / _MOST_GROWTH / max(frame.size) ** 2))
    width, height = np.round(np.ptp(outline, axis=0) / pitch).clip(1).astype(int).tolist()
    reference_from_out = geometry.translation(*outline.min(axis=0) + 0.5) @ geometry.scaling(pitch)
    geotransform = reference.map_from_pixels @ reference_from_out @ np.linalg.inv(GDAL_FROM_PIXELS)

    def to_stored(top: int, pixels: np.ndarray) -> np.ndarray:
        map_from_strip = reference.map_from_pixels @ reference_from_out @ geometry.translation(0, top)
        found = projection.to_frame(geometry.transform(map_from_strip, pixels))
        return geometry.transform(GDAL_FROM_PIXELS @ stored_from_frame, found)

    source = frame.dataset
    nodata = np.nan if source.nodata is None and values.dtype.kind == "f" else source.nodata
    shown = _shown(frame, values)
    options = _COMPRESSION | {"photometric": photometric(source)}
    layout = width, height, source.count, reference.crs, Affine(*geotransform[:2].flat), values.dtype, nodata
    with (
        gdal_settings(),
        MemoryFile(filename="warped.tif") as file,
        MemoryFile(dirname=PurePosixPath(file.name).parent.name, filename="warped.tif.aux.xml") as sidecar,
    ):
        with file.open("GTiff", *layout, **options) as out:
            describe_bands(source, out)
            for top in range(0, height, _TILE):
                window = Window(0, top, width, min(_TILE, height - top))
                sources = remapping(partial(to_stored, top), (width, window.height), projection.mesh())
                nearest, inside = _nearest(sources, frame.size)
                valid = inside if shown is None else inside & shown.take(nearest)
                warped = values.reshape(len(values), -1).take(nearest, axis=1)
                np.copyto(warped, nodata or 0, "unsafe", ~(inside if nodata is None else valid))
                out.write(warped, window=window)
                if nodata is None:  # any value may be the frame's own
                    out.write_mask(valid, window=window)
        return bytes(file.getbuffer()), bytes(sidecar.getbuffer()) if len(sidecar) else b""


def _shown(frame: Raster, values: np.ndarray) -> np.ndarray | None:
    """False in the gaps that no nodata value marks."""
    if frame.black_collar:  # black within the picture is a value like any other
        black = ~values.any(axis=0)
        regions = cv2.connectedComponents(np.asarray(black, np.uint8))[1]
        return ~(black & np.isin(regions, regions[[0, 0, -1, -1], [0, -1, 0, -1]]))
    masked = MaskFlags.per_dataset in frame.dataset.mask_flag_enums[0]
    return frame.read_colours(frame.whole)[1] if masked else None


def _nearest(sources: np.ndarray, size: geometry.Size) -> tuple[np.ndarray, np.ndarray]:
    """Row-major indices of the frame's pixels, and where they are inside it."""
    x, y = (np.floor(values).astype(np.int32).view(np.uint32) for values in cv2.split(sources))
    inside = (x < size[0]) & (y < size[1])  # negative numbers have wrapped round
    return ((y * np.uint32(size[0]) + x) * inside).astype(np.intp), inside


def photometric(source: rasterio.DatasetReader) -> str:
    return (
        "rgb"
        if source.colorinterp[:3] == (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
        else "minisblack"
    )


def describe_bands(source: rasterio.DatasetReader, out: rasterio.io.DatasetWriter) -> None:
    if source.colorinterp[0] == ColorInterp.palette:
        out.write_colormap(1, source.colormap(1))
    out.colorinterp = source.colorinterp
    for name in ("descriptions", "units", "scales", "offsets"):
        setattr(out, name, getattr(source, name))


def encode_control_points(frame: Raster, reference: Reference, projection: Projection) -> bytes:
    """A VRT of the frame's own file, with a grid of ground control points in place of any georeferencing."""
    stored_from_frame = frame.exif.stored_from_upright(frame.size)[0]
    stored = pixel_grid(frame.size, _CONTROL_POINTS)
    on_map = projection.to_map(geometry.transform(np.linalg.inv(stored_from_frame), stored))
    points = np.hstack([stored[:, ::-1] + 0.5, on_map]).tolist()
    with gdal_settings(), MemoryFile(ext="vrt") as copy:
        rasterio.shutil.copy(Path(str(frame.path)).resolve(), copy.name, driver="VRT")
        root = ElementTree.fromstring(bytes(copy.getbuffer()))
    root[:] = [
        element
        for element in root
        if element.tag not in ("SRS", "GeoTransform", "GCPList") and element.get("domain") != "RPC"
    ]
    listed = ElementTree.SubElement(root, "GCPList", Projection=reference.crs.to_wkt(version="WKT2_2019"))
    for point in points:
        ElementTree.SubElement(
            listed, "GCP", dict(zip(("Line", "Pixel", "X", "Y", "Z"), map(repr, point), strict=False))
        )
    return ElementTree.tostring(root, "utf-8")
