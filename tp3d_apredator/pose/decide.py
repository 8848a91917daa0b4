"""Whether to trust the likeliest hypothesis, by the calibration; and if not, words for why."""

from typing import NamedTuple

import numpy as np

from tp3d_apredator.calibration import Calibration, chance_of
from tp3d_apredator.geometry.surface import rises_above
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.pose.hypotheses import CLEAR_EVIDENCE, Hypothesis
from tp3d_apredator.pose.score import PLAIN_SLOPE, Score
from tp3d_apredator.pose.seabed import VARIANCE, SurfacePair

AMBIGUOUS = "the seabed repeats itself: another position fits almost as well"
_UNSHARED = "no relief is clearly shared: the clouds do not overlap, or the overlap is too flat"
_LOOSE = "the shared relief does not fix the position in every direction"
_ROUGH = "the depths differ by more than their noise, and the relief is too weak to bear that"
_ARTEFACTS = "the shared relief is too flat or too straight: a vessel's roll and heave could have drawn it"


class Verdict(NamedTuple):
    pair: SurfacePair
    places: list[Hypothesis]  # The likeliest first.
    measurements: dict[str, float]  # Of that one.
    chance: float
    reason: str = ""  # Empty if it is accepted.
    free_direction: np.ndarray | None = None  # An (x, y) along which the source can slide on the target.


def decide(
    places: list[Hypothesis], score: Score | None, pair: SurfacePair, calibration: Calibration
) -> Verdict:
    if score is None:
        return Verdict(pair, places, {}, 0.0, *_as_planes(pair) or (_UNSHARED, None))
    log_odds = calibration.log_odds(score.measurements)
    verdict = Verdict(pair, places, score.measurements, chance_of(*log_odds.values()))
    if verdict.chance >= calibration.least_chance:
        return verdict
    reason, free_direction = _as_planes(pair) or _explain(places[0], score, pair, log_odds)
    return verdict._replace(reason=reason, free_direction=free_direction)


def _explain(
    best: Hypothesis, score: Score, pair: SurfacePair, log_odds: dict[str, float]
) -> tuple[str, np.ndarray | None]:
    """One cause often fails several questions, so the plainest is named first. Nothing here decides."""
    measured = score.measurements
    if best.evidence < CLEAR_EVIDENCE / 4:
        return _UNSHARED, None
    if measured["hold"] < -0.5:
        return _name_freedom(pair, best.motion, score.slid)
    if measured["lead"] < -0.5 or measured["irregularity"] < -1.5 or measured["distinctness"] < 0.4:
        return AMBIGUOUS, None
    if min(log_odds, key=log_odds.__getitem__) == "natural":
        return _ARTEFACTS, None
    if not best.agreement.within_noise:
        return _ROUGH, None
    return _LOOSE if best.is_exact else _UNSHARED, None


def _name_freedom(pair: SurfacePair, motion: np.ndarray, slid: np.ndarray) -> tuple[str, np.ndarray | None]:
    source, target = pair.narrow
    shared = source.nodes[~np.isnan(rises_above(target.surface, move(source.nodes, motion)))]
    travels = move(shared, slid - motion)[:, :2]
    direction = travels.mean(axis=0)
    if direction @ direction < np.mean(travels**2):
        return "the shared relief does not fix the heading: the source can turn about the overlap", None
    return _LOOSE, direction


def _as_planes(pair: SurfacePair) -> tuple[str, np.ndarray | None] | None:
    """Name the seabed if both clouds are planes, but for their noise and a trace of their slope."""
    for _, nodes, planes in pair.narrow:
        design = np.column_stack([nodes[:, :2], np.ones(len(nodes))])
        (east, north, _), squares, *_ = np.linalg.lstsq(design, nodes[:, 2])
        if squares.sum() > 3 * planes[:, VARIANCE].sum() + 1e-4 * len(nodes) * nodes[:, 2].var():
            return None
    if np.hypot(east, north) < PLAIN_SLOPE:
        return "the seabed is flat", None
    return (
        "the seabed is a plain slope: a shift down it looks like a change of depth, and nothing fixes the "
        "position along its contours",
        np.array([-north, east]),
    )
