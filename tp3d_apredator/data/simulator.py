"""A multibeam echo sounder flown over a terrain, and what stands or swims above it."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numba import njit
from scipy.special import ndtr

from tp3d_apredator.data.terrain import Terrain


@dataclass(frozen=True)
class Sonar:
    """Lengths are in metres and angles in degrees. The defaults give a Dotson-east swath."""

    beams: int = 400
    equal_angle: bool = False  # Otherwise the beams are equally spaced on a flat seabed.
    half_angle: float = 60.0
    swath_width: float = 320.0
    ping_spacing: float = 0.88
    noise: float = 0.05  # At nadir; it grows with the square of the slant range.
    dropouts: float = 0.02  # Share of the soundings lost, most of them in outer beams.
    outliers: float = 0.001
    wobble: float = 1.0  # Of the attitude. It moves the footprints.
    attitude_error: float = 0.02  # The part of the roll left uncorrected. It ripples the outer beams.
    turn: float = 0.0  # Change of heading in 100 pings.

    @classmethod
    def random(cls, rng: np.random.Generator, beams: int = 400) -> Self:
        return cls(
            beams=beams,
            equal_angle=bool(rng.random() < 0.5),
            half_angle=rng.uniform(50, 65),
            noise=rng.uniform(0.02, 0.1),
            dropouts=rng.uniform(0, 0.06),
            outliers=rng.uniform(0, 0.002),
            wobble=rng.uniform(0.2, 1.5),
            attitude_error=rng.uniform(0, 0.05),
            turn=rng.normal(0, 8) if rng.random() < 0.3 else 0.0,
        )


@dataclass(frozen=True)
class Clutter:
    """Things that return an echo above the seabed: weed, trees or schools of fish. Lengths are in metres."""

    cover: float = 0.3  # Share of the seabed under its clumps. One scatters the returns everywhere.
    size: float = 15.0  # A clump's width.
    height: float = 8.0  # Of the tallest.
    base: float = 0.1  # Returns lie between this share of a clump's height and its top.
    density: float = 0.5  # Share of the beams that a clump stops.
    clouds: Literal["source", "target", "both"] = "both"  # Which of a pair have it.
    seed: int = 0  # Fixes where the clumps stand.

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        # The ranges of cover, size, height, base and density.
        weed = (0.1, 10, 0.5, 0.0, 0.3), (0.6, 60, 3, 0.3, 0.9)
        trees = (0.05, 5, 5, 0.1, 0.3), (0.6, 25, 25, 0.7, 0.85)
        fish = (0.01, 4, 5, 0.6, 0.2), (0.1, 20, 30, 0.9, 0.8)
        scattered = (1, 10, 3, 0.05, 0.02), (1, 60, 20, 0.1, 0.3)
        lowest, highest = (weed, trees, fish, scattered)[rng.integers(4)]
        cover, size, height, base, density = rng.uniform(np.array(lowest), np.array(highest))
        clouds: Any = ("source", "target", "both", "both")[rng.integers(4)]
        return cls(cover, size, height, base, density, clouds, int(rng.integers(2**32)))

    def added_to(self, soundings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(..., 3) soundings with some raised. Every pass meets the same clumps, with other beams."""
        layout = np.random.default_rng(self.seed)
        waves, phases = layout.normal(0, 2 / self.size, (2, 16)), layout.uniform(0, 2 * np.pi, 16)
        ranks = ndtr(np.cos(soundings[..., :2] @ waves + phases).sum(axis=-1) / np.sqrt(8))  # Uniform.
        tops = self.height * np.sqrt(np.fmax(1 - ranks / self.cover, 0))  # Domes, zero between them.
        rises = tops * rng.uniform(self.base, 1, tops.shape) * (rng.random(tops.shape) < self.density)
        return soundings + rises[..., None] * (0, 0, 1)


