"""Height grids to fly over: real ones from files, and procedural seabeds."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from scipy.fft import ifft2, irfft2
from scipy.ndimage import gaussian_filter

from tp3d_apredator.errors import InputError

NPZ_ERRORS = (KeyError, ValueError, IndexError, TypeError, EOFError, BadZipFile)


@dataclass(frozen=True)
class Terrain:
    """The seabed at (x, y) is ``exaggeration * heights[x / cell, y / cell]``; NaN is no data."""

    name: str
    heights: np.ndarray
    cell: float = 1.0
    exaggeration: float = 1.0


def load_terrains(folder: Path) -> list[Terrain]:
    """Every ``.npz`` in a folder, each with ``z`` (up, row 0 at the top) and ``cell`` (metres)."""
    terrains = []
    for path in sorted(folder.glob("*.npz")):
        try:
            with np.load(path) as stored:
                heights = np.ascontiguousarray(stored["z"][::-1, :].T, np.float32)
                terrains.append(Terrain(path.stem, heights, float(stored["cell"])))
            if heights.ndim != 2 or min(heights.shape) < 2 or not terrains[-1].cell > 0:
                raise ValueError("not a grid")
        except NPZ_ERRORS as error:
            raise InputError(f"{path} must hold a 2-D grid 'z' and a positive 'cell'") from error
    if not terrains:
        raise InputError(f"{folder} holds no .npz terrain")
    return terrains


def procedural_terrain(seed: int, size: int = 512) -> Terrain:
    """Fractal relief with a random few of: ridges, terraces, sand waves, mounds and pits, iceberg scours."""
    rng = np.random.default_rng(seed)
    heights = _fractal(rng, size, rng.uniform(1.6, 2.6))
    if rng.random() < 0.3:
        heights -= np.abs(_fractal(rng, size, 2.2))
    if rng.random() < 0.2:
        heights += 0.12 * np.sin(rng.uniform(4, 8) * heights)
    for feature in (_sand_waves, _mounds, _scours):
        if rng.random() < 0.4:
            patchiness = 1 + np.tanh(_fractal(rng, size, 3.0))
            heights += rng.uniform(0.03, 0.25) * patchiness * feature(rng, size)
    return Terrain(f"procedural_{seed}", (5 * heights).astype(np.float32))


def sand_wave_terrain(seed: int, size: int = 512) -> Terrain:
    """A field of lopsided waves whose crests meander, fork and fade, on a gentle swell."""
    rng = np.random.default_rng([seed, 1])
    wavelength = rng.uniform(12, 40)
    across, along = np.meshgrid(*[np.fft.fftfreq(size) * wavelength] * 2, indexing="ij")
    # A narrow band of wave numbers: the field's phase winds steadily, and forks where its size is zero.
    band = np.exp(-(((across - 1) / rng.uniform(0.1, 0.25)) ** 2) - (along / rng.uniform(0.15, 0.35)) ** 2)
    field = ifft2(band * np.exp(2j * np.pi * rng.random(band.shape)))
    phase, height = np.angle(field), np.tanh(1.5 * np.abs(field) / field.std())
    heights = height * np.sin(phase + 0.5 * np.sin(phase)) + rng.uniform(2, 6) * _fractal(rng, size, 3.0)
    return Terrain(f"sand_waves_{seed}", heights.astype(np.float32))


def basin_terrain(seed: int, size: int = 512) -> Terrain:
    """Broad bowls under a drape of sediment, which leaves little fine relief."""
    rng = np.random.default_rng([seed, 2])
    x, y = np.mgrid[:size, :size]
    heights = 0.5 * _fractal(rng, size, rng.uniform(2.4, 2.9))
    for east, north, width, depth in rng.uniform((0, 0, 50, 1), (size, size, 130, 3), (5, 4)):
        heights -= depth * np.exp(-((x - east) ** 2 + (y - north) ** 2) / (2 * width**2))
    return Terrain(f"basin_{seed}", (5 * heights).astype(np.float32))


def dune_terrain(seed: int, size: int = 512) -> Terrain:
    """Dunes so regular that each is much like the next: from meandering ones to a perfect lattice."""
    rng = np.random.default_rng([seed, 3])
    across, along = np.mgrid[:size, :size]
    length, meander, fading = rng.uniform((14, 0.2, 0.0), (45, 1.5, 0.4))
    bends, (first, second, third) = rng.uniform(15, 60, 3), rng.uniform(0, 2 * np.pi, 3)
    drift = rng.choice([0.0, 0.3, 0.7, 0.7]) * np.sin(across / bends[1] + along / bends[2] + second)
    phase = 2 * np.pi * across / length + meander * np.sin(along / bends[0] + first) + drift
    heights = np.sin(phase + rng.choice([0.0, 0.5]) * np.sin(phase))
    heights *= 1 + fading * np.sin(along / bends[2] + third)
    heights += rng.choice([0.0, 0.0, 0.1, 0.5]) * _fractal(rng, size, rng.uniform(2, 3))
    return Terrain(f"dunes_{seed}", (length / 20 * heights).astype(np.float32))


def plain_terrain(seed: int, size: int = 512) -> Terrain:
    """A flat or an even slope, with little or no relief: a swell, straight ridges or one round hill."""
    rng = np.random.default_rng([seed, 4])
    x, y = np.mgrid[:size, :size]
    swell = _fractal(rng, size, rng.uniform(2, 3))
    ridges = np.broadcast_to(_fractal(rng, size, 2.0)[:, :1], swell.shape)
    hill = np.exp(-((x - size / 2) ** 2 + (y - size / 2) ** 2) / rng.uniform(30, 90) ** 2)
    relief = (0 * swell, 0 * swell, 0.1 * swell, 0.4 * swell, 3 * ridges, 15 * hill)[rng.integers(6)]
    return Terrain(f"plain_{seed}", (rng.choice([0.0, 0.02, 0.1]) * x + relief).astype(np.float32))


HARD_SEABEDS = {"sand waves": sand_wave_terrain, "smooth basins": basin_terrain}


def _fractal(rng: np.random.Generator, size: int, exponent: float) -> np.ndarray:
    stretch = rng.uniform(0.6, 1.6)
    frequency = np.hypot(np.fft.fftfreq(size)[:, None] * stretch, np.fft.rfftfreq(size)) + 1 / size
    field = irfft2(np.exp(2j * np.pi * rng.random(frequency.shape)) * frequency**-exponent)
    return (field - field.mean()) / field.std()


def _sand_waves(rng: np.random.Generator, size: int) -> np.ndarray:
    phase = 2 * np.pi * np.arange(size) / rng.uniform(10, 45) + rng.uniform(1, 6) * _fractal(rng, size, 2.8)
    return np.sin(phase + 0.5 * np.sin(phase))


def _mounds(rng: np.random.Generator, size: int) -> np.ndarray:
    field = np.zeros((size, size))
    for width in rng.uniform(1.5, 8, 3):
        seeds = (rng.random((size, size)) < 0.01 / width**2) * rng.normal(size=(size, size))
        field += 15 * width**2 * gaussian_filter(seeds, width)
    return field


def _scours(rng: np.random.Generator, size: int) -> np.ndarray:
    x, y = np.mgrid[:size, :size] + rng.uniform(2, 12) * _fractal(rng, size, 3.5)
    field = np.zeros((size, size))
    for angle in rng.normal(0, rng.uniform(0.1, 1.5), 12):
        across = (x - rng.uniform(0, size)) * np.cos(angle) + (y - rng.uniform(0, size)) * np.sin(angle)
        squared = np.minimum((across / rng.uniform(3, 10)) ** 2, 50)
        field += (squared - 1) * np.exp(-squared / 2)  # A furrow between two berms.
    return field
