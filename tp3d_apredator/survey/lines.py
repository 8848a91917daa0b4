"""A file as the adjustment sees it: a smooth track of pings, and thinned submaps that wait on disk."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.polynomial.polynomial import polyfit, polyval
from scipy.ndimage import gaussian_filter1d

from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.cleaning import are_placed, check_projected, drop_all_spikes
from tp3d_apredator.geometry.scale import covers_an_area
from tp3d_apredator.geometry.voxels import voxel_means
from tp3d_apredator.io.crs import Crs
from tp3d_apredator.io.files import digest, save_array
from tp3d_apredator.io.points import READERS, read_soundings
from tp3d_apredator.io.raw import raw_readers
from tp3d_apredator.io.soundings import Soundings
from tp3d_apredator.survey.pings import Pings, find_pings

# Lengths are in swath widths.
SUBMAP_LENGTH = 0.5  # Drift bends a longer one, and a shorter one shares too little relief.
OUTLINE_STEP = 0.1
_VOXEL = 1 / 256
_JUMP = 0.4  # Neighbouring lines lie further apart than this.
_LONGEST_GAP = 10.0
_FEWEST_PINGS, _FEWEST_SOUNDINGS = 40, 500  # In a submap.
_MOST_SMOOTHED = 1000  # Pings, which bounds the time for a vehicle that hovers.
_MOST_SPREAD = 20.0  # Soundings further than this from their submap's middle are blunders.


@dataclass(frozen=True)
class Submap:
    path: Path
    origin: np.ndarray
    pings: slice  # Of its line.
    outline: np.ndarray  # Rows of x, y, z and ping that cover it coarsely.
    checks: np.ndarray  # Rows less the origin, which no tie sees.

    def load(self) -> np.ndarray:
        """Rows of x, y, z and ping, counted from the submap's first."""
        points: np.ndarray = np.load(self.path) + self.origin
        return points


@dataclass(frozen=True)
class Line:
    """The arrays have an entry a ping."""

    path: Path
    digest: str  # Of the file's bytes.
    soundings: int
    crs: Crs | None
    found_by: str
    has_unreadable_times: bool
    width: float
    spacing: float  # Between neighbouring soundings, or pings if those are further apart.
    numbers: np.ndarray
    times: np.ndarray | None
    centres: np.ndarray  # Smoothed.
    jumps: np.ndarray  # True where the track starts afresh.
    submaps: list[Submap]
    pings_path: Path  # Holds each row's ping.
    record_pings: np.ndarray | None  # Of a raw file: each datagram's ping number.

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def reach(self) -> float:
        """How far from the track its outermost soundings lie."""
        arms = (s.outline[:, :2] - self.centres[s.pings][s.outline[:, 3].astype(int)] for s in self.submaps)
        return max((float(np.hypot(*arm.T).max()) for arm in arms), default=0.0)


def read_line(path: Path, crs: Crs | None) -> Soundings:
    return read_soundings(path, READERS | raw_readers(crs))


def load_line(path: Path, folder: Path, crs: Crs | None) -> Line:
    """Read the whole file, and leave in ``folder`` what the later stages need of it."""
    soundings = read_line(path, crs)
    placed = are_placed(soundings.xyz)
    if (count := int(placed.sum())) < 3:
        raise InputError(f"{path} has {count} sounding{'s' * (count != 1)}, which is no line; leave it out")
    trusted = placed if soundings.rejected is None else placed & ~soundings.rejected
    trusted = trusted if trusted.any() else placed
    step = int(trusted.sum()) // 100_000 + 1
    check_projected(soundings.xyz[np.flatnonzero(trusted)[::step]], str(path))
    pings = find_pings(soundings, placed, trusted)
    xyz, crs, record_pings = soundings.xyz, soundings.crs, soundings.record_pings
    has_unreadable_times = soundings.time is not None and bool(np.isnan(soundings.time).all())
    del soundings
    folder.mkdir()
    save_array(folder / "pings.npy", pings.of_row)
    width = pings.width or 1.0
    advance = _advance(pings.centres, width)
    cuts = _cuts(pings.centres, _JUMP * width + 5 * advance)
    parts = list(pairwise([0, *cuts, len(pings.centres)]))
    jumps = np.arange(len(pings.centres)) == 0
    jumps[cuts] = [not _is_a_gap(pings.centres, cut, width, round(width / advance) + 1) for cut in cuts]
    centres = np.concatenate([_smoothed(pings.centres[a:b], width / 2 / advance) for a, b in parts])
    spacing = max(advance, width * len(centres) / trusted.sum())
    spans = [
        span
        for a, b in parts
        for span in _spans(centres, a, b, max(SUBMAP_LENGTH * width, _FEWEST_PINGS * advance))
    ]
    return Line(
        path,
        digest(path),
        len(xyz),
        crs,
        pings.found_by,
        has_unreadable_times,
        width,
        spacing,
        pings.numbers,
        pings.times,
        centres,
        jumps,
        _cut(xyz, pings, trusted, spans, spacing, folder),
        folder / "pings.npy",
        record_pings,
    )


