"""Choosing among refined motions, or saying why none can be trusted.

The thresholds were set on pairs from the training terrain.
"""

from typing import NamedTuple

import numpy as np

from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.pose.evidence import Agreement
from tp3d_apredator.pose.matching import Matches
from tp3d_apredator.pose.refine import pose_covariance
from tp3d_apredator.pose.seabed import Seabed

MIN_EVIDENCE = 20.0
MAX_MISMATCH = 1.6
RIVAL_SHARE = 0.6  # A different motion with this share of the best one's evidence makes the pair ambiguous.
RIVAL_CELLS = 3.0  # Motions are different when they put the source this far apart.
MAX_DOUBT_CELLS = 1.0  # Of the standard deviation of the source's position.


class Candidate(NamedTuple):
    target_from_source: np.ndarray
    agreement: Agreement
    inliers: Matches


class Verdict(NamedTuple):
    """``reason`` is empty when ``best`` can be trusted."""

    reason: str
    best: Candidate | None = None
    covariance: np.ndarray | None = None


def judge(candidates: list[Candidate], source: Seabed, target: Seabed, dof: int) -> Verdict:
    if not candidates:
        return Verdict("no motion fits the matches: the clouds do not overlap, or the seabed is featureless")
    best = max(candidates, key=lambda candidate: candidate.agreement.evidence)
    if best.agreement.evidence < MIN_EVIDENCE or best.agreement.mismatch > MAX_MISMATCH:
        return Verdict(
            "no relief is clearly shared: the clouds do not overlap, or the overlap is too flat", best
        )
    cell = source.surface.cell
    for rival in candidates:
        if (
            rival.agreement.evidence > RIVAL_SHARE * best.agreement.evidence
            and separation(source.nodes, rival.target_from_source, best.target_from_source)
            > RIVAL_CELLS * cell
        ):
            return Verdict("the seabed repeats itself: another position fits almost as well", best)
    covariance = pose_covariance(source, target, best.target_from_source, dof)
    if covariance is None or position_doubt(source.nodes, covariance) > MAX_DOUBT_CELLS * cell:
        return Verdict("the shared relief does not fix the position in every direction", best)
    return Verdict("", best, covariance)


def separation(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The root mean square distance between where two motions put the points."""
    return float(np.sqrt(3 * np.mean(move(points, first - second) ** 2)))


def position_doubt(points: np.ndarray, covariance: np.ndarray) -> float:
    """The horizontal standard deviation of a typical point, from the shift's and the yaw's."""
    return float(
        np.sqrt(covariance[0, 0] + covariance[1, 1] + covariance[-1, -1] * 2 * np.mean(points[:, :2] ** 2))
    )
