"""The seeded test pairs of each kind, from terrain under the simulator or from a real swath."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from tp3d_apredator.data import pairs
from tp3d_apredator.data.pairs import SUBMAP_PINGS, Pair, Protocol
from tp3d_apredator.data.recorded import DOTSON_STRIDE, Submaps
from tp3d_apredator.data.seabeds import Seabed, is_dotson, load_seabeds, protocol_pair
from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.terrain import NPZ_ERRORS, Terrain, procedural_terrain
from tp3d_apredator.errors import InputError

MIN_SWATH_PINGS = 20
FLAT_SLOPE = 0.015  # Terrain with a median slope below this has no relief.
UNSEEN_SEEDS = range(1000, 1020)  # Of generated terrain; training takes its seeds from zero.


@dataclass(frozen=True)
class Kind:
    """A kind of pair. With no ``step`` the lines cross."""

    step: int | None
    any_heading: bool = False

    @property
    def bounds(self) -> dict[str, float]:
        """What a method is told: enough to hold every motion that the protocol draws."""
        return {} if self.any_heading else {"max_shift": 70.0, "max_yaw": 12.0}


KINDS = {
    **{f"{percent}%": Kind(pairs.ping_step(percent / 100)) for percent in (10, 20, 30, 40, 50)},
    "30%-any-heading": Kind(pairs.ping_step(0.3), any_heading=True),
    "crossing": Kind(None, any_heading=True),
    "disjoint": Kind(pairs.DISJOINT_STEP),
    "disjoint-any-heading": Kind(pairs.DISJOINT_STEP, any_heading=True),
}


@dataclass(frozen=True)
class Case:
    seabed: str
    kind: str
    index: int
    pair: Pair


def has_relief(terrain: Terrain) -> bool:
    return bool(np.nanmedian(np.hypot(*np.gradient(terrain.heights, terrain.cell))) >= FLAT_SLOPE)


def terrain_cases(
    terrains: Sequence[Seabed], kind: str, count: int, rescale: bool = True, protocol: Protocol | None = None
) -> Iterator[Case]:
    """``count`` pairs, from each terrain in turn. ``rescale`` gives it the relief of Dotson-east."""
    protocol = protocol or _protocol(kind)
    for index in range(count):
        terrain = terrains[index % len(terrains)]
        rng = _generator(terrain.name, kind, index)
        yield Case(
            terrain.name, kind, index, protocol_pair(terrain, KINDS[kind].step, protocol, rng, rescale)
        )


def dotson_cases(submaps: Submaps, kind: str, count: int) -> Iterator[Case]:
    """Every pair of a split, or about ``count`` of them, evenly spread."""
    step = KINDS[kind].step
    if step is None:
        raise InputError("Dotson-east has no crossing lines")
    firsts = len(submaps.paths) - step // DOTSON_STRIDE
    for first in np.linspace(0, firsts - 1, max(0, min(count, firsts))).round().astype(int).tolist():
        with suppress(pairs.GroundedError):
            rng = _generator(submaps.name, kind, first)
            yield Case(submaps.name, kind, first, submaps.pair_at(first, step, _protocol(kind), rng))


def swath_cases(path: Path, kind: str, count: int) -> Iterator[Case]:
    """Pairs from real ``xyz`` (pings, beams, 3), rescaled by one factor to a swath 320 m wide.

    A submap is the pings that span 88 m, or fewer if the line is too short to hold both submaps.
    """
    step = KINDS[kind].step
    if step is None:
        raise InputError("one swath has no crossing lines")
    try:
        with np.load(path) as stored:
            swath = stored["xyz"].astype(np.float64)
        swath[~swath.any(axis=2)] = np.nan  # Lost beams, as Dotson-east marks them.
        flat = swath[~np.isnan(swath[..., 2]).all(axis=1), :, :2]
    except NPZ_ERRORS as error:
        raise InputError(f"{path} must hold 'xyz' as (pings, beams, 3)") from error
    if len(flat) < MIN_SWATH_PINGS:
        raise InputError(f"{path} has under {MIN_SWATH_PINGS} pings")
    width = np.median(np.linalg.norm(np.nanmax(flat, axis=1) - np.nanmin(flat, axis=1), axis=1))
    spacing = np.nanmedian(np.linalg.norm(flat[10:] - flat[:-10], axis=2)) / 10
    scale = Sonar.swath_width / width
    length = SUBMAP_PINGS * Sonar.ping_spacing / (scale * spacing)
    length = int(min(length, len(swath) / (1 + step / SUBMAP_PINGS) - 1))
    offset = round(length * step / SUBMAP_PINGS)
    for index in range(count):
        rng = _generator(path.stem, kind, index)
        first = rng.integers(len(swath) - length - offset + 1)
        submaps = [scale * swath[start : start + length] for start in (first, first + offset)]
        yield Case(path.stem, kind, index, pairs.make_pair(submaps, _protocol(kind), rng))


def _protocol(kind: str) -> Protocol:
    return Protocol(max_yaw=360.0) if KINDS[kind].any_heading else Protocol()


def _generator(seabed: str, kind: str, index: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(f"{seabed} {kind}".encode()), index])


def find_cases(data: Path | None, kinds: list[str], count: int) -> Iterator[Case]:
    """Pairs of each kind from a swath, Dotson-east's test split, lines, terrain with relief or none."""
    if unknown := set(kinds) - KINDS.keys():
        raise InputError(f"{unknown.pop()} is not a kind of pair; choose from {', '.join(KINDS)}")
    if data and data.is_file():
        return chain.from_iterable(swath_cases(data, kind, count) for kind in kinds)
    if data and is_dotson(data):
        return chain.from_iterable(
            dotson_cases(Submaps.in_split(data, "test"), kind, count) for kind in kinds
        )
    terrains: Sequence[Seabed]
    if data is None:
        terrains = [procedural_terrain(seed) for seed in UNSEEN_SEEDS[:count]]
    elif not (terrains := [s for s in load_seabeds(data) if not isinstance(s, Terrain) or has_relief(s)]):
        raise InputError(f"all the terrain in {data} is flat")
    return chain.from_iterable(terrain_cases(terrains, kind, count) for kind in kinds)
