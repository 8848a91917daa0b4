"""Small surveys with a known answer."""

from functools import partial

import numpy as np

from tp3d_apredator.data.pairs import DISJOINT_STEP, Pair, Protocol, Site, consecutive_submaps, make_pair
from tp3d_apredator.data.recorded import DOTSON_PATCHES
from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.terrain import Terrain
from tp3d_apredator.geometry.transforms import move


def hills(x, y, seed=0):
    """Sixty random waves, 15 to 150 m long."""
    rng = np.random.default_rng(seed)
    lengths, angles, phases = np.geomspace(15, 150, 60), *rng.uniform(0, 2 * np.pi, (2, 60))
    along = np.multiply.outer(x, np.cos(angles)) + np.multiply.outer(y, np.sin(angles))
    return np.sin(2 * np.pi * along / lengths + phases) @ (0.006 * lengths)


def survey(height=hills, west=0.0, count=6000, noise=0.1, size=(90, 200), seed=0):
    """Scattered soundings of a strip, 50 m down."""
    rng = np.random.default_rng([seed, int(west)])
    x, y = rng.uniform((west, 0), (west + size[0], size[1]), (count, 2)).T
    return np.column_stack([x, y, height(x, y) - 50 + rng.normal(0, noise, count)])


def worst_miss(points, estimate, truth):
    return np.linalg.norm(move(points, estimate) - move(points, truth), axis=1).max()


def dunes(x, y, seed):
    """Sand waves that meander, so that each is much like the next."""
    rng = np.random.default_rng(seed)
    angle, length, phases, bends = (
        rng.uniform(0, 3),
        rng.uniform(3, 7),
        rng.uniform(0, 6, 3),
        rng.uniform(20, 60, 3),
    )
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    meander = np.sin(v / bends[0] + phases[0]) + 0.7 * np.sin(u / bends[1] + v / bends[2] + phases[1])
    return 1.5 * np.sin(u / length + meander) * (1 + 0.3 * np.sin(v / bends[2] + phases[2]))


def disjoint_dunes(seed):
    clouds = (survey(partial(dunes, seed=seed), west, 7000, 0.07, (90, 250)) for west in (0, 110))
    return Pair(*clouds, np.eye(4))


def write_dotson(root, submaps=6):
    """Dotson-east's layout: a northward line in UTM, with depths, and a second mission in the last file."""
    for seed, split in enumerate(("train", "val", "test")):
        north, east = np.mgrid[: 80 + 20 * submaps, :100] * np.array([0.88, 2.0])[:, None, None]
        line = np.dstack([east + 600_000, north + 1_700_000, 500 - hills(east, north, seed)])
        (root / split / DOTSON_PATCHES).mkdir(parents=True)
        for index in range(submaps):
            first = 0 if index == submaps - 1 else 20 * index
            submap = line[first : first + 100].reshape(-1, 3).astype(np.float32)
            np.savez(
                root / split / DOTSON_PATCHES / f"{2 * index + 6}.npz", submap=submap, ping_id_start=first
            )
    return root


def rolled_plain(seed):
    """Two disjoint submaps of a plain slope, bent by refraction and rippled by uncorrected roll."""
    rng = np.random.default_rng(seed)
    heights = 0.1 * np.indices((600, 600), np.float32)[0]
    site = Site(Terrain("slope", heights), np.array([300.0, 300, 30]), rng.uniform(0, 2 * np.pi))
    submaps = consecutive_submaps(site, Sonar(attitude_error=0.25), DISJOINT_STEP, rng)
    refraction = np.outer(np.linspace(-1, 1, Sonar.beams) ** 2, (0, 0, 1))
    return make_pair([submap + refraction for submap in submaps], Protocol(), rng)
