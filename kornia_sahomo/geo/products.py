"""A placed frame as files that GDAL reads. They are made in memory: GDAL does not report a full disk."""

from pathlib import PurePosixPath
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
from kornia_sahomo.geo.earth import GDAL_FROM_PIXELS
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.io.raster import Raster, gdal_settings

_TILE = 256
_COMPRESSION = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}
_CONTROL_POINTS = 5  # along each side: enough for GDAL's cubic to follow a tilt


def encode_warped(
    frame: Raster, values: np.ndarray, reference: Reference, reference_from_stored: np.ndarray
) -> tuple[bytes, bytes]:
    """Every band along the reference's axes, at the frame's own resolution, by the nearest pixel.

    Returns a GeoTIFF and its sidecar, which is empty unless the CRS is one that GeoTIFF cannot hold.
    """
    outline = geometry.transform(reference_from_stored, geometry.outer_corners(frame.size))
    pitch = geometry.magnification(reference_from_stored, frame.size)
    width, height = np.round(np.ptp(outline, axis=0) / pitch).astype(int).tolist()
    reference_from_out = geometry.translation(*outline.min(axis=0) + 0.5) @ geometry.scaling(pitch)
    gdal_stored_from_out = GDAL_FROM_PIXELS @ np.linalg.inv(reference_from_stored) @ reference_from_out
    geotransform = reference.map_from_pixels @ reference_from_out @ np.linalg.inv(GDAL_FROM_PIXELS)
    source = frame.dataset
    nodata = np.nan if source.nodata is None and values.dtype.kind == "f" else source.nodata
    shown = _shown(frame, values)
    options = _COMPRESSION | {"photometric": "minisblack"}
    if source.colorinterp[:3] == (ColorInterp.red, ColorInterp.green, ColorInterp.blue):
        options["photometric"] = "rgb"
    layout = width, height, source.count, reference.crs, Affine(*geotransform[:2].flat), values.dtype, nodata
    with (
        gdal_settings(),
        MemoryFile(filename="warped.tif") as file,
        MemoryFile(dirname=PurePosixPath(file.name).parent.name, filename="warped.tif.aux.xml") as sidecar,
    ):
        with file.open("GTiff", *layout, **options) as out:
            _describe_bands(source, out)
            for top in range(0, height, _TILE):
                rows = np.arange(top, min(top + _TILE, height))
                nearest, inside = _nearest(gdal_stored_from_out, frame.size, np.arange(width), rows[:, None])
                valid = inside if shown is None else inside & shown.take(nearest)
                warped = values.reshape(len(values), -1).take(nearest, axis=1)
                window = Window(0, top, width, len(rows))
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


def _nearest(
    gdal_stored_from_out: np.ndarray, size: geometry.Size, columns: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Row-major indices of the frame's pixels, and where they are inside it."""
    x, y, depth = (a * columns + (b * rows + c) for a, b, c in gdal_stored_from_out)
    x /= depth
    y /= depth
    inside = (x >= 0) & (x < size[0]) & (y >= 0) & (y < size[1])
    return np.where(inside, np.floor(y) * size[0] + x, 0).astype(np.intp), inside


def _describe_bands(source: rasterio.DatasetReader, out: rasterio.io.DatasetWriter) -> None:
    if source.colorinterp[0] == ColorInterp.palette:
        out.write_colormap(1, source.colormap(1))
    out.colorinterp = source.colorinterp
    for name in ("descriptions", "units", "scales", "offsets"):
        setattr(out, name, getattr(source, name))


def encode_control_points(frame: Raster, reference: Reference, reference_from_stored: np.ndarray) -> bytes:
    """A VRT of the frame's own file, with a grid of ground control points in place of any georeferencing."""
    shares = np.indices((_CONTROL_POINTS,) * 2).reshape(2, -1).T[:, ::-1] / (_CONTROL_POINTS - 1)
    in_frame = shares * frame.size
    map_from_gdal = reference.map_from_pixels @ reference_from_stored @ np.linalg.inv(GDAL_FROM_PIXELS)
    points = np.hstack([in_frame[:, ::-1], geometry.transform(map_from_gdal, in_frame)]).tolist()
    with gdal_settings(), MemoryFile(ext="vrt") as copy:
        rasterio.shutil.copy(frame.path.resolve(), copy.name, driver="VRT")
        root = ElementTree.fromstring(bytes(copy.getbuffer()))
    root[:] = [
        element
        for element in root
        if element.tag not in ("SRS", "GeoTransform", "GCPList") and element.get("domain") != "RPC"
    ]
    listed = ElementTree.SubElement(root, "GCPList", Projection=reference.crs.to_wkt(version="WKT2_2019"))
    for point in points:
        ElementTree.SubElement(
            listed, "GCP", dict(zip(("Line", "Pixel", "X", "Y"), map(repr, point), strict=True))
        )
    return ElementTree.tostring(root, "utf-8")
