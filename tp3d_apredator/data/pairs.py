"""Pairs of submaps with a known motion, by the Dotson-east protocol."""

from dataclasses import dataclass, replace

import numpy as np

from tp3d_apredator.data.simulator import Clutter, Sonar, fly
from tp3d_apredator.data.terrain import Terrain
from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.transforms import move, rigid
from tp3d_apredator.geometry.voxels import voxel_means

SUBMAP_PINGS = 100
JITTER = (0.5, 0.5, 0.2)  # Deviations of the noise in x, y and z.
DISJOINT_STEP = 120  # Pings between the starts of two submaps that share no seabed.


class GroundedError(InputError):
    """This draw gives no pair, as when a line runs through a cliff that stands by a plain. Draw another."""


@dataclass(frozen=True)
class Pair:
    source: np.ndarray
    target: np.ndarray
    target_from_source: np.ndarray


@dataclass(frozen=True)
class Protocol:
    """The defaults are the paper's (section 4.1). Metres and degrees."""

    keep: float = 0.7
    max_yaw: float = 10.0
    max_shift: float = 40.0
    max_heave: float = 2.0
    points: int = 7000
    jitter: float = 1.0  # Times ``JITTER``, clipped at five deviations.
    clutter: Clutter | None = None  # Not in the paper.


@dataclass(frozen=True)
class Site:
    """A place to survey: the terrain at the chosen size, a point on it, and a heading in radians."""

    terrain: Terrain
    middle: np.ndarray
    heading: float


def ping_step(overlap: float) -> int:
    """Pings between submaps for a nominal overlap, which counts the two 70 % crops as a half."""
    return round(SUBMAP_PINGS * (1 - 2 * overlap))


def choose_site(
    terrain: Terrain,
    rng: np.random.Generator,
    cells: tuple[float, float] | None = (1.0, 2.0),
    reliefs: tuple[float, float] | None = (10.0, 60.0),
) -> Site:
    """Pick a surveyed spot, and rescale the terrain there.

    The cell size is drawn from ``cells``, and the range of heights in 88 x 320 m from ``reliefs``.
    None keeps the terrain's own.
    """
    along, across = np.meshgrid(np.linspace(-110, 110, 11), np.linspace(-160, 160, 17))
    lattice = np.column_stack([along.ravel(), across.ravel()])
    shape = np.array(terrain.heights.shape)
    for _ in range(2000):
        cell = terrain.cell if cells is None else log_uniform(rng, *cells)
        middle, heading = rng.random(2) * shape * cell, rng.uniform(0, 2 * np.pi)
        nodes = ((lattice @ rigid(heading)[:2, :2].T + middle) / cell).astype(int)
        if (nodes < 0).any() or (nodes >= shape).any():
            continue
        heights = terrain.heights[nodes[:, 0], nodes[:, 1]]
        if np.isnan(heights).mean() > 0.05:
            continue
        relief = np.ptp(heights[(np.abs(lattice[:, 0]) <= 44) & ~np.isnan(heights)])
        if relief > 0:
            exaggeration = 1.0 if reliefs is None else log_uniform(rng, *reliefs) / float(relief)
            scaled = replace(terrain, cell=cell, exaggeration=exaggeration)
            return Site(scaled, np.append(middle, exaggeration * np.nanmean(heights)), heading)
    raise InputError(f"{terrain.name} has no patch with relief that is large enough for a swath")


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def consecutive_submaps(site: Site, sonar: Sonar, step: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Two submaps of one line, ``step`` pings apart. Where they overlap they share soundings."""
    line = fly(site.terrain, sonar, site.middle, site.heading, SUBMAP_PINGS + step, rng)
    return [line[:SUBMAP_PINGS], line[step:]]


def crossing_submaps(site: Site, sonar: Sonar, rng: np.random.Generator) -> list[np.ndarray]:
    """Two separate passes, 60 to 120 degrees apart."""
    headings = site.heading, site.heading + rng.choice([-1, 1]) * np.radians(rng.uniform(60, 120))
    middles = [site.middle + np.append(rng.uniform(-20, 20, 2), 0) for _ in headings]
    return [
        fly(site.terrain, sonar, *line, SUBMAP_PINGS, rng) for line in zip(middles, headings, strict=True)
    ]


def make_pair(
    submaps: list[np.ndarray], protocol: Protocol, rng: np.random.Generator, heading: float | None = None
) -> Pair:
    """Centre, average, crop, move, draw and jitter two submaps. (N, 3) ones need their line's heading."""
    clouds = [submap[~np.isnan(submap[..., 2])] for submap in submaps]
    if not all(len(cloud) for cloud in clouds):
        raise GroundedError("a submap holds no soundings")
    centroid = sum(np.ones(len(cloud)) @ cloud for cloud in clouds) / sum(map(len, clouds))
    source, target = (
        _crop(
            voxel_means(cloud - centroid, 1.0)[0],
            _along_track(submap) if heading is None else heading,
            protocol.keep,
            rng,
        )
        for cloud, submap in zip(clouds, submaps, strict=True)
    )
    limits = np.array([protocol.max_shift, protocol.max_shift, protocol.max_heave])
    source_from_target = rigid(np.radians(rng.uniform(0, protocol.max_yaw)), rng.uniform(-limits, limits))
    source, target = (_draw(cloud, protocol, rng) for cloud in (move(source, source_from_target), target))
    target_from_source = np.linalg.inv(source_from_target)
    if (clutter := protocol.clutter) and clutter.clouds != "target":
        source = move(clutter.added_to(move(source, target_from_source), rng), source_from_target)
    if clutter and clutter.clouds != "source":
        target = clutter.added_to(target, rng)
    return Pair(source, target, target_from_source)


def _along_track(submap: np.ndarray) -> float:
    steps = np.diff(submap[:, submap.shape[1] // 4 : -submap.shape[1] // 4 : 8, :2], axis=0)
    x, y = np.nansum(steps, axis=(0, 1))
    return float(np.arctan2(y, x))


def _crop(points: np.ndarray, along_track: float, keep: float, rng: np.random.Generator) -> np.ndarray:
    # The same as redrawing the plane until its normal has |cos| < 0.9 with the track.
    angle = along_track + rng.choice([-1, 1]) * rng.uniform(np.arccos(0.9), np.arccos(-0.9))
    distances = points @ (np.cos(angle), np.sin(angle), 0)
    return points[distances <= np.quantile(distances, keep)]


def _draw(points: np.ndarray, protocol: Protocol, rng: np.random.Generator) -> np.ndarray:
    drawn = points[rng.permutation(len(points))[: protocol.points]]
    return drawn + rng.standard_normal(drawn.shape).clip(-5, 5) * protocol.jitter * JITTER
