"""The systematic errors that are solved for with the drift, and which of them the ties determine."""

from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tp3d_apredator.survey.corrections import COLUMNS, DX, DY, K2, K4, KH, PITCH, ROLL, YAW, Pose
from tp3d_apredator.survey.track import Track

SENSOR_TERMS = "roll", "pitch", "heading", "latency", "refraction"
TERMS = *SENSOR_TERMS, "tide", "jumps"
APPLIED, NONE_FOUND, UNDETERMINED, OFF = "applied", "none found", "not determined", "turned off"
# The deviations expected before any tie is seen.
_ANGLE, _LATENCY = np.radians(1.0), 0.5
# In swath widths: at the edge, of the curve's shape, and of its change with depth.
_CURVE = np.array([0.005, 0.001, 0.002])
MATTERS = 8.0  # Log evidence.
_LEAST_JUMP = 0.003  # In swath widths. A smaller step is a bend of the drift.
_LIKELY = 2.0  # Deviations.
_KNOWN, _MEASURED = 0.3, 0.15  # Shares of the expected deviation: to apply a term, and to rule it out.
_ALIKE = 0.5  # The correlation from which one term is named as the rival of another.


@dataclass(frozen=True)
class Bias:
    """A correction that was solved for. It is in the soundings only if its status is ``applied``."""

    name: str
    line: str  # Empty for the whole survey.
    value: float | None  # In degrees, seconds or the soundings' unit. None if it was not solved for.
    sigma: float | None
    unit: str
    status: str
    remark: str = ""


class Term(NamedTuple):
    """Unknowns that stand or fall together, each in units of its expected deviation."""

    name: str  # Empty for one that is always kept and never reported.
    line: str
    effects: list[sparse.coo_array]  # What each adds to the flattened corrections.
    scale: float  # Turns the first, or a jump's two, into ``unit``.
    unit: str
    reach: float | np.ndarray  # How far, in swath widths, one deviation of each moves the soundings.


def effect(track: Track, pings: np.ndarray, columns: dict[int, np.ndarray | float]) -> sparse.coo_array:
    """The column that adds these values to these pings' corrections."""
    rows = np.concatenate([COLUMNS * pings + column for column in columns])
    values = np.concatenate([np.broadcast_to(value, pings.shape) for value in columns.values()])
    return sparse.coo_array((values, (rows, 0 * rows)), (COLUMNS * len(track.line), 1))


def horizontal_terms(track: Track, is_free: np.ndarray) -> list[Term]:
    """Pitch, heading and latency, which all lines share, and a step for each jump."""
    terms, pings = [], np.flatnonzero(is_free & track.is_swath)
    speeds = np.zeros(len(is_free))
    for leg in track.legs:
        if (duration := track.times[leg.stop - 1] - track.times[leg.start]) > 0:
            speeds[leg] = track.along[leg.stop - 1] / duration
    if len(pings):
        for name, column, sign in (("pitch", PITCH, 1), ("heading", YAW, -1)):  # A heading turns clockwise.
            effects = [effect(track, pings, {column: sign * _ANGLE})]
            terms.append(Term(name, "", effects, np.degrees(_ANGLE), "degrees", _ANGLE / 2))
    if speeds[pings].any():
        east, north = (
            _LATENCY * speeds[pings] * track.poses[pings, axis] for axis in (Pose.EAST, Pose.NORTH)
        )
        effects = [effect(track, pings, {DX: east, DY: north})]
        terms.append(Term("latency", "", effects, _LATENCY, "s", _LATENCY * speeds.max() / track.width))
    for ping in np.flatnonzero((track.jumps > 0) & is_free):
        size, end = 2 * track.jumps[ping], track.legs[track.leg[ping]].stop
        label = f"{track.lines[track.line[ping]].name}, ping {track.numbers[ping]}"
        # Whether a jump outlasts its leg is a question of its own.
        for name, moved in (("jumps", np.arange(ping, end)), ("", np.arange(end, len(is_free)))):
            effects = [effect(track, moved[is_free[moved]], {axis: size}) for axis in (DX, DY)]
            terms.append(Term(name, label, effects, size, "", size / track.width))
    return terms


