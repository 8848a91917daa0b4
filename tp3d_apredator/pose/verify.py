"""Choosing among refined motions, or saying why none can be trusted.

The thresholds were set on pairs from the training terrain and from generated seabeds.
"""

from typing import NamedTuple

import numpy as np

from tp3d_apredator.geometry.surface import HEIGHT, SLOPE_X, SLOPE_Y, planes_at
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.pose.evidence import Agreement, shared_roughness, weigh
from tp3d_apredator.pose.matching import Matches
from tp3d_apredator.pose.refine import Refined, slide
from tp3d_apredator.pose.seabed import VARIANCE, Overlay, Seabed
from tp3d_apredator.pose.views import CELL

MIN_EVIDENCE = 11.0
CLEAR_EVIDENCE = 40.0  # More than chance gives, unless the seabed repeats itself.
EQUAL_EVIDENCE = 3.0  # Among fits of one position that are this close, the most precise is taken.
RIVAL_SHARE = 0.6  # A different motion with this share of the best one's evidence makes the pair ambiguous.
# So does one with this lesser share, if the best fit is exact and the other is at most this many times worse.
LIKENESS_SHARE, LIKENESS_MISFIT = 0.25, 2.0
# Among dunes more regular than this a sliver can fit exactly by chance. There a fit must be exact and
# precise, and have this much evidence; or twice as much, if a rough fit outweighs it.
REGULARITY, AMPLE_EVIDENCE = 0.82, 200.0
RIVAL_CELLS = 3.0  # Motions are different when they put the source this far apart.
FIRM_CELLS, SLIDE_CELLS = 0.23, 5.0  # An axis with a larger deviation is tested by sliding this far along it.
MAX_DOUBT_CELLS = 2.0  # Reached when the slopes say nothing of two axes.
ROUGH_DOUBT_CELLS = 0.7  # The most for a fit that is worse than the noise, or among regular dunes.
# Uncorrected roll draws straight ripples across every swath, and on a plain those of two swaths match.
# So slopes must also vary along the ripples, by more than 0.3 degrees of roll would explain, and by more
# still where the depths disagree.
MIN_ROUGHNESS, RIPPLE_LEAK, SURE_ROUGHNESS = 0.008, 0.06, 0.03
PLAIN_SLOPE = 0.02  # A flat is no steeper than this, and a plain's slopes vary by no more.
# Less will do if the depths agree, since the broad shape vouches too: but never on a flat, and on a plain
# only with this much evidence.
CURVED_ROUGHNESS, CURVED_LEAK, PLAIN_EVIDENCE = 0.003, 0.1, 18.0
RIPPLED_PLAIN_SLOPE = 0.03  # How much roll and refraction can make a plain's slopes vary.


class Candidate(NamedTuple):
    pose: Refined
    agreement: Agreement
    inliers: Matches

    @property
    def evidence(self) -> float:
        return self.agreement.evidence

    @property
    def is_exact(self) -> bool:
        return self.agreement.within_noise and self.evidence > CLEAR_EVIDENCE

    @property
    def is_firm(self) -> bool:
        """Whether no other refinement nearby could improve on it."""
        return self.is_exact and self.pose.doubt < FIRM_CELLS * CELL


class Refusal(NamedTuple):
    reason: str
    free_direction: np.ndarray | None = None  # An (x, y) along which the source can slide on the target.
    rejected: tuple[np.ndarray, ...] = ()  # The likeliest motions, best first.


LOOSE = Refusal("the shared relief does not fix the position in every direction")
AMBIGUOUS = Refusal("the seabed repeats itself: another position fits almost as well")


def judge(candidates: list[Candidate], overlay: Overlay) -> Candidate | Refusal:
    """The candidate to trust, or the reason why there is none."""
    verdict = _choose(candidates, overlay)
    return verdict if isinstance(verdict, Candidate) else _as_planes(overlay) or verdict


def _choose(candidates: list[Candidate], overlay: Overlay) -> Candidate | Refusal:
    # Among dunes a long, rough fit can outweigh a short, exact one. Only the exact one can be true.
    contenders = [c for c in candidates if c.is_exact] or candidates
    best = max(contenders, key=lambda candidate: candidate.evidence, default=None)
    if best is None or best.evidence < MIN_EVIDENCE:
        return Refusal("no relief is clearly shared: the clouds do not overlap, or the overlap is too flat")
    equals = [c for c in contenders if c.evidence > best.evidence - EQUAL_EVIDENCE]
    equals = [c for c in equals if not is_elsewhere(c.pose.target_from_source, best, overlay)]
    chosen = min(equals, key=lambda candidate: candidate.pose.doubt)
    if refusal := _as_loose(chosen, overlay):
        return refusal
    for other in candidates:
        if _is_a_rival(other.agreement, best.agreement, overlay) and is_elsewhere(
            other.pose.target_from_source, best, overlay
        ):
            return AMBIGUOUS
    if chosen.pose.doubt > MAX_DOUBT_CELLS * CELL:
        return LOOSE
    rough, doubtful = not chosen.agreement.within_noise, chosen.pose.doubt > ROUGH_DOUBT_CELLS * CELL
    if (rough or doubtful or best.evidence < AMPLE_EVIDENCE) and overlay.repeats.regularity > REGULARITY:
        return AMBIGUOUS
    if rough and doubtful:
        return Refusal("the depths differ by more than their noise, and the relief is too weak to bear that")
    if _could_be_artefacts(chosen, overlay):
        return Refusal(
            "the shared relief is too flat or too straight: a vessel's roll and heave could have drawn it"
        )
    return chosen


