"""Where a strip's pings were made and which way they faced; where its legs start and its navigation jumps."""

from itertools import pairwise

import numpy as np
from numpy.polynomial.polynomial import polyfit, polyval
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.signal import find_peaks

from tp3d_apredator.io.raw import VesselTrack
from tp3d_apredator.survey.frontend.pings import Pings
from tp3d_apredator.survey.line import Course

# Lengths are in swath widths.
_NEW_LEG = 0.4  # Neighbouring lines lie further apart than this.
_LONGEST_GAP = 10.0
_LEAST_JUMP = 0.005
_ODD, _LOST_PINGS = 7.5, 3.5  # A jump is this many times the median leap, which is five deviations.
_AROUND = 6  # Pings on each side that must bear a leap out. Lost beams also move a centre.
_MOST_SMOOTHED = 1000  # Pings, which bounds the time for a vehicle that hovers.
_SHIPS_FANS = 0.6, 6.0  # Half a swath over the depth, for a sonar at the surface.
_USUAL_FAN = np.tan(np.radians(60))
_SPARE_FAN = 1.4  # Beams at equal angles reach this much further than their spread suggests.


def find_course(pings: Pings, vessel: VesselTrack | None, may_be_afloat: bool) -> Course:
    """``may_be_afloat`` is false if z is known to be no depth."""
    centres = pings.centres[:, :2] if vessel is None else vessel.positions
    width, count = pings.width, len(centres)
    advance = _advance(centres, width)
    starts, jumps = np.arange(count) == 0, np.zeros(count)
    cuts = _cuts(centres, _NEW_LEG * width + 5 * advance) if pings.are_swaths else []
    bounds = [0, *cuts, count]
    for before, cut, after in zip(bounds, cuts, bounds[2:], strict=False):
        if min(cut - before, after - cut) >= _AROUND:  # Fewer pings are scraps at the edge of a tile.
            starts[cut] = not _is_a_gap(centres, cut, width, round(width / advance) + 1)
            jumps[cut] = 0 if starts[cut] else np.hypot(*(centres[cut] - centres[cut - 1]))
    for a, b in pairwise(bounds) if pings.are_swaths else ():
        jumps[a:b] += _jumps(centres[a:b], pings.widths[a:b], pings.numbers[a:b], _LEAST_JUMP * width)

    parts = [slice(a, b) for a, b in pairwise(np.union1d(bounds, np.flatnonzero(jumps)))]
    reach = width / 2 / advance
    columns = np.column_stack([centres, pings.centres[:, 2], pings.axes])
    smooth = np.concatenate([_smoothed(columns[part], reach) for part in parts])
    track, seabed = smooth[:, :2], smooth[:, 2]
    if vessel is None:
        centres, ahead = track, np.concatenate([_ahead(track[part], smooth[part, 3:]) for part in parts])
    else:
        ahead = vessel.ahead
    moves = np.diff(track, axis=0, prepend=track[:1])
    # The middle of a swath that the shore cuts short also moves sideways, which is no advance.
    shares = np.where(np.isin(np.arange(count), cuts), 1, 0.3)  # But the drift goes on through all of a gap.
    advances = np.maximum(np.abs(np.sum(moves * ahead, axis=1)), shares * np.hypot(*moves.T)) * ~starts

    depth = np.median(np.abs(seabed))
    is_afloat = may_be_afloat and _SHIPS_FANS[0] * depth < width / 2 < _SHIPS_FANS[1] * depth
    sensor = np.zeros(count) if is_afloat else seabed + width / 2 / _USUAL_FAN
    fan = np.full(count, _SPARE_FAN * (width / 2 / depth if is_afloat else _USUAL_FAN))
    poses = np.column_stack([centres, ahead, sensor, seabed, fan])
    return Course(poses, advances, starts, jumps, np.full(count, pings.are_swaths))


def _advance(centres: np.ndarray, width: float) -> float:
    """From one ping to the next. Roll and lost beams move a centre further, so it is taken over many."""
    lag, distance = 1, 0.0
    while lag < len(centres):
        distance = float(np.median(np.hypot(*(centres[lag:] - centres[:-lag]).T))) / lag
        if (distance * lag > width / 4 and lag > 1) or 4 * lag > len(centres):
            break
        lag *= 2
    return max(distance, 1e-5 * width)


