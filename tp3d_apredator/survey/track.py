"""The whole survey's pings in one sequence, and the splines that corrections follow along it."""

import unicodedata
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

from tp3d_apredator.survey.lines import Line, Submap, travelled

DX, DY, DZ, YAW = range(4)  # The columns of corrections. Yaw is in radians, about the ping's centre.
_KNOT_STEP = 1 / 6  # In swath widths.
_KNOT_PINGS = 8  # At least, from one knot to the next.


class Piece(NamedTuple):
    """A submap with its corrections, which is all that a worker needs."""

    submap: Submap
    centres: np.ndarray
    corrections: np.ndarray
    first_ping: int
    width: float  # Of its swath.

    def moved(self, points: np.ndarray) -> np.ndarray:
        """Rows of the submap, corrected, and with their pings counted as the survey counts them."""
        pings = points[:, 3].astype(int)
        xyz = correct(points[:, :3], self.centres[pings], self.corrections[pings])
        return np.column_stack([xyz, pings + self.first_ping])


def correct(points: np.ndarray, centres: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    """Turn each point about its ping's centre, then shift it. A correction of zero changes no bit."""
    east, north = (points[:, :2] - centres).T
    sine, versine = np.sin(corrections[:, YAW]), 2 * np.sin(corrections[:, YAW] / 2) ** 2
    moved: np.ndarray = points + corrections[:, :YAW]
    moved[:, 0] -= versine * east + sine * north
    moved[:, 1] += sine * east - versine * north
    return moved


def name_key(name: str) -> str:
    """What is left of a file's name after a trip through a table."""
    return (
        unicodedata.normalize("NFC", name.encode(errors="replace").decode())
        .lstrip("'\" \t\r")
        .strip()
        .lower()
    )


class Track:
    """A leg is a stretch without a jump. A file may hold several, and one may run through several files."""

    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines = _in_time_order(lines)
        self.width = float(np.median([line.width for line in lines]))
        self.line_named = {name_key(line.name): index for index, line in enumerate(lines)}
        counts = [len(line.centres) for line in lines]
        self.starts = np.cumsum([0, *counts])
        self.line = np.repeat(np.arange(len(lines)), counts)  # Like the next three, an entry a ping.
        self.centres = np.concatenate([line.centres for line in lines])
        jumps = np.concatenate([line.jumps for line in lines])
        jumps[self.starts[1:-1]] = [not _continues(*pair) for pair in pairwise(lines)]
        self.leg = np.cumsum(jumps) - 1
        self.legs = [slice(a, b) for a, b in pairwise([*np.flatnonzero(jumps), len(jumps)])]
        self.along = np.concatenate([travelled(self.centres[leg]) for leg in self.legs])

        self.submaps = [submap for line in lines for submap in line.submaps]
        self.submap_starts = np.array(
            [
                start + s.pings.start
                for start, line in zip(self.starts, lines, strict=False)
                for s in line.submaps
            ],
            int,
        )
        self.submap_legs = self.leg[self.submap_starts]
        self.submap_widths = np.array([line.width for line in lines])[self.line[self.submap_starts]]
        bases, knots = zip(*map(self._spline, self.legs), strict=True)
        self.basis = sparse.csr_array(sparse.block_diag(bases))  # Pings by knots.
        self._knots = np.concatenate(knots)
        self._knot_leg = np.repeat(np.arange(len(self.legs)), list(map(len, knots)))
        self._lengths = np.array([self.along[leg.stop - 1] for leg in self.legs])
        self._turns = self._measure_turns()

    def pings_of(self, line: int) -> slice:
        return slice(self.starts[line], self.starts[line + 1])

    def piece(self, submap: int, corrections: np.ndarray) -> Piece:
        first, span = int(self.submap_starts[submap]), self.submaps[submap].pings
        pings = slice(first, first + span.stop - span.start)
        return Piece(
            self.submaps[submap],
            self.centres[pings],
            corrections[pings],
            first,
            float(self.submap_widths[submap]),
        )

    def knot_path(self, gap: float, by_turn: bool) -> np.ndarray:
        """How far along the mission each knot lies, with ``gap`` swaths, or times the turn, between legs."""
        gaps = gap * (self._turns if by_turn else self.width)
        path: np.ndarray = self._knots + np.append(0, np.cumsum(self._lengths[:-1] + gaps))[self._knot_leg]
        return path

    def _measure_turns(self) -> np.ndarray:
        """How far the vehicle went between legs: by the clock if there is one, or else in a straight line."""
        ends, starts = [leg.stop - 1 for leg in self.legs[:-1]], [leg.start for leg in self.legs[1:]]
        turns: np.ndarray = np.hypot(*(self.centres[starts] - self.centres[ends]).T)
        if _are_timed(self.lines):
            times = np.concatenate([np.asarray(line.times) for line in self.lines])
            if (duration := sum(times[leg.stop - 1] - times[leg.start] for leg in self.legs)) > 0:
                turns = (times[starts] - times[ends]) * self._lengths.sum() / duration
        return turns.clip(0, 1e4 * self.width)

    def _spline(self, leg: slice) -> tuple[sparse.csr_array, np.ndarray]:
        """The cubic B-splines of one leg at its pings, and how far along it each one peaks."""
        along, least = self.along[leg], _KNOT_STEP * self.lines[self.line[leg.start]].width
        count = max(min(round(along[-1] / least), len(along) // _KNOT_PINGS), 1)
        step = max(along[-1] / count, least / 2)
        knots = np.arange(-3.0, count + 4)
        return BSpline.design_matrix(np.minimum(along / step, count), knots, 3), step * knots[2:-2]


def _are_timed(lines: list[Line]) -> bool:
    """Whether all have times, by one clock. Files whose times each start from zero overlap."""
    spans = sorted((line.times[0], line.times[-1]) for line in lines if line.times is not None)
    return len(spans) == len(lines) and all(b[0] >= a[1] - 0.05 * (a[1] - a[0]) for a, b in pairwise(spans))


def _in_time_order(lines: list[Line]) -> list[Line]:
    return sorted(lines, key=lambda line: np.asarray(line.times)[0]) if _are_timed(lines) else lines


def _continues(before: Line, after: Line) -> bool:
    """Whether the logger merely began a new file."""
    if min(len(before.centres), len(after.centres)) < 2 or not 0.5 < before.width / after.width < 2:
        return False
    leaving, entering = before.centres[-1] - before.centres[-2], after.centres[1] - after.centres[0]
    is_straight = leaving @ entering > 0.8 * np.hypot(*leaving) * np.hypot(*entering)
    is_near = np.hypot(*(after.centres[0] - before.centres[-1])) < before.width / 10 + 2 * np.hypot(*leaving)
    return bool(is_straight and is_near)