def fly(
    terrain: Terrain,
    sonar: Sonar,
    middle: np.ndarray,
    heading: float,
    pings: int,
    rng: np.random.Generator,
    climbs: np.ndarray | float = 0.0,
) -> np.ndarray:
    """(pings, beams, 3) soundings of a line through ``middle`` (x, y, seabed z); lost ones are NaN.

    ``heading`` is in radians, anticlockwise from the x axis. ``climbs`` raises the sonar at each ping.
    """
    course = heading + np.radians(sonar.turn) * (np.arange(pings) - pings / 2) / 100
    track = np.cumsum(sonar.ping_spacing * np.column_stack([np.cos(course), np.sin(course)]), axis=0)
    track += middle[:2] - track[pings // 2]
    yaw, pitch, roll = (np.radians(sonar.wobble) * share * _swell(pings, rng) for share in (0.5, 0.5, 1.0))
    reach = np.tan(np.radians(sonar.half_angle))
    altitude = sonar.swath_width / 2 / reach
    track += (altitude * pitch)[:, None] * np.column_stack([np.cos(course), np.sin(course)])
    port = np.column_stack([-np.sin(course + yaw), np.cos(course + yaw)])
    fan = np.linspace(-1, 1, sonar.beams)
    angles = fan * np.radians(sonar.half_angle) if sonar.equal_angle else np.arctan(fan * reach)
    tangents = np.tan(angles + roll[:, None])
    sonar_z = np.full(pings, middle[2] + altitude) + climbs
    drops = _cast(
        terrain.heights, terrain.cell, terrain.exaggeration, track, sonar_z, port, tangents, altitude
    )

    drops += sonar.noise / np.cos(angles) ** 2 * rng.standard_normal(drops.shape, np.float32)
    across = drops * tangents
    drops += across * (np.radians(sonar.attitude_error) * _swell(pings, rng))[:, None]
    luck = rng.random(drops.shape, np.float32)
    spikes = luck > 1 - sonar.outliers
    drops[spikes] += rng.normal(0, 0.05 * altitude, spikes.sum())
    east, north = track[:, :1] + across * port[:, :1], track[:, 1:] + across * port[:, 1:]
    soundings = np.stack([east, north, sonar_z[:, None] - drops], 2)
    soundings[luck < sonar.dropouts * 3 * fan**2] = np.nan
    soundings[rng.random(pings) < sonar.dropouts / 4] = np.nan
    return soundings


def _swell(pings: int, rng: np.random.Generator) -> np.ndarray:
    """A smooth signal of unit variance."""
    phases = 2 * np.pi * (np.arange(pings)[:, None] / rng.uniform(12, 80, 3) + rng.random(3))
    return np.sin(phases).sum(axis=1) / np.sqrt(1.5)


@njit(cache=True, inline="always")
def _height(heights: np.ndarray, u: float, v: float) -> float:
    if not (0 <= u < heights.shape[0] - 1 and 0 <= v < heights.shape[1] - 1):
        return np.nan
    i, j = int(u), int(v)
    near = heights[i, j] + (v - j) * (heights[i, j + 1] - heights[i, j])
    far = heights[i + 1, j] + (v - j) * (heights[i + 1, j + 1] - heights[i + 1, j])
    return near + (u - i) * (far - near)


@njit(cache=True)
def _cast(
    heights: np.ndarray,
    cell: float,
    exaggeration: float,
    track: np.ndarray,
    sonar_z: np.ndarray,
    port: np.ndarray,
    tangents: np.ndarray,
    altitude: float,
) -> np.ndarray:
    """How far below the sonar each beam first meets the seabed.

    Walking outward from nadir meets the beams in order, and leaves shadows behind ridges.
    """
    drops = np.full(tangents.shape, np.nan)
    stride = altitude / 100
    for ping in range(len(track)):
        nadir = np.searchsorted(tangents[ping], 0.0)
        for side in (-1, 1):
            beam = nadir if side > 0 else nadir - 1
            last_drop = np.nan
            for step in range(400):
                across = side * step * stride
                x, y = track[ping, 0] + across * port[ping, 0], track[ping, 1] + across * port[ping, 1]
                drop = sonar_z[ping] - exaggeration * _height(heights, x / cell, y / cell)
                while 0 <= beam < tangents.shape[1] and side * (across - drop * tangents[ping, beam]) > 0:
                    past = across - drop * tangents[ping, beam]
                    before = across - side * stride - last_drop * tangents[ping, beam]
                    drops[ping, beam] = drop + (last_drop - drop) * past / (past - before)
                    beam += side
                if not 0 <= beam < tangents.shape[1]:
                    break
                last_drop = drop
    return drops
