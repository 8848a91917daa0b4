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
CLEAR_EVIDENCE = 30.0  # More than chance gives, unless the seabed repeats itself.
EQUAL_EVIDENCE = 3.0  # Among fits of one position that are this close, the most precise is taken.
RIVAL_SHARE = 0.6  # A different motion with this share of the best one's evidence makes the pair ambiguous.
RIVAL_CELLS = 3.0  # Motions are different when they put the source this far apart.
MAX_DOUBT_CELLS = 1.2  # Of the standard deviation of the source's position.
# Uncorrected roll draws straight ripples across every swath, and on a plain those of two swaths match.
# So slopes must also vary along the ripples, by more than 0.3 degrees of roll would explain, and by more
# still where the depths disagree.
MIN_ROUGHNESS, RIPPLE_LEAK, SURE_ROUGHNESS = 0.007, 0.06, 0.03
AMBIGUOUS = "the seabed repeats itself: another position fits almost as well"


class Candidate(NamedTuple):
    pose: Refined
    agreement: Agreement
    inliers: Matches


def judge(candidates: list[Candidate], source: Seabed, target: Seabed) -> Candidate | str:
    """The candidate to trust, or the reason why there is none."""
    if not candidates:
        return "no motion fits the matches: the clouds do not overlap, or the seabed is featureless"
    # Among dunes a long, rough fit can outweigh a short, exact one. Only the exact one can be true.
    if any(c.agreement.within_noise and c.agreement.evidence > CLEAR_EVIDENCE for c in candidates):
        candidates = [c for c in candidates if c.agreement.within_noise]
    best = max(candidates, key=lambda candidate: candidate.agreement.evidence)
    if best.agreement.evidence < MIN_EVIDENCE:
        return "no relief is clearly shared: the clouds do not overlap, or the overlap is too flat"
    cell = source.surface.cell
    bar = RIVAL_SHARE * best.agreement.evidence
    if not best.agreement.within_noise:  # It may be a mere likeness, on a seabed that has others.
        bar = min(bar, CLEAR_EVIDENCE)
    contenders = [c for c in candidates if c.agreement.evidence > bar]
    for rival in contenders:
        apart = separation(source.nodes, rival.pose.target_from_source, best.pose.target_from_source)
        if apart > RIVAL_CELLS * cell:
            return AMBIGUOUS
    equals = [c for c in contenders if c.agreement.evidence > best.agreement.evidence - EQUAL_EVIDENCE]
    surest = min(equals, key=lambda candidate: candidate.pose.doubt)
    if surest.pose.doubt > MAX_DOUBT_CELLS * cell:
        return "the shared relief does not fix the position in every direction"
    along, across = shared_roughness(source, target, surest.pose.target_from_source)
    artefacts = MIN_ROUGHNESS + RIPPLE_LEAK * across + surest.agreement.unexplained / (2 * cell)
    if along < min(artefacts, SURE_ROUGHNESS):
        return "the shared relief is too flat or too straight: a vessel's roll and heave could have drawn it"
    return surest


def separation(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The root mean square distance between where two motions put the points."""
    return float(np.sqrt(3 * np.mean(move(points, first - second) ** 2)))
