"""A file as the adjustment sees it: the course of its pings, and submaps that wait on disk."""

from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tp3d_apredator.io.crs import Crs
from tp3d_apredator.io.raw import VesselTrack

OUTLINE_STEP = 0.1  # In swath widths.


class Layer(StrEnum):
    BED = auto()  # The seabed or the ground, thinned.
    COVER = auto()  # A sample of lidar's first returns. Trees and roofs fix position only.
    BED_CHECKS = auto()  # Soundings that are left out of the first two, so that no tie sees them.
    COVER_CHECKS = auto()
    FULL = auto()  # Every sounding of the bed.


CHECKS = {Layer.BED: Layer.BED_CHECKS, Layer.COVER: Layer.COVER_CHECKS}


@dataclass(frozen=True)
class Submap:
    stem: Path
    origin: np.ndarray
    pings: slice  # Of its line.
    outline: np.ndarray  # Rows of x, y, z and ping that cover it coarsely.
    layers: tuple[Layer, ...]
    look: int = 0  # A conical scanner sees the ground twice, and its second look is 1.

    def load(self, layer: Layer = Layer.BED) -> np.ndarray:
        """Rows of x, y, z and ping, counted from the submap's first."""
        return np.load(f"{self.stem}.{layer}.npy") + self.origin if layer in self.layers else np.zeros((0, 4))


class Course(NamedTuple):
    """An entry a ping."""

    poses: np.ndarray
    advances: np.ndarray  # From the ping before.
    starts: np.ndarray  # True where a leg starts.
    jumps: np.ndarray  # How far the swath leaps within a leg; zero nearly everywhere.
    is_swath: np.ndarray  # False where the pings are only slices of a strip.


@dataclass(frozen=True)
class Line:
    path: Path
    digest: str  # Of the file's bytes.
    soundings: int
    crs: Crs | None
    found_by: str
    width: float
    spacing: float  # Between neighbouring soundings of the bed, or pings if those are further apart.
    numbers: np.ndarray  # Of its pings, like the next.
    times: np.ndarray | None
    course: Course
    submaps: list[Submap]
    pings_path: Path  # Holds each row's ping.
    has_unreadable_times: bool = False
    is_lidar: bool = False
    record_pings: np.ndarray | None = None  # Of a raw file: each datagram's ping number.
    vessel: VesselTrack | None = None

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def centres(self) -> np.ndarray:
        return self.course.poses[:, :2]

    @cached_property
    def reach(self) -> float:
        """How far from the track its outermost soundings lie."""
        arms = (s.outline[:, :2] - self.centres[s.pings][s.outline[:, 3].astype(int)] for s in self.submaps)
        return max((float(np.hypot(*arm.T).max()) for arm in arms), default=0.0)
