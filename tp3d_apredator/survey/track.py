"""The whole survey's pings in one sequence, and the splines that corrections follow along it."""

import unicodedata
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.sparse.csgraph import connected_components

from tp3d_apredator.survey.corrections import COLUMNS, Pose, correct
from tp3d_apredator.survey.line import Course, Layer, Line, Submap
from tp3d_apredator.survey.ties import Ties

_KNOT_STEP = 1 / 6  # In swath widths.
_KNOT_PINGS = 8  # At least, from one knot to the next.
_FEWEST_KNOTS = 10  # On a leg that is hardly longer than wide, as in a tile.


class Piece(NamedTuple):
    """A submap with its corrections, which is all that a worker needs."""

    submap: Submap
    poses: np.ndarray
    corrections: np.ndarray
    first_ping: int
    width: float  # Of its swath.
    advance: float  # From one ping to the next.

    def moved(self, points: np.ndarray) -> np.ndarray:
        """Rows of the submap, corrected, and with their pings counted as the survey counts them."""
        moved, pings = points.copy(), points[:, 3].astype(int)
        moved[:, 3] += self.first_ping
        if self.corrections.any():
            moved[:, :3] = correct(points[:, :3], self.poses.take(pings, 0), self.corrections.take(pings, 0))
        return moved

    def load(self, layer: Layer = Layer.BED) -> np.ndarray:
        return self.moved(self.submap.load(layer))


def name_key(name: str) -> str:
    """What is left of a file's name after a trip through a table."""
    return (
        unicodedata.normalize("NFC", name.encode(errors="replace").decode())
        .lstrip("'\" \t\r")
        .strip()
        .lower()
    )


