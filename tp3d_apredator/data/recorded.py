"""Real soundings to make pairs from: Dotson-east's submaps, and survey lines."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from tp3d_apredator.data.pairs import SUBMAP_PINGS, GroundedError, Pair, Protocol, make_pair
from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.terrain import NPZ_ERRORS
from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.cleaning import drop_strays
from tp3d_apredator.geometry.scale import covers_an_area, footprint, sample_rows
from tp3d_apredator.io.points import read_points

DOTSON_PATCHES = "patches-100pings-400beams-20pings_step-400beams_step"
DOTSON_STRIDE = 20  # Pings from one submap to the next.
_LENGTH = SUBMAP_PINGS * Sonar.ping_spacing
_SPARSEST, _DENSEST = 0.5, 1.5  # Soundings a square metre; the protocol draws about 0.35.
_FEWEST_SOUNDINGS = 2000  # In a submap.


@dataclass(frozen=True)
class Submaps:
    """One split of Dotson-east. Files are read as they are needed."""

    name: str
    paths: list[Path]

    @classmethod
    def in_split(cls, root: Path, split: str) -> Self:
        folder = root / split / DOTSON_PATCHES
        paths = sorted(
            (path for path in folder.glob("*.npz") if path.stem.isdigit()), key=lambda p: int(p.stem)
        )
        if not paths:
            raise InputError(f"{folder} holds no numbered .npz submaps")
        return cls(f"dotson_{split}", paths)

    def pair(self, step: int, protocol: Protocol, rng: np.random.Generator) -> Pair:
        return self.pair_at(int(rng.integers(len(self.paths))), step, protocol, rng)

    def pair_at(self, first: int, step: int, protocol: Protocol, rng: np.random.Generator) -> Pair:
        """A submap, and the one that starts ``step`` pings later."""
        read = [
            _read_submap(path) for path in self.paths[first :: step // DOTSON_STRIDE or 1][: 2 if step else 1]
        ]
        (source, start), (target, later) = read[0], read[-1]
        if later - start != step:
            raise GroundedError("the mission ends between the two submaps")
        early, late = np.array_split(source, 2)
        x, y, _ = late.mean(axis=0) - early.mean(axis=0)
        return make_pair([source, target], protocol, rng, float(np.arctan2(y, x)))


def _read_submap(path: Path) -> tuple[np.ndarray, int]:
    """Its soundings in ping order, with z turned upward, and its first ping."""
    try:
        with np.load(path) as stored:
            points = stored["submap"].reshape(-1, 3) * np.array([1.0, 1.0, -1.0])
            is_sounding = np.isfinite(points).all(axis=1) & points.any(axis=1)  # Lost beams are zeros.
            return points[is_sounding], int(stored["ping_id_start"].item())
    except NPZ_ERRORS as error:
        raise InputError(f"{path} must hold 'submap' as (N, 3), and 'ping_id_start'") from error


@dataclass(frozen=True)
class Line:
    """A survey line, turned to run along x, sorted, and rescaled by one factor to Dotson-east's width."""

    name: str
    points: np.ndarray

    @classmethod
    def read(cls, path: Path) -> Self:
        points = drop_strays(read_points(path))
        if len(points) < 2 * _FEWEST_SOUNDINGS or not covers_an_area(points):
            raise InputError(f"{path} must hold {2 * _FEWEST_SOUNDINGS:,} soundings or more, over an area")
        points = points - points.mean(axis=0)
        x, y = np.linalg.eigh(np.cov(points[:, :2].T))[1][:, 1]
        points[:, :2] = points[:, :2] @ np.array([[x, -y], [y, x]])
        area = footprint(sample_rows(points, 100_000))
        # A sparse line stays narrower, so that its soundings still make a surface.
        scale = min(Sonar.swath_width * np.ptp(points[:, 0]) / area, np.sqrt(len(points) / area / _SPARSEST))
        points = scale * sample_rows(points, int(_DENSEST * area * scale**2))
        return cls(path.name, points[np.argsort(points[:, 0])])

    def pair(self, step: int, protocol: Protocol, rng: np.random.Generator) -> Pair:
        """Two stretches, ``step`` of Dotson-east's pings apart. A short line gives shorter ones."""
        along, span = self.points[:, 0], 1 + step / SUBMAP_PINGS
        length = min(_LENGTH, (along[-1] - along[0]) / span)
        first = along[0] + rng.random() * (along[-1] - along[0] - length * span)
        starts = first, first + length * (span - 1)
        submaps = [self.points[slice(*np.searchsorted(along, (start, start + length)))] for start in starts]
        if min(map(len, submaps)) < _FEWEST_SOUNDINGS:
            raise GroundedError("a stretch of the line holds too few soundings")
        return make_pair(submaps, protocol, rng, 0.0)
