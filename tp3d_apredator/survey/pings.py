"""Grouping a file's rows into pings, by its own columns or else by the shape of the swath."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.ndimage import median_filter

from tp3d_apredator.io.soundings import Soundings

BY_POSITION = "position along the line"
_FEWEST_BEAMS, _FEWEST_PINGS = 8, 8
_THICKEST = 0.2  # A ping's extent along the track, over that across it.
_SWEEP_ROWS = 2048  # More than any sonar's beams, so that this many rows hold a return of the sweep.
_BLOCK_ROWS = 512  # Stand for a ping where the sweep cannot be seen.
_WRAPS = {"ping": 65_536.0, "time": 86_400.0}  # A 16-bit counter, and midnight.


class Pings(NamedTuple):
    """Pings are in the order in which they were made."""

    of_row: np.ndarray  # Each row's ping, or -1 for a row that is no sounding.
    numbers: np.ndarray  # The file's own, or else counted from 0.
    times: np.ndarray | None
    centres: np.ndarray  # (pings, 2)
    width: float  # Of a typical swath.
    found_by: str


def find_pings(soundings: Soundings, placed: np.ndarray, trusted: np.ndarray) -> Pings:
    """Every ``placed`` row gets a ping; only the ``trusted`` ones shape it."""
    rows = slice(None) if placed.all() else placed
    xyz, trusted = soundings.xyz[rows], trusted[rows]
    ticks = {role: _unwrapped(getattr(soundings, role), rows, wrap) for role, wrap in _WRAPS.items()}
    for found_by, groups in _groupings(xyz, ticks["ping"], ticks["time"]):
        centres, (thickness, width) = _shapes(xyz, groups, trusted)
        has_pings = _FEWEST_PINGS <= len(centres) <= len(xyz) / _FEWEST_BEAMS
        if (has_pings and thickness < _THICKEST * width) or found_by == BY_POSITION:
            break
    numbers, times = np.arange(len(centres)), None
    if found_by == "ping column" and ticks["ping"] is not None:
        numbers[groups] = ticks["ping"]
    if found_by in ("ping column", "time column") and ticks["time"] is not None:
        times = np.empty(len(centres))
        times[groups] = ticks["time"]
    of_row = np.full(len(placed), -1, np.int32)
    of_row[rows] = groups
    return Pings(of_row, numbers, times, centres, width, found_by)


def _unwrapped(ticks: np.ndarray | None, rows: slice | np.ndarray, period: float) -> np.ndarray | None:
    """None for a column that says nothing. A blank cell takes the value above it."""
    if ticks is None or not (known := np.isfinite(ticks := ticks[rows])).any():
        return None
    if not known.all():
        ticks = ticks[np.maximum.accumulate(np.where(known, np.arange(len(ticks)), known.argmax()))]
    low, high = ticks.min(), ticks.max()
    if low >= 0 and 0.99 * period < high - low < period:
        wraps = np.rint(-np.diff(ticks, prepend=ticks[0]) / period * 0.55)  # Steps of over 0.9 periods.
        return ticks + period * np.cumsum(wraps)
    return ticks if high > low else None


def _groupings(
    xyz: np.ndarray, ping: np.ndarray | None, time: np.ndarray | None
) -> Iterator[tuple[str, np.ndarray]]:
    """Each way to number the rows' pings, the most direct first."""
    if ping is not None and (ping == np.rint(ping)).all():
        yield "ping column", _ranks(ping)
    if time is not None:
        # Each beam may have a time of its own, or several pings may share a whole second.
        order = slice(None) if (time[1:] >= time[:-1]).all() else np.argsort(time, kind="stable")
        ranks, sweeps = _ranks(time), np.empty(len(xyz), np.int32)
        sweeps[order] = _sweeps(xyz[order])
        yield from (
            ("time column", groups) for groups in (ranks, sweeps)[:: 1 if _is_finer(ranks, sweeps) else -1]
        )
        sweeps[order] = np.arange(len(xyz)) // _BLOCK_ROWS
        yield "time column", sweeps
    yield "row order", _sweeps(xyz)
    yield "row order", np.arange(len(xyz)) // _BLOCK_ROWS
    sample = xyz[:: len(xyz) // 10_000 + 1, :2]
    spreads, axes = np.linalg.eigh(np.cov(sample.T, ddof=0))
    step = max(np.sqrt(12 * abs(spreads[0])) / 100, 2 * _FEWEST_BEAMS * np.sqrt(12 * spreads[1]) / len(xyz))
    yield BY_POSITION, _ranks((xyz[:, :2] @ axes[:, 1]) // (step or 1.0))


def _is_finer(stamps: np.ndarray, sweeps: np.ndarray) -> bool:
    return bool(stamps.max() > 0.75 * sweeps.max())


def _ranks(ticks: np.ndarray) -> np.ndarray:
    starts = np.append(0, np.flatnonzero(ticks[1:] != ticks[:-1]) + 1)
    ranks = np.unique(ticks[starts], return_inverse=True)[1].astype(np.int32)
    return np.repeat(ranks, np.diff(starts, append=len(ticks)))


def _sweeps(xyz: np.ndarray) -> np.ndarray:
    """A ping starts where the rows leap back across the swath."""
    steps = _backward_steps(xyz)
    longest = median_filter(np.maximum.reduceat(steps, np.arange(0, len(steps), _SWEEP_ROWS)), 5)
    return np.cumsum(steps > np.repeat(longest / 3, _SWEEP_ROWS)[: len(steps)], dtype=np.int32)


@njit(cache=True, nogil=True)
def _backward_steps(xyz: np.ndarray) -> np.ndarray:
    """The length of each step that undoes the three before it. A gap in the swath is a step forward."""
    steps = np.zeros(len(xyz), np.float32)
    for row in range(4, len(xyz)):
        east, north = xyz[row, 0] - xyz[row - 1, 0], xyz[row, 1] - xyz[row - 1, 1]
        if east * (xyz[row - 1, 0] - xyz[row - 4, 0]) + north * (xyz[row - 1, 1] - xyz[row - 4, 1]) < 0:
            length = np.sqrt(east * east + north * north)
            steps[row] = length if length > max(steps[row - 1], steps[row - 2], steps[row - 3]) else 0
    return steps


def _shapes(
    xyz: np.ndarray, groups: np.ndarray, trusted: np.ndarray
) -> tuple[np.ndarray, tuple[float, float]]:
    """The groups' centres, and their typical extents along the track and across it."""
    moments = _moments(xyz, groups, trusted)
    seen = np.flatnonzero(moments[:, 0])
    x, y, xx, xy, yy = (moments[seen, 1:] / moments[seen, :1]).T
    xx, xy, yy = xx - x * x, xy - x * y, yy - y * y
    variances = (xx + yy) / 2 + np.outer((-1, 1), np.hypot((xx - yy) / 2, xy))
    thickness, width = np.sqrt(12 * np.abs(np.median(variances, axis=1)))
    centres = np.column_stack([np.interp(np.arange(len(moments)), seen, axis) for axis in (x, y)])
    return centres + xyz[0, :2], (float(thickness), float(width))


@njit(cache=True, nogil=True)
def _moments(xyz: np.ndarray, groups: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    moments = np.zeros((groups.max() + 1, 6))
    for row in range(len(xyz)):
        if trusted[row]:
            x, y = xyz[row, 0] - xyz[0, 0], xyz[row, 1] - xyz[0, 1]
            for term, value in enumerate((1.0, x, y, x * x, x * y, y * y)):
                moments[groups[row], term] += value
    return moments
