"""The search for a motion at one scale: propose, refine, weigh, and stop once the answer is beyond doubt."""

from collections.abc import Iterable
from itertools import product

import numpy as np

from tp3d_apredator.geometry.transforms import rigid
from tp3d_apredator.models.apredator import APredator
from tp3d_apredator.pose.consensus import Consensus, Window
from tp3d_apredator.pose.evidence import weigh
from tp3d_apredator.pose.proposals import propose
from tp3d_apredator.pose.refine import refine
from tp3d_apredator.pose.seabed import Overlay
from tp3d_apredator.pose.verify import AMPLE_EVIDENCE, MIN_EVIDENCE, Candidate, Refusal, is_elsewhere, judge

_RIVAL_SUPPORT = 0.15
_REJECTED = 4  # Motions that a refusal passes on.


def search(model: APredator, clouds: list[np.ndarray], window: Window, dof: int) -> Candidate | Refusal:
    """The motion to trust, or the reason why there is none."""
    overlay = Overlay(clouds)
    return decide(propose(model, overlay, window, dof), overlay, window, dof)


def decide(
    rounds: Iterable[list[Consensus]], overlay: Overlay, window: Window, dof: int
) -> Candidate | Refusal:
    """Examine proposals round by round, until one fits exactly."""
    candidates: list[Candidate] = []
    for proposals in rounds:
        candidates = examine(proposals, candidates, overlay, window, dof)
        if any(candidate.is_exact for candidate in candidates):
            break
    best = max(candidates, key=lambda candidate: candidate.evidence, default=None)
    if best and best.evidence > MIN_EVIDENCE:
        # The best may be one dune away from the true position, or from a rival.
        # A large, firm fit could only be rivalled at the strongest repeat, which comes once each way.
        shifts = overlay.repeats.shifts[: 2 if best.is_firm and best.evidence > 2 * AMPLE_EVIDENCE else None]
        motions = [best.pose.target_from_source @ rigid(shift=(x, y, 0)) for x, y in shifts]
        candidates = examine([Consensus(m, best.inliers) for m in motions], candidates, overlay, window, dof)
    verdict = judge(candidates, overlay)
    return (
        verdict._replace(rejected=_likeliest(candidates, overlay))
        if isinstance(verdict, Refusal)
        else verdict
    )


def _likeliest(candidates: list[Candidate], overlay: Overlay) -> tuple[np.ndarray, ...]:
    """The few best motions that differ, and that have some evidence."""
    chosen: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.evidence):
        is_new = (is_elsewhere(candidate.pose.target_from_source, other, overlay) for other in chosen)
        if len(chosen) < _REJECTED and candidate.evidence > 0 and all(is_new):
            chosen.append(candidate)
    return tuple(candidate.pose.target_from_source for candidate in chosen)


def examine(
    proposals: list[Consensus], known: list[Candidate], overlay: Overlay, window: Window, dof: int
) -> list[Candidate]:
    """Add each proposal, refined by narrow slopes; and by wide ones too, unless those gave a firm fit."""
    candidates = list(known)
    for wide, proposal in product((False, True), proposals):
        if any(wide or _outdoes(firm, proposal, overlay) for firm in candidates if firm.is_firm):
            continue
        seabeds = overlay.wide if wide else overlay.narrow
        pose = refine(*seabeds, proposal.target_from_source, dof)
        if pose and window.holds(pose.target_from_source):
            candidates.append(Candidate(pose, weigh(*seabeds, pose.target_from_source), proposal.inliers))
    return candidates


def _outdoes(firm: Candidate, proposal: Consensus, overlay: Overlay) -> bool:
    """Whether the proposal could only find the firm fit again, or has too few matches to rival it."""
    is_weak = len(proposal.inliers.source) < _RIVAL_SUPPORT * len(firm.inliers.source)
    return is_weak or not is_elsewhere(proposal.target_from_source, firm, overlay)
