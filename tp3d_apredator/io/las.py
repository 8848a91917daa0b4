"""LAS and LAZ files."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tp3d_apredator.errors import InputError, import_extra
from tp3d_apredator.io.crs import as_pyproj, las_system
from tp3d_apredator.io.soundings import Soundings, check_complete, check_count, clock_names

LAS_SUFFIXES = ".las", ".laz"
_NOISE_CLASSES = 7, 18
_ROWS_AT_ONCE = 1_000_000


def read_las(path: Path, classes: Collection[int] | None = None) -> Soundings:
    """Withheld points are rejected, and those outside ``classes``: by default, those classed as noise."""
    with import_extra("laspy", "points").open(path) as reader:
        header = reader.header
        check_count(header.point_count, path)
        names = clock_names(header.point_format.dimension_names)
        columns: dict[str, Any] = {role: np.empty(header.point_count) for role in names.keys() - {"date"}}
        xyz, rejected = np.empty((header.point_count, 3)), np.empty(header.point_count, bool)
        count = 0
        for records in reader.chunk_iterator(_ROWS_AT_ONCE):
            rows = slice(count, count := count + len(records))
            xyz[rows] = np.column_stack([records.x, records.y, records.z])
            listed = np.isin(records.classification, _NOISE_CLASSES if classes is None else list(classes))
            rejected[rows] = np.asarray(records.withheld, bool) | (listed if classes is None else ~listed)
            for role, column in columns.items():
                column[rows] = records[names[role]]
    check_complete(count, header.point_count, path)
    if classes is not None and rejected.all():
        raise InputError(f"{path} holds no points of class {' or '.join(map(str, classes))}")
    crs, z_unit = las_system(header)
    xyz[:, 2] *= z_unit
    return Soundings(xyz, rejected=rejected, crs=crs, **columns)


def rewrite_las(path: Path, out: Path, old: np.ndarray, new: np.ndarray) -> None:
    laspy = import_extra("laspy", "points")
    with _write_errors(out), laspy.open(path) as reader:
        header = reader.header.copy()
        units = 1, 1, las_system(header)[1]
        # A cloud-optimised file's index holds only for the old positions.
        for records in (header.vlrs, header.evlrs or []):
            records[:] = [record for record in records if record.user_id != "copc"]
        with laspy.open(out, "w", header=header, do_compress=header.are_points_compressed) as writer:
            for index, points in enumerate(reader.chunk_iterator(_ROWS_AT_ONCE)):
                try:
                    points.x, points.y, points.z = (new[index * _ROWS_AT_ONCE :][: len(points)] / units).T
                except OverflowError as error:
                    raise InputError(f"{path}'s scales and offsets cannot hold it once moved") from error
                writer.write_points(points)
            if header.evlrs:
                writer.write_evlrs(header.evlrs)


def write_las(path: Path, soundings: Soundings) -> None:
    """Soundings of a raw sonar file, with the rejected ones withheld."""
    laspy = import_extra("laspy", "points")
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.add_extra_dims([laspy.ExtraBytesParams("ping", "u4"), laspy.ExtraBytesParams("beam", "u2")])
    if soundings.crs:  # LAS 1.4 asks for WKT1, and laspy's add_crs writes WKT2.
        header.vlrs.append(
            laspy.vlrs.known.WktCoordinateSystemVlr(as_pyproj(soundings.crs).to_wkt("WKT1_GDAL"))
        )
    header.global_encoding.wkt = True
    header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
    header.offsets, header.scales = np.round(np.nanmedian(soundings.xyz, axis=0)), [0.001] * 3
    # LAS has no NaN, and no room for a position on the other side of the world.
    fits = (np.abs(soundings.xyz - header.offsets) < 2e6).all(axis=1)
    columns = soundings.xyz, soundings.ping, soundings.beam, soundings.rejected, soundings.time
    xyz, ping, beam, rejected, time = (np.asarray(column)[fits] for column in columns)
    las = laspy.LasData(header)
    las.x, las.y, las.z = xyz.T
    las.ping, las.beam, las.withheld = ping, beam, rejected
    las.return_number[:] = las.number_of_returns[:] = 1
    las.gps_time = _adjusted_gps_time(time)
    with _write_errors(path):
        las.write(path)


@contextmanager
def _write_errors(path: Path) -> Iterator[None]:
    """The LAZ compressor hides a failed write behind an error of its own."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(f"{path.name} cannot be written; is the disk full? ({error})") from error


def _adjusted_gps_time(unix_time: np.ndarray) -> np.ndarray:
    """Seconds since 6 January 1980, with the leap seconds, less a billion. Right from 1999 on."""
    leaps = np.array(["2006-01", "2009-01", "2012-07", "2015-07", "2017-01"], "M8[s]").astype(float)
    return unix_time - 315_964_800 + 13 + np.searchsorted(leaps, unix_time, "right") - 1e9