def vertical_terms(track: Track, is_free: np.ndarray) -> list[Term]:
    """Roll, which all lines share, and each line's curve of refraction."""
    terms, is_free = [], is_free & track.is_swath
    below = track.poses[:, Pose.SENSOR_Z] - track.poses[:, Pose.SEABED_Z]
    if len(pings := np.flatnonzero(is_free)):
        up = np.copysign(1, np.median(below[pings]))  # Negative where z is depth.
        effects = [effect(track, pings, {ROLL: up * _ANGLE})]
        terms.append(Term("roll", "", effects, np.degrees(_ANGLE), "degrees", _ANGLE / 2))
    for section in track.sections:
        line, pings = track.lines[track.line[section.start]], np.arange(section.start, section.stop)
        if is_free[section.start] and not line.is_lidar:
            height = np.median(np.abs(below[section])) + 1e-9
            edge = (line.width / 2 / height) ** 2  # The square of the outer beams' tangent.
            depth, shape, change = (size * line.width / edge for size in _CURVE)
            curves = {KH: depth / height}, {K4: shape / edge, K2: -shape}, {KH: change / height, K2: -change}
            effects = [effect(track, pings, curve) for curve in curves]
            reaches = _CURVE / (1, 4, 1)  # t^2 - t^4 peaks at a quarter.
            terms.append(Term("refraction", track.label(section), effects, depth * edge, "", reaches))
    return terms


def judge(terms: list[Term], values: list[np.ndarray], sigmas: list[np.ndarray]) -> list[str]:
    """Each term's status."""
    is_clear = list(map(_is_clear, terms, values, sigmas, strict=True))
    scores = [np.max((np.abs(v) / s * (s < _KNOWN))[:2]) for v, s in zip(values, sigmas, strict=True)]
    # Once one line is clearly refracted, it is no surprise that another is.
    evident = {term.name for term in compress(terms, is_clear)} - {"jumps"}
    return [
        APPLIED
        if not term.name or clear or (term.name in evident and score > _LIKELY)
        else (NONE_FOUND if _headline(term, sigma) < _MEASURED else UNDETERMINED)
        for term, clear, score, sigma in zip(terms, is_clear, scores, sigmas, strict=True)
    ]


def _is_clear(term: Term, values: np.ndarray, sigmas: np.ndarray) -> bool:
    """By the Savage-Dickey ratio, which doubts an error that is far smaller than is usual for its kind."""
    count = 2 if term.name == "jumps" else 1
    odds = ((values / sigmas) ** 2 / 2 + np.log(sigmas))[:count][sigmas[:count] < _KNOWN]
    is_slight = term.name == "jumps" and _headline(term, values) * term.reach < _LEAST_JUMP
    return bool((odds > MATTERS).any() and not is_slight)


def describe(term: Term, values: np.ndarray, sigmas: np.ndarray, status: str, rivals: str) -> Bias:
    value, sigma = (float(term.scale * _headline(term, numbers)) for numbers in (values, sigmas))
    remark = f"it cannot be told from {rivals}" if status == UNDETERMINED else ""
    return Bias(term.name, term.line, value, sigma, term.unit, status, remark)


def rivals_of(index: int, terms: list[Term], correlations: np.ndarray, otherwise: str) -> str:
    """``correlations`` are between this term's first unknown and each term's."""
    alike = [
        term for i, term in enumerate(terms) if i != index and abs(correlations[i]) > _ALIKE and term.name
    ]
    names = {f"another line's {t.name}" if t.name == terms[index].name else t.name for t in alike}
    return " or ".join(sorted(names)) or otherwise


def _headline(term: Term, numbers: np.ndarray) -> float:
    return float(np.hypot(*numbers) if term.name == "jumps" else numbers[0])
