"""Grouping a strip's rows into pings: by its own columns, by the shape of the swath, or else in slices."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numba import njit
from scipy.ndimage import median_filter

from tp3d_apredator.io.soundings import Soundings

BY_NUMBER, BY_POSITION = "ping column", "position along the line"
_FEWEST_BEAMS, _FEWEST_PINGS = 8, 8
_THICKEST = 0.2  # A ping's extent along the track, and its distance from the next, over its width.
_SWEEP_ROWS = 2048  # More than any sonar's beams, so that this many rows hold a return of the sweep.
_BLOCK_ROWS = 512  # Stand for a ping where the sweep cannot be seen.
_WRAPS = {"ping": 65_536.0, "time": 86_400.0}  # A 16-bit counter, and midnight.
_CUT_SHORT = 0.05  # The share of its beams and of its width that a swath must have lost.
_STRAIGHT_PINGS = 100  # From which the track is carried on past its last whole swath.
_IN_ORDER = 0.1  # Rows are in the order scanned if that explains this share of their positions' variance.


class Pings(NamedTuple):
    """Pings are in the order in which they were made."""

    of_row: np.ndarray
    numbers: np.ndarray  # The file's own, or else counted from 0.
    times: np.ndarray | None
    centres: np.ndarray  # (pings, 3)
    axes: np.ndarray  # (pings, 2), at twice the angle of each ping's long side, which has no sign.
    widths: np.ndarray
    found_by: str
    are_swaths: bool

    @property
    def width(self) -> float:
        return float(np.median(self.widths)) or 1.0


def find_pings(soundings: Soundings, rows: np.ndarray, trusted: np.ndarray) -> Pings:
    """Each of ``rows`` gets a ping; only the ``trusted`` among them shape it."""
    xyz = soundings.xyz if len(rows) == len(soundings.xyz) else soundings.xyz[rows]
    trusted = trusted if trusted.any() else ~trusted
    ping, time = (_unwrapped(getattr(soundings, role), rows, wrap) for role, wrap in _WRAPS.items())
    for found_by, groups, are_blocks in _groupings(xyz, ping, time):
        if not _FEWEST_PINGS <= groups.max() + 1 <= len(xyz) / _FEWEST_BEAMS:
            continue
        means, axes, thicknesses, widths = _shapes(xyz, groups, trusted)
        width, is_counted = float(np.median(widths)), found_by == BY_NUMBER
        fits = (
            np.median(thicknesses) < _THICKEST * width
            if is_counted
            else _are_swaths(means, axes, thicknesses, width)
        )
        if fits and not (are_blocks and _is_straight(means, width)):  # Slices suit a straight strip better.
            numbers = _of_pings(ping, groups).astype(int) if is_counted else np.arange(len(means))
            times = None if time is None or found_by == "row order" else _of_pings(time, groups)
            beams = np.bincount(groups[trusted], minlength=len(means))
            centres = _under_the_sonar(_middles(xyz, groups, trusted), axes, widths, beams)
            return Pings(groups, numbers, times, centres, axes, widths, found_by, True)
    return _slices(xyz, time, trusted)


def _of_pings(ticks: np.ndarray | None, groups: np.ndarray) -> np.ndarray:
    values = np.empty(groups.max() + 1)
    values[groups] = ticks
    return values


def _middles(xyz: np.ndarray, groups: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    """The middle beam lies under the sonar, whereas a slope draws the mean downhill."""
    medians = pd.DataFrame(xyz[trusted], copy=False).groupby(groups[trusted]).median()
    return _filled(medians.to_numpy(), medians.index.to_numpy(), groups.max() + 1)


def _under_the_sonar(
    middles: np.ndarray, axes: np.ndarray, widths: np.ndarray, beams: np.ndarray
) -> np.ndarray:
    """A swath that has lost one side is put in line with the whole ones, as far as its loss explains."""
    usual = np.quantile([widths, beams], 0.75, axis=1, keepdims=True)
    lost = 1 - np.max([widths, beams] / usual.clip(1e-9), axis=0)
    whole, places = np.flatnonzero(lost < _CUT_SHORT), middles[:, :2] @ (1, 1j)
    in_line = np.interp(pings := np.arange(len(places)), whole, places[whole])
    ends = (whole[:_STRAIGHT_PINGS], pings < whole[0]), (whole[-_STRAIGHT_PINGS:], pings > whole[-1])
    for known, is_beyond in ends if len(whole) > 1 else ():
        in_line[is_beyond] = np.polyval(np.polyfit(known, places[known], 1), pings[is_beyond])
    across = np.exp(0.5j * np.unwrap(np.angle(axes @ (1, 1j))))
    most = 0.6 * usual[0] * lost.clip(0)
    # The vessel's rolling stays, since jumps are told from it.
    asides = median_filter((np.conj(across) * (in_line - places)).real, _STRAIGHT_PINGS // 2, mode="nearest")
    places += across * np.clip(asides, -most, most)
    return np.column_stack([places.real, places.imag, middles[:, 2]])


def _filled(values: np.ndarray, seen: np.ndarray, count: int) -> np.ndarray:
    return np.column_stack([np.interp(np.arange(count), seen, column) for column in values.T])


def _are_swaths(means: np.ndarray, axes: np.ndarray, thicknesses: np.ndarray, width: float) -> bool:
    """Whether nearly all groups are thin and lie side by side. A conical scan's arcs are thin, but do not."""
    lag = min(len(means) // 4, 50)
    moves = (means[lag:] - means[:-lag]) @ (1, 1j)
    lengthwise = np.cos(2 * np.angle(moves) - np.angle(axes[lag:] @ (1, 1j)))
    extents = np.maximum(thicknesses[1:], np.hypot(*np.diff(means, axis=0).T))
    return bool(np.quantile(extents, 0.9) < _THICKEST * width and np.quantile(lengthwise, 0.75) < 0.3)


def _is_straight(means: np.ndarray, width: float) -> bool:
    return bool(np.linalg.eigvalsh(np.cov(means.T))[0] < (_THICKEST * width) ** 2)


def _slices(xyz: np.ndarray, time: np.ndarray | None, trusted: np.ndarray) -> Pings:
    """For any other pattern: equal slices of a straight strip, in time if possible."""
    sample = np.flatnonzero(trusted)[:: trusted.sum() // 20_000 + 1]
    middle = xyz[sample, :2].mean(axis=0)
    places = xyz[sample, :2] - middle
    found_by, ticks = (
        ("row order", np.arange(len(xyz), dtype=float)) if time is None else ("time column", time)
    )
    velocity = np.linalg.lstsq((ticks[sample] - ticks[sample].mean())[:, None], places)[0][0]
    if time is None and velocity @ velocity * ticks[sample].var() <= _IN_ORDER * places.var(axis=0).sum():
        velocity = np.linalg.eigh(places.T @ places)[1][:, 1]
        found_by, ticks = BY_POSITION, (xyz[:, :2] - middle) @ velocity
    angle = np.arctan2(velocity[1], velocity[0])
    ahead = np.array([np.cos(angle), np.sin(angle)])
    length, width = np.sqrt(12 * np.var([places @ ahead, places @ (ahead[1], -ahead[0])], axis=1))
    count = np.clip(np.sqrt(len(xyz) * length / (width or 1.0)), 1, len(xyz) / _FEWEST_BEAMS + 1)
    groups = _ranks((ticks - ticks.min()) // (np.ptp(ticks) / count or 1.0))
    stamps = np.bincount(groups, ticks - ticks.min()) / np.bincount(groups) + ticks.min()
    along = (stamps - ticks[sample].mean()) * length / (np.sqrt(12) * ticks[sample].std() or 1.0)
    centres = np.column_stack([middle + np.outer(along, ahead), _middles(xyz, groups, trusted)[:, 2]])
    axes = np.tile((-np.cos(2 * angle), -np.sin(2 * angle)), (len(stamps), 1))
    times = None if time is None else stamps
    return Pings(
        groups, np.arange(len(stamps)), times, centres, axes, np.full(len(stamps), width), found_by, False
    )


def _unwrapped(ticks: np.ndarray | None, rows: np.ndarray, period: float) -> np.ndarray | None:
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
) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Each way to number the rows' pings, the most direct first, and whether it merely counts off blocks."""
    if ping is not None and (ping == np.rint(ping)).all():
        yield BY_NUMBER, _ranks(ping), False
    blocks = np.arange(len(xyz), dtype=np.int32) // _BLOCK_ROWS
    if time is not None:
        # Each beam may have a time of its own, or several pings may share a whole second.
        order = slice(None) if (time[1:] >= time[:-1]).all() else np.argsort(time, kind="stable")
        ranks, sweeps = _ranks(time), np.empty(len(xyz), np.int32)
        sweeps[order] = _sweeps(xyz[order])
        for groups in (ranks, sweeps) if _is_finer(ranks, sweeps) else (sweeps, ranks):
            yield "time column", groups, False
        sweeps[order] = blocks
        yield "time column", sweeps, True
    yield "row order", _sweeps(xyz), False
    yield "row order", blocks, True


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


def _shapes(xyz: np.ndarray, groups: np.ndarray, trusted: np.ndarray) -> list[np.ndarray]:
    """Each group's mean, the axis of its long side, and its two extents."""
    moments = _moments(xyz, groups, trusted)
    seen = np.flatnonzero(moments[:, 0])
    x, y, xx, xy, yy = _filled(moments[seen, 1:] / moments[seen, :1], seen, len(moments)).T
    xx, xy, yy = xx - x * x, xy - x * y, yy - y * y
    variances = (xx + yy) / 2 + np.outer((-1, 1), np.hypot((xx - yy) / 2, xy))
    return [np.column_stack([x, y]), np.column_stack([xx - yy, 2 * xy]), *np.sqrt(12 * np.abs(variances))]


@njit(cache=True, nogil=True)
def _moments(xyz: np.ndarray, groups: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    moments = np.zeros((groups.max() + 1, 6))
    for row in range(len(xyz)):
        if trusted[row]:
            x, y = xyz[row, 0] - xyz[0, 0], xyz[row, 1] - xyz[0, 1]
            for term, value in enumerate((1.0, x, y, x * x, x * y, y * y)):
                moments[groups[row], term] += value
    return moments