def _is_a_rival(other: Agreement, best: Agreement, overlay: Overlay) -> bool:
    """Whether a fit at another position is too good for the best one to be trusted."""
    if not best.within_noise:  # It may be a mere likeness, on a seabed that has others.
        return other.evidence > RIVAL_SHARE * min(best.evidence, CLEAR_EVIDENCE)
    if best.evidence < min(other.evidence, 2 * AMPLE_EVIDENCE) and overlay.repeats.regularity > REGULARITY:
        return True
    bar = min(RIVAL_SHARE * best.evidence, max(CLEAR_EVIDENCE, LIKENESS_SHARE * best.evidence))
    return other.misfit < LIKENESS_MISFIT * best.misfit and other.evidence > bar


def is_elsewhere(motion: np.ndarray, candidate: Candidate, overlay: Overlay) -> bool:
    """Whether the motion puts the source, in the root mean square, far from where the candidate does."""
    apart = move(overlay.narrow[0].nodes, motion - candidate.pose.target_from_source)
    return bool(np.sqrt(3 * np.mean(apart**2)) > RIVAL_CELLS * CELL)


def _as_loose(chosen: Candidate, overlay: Overlay) -> Refusal | None:
    """Slide along each doubtful axis, and name the first on which the fit stays good."""
    pose = chosen.pose
    for axis in np.flatnonzero(pose.doubts > FIRM_CELLS * CELL)[::-1]:
        for distance in np.array([-1, 1]) * SLIDE_CELLS * CELL:
            slid = slide(*overlay.wide, pose, axis, distance)
            if _is_a_rival(weigh(*overlay.wide, slid), chosen.agreement, overlay):
                return _name_freedom(*overlay.wide, pose.target_from_source, slid)
    return None


def _name_freedom(source: Seabed, target: Seabed, motion: np.ndarray, slid: np.ndarray) -> Refusal:
    shared = source.nodes[~np.isnan(planes_at(target.surface, move(source.nodes, motion))[:, HEIGHT])]
    travels = move(shared, slid - motion)[:, :2]
    direction = travels.mean(axis=0)
    if direction @ direction < np.mean(travels**2):
        return Refusal("the shared relief does not fix the heading: the source can turn about the overlap")
    return LOOSE._replace(free_direction=direction)


def _as_planes(overlay: Overlay) -> Refusal | None:
    """Name the seabed if both clouds are planes, but for their noise and a trace of their slope."""
    for seabed in overlay.narrow:
        design = np.column_stack([seabed.nodes[:, :2], np.ones(len(seabed.nodes))])
        (east, north, _), squares, *_ = np.linalg.lstsq(design, seabed.nodes[:, 2])
        if (
            squares.sum()
            > 3 * seabed.planes[:, VARIANCE].sum() + 1e-4 * len(design) * seabed.nodes[:, 2].var()
        ):
            return None
    if np.hypot(east, north) < PLAIN_SLOPE:
        return Refusal("the seabed is flat")
    return Refusal(
        "the seabed is a plain slope: a shift down it looks like a change of depth, and nothing fixes the "
        "position along its contours",
        np.array([-north, east]),
    )


def _could_be_artefacts(chosen: Candidate, overlay: Overlay) -> bool:
    motion, agreement = chosen.pose.target_from_source, chosen.agreement
    along, across = shared_roughness(*overlay.narrow, motion)
    if along > SURE_ROUGHNESS:
        return False
    if not agreement.within_noise:
        return along < MIN_ROUGHNESS + RIPPLE_LEAK * across + agreement.unexplained / (2 * CELL)
    slopes = overlay.wide[0].planes[:, [SLOPE_X, SLOPE_Y]]
    steepness, variation = (np.median(np.hypot(*part.T)) for part in (slopes, slopes - slopes.mean(axis=0)))
    along, across = shared_roughness(*overlay.wide, motion)
    if variation < PLAIN_SLOPE and (steepness < PLAIN_SLOPE or chosen.evidence < PLAIN_EVIDENCE):
        return along < MIN_ROUGHNESS
    leak = CURVED_LEAK * across if variation < RIPPLED_PLAIN_SLOPE else 0.0
    return along < min(CURVED_ROUGHNESS + leak, MIN_ROUGHNESS)