def _step(values: np.ndarray, ping: int) -> float:
    """How far the values after a ping lie from those before it."""
    before, after = values[max(ping - _AROUND, 0) : ping], values[ping : ping + _AROUND]
    return float(np.linalg.norm(np.median(after, axis=0) - np.median(before, axis=0)))


def _cuts(centres: np.ndarray, least: float) -> list[int]:
    """Pings far from the one before."""
    leaps = np.flatnonzero(np.hypot(*np.diff(centres, axis=0).T) > least) + 1
    return [int(ping) for ping in leaps if _step(centres, int(ping)) > least]


def _is_a_gap(centres: np.ndarray, cut: int, width: float, pings: int) -> bool:
    """Whether the vehicle went straight on, and only the seabed or the position was lost for a while."""
    before, after = centres[max(cut - pings, 0)], centres[min(cut + pings, len(centres) - 1)]
    steps = np.hypot(*np.diff([before, centres[cut - 1], centres[cut], after], axis=0).T)
    return bool(steps[1] < _LONGEST_GAP * width and np.hypot(*(after - before)) > 0.85 * steps.sum())


def _jumps(centres: np.ndarray, widths: np.ndarray, numbers: np.ndarray, least: float) -> np.ndarray:
    """How far the whole swath leaps at each ping, beyond the usual advance. The ties have the last word."""
    jumps, span = np.zeros(len(centres)), 2 * _AROUND
    if len(centres) < 4 * span:
        return jumps
    moves = np.diff(centres, axis=0) @ (1, 1j)
    usual = _running_median(moves, 2 * span + 1)
    moves -= usual * (np.diff(numbers) - 1)
    # The mean of the pings after each move less that of those before it, against the same further away.
    strides = span * np.convolve(moves, np.bartlett(2 * span + 1) / span, "valid")
    ahead = _running_median(strides, 6 * span + 1)
    steps = (strides - ahead) * np.exp(-1j * np.angle(ahead))
    # Row order does not count lost pings, so a few pings' advance is no jump.
    floors = max(least, _LOST_PINGS * np.median(np.abs(usual))), least
    along, across = (np.abs(part) for part in (steps.real, steps.imag))
    scores = np.hypot(
        *(a / max(_ODD * np.median(a), floor) for a, floor in zip((along, across), floors, strict=True))
    )
    for peak in find_peaks(scores, 1, distance=2 * span)[0]:
        near = np.arange(peak + span - _AROUND, peak + span + _AROUND)
        ping = 1 + near[np.argmax(((moves[near] - usual[near]) * np.conj(strides - ahead)[peak]).real)]
        if abs(steps[peak]) > _step(widths, ping):  # Else the shore cut the swath short.
            jumps[ping] = abs(steps[peak])
    return jumps


def _running_median(vectors: np.ndarray, size: int) -> np.ndarray:
    medians: np.ndarray = median_filter(vectors.real, size) + 1j * median_filter(vectors.imag, size)
    return medians


def _smoothed(values: np.ndarray, pings: float) -> np.ndarray:
    """Beyond each end the track is taken to go straight on, so that smoothing does not shorten it."""
    reach = int(min(max(pings, 9), _MOST_SMOOTHED, len(values)))
    if reach < 3:
        return values
    steps, local = np.arange(reach), values - values[0]
    before, after = (polyval(steps - reach, polyfit(steps, end[:reach], 1)).T for end in (local, local[::-1]))
    smooth: np.ndarray = gaussian_filter1d(np.vstack([before, local, after[::-1]]), reach / 3, 0, truncate=3)
    return smooth[reach:-reach] + values[0]


def _ahead(track: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Unit vectors square to the pings, on the side to which the track goes."""
    angles = np.unwrap(np.arctan2(axes[:, 1], axes[:, 0])) / 2
    ahead = np.column_stack([-np.sin(angles), np.cos(angles)])
    return -ahead if np.sum(np.diff(track, axis=0) * ahead[1:]) < 0 else ahead
