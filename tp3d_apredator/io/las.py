"""LAS and LAZ files."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tp3d_apredator.errors import InputError, import_extra
from tp3d_apredator.io.soundings import Soundings, check_count, clock_names

_ROWS_AT_ONCE = 1_000_000


def read_las(path: Path) -> Soundings:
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
            # Rejected soundings are delivered as withheld, or in the noise classes 7 and 18.
            rejected[rows] = np.asarray(records.withheld, bool) | np.isin(records.classification, (7, 18))
            for role, column in columns.items():
                column[rows] = records[names[role]]
    if count != header.point_count:
        raise InputError(f"{path} has {count} points, but its header says {header.point_count}")
    return Soundings(xyz, rejected=rejected, epsg=_epsg(header), **columns)


def rewrite_las(path: Path, out: Path, old: np.ndarray, new: np.ndarray) -> None:
    laspy = import_extra("laspy", "points")
    with laspy.open(path) as reader:
        header = reader.header.copy()
        # A cloud-optimised file's index holds only for the old positions.
        for records in (header.vlrs, header.evlrs or []):
            records[:] = [record for record in records if record.user_id != "copc"]
        with laspy.open(out, "w", header=header, do_compress=header.are_points_compressed) as writer:
            for index, points in enumerate(reader.chunk_iterator(_ROWS_AT_ONCE)):
                try:
                    points.x, points.y, points.z = new[index * _ROWS_AT_ONCE :][: len(points)].T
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
    header.add_crs(import_extra("pyproj", "points").CRS(soundings.epsg))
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
    las.write(path)


def _adjusted_gps_time(unix_time: np.ndarray) -> np.ndarray:
    """Seconds since 6 January 1980, with the leap seconds, less a billion. Right from 1999 on."""
    leaps = np.array(["2006-01", "2009-01", "2012-07", "2015-07", "2017-01"], "M8[s]").astype(float)
    return unix_time - 315_964_800 + 13 + np.searchsorted(leaps, unix_time, "right") - 1e9


def _epsg(header: Any) -> int | None:
    """The code of the horizontal system. It only labels outputs, so an unreadable one is no error."""
    with suppress(ImportError, RuntimeError):
        if crs := header.parse_crs():
            code: int | None = (crs.sub_crs_list or [crs])[0].to_epsg()
            return code
    return None
