"""Choosing among refined motions, or saying why none can be trusted.

The thresholds were set on pairs from the training terrain.
"""

from typing import NamedTuple

import numpy as np

from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.pose.evidence import Agreement, shared_roughness
from tp3d_apredator.pose.matching import Matches
from tp3d_apredator.pose.refine import Refined
from tp3d_apredator.pose.seabed import Seabed

MIN_EVIDENCE = 3.0
EQUAL_EVIDENCE = 3.0  # Among fits of one position that are this close, the most precise is taken.
RIVAL_SHARE = 0.6  # A different motion with this share of the best one's evidence makes the pair ambiguous.
RIVAL_CELLS = 3.0  # Motions are different when they put the source this far apart.
MAX_DOUBT_CELLS = 1.2  # Of the standard deviation of the source's position.
# Uncorrected roll draws straight ripples across every swath, and on a plain those of two swaths match.
# So slopes must also vary along the ripples, by more than 0.3 degrees of roll would explain, and by more
# still where the depths disagree.
MIN_ROUGHNESS, RIPPLE_LEAK, SURE_ROUGHNESS = 0.007, 0.06, 0.03


class Candidate(NamedTuple):
    pose: Refined
    agreement: Agreement
    inliers: Matches


def judge(candidates: list[Candidate], source: Seabed, target: Seabed) -> Candidate | str:
    """The candidate to trust, or the reason why there is none."""
    if not candidates:
        return "no motion fits the matches: the clouds do not overlap, or the seabed is featureless"
    best = max(candidates, key=lambda candidate: candidate.agreement.evidence)
    if best.agreement.evidence < MIN_EVIDENCE:
        return "no relief is clearly shared: the clouds do not overlap, or the overlap is too flat"
    cell = source.surface.cell
    contenders = [c for c in candidates if c.agreement.evidence > RIVAL_SHARE * best.agreement.evidence]
    for rival in contenders:
        apart = separation(source.nodes, rival.pose.target_from_source, best.pose.target_from_source)
        if apart > RIVAL_CELLS * cell:
            return "the seabed repeats itself: another position fits almost as well"
    equals = [c for c in contenders if c.agreement.evidence > best.agreement.evidence - EQUAL_EVIDENCE]
    surest = min(equals, key=lambda candidate: candidate.pose.doubt)
    if surest.pose.doubt > MAX_DOUBT_CELLS * cell:
        return "the shared relief does not fix the position in every direction"
    along, across = shared_roughness(source, target, surest.pose.target_from_source)
    if along < min(
        MIN_ROUGHNESS + RIPPLE_LEAK * across + surest.agreement.unexplained / (2 * cell), SURE_ROUGHNESS
    ):
        return "the seabed is too flat: the shared relief is no more than a vessel's roll and heave leave"
    return surest


def separation(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The root mean square distance between where two motions put the points."""
    return float(np.sqrt(3 * np.mean(move(points, first - second) ** 2)))
