"""Whole simulated surveys whose navigation drifts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates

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
    terrain: Terrain, plan: Plan, sonar: Sonar, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each line's (pings, beams, 3) soundings in UTM: as the drifting navigation has them, and the truth."""
    heading = np.radians(plan.heading)
    axes = np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])
    spacing = sonar.swath_width * (1 - plan.overlap)
    across = spacing * (plan.lines - 1) + sonar.swath_width
    runs = [((0.0, spacing * (i - (plan.lines - 1) / 2)), np.pi * i, plan.length) for i in range(plan.lines)]
    for i in range(plan.cross_lines):
        runs.append(((plan.length * ((i + 0.5) / plan.cross_lines - 0.5), 0), np.pi * (i + 0.5), across))
    counts = [round(length / sonar.ping_spacing) for *_, length in runs]
    turns = np.repeat(np.arange(len(runs)) * _TURN * sonar.swath_width, counts)
    errors = _drift(sonar.ping_spacing * np.arange(sum(counts)) + turns, plan, rng)
    for (offset, turn, _), error in zip(runs, np.split(errors, np.cumsum(counts)[:-1]), strict=True):
        middle = np.array(terrain.heights.shape) * terrain.cell / 2 + np.array(offset) @ axes
        steps = sonar.ping_spacing * (np.arange(len(error)) - len(error) // 2)
        track = middle + np.outer(steps, (np.cos(heading + turn), np.sin(heading + turn)))
        climbs = _seabed_under(track, terrain, sonar)
        truth = fly(terrain, sonar, np.append(middle, 0), heading + turn, len(error), rng, climbs)
        arms = (truth[..., :2] - track[:, None]) @ (1, 1j)
        turned = arms * (np.exp(1j * error[:, 3:]) - 1)
        recorded = truth + error[:, None, :3] + np.stack([turned.real, turned.imag, 0 * arms.real], axis=2)
        yield recorded + UTM_ORIGIN, truth + UTM_ORIGIN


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
