"""What a data folder holds, and pairs by the protocol from any of it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from tp3d_apredator.data import pairs
from tp3d_apredator.data.recorded import DOTSON_PATCHES, Line, Submaps
from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.terrain import Terrain, load_terrains
from tp3d_apredator.errors import InputError
from tp3d_apredator.io.points import READERS

type Seabed = Terrain | Line | Submaps
MOST_DRAWS = 500  # Before a seabed is taken to have no usable pair.


def is_dotson(folder: Path) -> bool:
    return any(folder.glob(f"*/{DOTSON_PATCHES}"))


def load_seabeds(folder: Path) -> Sequence[Seabed]:
    """Dotson-east's training and validation splits, or a folder's terrain grids, or else its survey lines."""
    if is_dotson(folder):
        return [Submaps.in_split(folder, split) for split in ("train", "val")]
    if any(map(_is_a_grid, folder.glob("*.npz"))):
        return load_terrains(folder)
    paths = sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in READERS)
    if not paths:
        raise InputError(f"{folder} holds no .npz terrain, survey lines or Dotson-east splits")
    return [Line.read(path) for path in paths]


def _is_a_grid(path: Path) -> bool:
    with suppress(BadZipFile), ZipFile(path) as archive:
        return "z.npy" in archive.namelist() and "x.npy" not in archive.namelist()
    return False


def protocol_pair(
    seabed: Seabed, step: int | None, protocol: pairs.Protocol, rng: np.random.Generator, rescale: bool = True
) -> pairs.Pair:
    """Submaps ``step`` pings apart, or else crossing. ``rescale`` gives terrain Dotson-east's relief."""
    for _ in range(MOST_DRAWS):
        with suppress(pairs.GroundedError):
            if isinstance(seabed, Terrain):
                return pairs.make_pair(_survey(seabed, step, rescale, rng), protocol, rng)
            if step is None:
                raise InputError(f"{seabed.name} has no crossing lines")
            return seabed.pair(step, protocol, rng)
    raise InputError(f"{seabed.name} is too short or too sparse to make pairs from")


def _survey(terrain: Terrain, step: int | None, rescale: bool, rng: np.random.Generator) -> list[np.ndarray]:
    site = pairs.choose_site(terrain, rng) if rescale else pairs.choose_site(terrain, rng, None, None)
    sonar = Sonar.random(rng)
    if step is None:
        return pairs.crossing_submaps(site, sonar, rng)
    return pairs.consecutive_submaps(site, sonar, step, rng)
