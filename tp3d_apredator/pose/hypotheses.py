"""Proposals refined and weighed, with no work spent on those that could change nothing."""

from itertools import product
from typing import NamedTuple

import numpy as np

from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.pose.consensus import Consensus, Window
from tp3d_apredator.pose.evidence import Agreement, weigh
from tp3d_apredator.pose.matching import Matches
from tp3d_apredator.pose.refine import Refined, refine
from tp3d_apredator.pose.seabed import SurfacePair
from tp3d_apredator.pose.views import CELL

# These only say when the search may stop. What is accepted is the calibration's to say.
CLEAR_EVIDENCE = 40.0  # More than chance gives, unless the seabed repeats itself.
FIRM = 0.23 * CELL  # A deviation that no other refinement nearby could improve on.
_RIVAL_SUPPORT = 0.15  # Of a firm fit's matches. A proposal with fewer is not refined.
_EQUAL_EVIDENCE = 3.0  # Among fits of one position that are this close, the most precise is taken.
_ELSEWHERE = 3.0 * CELL


class Hypothesis(NamedTuple):
    pose: Refined
    agreement: Agreement
    inliers: Matches

    @property
    def motion(self) -> np.ndarray:
        return self.pose.target_from_source

    @property
    def evidence(self) -> float:
        return self.agreement.evidence

    @property
    def is_exact(self) -> bool:
        return self.agreement.within_noise and self.evidence > CLEAR_EVIDENCE

    @property
    def is_firm(self) -> bool:
        return self.is_exact and self.pose.doubt < FIRM


def refine_all(
    proposals: list[Consensus], known: list[Hypothesis], pair: SurfacePair, window: Window, dof: int
) -> list[Hypothesis]:
    """Add each proposal, refined by narrow slopes; and by wide ones too, unless those gave a firm fit."""
    hypotheses = list(known)
    for wide, proposal in product((False, True), proposals):
        if any(wide or _outdoes(firm, proposal, pair) for firm in hypotheses if firm.is_firm):
            continue
        seabeds = pair.wide if wide else pair.narrow
        pose = refine(*seabeds, proposal.target_from_source, dof)
        if pose and window.holds(pose.target_from_source):
            agreement = weigh(*seabeds, pose.target_from_source)
            hypotheses += [Hypothesis(pose, agreement, proposal.inliers)] * (agreement.overlap > 0)
    return hypotheses


def ranked(hypotheses: list[Hypothesis], pair: SurfacePair) -> list[Hypothesis]:
    """The likeliest, then the best at each other position that has some evidence."""
    # Among dunes a long, rough fit can outweigh a short, exact one. Only the exact one can be true.
    left, places = sorted(hypotheses, key=lambda h: (not h.is_exact, -h.evidence)), list[Hypothesis]()
    while left and (not places or left[0].evidence > 0):
        apart = [is_elsewhere(other.motion, left[0], pair) for other in left]
        equals = (
            other
            for other, elsewhere in zip(left, apart, strict=True)
            if not elsewhere and abs(other.evidence - left[0].evidence) < _EQUAL_EVIDENCE
        )
        places.append(min(equals, key=lambda other: other.pose.doubt))
        left = [other for other, elsewhere in zip(left, apart, strict=True) if elsewhere]
    return places


def is_elsewhere(motion: np.ndarray, hypothesis: Hypothesis, pair: SurfacePair) -> bool:
    """Whether the motion puts the source, in the root mean square, far from where the hypothesis does."""
    apart = move(pair.narrow[0].nodes[::7], motion - hypothesis.motion)
    return bool(np.sqrt(3 * np.mean(apart**2)) > _ELSEWHERE)


def _outdoes(firm: Hypothesis, proposal: Consensus, pair: SurfacePair) -> bool:
    """Whether the proposal could only find the firm fit again, or has too few matches to rival it."""
    is_weak = len(proposal.inliers.source) < _RIVAL_SUPPORT * len(firm.inliers.source)
    return is_weak or not is_elsewhere(proposal.target_from_source, firm, pair)
