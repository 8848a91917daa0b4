"""Whole simulated surveys whose navigation drifts, and whose sonar may have systematic errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates
from scipy.spatial.transform import Rotation

from tp3d_apredator.data.simulator import Sonar, fly
from tp3d_apredator.data.terrain import Terrain

UTM_ORIGIN = np.array([500_000.0, 6_500_000.0, -400.0])
_TURN = 1.5  # The vehicle's path from one line to the next, in swath widths.


@dataclass(frozen=True)
class Plan:
    """Parallel lines, run to and fro, and then cross lines. Metres and degrees."""

    lines: int = 5
    cross_lines: int = 2
    length: float = 1500.0
    overlap: float = 0.25
    heading: float = 20.0
    drift: float = 20.0  # Root mean square of the horizontal error, about its mean.
    wavelengths: tuple[float, float] = (2000.0, 12_000.0)  # Of the drift, along the vehicle's path.
    yaw_drift: float = 0.3
    depth_drift: float = 0.3
    afloat: bool = False  # Whether the sonar is at z = 0, as a ship's is. Otherwise it follows the seabed.
    speed: float = 2.0  # Metres a second.


@dataclass(frozen=True)
class Faults:
    """Systematic errors. Metres, degrees and seconds; each is what a correction must add."""

    roll: float = 0.0  # Raises the starboard side.
    pitch: float = 0.0  # Moves the soundings ahead.
    heading: float = 0.0  # Clockwise.
    latency: float = 0.0
    refraction: tuple[float, ...] = (0.0,)  # At the swath's edge, for each line in turn.
    tide: float = 0.0  # Its amplitude.
    tide_period: float = 8000.0
    jump: tuple[float, float] = (0.0, 0.0)  # East and north, from the middle of a line to its end.
    jump_line: int = 1


def fit_terrain(terrain: Terrain, plan: Plan, sonar: Sonar, relief: float = 30.0) -> Terrain:
    """Stretch a terrain under the plan, with this range of heights in a typical 88 x 320 m."""
    width = sonar.swath_width * (plan.lines * (1 - plan.overlap) + plan.overlap)
    cos, sin = np.abs([np.cos(np.radians(plan.heading)), np.sin(np.radians(plan.heading))])
    extent = np.array([[cos, sin], [sin, cos]]) @ (plan.length, width)
    cell = float(max(extent / terrain.heights.shape))
    rows, columns = max(round(88 / cell), 2), max(round(320 / cell), 2)
    windows = np.lib.stride_tricks.sliding_window_view(terrain.heights, (rows, columns))
    ranges = np.ptp(windows[::rows, :: columns // 2], axis=(2, 3))
    return replace(terrain, cell=cell, exaggeration=relief / float(np.nanmedian(ranges)))


def simulate_survey(
    terrain: Terrain, plan: Plan, sonar: Sonar, rng: np.random.Generator, faults: Faults | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each line's (pings, beams, 3) soundings in UTM: as the drifting navigation has them, and the truth."""
    heading = np.radians(plan.heading)
    axes = np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])
    times = ping_times(plan, sonar)
    errors = _drift(plan.speed * np.concatenate(times), plan, rng)
    altitude = sonar.swath_width / 2 / np.tan(np.radians(sonar.half_angle))
    level = terrain.exaggeration * np.nanmean(terrain.heights)
    origin = np.append(UTM_ORIGIN[:2], -level - altitude) if plan.afloat else UTM_ORIGIN
    parts = np.split(errors, np.cumsum(list(map(len, times)))[:-1])
    for index, ((offset, turn, _), error) in enumerate(zip(_runs(plan, sonar), parts, strict=True)):
        middle = np.array(terrain.heights.shape) * terrain.cell / 2 + np.array(offset) @ axes
        steps = sonar.ping_spacing * (np.arange(len(error)) - len(error) // 2)
        track = middle + np.outer(steps, (np.cos(heading + turn), np.sin(heading + turn)))
        climbs = np.full(len(track), level) if plan.afloat else _seabed_under(track, terrain, sonar)
        truth = recorded = fly(terrain, sonar, np.append(middle, 0), heading + turn, len(error), rng, climbs)
        if faults:
            sensor = np.column_stack([track, climbs + altitude])[:, None]
            recorded = sensor + _faulty(truth - sensor, heading + turn, faults, index, plan, sonar)
            recorded[..., 2] -= faults.tide * np.sin(2 * np.pi * times[index] / faults.tide_period)[:, None]
            recorded[len(track) // 2 :, :, :2] -= np.multiply(faults.jump, index == faults.jump_line)
        arms = (recorded[..., :2] - track[:, None]) @ (1, 1j)
        turned = arms * (np.exp(1j * error[:, 3:]) - 1)
        recorded = recorded + error[:, None, :3] + np.stack([turned.real, turned.imag, 0 * arms.real], axis=2)
        yield recorded + origin, truth + origin


def ping_times(plan: Plan, sonar: Sonar) -> list[np.ndarray]:
    """For each line, in seconds from the start."""
    counts = [round(length / sonar.ping_spacing) for *_, length in _runs(plan, sonar)]
    turns = np.repeat(np.arange(len(counts)) * _TURN * sonar.swath_width, counts)
    return np.split(
        (sonar.ping_spacing * np.arange(sum(counts)) + turns) / plan.speed, np.cumsum(counts)[:-1]
    )


def _runs(plan: Plan, sonar: Sonar) -> list[tuple[tuple[float, float], float, float]]:
    """Each line's middle and heading, along and across the plan's, and its length."""
    spacing = sonar.swath_width * (1 - plan.overlap)
    across = spacing * (plan.lines - 1) + sonar.swath_width
    runs = [((0.0, spacing * (i - (plan.lines - 1) / 2)), np.pi * i, plan.length) for i in range(plan.lines)]
    for i in range(plan.cross_lines):
        runs.append(((plan.length * ((i + 0.5) / plan.cross_lines - 0.5), 0), np.pi * (i + 0.5), across))
    return runs


def _faulty(
    beams: np.ndarray, heading: float, faults: Faults, line: int, plan: Plan, sonar: Sonar
) -> np.ndarray:
    """Vectors from the sonar to its soundings, as it records them."""
    to_map = Rotation.from_euler("z", heading).as_matrix()  # From ahead, to port and up.
    mounting = Rotation.from_euler("xyz", (faults.roll, faults.pitch, faults.heading), degrees=True)
    local = beams @ to_map @ mounting.as_matrix().T
    local[..., 0] -= faults.latency * plan.speed
    local[..., 2] -= (
        faults.refraction[line % len(faults.refraction)] * (2 * local[..., 1] / sonar.swath_width) ** 2
    )
    turned: np.ndarray = local @ to_map.T
    return turned


def _drift(path: np.ndarray, plan: Plan, rng: np.random.Generator) -> np.ndarray:
    """Rows of x, y, z and yaw: each a sum of six waves, of which the longer are the larger."""
    lengths = plan.wavelengths[0] * (plan.wavelengths[1] / plan.wavelengths[0]) ** rng.random((4, 6))
    errors = (lengths * np.sin(2 * np.pi * (path[:, None, None] / lengths + rng.random((4, 6))))).sum(axis=2)
    errors -= errors.mean(axis=0)
    sizes = plan.drift / np.sqrt(2), plan.drift / np.sqrt(2), plan.depth_drift, np.radians(plan.yaw_drift)
    scaled: np.ndarray = errors * sizes / errors.std(axis=0)
    return scaled


def _seabed_under(track: np.ndarray, terrain: Terrain, sonar: Sonar) -> np.ndarray:
    """Smoothed, as a vehicle that keeps its altitude follows it."""
    heights = map_coordinates(terrain.heights, track.T / terrain.cell, order=1, mode="nearest")
    known = np.flatnonzero(~np.isnan(heights))
    heights = np.interp(np.arange(len(track)), known, heights[known]) if len(known) else np.zeros(len(track))
    smooth: np.ndarray = gaussian_filter1d(
        heights, sonar.swath_width / 4 / sonar.ping_spacing, mode="nearest"
    )
    return terrain.exaggeration * smooth
