"""A few named measurements of the likeliest hypothesis. In each, more speaks for it, and none has a unit."""

from typing import NamedTuple

import numpy as np

from tp3d_apredator.geometry.surface import SLOPE_X, SLOPE_Y
from tp3d_apredator.geometry.transforms import rigid
from tp3d_apredator.pose.consensus import Window
from tp3d_apredator.pose.evidence import Agreement, shared_roughness, weigh
from tp3d_apredator.pose.hypotheses import FIRM, Hypothesis
from tp3d_apredator.pose.refine import refine, slide
from tp3d_apredator.pose.seabed import SurfacePair
from tp3d_apredator.pose.views import CELL

PLAIN_SLOPE = 0.02
_SLIDE = 5.0 * CELL
_REPEATS = 6  # Of the strongest. Each comes once each way.


class Score(NamedTuple):
    measurements: dict[str, float]
    slid: np.ndarray  # The motion that fits best once the source is pushed along a doubtful axis.


def score(places: list[Hypothesis], pair: SurfacePair, window: Window) -> Score:
    best, fit, rivals = places[0], places[0].agreement, [place.agreement for place in places[1:]]
    pushes = [(axis, way) for axis in np.flatnonzero(best.pose.doubts > FIRM)[::-1] for way in (-1, 1)]
    slid = [slide(*pair.wide, best.pose, axis, way * _SLIDE) for axis, way in pushes or [(-1, 1)]]
    slides = [weigh(*pair.wide, motion) for motion in slid]
    along, across = shared_roughness(*pair.narrow, best.motion) * CELL / (fit.misfit + 1e-12)
    smoothest, roughest = shared_roughness(*pair.wide, best.motion)
    slopes = pair.wide[0].planes[:, [SLOPE_X, SLOPE_Y]] / PLAIN_SLOPE
    nodes = [len(seabed.nodes) for seabed in pair.narrow]
    shifts = min((window.shift_reach / CELL) ** 2 / sum(nodes), 1)
    measurements = {
        "evidence": np.arcsinh(fit.evidence / 10),
        "broad shape": np.arcsinh(max(fit.broad_shape, -20) / 10),
        "fine fit": -_log(fit.fine_excess, 1.15, 3),
        "broad fit": -_log(fit.excess, 1.6, 4.5),
        "precision": -_log(best.pose.doubt / CELL, 0.05, 3),
        "area": _log(fit.overlap * nodes[0] / 300, 0.01, 10),
        # A wider search meets more chance likenesses.
        "bounds": -np.log((window.yaw_reach / np.pi + 0.02) * (shifts + 0.01)),
        "lead": -_share(rivals, fit, 0),
        "lead among equals": -_share(rivals, fit, 2),
        "hold": -_share(slides, fit, 2),
        "irregularity": np.log(1.03 - min(pair.repeats.regularity, 1)),
        # A place that is as like its own repeat as like the target could be any of its repeats.
        "distinctness": _log(_own_misfit(pair) / (fit.misfit + 1e-12), 0.7, 4),
        # Shared relief over the misfit, in its roughest and its smoothest direction.
        "contrast": _log(across, 0.1, 30),
        "least contrast": _log(along, 0.05, 10),
        # Uncorrected roll draws straight ripples across every swath, and on a plain those of two match.
        "roughness": _log(smoothest / (PLAIN_SLOPE / 2), 0.1, 10),
        "isotropy": np.log((smoothest + 0.001) / (roughest + 0.001)),
        "steepness": _log(np.median(np.hypot(*slopes.T)), 0.15, 5),
        "variety": _log(np.median(np.hypot(*(slopes - slopes.mean(axis=0)).T)), 0.15, 5),
    }
    return Score(measurements, slid[np.argmax([agreement.evidence for agreement in slides])])


def _own_misfit(pair: SurfacePair) -> float:
    """The least misfit of the source with itself, a repeat away."""
    source = pair.narrow[0]
    poses = (refine(source, source, rigid(shift=(x, y, 0)), 4) for x, y in pair.repeats.shifts[:_REPEATS:2])
    motions = [pose.target_from_source for pose in poses if pose]
    moved = [motion for motion in motions if np.hypot(*motion[:2, 3]) > CELL]
    return min((weigh(source, source, motion).misfit for motion in moved), default=np.inf)


def _log(value: float, least: float, most: float) -> float:
    """Limited, so that no measurement counts far beyond the range that calibration meets."""
    return float(np.log(max(min(most, value), least)))


def _share(others: list[Agreement], fit: Agreement, power: int) -> float:
    """The most evidence that another fit has, as a share of this one's; less by a power of its misfit."""
    others = [other for other in others if other.evidence > 0]
    weights = (other.evidence * min(1, fit.misfit / (other.misfit + 1e-12)) ** power for other in others)
    return min(max(weights, default=0) / (max(fit.evidence, 0) + 10), 1.5)
