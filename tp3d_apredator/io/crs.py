"""Coordinate reference systems. pyproj judges them, and GDAL reads GeoKeys."""

import warnings
from io import BytesIO
from typing import Any

import numpy as np

from tp3d_apredator.errors import InputError, import_extra

type Crs = int | str  # A projected system's EPSG code, or its WKT if it has none.
_DIRECTORY, _DOUBLES, _TEXT = 34735, 34736, 34737  # GeoTIFF's tags, which are also LAS's record numbers.
_VERTICAL_UNITS_KEY = 4099


def parse_crs(given: int | str) -> Crs:
    pyproj = import_extra("pyproj", "points")
    advice = "crs must be a projected system, such as EPSG:32633"
    try:
        system = pyproj.CRS(str(given).strip())
    except pyproj.exceptions.CRSError as error:
        raise InputError(f"{advice}, and {given} is unknown") from error
    if (crs := _projected(system)) is None:
        raise InputError(f"{advice}, and {given} is {system.name}, a {system.type_name}")
    return crs


def check_same_crs(name: object, crs: Crs | None, other_name: object, other: Crs | None) -> None:
    """A file that names no system is taken to be in the other's."""
    if crs and other and crs != other and not as_pyproj(crs).equals(as_pyproj(other), ignore_axis_order=True):
        first, second = (f"EPSG:{c}" if isinstance(c, int) else as_pyproj(c).name for c in (crs, other))
        raise InputError(f"{name} is in {first}, but {other_name} is in {second}; reproject one of them")


def as_pyproj(crs: Crs) -> Any:
    return import_extra("pyproj", "points").CRS(crs)


def las_system(header: Any) -> tuple[Crs | None, float]:
    """A LAS header's projected system, and its unit of z in units of x."""
    pyproj = import_extra("pyproj", "points")
    records = {
        record.record_id: record
        for record in (*header.vlrs, *(header.evlrs or ()))
        if record.user_id == "LASF_Projection"
    }
    wkt, z_metres = getattr(records.get(2112), "string", ""), None
    if _DIRECTORY in records and not (wkt and header.global_encoding.wkt):
        wkt = _wkt_of_geokeys({tag: record.record_data_bytes() for tag, record in records.items()}) or wkt
        units = {unit.code: unit.conv_factor for unit in pyproj.get_units_map("EPSG", "linear").values()}
        keys = {key.id: key.value_offset for key in getattr(records[_DIRECTORY], "geo_keys", ())}
        z_metres = units.get(str(keys.get(_VERTICAL_UNITS_KEY)))
    try:
        system = pyproj.CRS(wkt)
    except pyproj.exceptions.CRSError:  # The soundings are of use without it.
        return None, 1.0
    if (crs := _projected(system)) is None:
        return None, 1.0
    x, *_, z = (axis.unit_conversion_factor for axis in system.axis_info)
    ratio = (z_metres or z) / x
    return crs, 1.0 if abs(ratio - 1) < 1e-5 else ratio  # The two feet differ by two parts in a million.


def _projected(system: Any) -> Crs | None:
    while system.is_compound or system.is_bound:  # WKT1's TOWGS84 makes a bound system.
        system = system.sub_crs_list[0] if system.is_compound else system.source_crs
    return (system.to_2d().to_epsg() or system.to_2d().to_wkt()) if system.is_projected else None


def _wkt_of_geokeys(records: dict[int, bytes]) -> str:
    """GDAL reads them, user-defined ones too, but only from a TIFF: so they go into one of one pixel."""
    import rasterio
    from PIL import Image

    keys = np.frombuffer(records[_DIRECTORY], "<u2").reshape(-1, 4)
    keys = keys[keys[:, 0] > 0]  # Some writers pad the directory with empty keys.
    tags: dict[int, Any] = {_DIRECTORY: (1, 1, 0, len(keys) - 1, *keys[1:].ravel().tolist())}
    if records.get(_DOUBLES):
        tags[_DOUBLES] = tuple(np.frombuffer(records[_DOUBLES], "<f8").tolist())
    if records.get(_TEXT):
        tags[_TEXT] = records[_TEXT].replace(b"\0", b"|").decode("ascii", "replace")
    Image.new("L", (1, 1)).save(tiff := BytesIO(), "TIFF", tiffinfo=tags)
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(GTIFF_REPORT_COMPD_CS=True),
        rasterio.MemoryFile(tiff.getvalue()) as memory,
        memory.open() as image,
    ):
        return image.crs.to_wkt() if image.crs else ""