class Track:
    """A leg is one unbroken pass. A file may hold several, and one may run through several files.

    A ``reference`` is the last of ``lines``. It has one ping, and never moves.
    """

    def __init__(self, surveyed: list[Line], reference: Line | None = None) -> None:
        self.surveyed, self.reference = _in_time_order(surveyed), reference
        self.lines = lines = self.surveyed + ([reference] if reference else [])
        self.width = float(np.median([line.width for line in surveyed]))
        self.line_named = {name_key(line.name): index for index, line in enumerate(lines)}
        counts = [len(line.numbers) for line in lines]
        self.starts = np.cumsum([0, *counts])

        # These have an entry a ping.
        self.line = np.repeat(np.arange(len(lines)), counts)
        self.is_reference = self.line == len(surveyed)
        course = Course(*map(np.concatenate, zip(*(line.course for line in lines), strict=True)))
        self.poses, self.jumps, self.is_swath = course.poses, course.jumps, course.is_swath
        self.centres = self.poses[:, :2]
        self.numbers = np.concatenate([line.numbers for line in lines])
        self.times = np.concatenate([np.nan * ln.numbers if ln.times is None else ln.times for ln in lines])
        for first, (before, after) in zip(self.starts[1:], pairwise(lines), strict=False):
            if _continues(before, after):
                course.starts[first] = False
                course.advances[first] = np.hypot(*(after.centres[0] - before.centres[-1]))
        self.leg = np.cumsum(course.starts) - 1
        self.legs = _runs(self.leg)
        self.sections = _runs(self.leg + self.line)  # Each lies in one leg and one file.
        self.along = np.concatenate([course.advances[leg].cumsum() for leg in self.legs])

        self.submaps = [submap for line in lines for submap in line.submaps]
        firsts = (a + s.pings.start for a, ln in zip(self.starts, lines, strict=False) for s in ln.submaps)
        self.submap_starts = np.fromiter(firsts, int)
        self.submap_legs = self.leg[self.submap_starts]
        self.submap_widths = np.array([line.width for line in lines])[self.line[self.submap_starts]]
        # Submaps that share a number here are joined without a seam.
        unbroken = np.cumsum(course.starts | (self.jumps > 0))[self.submap_starts]
        self.submap_runs = 2 * unbroken + np.array([submap.look for submap in self.submaps], int)

        bases, knots = zip(*map(self._spline, self.legs), strict=True)
        self.basis = sparse.csr_array(sparse.block_diag(bases))  # Pings by knots.
        self._knots = np.concatenate(knots)
        self._knot_leg = np.repeat(np.arange(len(self.legs)), list(map(len, knots)))
        self._lengths = np.array([self.along[leg.stop - 1] for leg in self.legs])
        self._turns = self._measure_turns()

    def pings_of(self, line: int) -> slice:
        return slice(self.starts[line], self.starts[line + 1])

    def no_corrections(self) -> np.ndarray:
        return np.zeros((len(self.line), COLUMNS))

    def piece(self, submap: int, corrections: np.ndarray) -> Piece:
        first, span = int(self.submap_starts[submap]), self.submaps[submap].pings
        pings = slice(first, first + span.stop - span.start)
        advance = float(np.median(np.diff(self.along[pings], prepend=self.along[first])))
        width = float(self.submap_widths[submap])
        return Piece(self.submaps[submap], self.poses[pings], corrections[pings], first, width, advance)

    def groups(self, ties: Ties) -> np.ndarray:
        """A number a leg, shared by those that these ties join; -1 for a leg with none."""
        ends, count = (self.leg[ties.source], self.leg[ties.target]), len(self.legs)
        links = sparse.coo_array((np.ones(len(ties.source)), ends), (count, count))
        return np.where(np.isin(np.arange(count), ends), connected_components(links, directed=False)[1], -1)

    def label(self, pings: slice) -> str:
        """The name of the file in which these pings start, and their numbers unless they are all of it."""
        index = self.line[pings.start]
        last = min(pings.stop, self.starts[index + 1]) - 1
        is_whole = slice(pings.start, last + 1) == self.pings_of(index)
        part = f", pings {self.numbers[pings.start]} to {self.numbers[last]}"
        return self.lines[index].name + ("" if is_whole else part)

    def knot_path(self, gap: float, by_turn: bool) -> np.ndarray:
        """How far along the mission each knot lies, with ``gap`` swaths, or times the turn, between legs."""
        gaps = gap * (self._turns if by_turn else self.width)
        path: np.ndarray = self._knots + np.append(0, np.cumsum(self._lengths[:-1] + gaps))[self._knot_leg]
        return path

    def _measure_turns(self) -> np.ndarray:
        """How far the vehicle went between legs: by the clock if there is one, or else in a straight line."""
        ends, starts = [leg.stop - 1 for leg in self.legs[:-1]], [leg.start for leg in self.legs[1:]]
        turns: np.ndarray = np.hypot(*(self.centres[starts] - self.centres[ends]).T)
        duration = np.nansum([self.times[leg.stop - 1] - self.times[leg.start] for leg in self.legs])
        if _are_timed(self.surveyed) and duration > 0:
            turns = np.nan_to_num(self.times[starts] - self.times[ends]) * self._lengths.sum() / duration
        return turns.clip(0, 1e4 * self.width)

    def _spline(self, leg: slice) -> tuple[sparse.csr_array, np.ndarray]:
        """The cubic B-splines of one leg at its pings, and how far along it each one peaks."""
        along, usual = self.along[leg], _KNOT_STEP * self.lines[self.line[leg.start]].width
        count = max(min(max(round(along[-1] / usual), _FEWEST_KNOTS), len(along) // _KNOT_PINGS), 1)
        step = max(along[-1] / count, usual / 4)
        knots = np.arange(-3.0, count + 4)
        return BSpline.design_matrix(np.minimum(along / step, count), knots, 3), step * knots[2:-2]


def _runs(numbers: np.ndarray) -> list[slice]:
    return [
        slice(int(a), int(b)) for a, b in pairwise([0, *np.flatnonzero(np.diff(numbers)) + 1, len(numbers)])
    ]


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
    ahead = [Pose.EAST, Pose.NORTH]
    is_straight = before.course.poses[-1, ahead] @ after.course.poses[0, ahead] > 0.8
    gap = np.hypot(*(after.centres[0] - before.centres[-1]))
    return bool(is_straight and gap < before.width / 10 + 2 * before.course.advances[-1])
