"""A raw file's corrected navigation, in format 9 of MB-System's mbprocess."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from tp3d_apredator.errors import import_extra
from tp3d_apredator.io.crs import Crs
from tp3d_apredator.io.raw import VesselTrack
from tp3d_apredator.survey.corrections import ROLL, YAW, correct
from tp3d_apredator.survey.line import Line


def write_navigation(path: Path, line: Line, vessel: VesselTrack, corrections: np.ndarray) -> None:
    """Rows of year, month, day, hour, minute, second, Unix time, longitude, latitude and heading."""
    times = np.zeros(1) if line.times is None else line.times  # A file of one ping has no clock.
    pings = np.searchsorted(times, vessel.times).clip(0, len(times) - 1)
    of_vessel = corrections[pings] * (np.arange(corrections.shape[1]) < ROLL)
    moved = correct(np.pad(vessel.positions, ((0, 0), (0, 1))), line.course.poses[pings], of_vessel)
    headings = (vessel.headings - np.degrees(of_vessel[:, YAW])) % 360
    rows = np.column_stack([vessel.times, *_geographic(moved, line.crs), headings])
    with path.open("w") as file:
        # mbprocess takes only rising times, and would count a header as a row.
        for time, longitude, latitude, heading in rows[
            np.unique(vessel.times.round(6), return_index=True)[1]
        ]:
            date = f"{datetime.fromtimestamp(time, UTC):%Y %m %d %H %M %S.%f}"
            file.write(f"{date} {time:.6f} {longitude:.9f} {latitude:.9f} {heading:.3f}\n")


def _geographic(points: np.ndarray, crs: Crs | None) -> tuple[np.ndarray, np.ndarray]:
    project = import_extra("pyproj", "raw").Transformer.from_crs(crs, 4326, always_xy=True)
    longitudes, latitudes = project.transform(points[:, 0], points[:, 1])
    return longitudes, latitudes
