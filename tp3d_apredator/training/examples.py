"""Pairs to calibrate on: ordinary ones, and the kinds that deceive. Each depends on its index alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from tp3d_apredator.data import pairs, terrain
from tp3d_apredator.data.pairs import SUBMAP_PINGS, Pair, Protocol, Site, log_uniform
from tp3d_apredator.data.seabeds import MOST_DRAWS, Seabed, protocol_pair
from tp3d_apredator.data.simulator import Clutter, Sonar, fly
from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.transforms import move, rigid

FIRST_SEED = 10_000  # Of generated terrain: past those of training and of evaluation.
_GENERATORS = {
    "procedural": terrain.procedural_terrain,
    **terrain.HARD_SEABEDS,
    "dunes": terrain.dune_terrain,
    "plain": terrain.plain_terrain,
}
_SHARES = {"given": 6, "procedural": 1, "sand waves": 2, "smooth basins": 3, "dunes": 4, "plain": 4}
_DECEIVING = "dunes", "plain"
_SWELL_EVERY = 16
_LAYOUTS = {"disjoint": 8, "sliver": 6, "overlapping": 3, "crossing": 3}


@dataclass(frozen=True)
class Example:
    kind: str
    pair: Pair
    options: dict[str, Any]  # For ``register``.

    @property
    def deceives(self) -> bool:
        return self.kind.startswith(_DECEIVING)


def make_example(seabeds: Sequence[Seabed], index: int, first_seed: int = FIRST_SEED) -> Example:
    rng = np.random.default_rng([first_seed, index])
    name, layout = _one_of(_SHARES, rng), _one_of(_LAYOUTS, rng)
    if index % _SWELL_EVERY == 0:
        return _in_a_swell(rng)
    if index % (2 * _SWELL_EVERY) == _SWELL_EVERY // 2:
        return _draw(_mounds(rng), "plain", "disjoint" if rng.random() < 0.25 else "overlapping", rng)
    if name == "given" and seabeds:
        seabed = seabeds[int(rng.integers(len(seabeds)))]
    else:
        seabed = _GENERATORS.get(name, terrain.procedural_terrain)(first_seed + index, 384)
    for _ in range(MOST_DRAWS):
        with suppress(pairs.GroundedError):
            return _draw(seabed, name, layout, rng)
    raise InputError(f"{seabed.name} is too short or too sparse to make pairs from")


def _one_of(shares: dict[str, int], rng: np.random.Generator) -> str:
    return str(rng.choice([*shares], p=np.divide([*shares.values()], sum(shares.values()))))


def _draw(seabed: Seabed, name: str, layout: str, rng: np.random.Generator) -> Example:
    is_bounded = layout != "crossing" and rng.random() < 0.8
    protocol = Protocol(
        keep=float(rng.choice([0.7, 0.7, 1.0])),
        max_yaw=10.0 if is_bounded else 360.0,
        points=int(7000 * rng.choice([0.4, 1, 1, 1, 1, 2])),
        jitter=1.0 if rng.random() < 0.55 else log_uniform(rng, 0.05, 1.0),
        clutter=Clutter.random(rng) if rng.random() < 0.2 else None,
    )
    step = int(rng.integers(*{"disjoint": (105, 135), "sliver": (72, 88)}.get(layout, (0, 72))))
    if not isinstance(seabed, terrain.Terrain):
        pair = protocol_pair(seabed, step, protocol, rng)
    else:
        pair = pairs.make_pair(
            _passes(seabed, name, None if layout == "crossing" else step, rng), protocol, rng
        )
    options: dict[str, Any] = {"max_shift": 70.0, "max_yaw": 12.0} if is_bounded else {}
    if rng.random() < 0.05:
        tilt = np.eye(4)
        tilt[:3, :3] = Rotation.from_rotvec([*rng.normal(0, 1.5, 2), 0], degrees=True).as_matrix()
        pair = Pair(move(pair.source, tilt), pair.target, pair.target_from_source @ tilt.T)
        options["dof"] = 6
    return Example(f"{name}, {layout}", pair, options)


def _mounds(rng: np.random.Generator) -> terrain.Terrain:
    """A flat that is bare but for scattered wrecks, boulders and pits, which do fix a position."""
    cells, count = np.arange(384), rng.integers(20, 90)
    east, north, width, height = rng.uniform((0, 0, 2, -3), (384, 384, 7, 5), (count, 4)).T[..., None]
    heights = (height * np.exp(-(((cells - east) / width) ** 2))).T @ np.exp(
        -(((cells - north) / width) ** 2)
    )
    return terrain.Terrain("mounds", heights.astype(np.float32))


def _in_a_swell(rng: np.random.Generator) -> Example:
    """Two places on a plain, which one steady swell ripples alike through uncorrected roll and heave."""
    heights = rng.choice([0.0, 0.0, 0.05]) * np.indices((384, 384), np.float32)[0]
    plain, middle = terrain.Terrain("plain", heights, 1.5), np.array([288.0, 288.0, heights.mean()])
    sonar = replace(Sonar.random(rng, beams=300), swath_width=rng.uniform(180, 320), turn=0.0)
    periods, phases = rng.uniform((8, 0), (60, 2 * np.pi), (rng.integers(1, 4), 2)).T
    roll, heave = log_uniform(rng, 0.1, 1.0), rng.choice([0.0, 0.1]) * rng.normal()
    refraction, across = rng.normal(0, 1), np.linspace(-1, 1, sonar.beams)
    submaps, lag = [], rng.uniform(0, 70)
    for start, side in ((0, -1), (lag, 1)):
        swell = np.sin(2 * np.pi * (start + np.arange(SUBMAP_PINGS))[:, None] / periods + phases).sum(axis=1)
        rises = swell[:, None] * (roll * across + heave) + refraction * across**2
        soundings = fly(plain, sonar, np.add(middle, (50 * side, 0, 0)), 0.0, SUBMAP_PINGS, rng)
        submaps.append(soundings + rises[..., None] * (0, 0, 1))
    protocol = Protocol(keep=1.0, max_shift=10.0, jitter=log_uniform(rng, 0.05, 1.0))
    pair = pairs.make_pair(submaps, protocol, rng)
    return Example("plain in a swell, disjoint", pair, {"max_yaw": 12.0})


def _passes(
    seabed: terrain.Terrain, name: str, step: int | None, rng: np.random.Generator
) -> list[np.ndarray]:
    """Two submaps ``step`` pings apart, or else crossing. A badly calibrated sonar makes two passes."""
    if name in _DECEIVING:  # These are generated at their true heights.
        scaled = replace(seabed, cell=rng.uniform(1.1, 1.8))
        row, column = np.array(seabed.heights.shape) // 2
        middle = np.array([row * scaled.cell, column * scaled.cell, seabed.heights[row, column]])
        site = Site(scaled, middle, rng.uniform(0, 2 * np.pi))
    else:
        site = pairs.choose_site(seabed, rng, (1.2, 2.0), (6.0, 60.0))
    sonar, is_faulty = Sonar.random(rng, beams=300), rng.random() < (0.75 if name == "plain" else 0.3)
    if is_faulty:
        sonar = replace(sonar, attitude_error=log_uniform(rng, 0.02, 0.4))
    if step is None:
        submaps = pairs.crossing_submaps(site, sonar, rng)
    elif is_faulty or name in _DECEIVING:  # Shared soundings would vouch for a featureless seabed.
        half = rigid(site.heading)[:3, 0] * step * sonar.ping_spacing / 2
        headings = site.heading, site.heading + np.pi * rng.integers(2)
        lines = zip((site.middle - half, site.middle + half), headings, strict=True)
        submaps = [fly(site.terrain, sonar, *line, SUBMAP_PINGS, rng) for line in lines]
    else:
        submaps = pairs.consecutive_submaps(site, sonar, step, rng)
    refraction = rng.normal(0, 0.8)
    return [_distorted(submap, refraction, rng) for submap in submaps] if is_faulty else submaps


def _distorted(submap: np.ndarray, refraction: float, rng: np.random.Generator) -> np.ndarray:
    """With refraction that is partly its own, a roll bias, heave, a running tide and a drifting position."""
    along, across = np.linspace(-1, 1, submap.shape[0])[:, None], np.linspace(-1, 1, submap.shape[1])
    sizes = (0.4, 0.3, 0.15, 0.1, 0.7, 0.7)
    own, roll, heave, tide, *drift = rng.normal(0, sizes) * (rng.random(6) < 0.5)
    swell = np.sin(rng.uniform(4, 25) * along + rng.uniform(0, 2 * np.pi))
    rises = (refraction + own) * across**2 + roll * across + heave * swell + tide * along
    return submap + rises[..., None] * (0, 0, 1) + along[..., None] * (*drift, 0)