def _advance(centres: np.ndarray, width: float) -> float:
    """From one ping to the next. Roll and lost beams move a centre further, so it is taken over many."""
    lag, distance = 1, 0.0
    while lag < len(centres):
        distance = float(np.median(np.hypot(*(centres[lag:] - centres[:-lag]).T))) / lag
        if (distance * lag > width / 4 and lag > 1) or 4 * lag > len(centres):
            break
        lag *= 2
    return max(distance, 1e-5 * width)


def _cuts(centres: np.ndarray, least: float) -> list[int]:
    """Pings far from the one before. Lost beams also move a centre, so the pings around must agree."""
    steps = np.flatnonzero(np.hypot(*np.diff(centres, axis=0).T) > least) + 1
    gaps = (np.median(centres[p : p + 6], 0) - np.median(centres[max(p - 6, 0) : p], 0) for p in steps)
    return [int(ping) for ping, gap in zip(steps, gaps, strict=True) if np.hypot(*gap) > least]


def _is_a_gap(centres: np.ndarray, cut: int, width: float, pings: int) -> bool:
    """Whether the vehicle went straight on, and only the seabed was lost for a while."""
    before, after = centres[max(cut - pings, 0)], centres[min(cut + pings, len(centres) - 1)]
    steps = np.hypot(*np.diff([before, centres[cut - 1], centres[cut], after], axis=0).T)
    return bool(steps[1] < _LONGEST_GAP * width and np.hypot(*(after - before)) > 0.85 * steps.sum())


def _smoothed(centres: np.ndarray, pings: float) -> np.ndarray:
    """Beyond each end the track is taken to go straight on, so that smoothing does not shorten it."""
    reach = int(min(max(pings, 9), _MOST_SMOOTHED, len(centres)))
    if reach < 3:
        return centres
    steps, local = np.arange(reach), centres - centres[0]
    before, after = (polyval(steps - reach, polyfit(steps, end[:reach], 1)).T for end in (local, local[::-1]))
    smooth: np.ndarray = gaussian_filter1d(np.vstack([before, local, after[::-1]]), reach / 3, 0, truncate=3)
    return smooth[reach:-reach] + centres[0]


def travelled(centres: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(np.hypot(*np.diff(centres, axis=0).T)))


def _spans(centres: np.ndarray, first: int, stop: int, length: float) -> list[slice]:
    """Equal stretches of one leg, of about this length."""
    along = travelled(centres[first:stop])
    count = max(round(along[-1] / length), 1)
    starts = first + np.unique(np.searchsorted(along, np.arange(count) * along[-1] / count))
    return [slice(int(a), int(b)) for a, b in pairwise([*starts, stop])]


def _cut(
    xyz: np.ndarray, pings: Pings, trusted: np.ndarray, spans: list[slice], spacing: float, folder: Path
) -> list[Submap]:
    rows = np.flatnonzero(trusted).astype(np.int32)
    of_row = pings.of_row[rows]
    if (of_row[1:] < of_row[:-1]).any():
        order = np.argsort(of_row, kind="stable")
        rows, of_row = rows[order], of_row[order]
    submaps = []
    for span in spans:
        a, b = np.searchsorted(of_row, np.array([span.start, span.stop], of_row.dtype))
        if b - a < _FEWEST_SOUNDINGS:
            continue
        origin = np.array([*np.median(pings.centres[span], axis=0), xyz[rows[a], 2], 0])
        points = np.column_stack([xyz[rows[a:b]], of_row[a:b] - span.start]) - origin
        near = np.maximum(abs(points[:, 0]), abs(points[:, 1])) < _MOST_SPREAD * max(pings.width, spacing)
        if not covers_an_area(points := points if near.all() else points[near]):
            continue
        is_check = np.random.default_rng(span.start).random(len(points)) < min(1 / 8, 2000 / len(points))
        checks = points[is_check].astype(np.float32)
        points = _thinned(points[~is_check], _VOXEL * pings.width)
        points = drop_all_spikes(points, max(2.5 * _VOXEL * pings.width, 1.5 * spacing))
        save_array(path := folder / f"{span.start}.npy", points.astype(np.float32))
        outline = _thinned(points, OUTLINE_STEP * pings.width, columns=True) + origin
        submaps.append(Submap(path, origin, span, outline, checks))
    return submaps


def _thinned(points: np.ndarray, size: float, columns: bool = False) -> np.ndarray:
    means, voxel = voxel_means(points, size, columns)
    return np.column_stack([means, np.rint(np.bincount(voxel, points[:, 3]) / np.bincount(voxel))])
