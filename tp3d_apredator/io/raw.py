"""Raw sonar files: GSF, and Kongsberg's .kmall and .all. Their soundings come projected, with z up."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tp3d_apredator.errors import InputError, import_extra
from tp3d_apredator.io.crs import Crs, as_pyproj
from tp3d_apredator.io.soundings import Soundings, check_count

_GSF_IGNORE = 1  # The lowest bit of a ping's flags, and of a beam's.
_KMALL_NORMAL = 0  # The other types of detection are extra ones, in the water column, and rejected ones.
_ALL_ACTIVE = 0x80  # Marks the positioning system in use.
_ALL_START = b"\x02"  # Follows each datagram's length.
_MAX_FIX_AGE = 10.0  # Seconds. A ping further than this from any position is not placed.
_COUNTER_PERIOD, _MOST_LAG = 65_536, 8  # One head's datagrams may come some pings after the other's.


class _Ping(NamedTuple):
    time: float  # Seconds since 1970.
    longitude: float
    latitude: float
    heading: float  # Degrees, clockwise from true north.
    forward: np.ndarray
    starboard: np.ndarray
    depth: np.ndarray  # Below the waterline.
    rejected: np.ndarray
    counter: int  # Shared by the datagrams of one ping, as from the two heads of a sonar.


class VesselTrack(NamedTuple):
    """The navigation that a file records, an entry a ping."""

    numbers: np.ndarray
    times: np.ndarray
    positions: np.ndarray  # (pings, 2), projected.
    ahead: np.ndarray  # (pings, 2), the heading as a unit vector on the map.
    headings: np.ndarray  # Degrees, clockwise from true north.

    def at(self, numbers: np.ndarray) -> VesselTrack:
        rows = np.searchsorted(self.numbers, numbers)
        return VesselTrack(*(column[rows] for column in self))


def raw_readers(
    crs: Crs | None, keep_track: Callable[[VesselTrack], object] = lambda track: None
) -> dict[str, Callable[[Path], Soundings]]:
    """Readers by suffix. They project to ``crs``, or else to the UTM zone in which the file starts."""
    return {
        suffix: partial(_read, pings=pings, crs=crs, keep_track=keep_track)
        for suffix, pings in _PINGS.items()
    }


def _read(
    path: Path,
    pings: Callable[[Path], Iterator[_Ping]],
    crs: Crs | None,
    keep_track: Callable[[VesselTrack], object],
) -> Soundings:
    pyproj = import_extra("pyproj", "raw")
    records = list(pings(path))
    numbers = _unwrapped([record.counter for record in records])
    placed = [
        (number, ping)
        for number, ping in zip(numbers, records, strict=True)
        if _is_a_fix(ping.longitude, ping.latitude) and len(ping.depth)
    ]
    if not any(abs(ping.heading) <= 360 for _, ping in placed):
        raise InputError(f"{path} holds no pings with depths, a position and a heading")
    counts = [len(ping.depth) for _, ping in placed]
    check_count(sum(counts), path)
    times, longitudes, latitudes, headings = np.array([ping[:4] for _, ping in placed]).T
    headings[~(abs(headings) <= 360)] = np.nan  # A null one leaves its beams with no position.
    if crs is None:
        start = np.argsort(longitudes[:9])[min(len(placed), 9) // 2]  # The very first fix may be a wild one.
        crs = (32601 if latitudes[start] >= 0 else 32701) + int((longitudes[start] + 180) // 6) % 60
    project = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    origins = np.column_stack(project(longitudes, latitudes))
    # A metre forward and a metre to starboard on the map, which turns and scales the ellipsoid's.
    step = partial(pyproj.Geod(ellps="WGS84").fwd, longitudes, latitudes, dist=np.full(len(placed), 100.0))
    ahead, abeam = (
        (np.column_stack(project(*step(headings + turn)[:2])) - origins) / 100 for turn in (0, 90)
    )
    counted, known = np.array([number for number, _ in placed]), np.flatnonzero(~np.isnan(headings))
    firsts = known[np.unique(counted[known], return_index=True)[1]]
    columns = counted, times, origins, ahead / np.hypot(*ahead.T)[:, None], headings
    keep_track(VesselTrack(*(column[firsts] for column in columns)))
    xyz, metres = np.empty((sum(counts), 3)), as_pyproj(crs).axis_info[0].unit_conversion_factor
    beams: list[np.ndarray] = []
    earlier: Counter[int] = Counter()  # A second head's beams are numbered on from the first's.
    for i, ((number, ping), rows) in enumerate(
        zip(placed, np.split(xyz, np.cumsum(counts)[:-1]), strict=True)
    ):
        rows[:, :2] = origins[i] + np.outer(ping.forward, ahead[i]) + np.outer(ping.starboard, abeam[i])
        rows[:, 2] = -ping.depth / metres
        beams.append(np.arange(earlier[number], earlier[number] + len(rows)).astype(np.uint16))
        earlier[number] += len(rows)
    return Soundings(
        xyz,
        ping=np.repeat(counted.astype(float), counts),
        time=np.repeat(times, counts),
        rejected=np.concatenate([ping.rejected for _, ping in placed]),
        crs=crs,
        beam=np.concatenate(beams),
        record_pings=numbers,
    )


def _unwrapped(counters: list[int]) -> np.ndarray:
    """Numbers that go on rising where the 16-bit counter starts again."""
    steps = (np.diff(counters) + _MOST_LAG) % _COUNTER_PERIOD - _MOST_LAG
    return np.cumsum([*counters[:1], *steps], dtype=int)


def _is_a_fix(longitude: float, latitude: float) -> bool:
    """The formats mark a missing one with values out of range, and receivers with zeros."""
    return abs(latitude) <= 90 and abs(longitude) <= 180 and (longitude, latitude) != (0, 0)


def _gsf_pings(path: Path) -> Iterator[_Ping]:
    file = import_extra("GSFU", "raw").gsf(str(path))
    try:
        counter, latest = -1, None  # GSF has no counter, but two heads' records share their time.
        for _, _, record in file.iter_records("SWATH_BATHYMETRY_PING"):
            beams = record["Beams"]
            if beams["Depth_m"] is None or beams["AcrossTrack_m"] is None:
                continue
            counter, latest = counter + (record["PingTime"] != latest), record["PingTime"]
            is_null = (beams["Depth_m"] == 0) & (beams["AcrossTrack_m"] == 0)
            zeros = np.zeros(len(beams["Depth_m"]), np.uint8)
            flags = zeros if beams["BeamFlags"] is None else beams["BeamFlags"].astype(np.uint8)
            yield _Ping(
                datetime.fromisoformat(record["PingTime"]).timestamp(),
                record["Longitude_deg"],
                record["Latitude_deg"],
                record["Heading_deg"],
                zeros if beams["AlongTrack_m"] is None else beams["AlongTrack_m"],
                beams["AcrossTrack_m"],
                beams["Depth_m"],
                is_null | ((flags | record["PingFlags"] & _GSF_IGNORE) & _GSF_IGNORE > 0),
                counter,
            )
    finally:
        file.closeFile()


def _kmall_pings(path: Path) -> Iterator[_Ping]:
    _check_framing(path, b"#", 0)
    kmall = _kongsberg().kmall
    file = kmall.KMALLFileHandler(str(path), init=False, show_progress=False)
    for record in file.datagram_interface.datagrams(kmall.t_KMALLDatagramIdentifier.M_RANGE_AND_DEPTH):
        vessel, beams = record.ping_info, record.soundings
        yield _Ping(
            record.get_timestamp(),
            vessel.get_longitude_deg(),
            vessel.get_latitude_deg(),
            vessel.get_heading_vessel_deg(),
            beams.get_x_re_ref_point_m_tensor(),
            beams.get_y_re_ref_point_m_tensor(),
            beams.get_z_re_ref_point_m_tensor() - vessel.get_z_water_level_re_ref_point_m(),
            (beams.get_detection_type_tensor() != _KMALL_NORMAL) | (beams.get_detection_method_tensor() == 0),
            record.get_ping_count(),
        )


def _all_pings(path: Path) -> Iterator[_Ping]:
    _check_framing(path, _ALL_START, 4)
    module = _kongsberg().kongsbergall
    file = module.KongsbergAllFileHandler(str(path), init=False, show_progress=False)
    records, kinds = file.datagram_interface.datagrams, module.t_KongsbergAllDatagramIdentifier
    fixes = list(records(kinds.PositionDatagram))
    fixes = [fix for fix in fixes if fix.get_position_system_descriptor() & _ALL_ACTIVE] or fixes
    position_at = _navigation(
        [(f.get_timestamp(), f.get_longitude_in_degrees(), f.get_latitude_in_degrees()) for f in fixes], path
    )
    for record in records(kinds.XYZDatagram):
        beams = record.beams
        yield _Ping(
            record.get_timestamp(),
            *position_at(record.get_timestamp()),
            record.get_heading_in_degrees(),
            beams.get_alongtrack_distance_tensor(),
            beams.get_acrosstrack_distance_tensor(),
            beams.get_depth_tensor() + record.get_transmit_transducer_depth(),
            (beams.get_detection_is_valid_tensor() == 0)
            | (beams.get_realtime_cleaning_information_tensor() < 0),
            record.get_ping_counter(),
        )


def _navigation(
    fixes: list[tuple[float, float, float]], path: Path
) -> Callable[[float], tuple[float, float]]:
    """Longitude and latitude at any time. A file's first and last pings often lie outside its fixes."""
    from scipy.interpolate import make_interp_spline

    table = np.array([fix for fix in fixes if _is_a_fix(*fix[1:])]).reshape(-1, 3)
    times, firsts = np.unique(table[:, 0], return_index=True)
    if len(times) < 2:
        raise InputError(f"{path} holds fewer than two positions")
    track = make_interp_spline(times, np.unwrap(table[firsts, 1:], period=360, axis=0), k=1)

    def position_at(time: float) -> tuple[float, float]:
        if np.ptp(np.searchsorted(times, (time - _MAX_FIX_AGE, time + _MAX_FIX_AGE))) == 0:
            return np.nan, np.nan
        longitude, latitude = track(time)
        return (longitude + 180) % 360 - 180, latitude

    return position_at


def _kongsberg() -> Any:
    return import_extra("themachinethatgoesping", "raw").echosounders


def _check_framing(path: Path, start: bytes, uncounted: int) -> None:
    """The reader stops at damage with only a warning, which would lose the rest of the line."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while (at := file.tell()) < size:
            head = file.read(5)
            end = at + uncounted + int.from_bytes(head[:4], "little")
            if head[4:] != start or not at + 16 < end <= size:
                raise InputError(
                    f"{path} is damaged or cut short at byte {at:,}" + " or big-endian" * (not at)
                )
            file.seek(end, os.SEEK_SET)


_PINGS = {".gsf": _gsf_pings, ".kmall": _kmall_pings, ".all": _all_pings}
RAW_SUFFIXES = tuple(_PINGS)
