"""A capture as one TIFF, with its bands' names and its EXIF tags."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, TiffImagePlugin, TiffTags
from PIL.ExifTags import IFD, Base
from rasterio.io import MemoryFile

from kornia_sahomo.geo.bands.result import Band
from kornia_sahomo.geo.dense.resample import as_stored, value_bands
from kornia_sahomo.io.raster import Raster, gdal_settings

_BAND_NAME = re.compile(r"""BandName(?:\s*=\s*["']|>(?:\s*<rdf:\w+>)*)\s*([^"'<>]+?)\s*["'<]""")
_COLOURS = "red", "green", "blue"
_KEPT_TAGS = Base.Make, Base.Model, Base.Orientation, Base.DateTime, Base.XMLPacket
_POINTERS = Base.MakerNote, IFD.Interop  # these hold places in the old file


class Layer(NamedTuple):
    """A file's part of a stack."""

    band: Band
    raster: Raster | None = None  # None if it could not be read
    values: np.ndarray | None = None  # (bands, rows, columns) on the first band's pixels, NaN in the gaps


class _Plane(NamedTuple):
    name: str
    unit: str
    scale: float
    offset: float
    tags: dict[str, str]
    values: np.ndarray | None


def _xmp(raster: Raster) -> str:
    return "".join(raster.dataset.tags(ns="xml:XMP").values())


def band_name(raster: Raster) -> str:
    names = (
        [*_BAND_NAME.findall(_xmp(raster)), raster.dataset.descriptions[0]]
        if raster.dataset.count == 1
        else []
    )
    return next(filter(None, names), Path(str(raster.path)).stem)


def _nodata(planes: list[np.ndarray], dtype: np.dtype, declared: float | None) -> float | None:
    """One for which no pixel has to change, if there is one."""
    if dtype.kind == "f":
        return np.nan if declared is None else declared
    limits = np.iinfo(dtype)
    for value in [limits.min, limits.max] if declared is None else [declared, limits.min, limits.max]:
        if not any((x == value).any() for x in planes):
            return value
    spare = np.setdiff1d(np.arange(limits.min, min(limits.max, limits.min + 65535)), planes)
    return int(spare[0]) if len(spare) else None


def encode_stack(layers: list[Layer]) -> bytes:
    """Made in memory, because GDAL does not report a full disk. Raw sensor values hardly compress."""
    rasters, planes = [x.raster for x in layers if x.raster], [y for x in layers for y in _planes(x)]
    first, dtype = rasters[0].dataset, np.result_type(*(x.dtype for x in rasters))
    filled = [x.values for x in planes if x.values is not None]
    nodata = _nodata(filled, dtype, first.nodata)
    place = first.crs, None if first.transform.is_identity else first.transform
    layout = first.width, first.height, len(planes), *place, dtype, nodata
    with gdal_settings(), MemoryFile() as file:
        with file.open("GTiff", *layout, photometric="minisblack", interleave="band") as out:
            out.update_tags(**first.tags(ns="EXIF") | first.tags())
            out.descriptions, out.units, out.scales, out.offsets = list(zip(*planes, strict=True))[:4]
            for number, plane in enumerate(planes, 1):
                out.update_tags(number, **plane.tags)
                if plane.values is not None:  # GDAL fills the others with nodata
                    out.write(as_stored(plane.values, dtype, nodata), number)
            if nodata is None:  # a TIFF has one mask for all its bands
                out.write_mask(~np.isnan(filled).any(axis=0))
        return _with_exif(bytes(file.getbuffer()), rasters)


def _planes(layer: Layer) -> Iterator[_Plane]:
    band, raster, values = layer
    if raster is None:
        yield _Plane(band.name, "", 1, 0, {"ALIGNMENT": band.status}, None)
        return
    source, indices = raster.dataset, value_bands(raster)
    own = {"ALIGNMENT": band.status, "FILE": Path(source.name).name, "XMP": _xmp(raster)}
    for index in indices:
        role = source.colorinterp[index].name
        part = source.descriptions[index] or f"{band.name} {role if role in _COLOURS else index + 1}"
        yield _Plane(
            part if len(indices) > 1 else band.name,
            source.units[index] or "",
            source.scales[index],
            source.offsets[index],
            source.tags(ns="EXIF") | source.tags() | source.tags(index + 1) | own,
            None if values is None else values[index],
        )


def _with_exif(tiff: bytes, rasters: list[Raster]) -> bytes:
    """GDAL would keep EXIF tags only as text of its own, where photogrammetry programs do not look."""
    tiff += bytes(len(tiff) % 2)
    order = "<" if tiff[:2] == b"II" else ">"
    added = TiffImagePlugin.ImageFileDirectory_v2(prefix=tiff[:2])
    for raster in rasters[:1] + [x for x in rasters if x.exif.position][:1]:
        with (
            suppress(OSError, SyntaxError, Image.DecompressionBombError),
            Image.open(str(raster.path)) as image,
        ):
            exif = image.getexif()
            for tag in IFD.Exif, IFD.GPSInfo:
                if (group := exif.get_ifd(tag)) and (tag == IFD.GPSInfo or raster is rasters[0]):
                    added.tagtype[tag] = TiffTags.LONG
                    added[tag] = {x: value for x, value in group.items() if x not in _POINTERS}
            if raster is rasters[0]:
                added.update({tag: exif[tag] for tag in _KEPT_TAGS if tag in exif})

    def entries(data: bytes, start: int) -> tuple[dict[int, bytes], bytes]:
        """A directory's entries by tag, and its pointer to the next."""
        end = start + 2 + 12 * struct.unpack_from(f"{order}H", data, start)[0]
        rows = (data[at : at + 12] for at in range(start + 2, end, 12))
        return {struct.unpack_from(f"{order}H", row)[0]: row for row in rows}, data[end : end + 4]

    appended = added.tobytes(len(tiff))
    own, following = entries(tiff, struct.unpack_from(f"{order}I", tiff, 4)[0])
    merged = [row for _, row in sorted((entries(appended, 0)[0] | own).items())]
    head = tiff[:4] + struct.pack(f"{order}I", len(tiff) + len(appended))
    return b"".join(
        [head, memoryview(tiff)[8:], appended, struct.pack(f"{order}H", len(merged)), *merged, following]
    )
