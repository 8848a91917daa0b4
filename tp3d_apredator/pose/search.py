"""The search for motions at one scale: describe, match, vote, refine and weigh, heading by heading."""

import numpy as np
import torch

from tp3d_apredator.geometry.pyramid import build_pyramid
from tp3d_apredator.geometry.surface import SLOPE_X, SLOPE_Y
from tp3d_apredator.geometry.transforms import rigid, yaw_of
from tp3d_apredator.models.apredator import APredator
from tp3d_apredator.pose.consensus import Consensus, Window, find_consensus
from tp3d_apredator.pose.evidence import weigh
from tp3d_apredator.pose.matching import match
from tp3d_apredator.pose.refine import refine
from tp3d_apredator.pose.seabed import VARIANCE, Seabed, model_seabed, with_smooth_slopes
from tp3d_apredator.pose.verify import Candidate, judge
from tp3d_apredator.pose.views import CELL

HEADING_STEP = np.radians(30)  # The network is trained to bear a little over half of this.
_HEADING_OVERLAP = np.radians(6)
_INLIER_CELLS = 1.5
_PROPOSALS = 6  # A heading.
_DECISIVE_SHARE = 0.2  # Of the matches. Disjoint training pairs gather up to 0.15 by chance.
_REFINED = 16  # In all.
_SLIP_CELLS = (4, 8, 13, 19)  # Spans the wavelengths that the grid can show and an overlap can repeat.


def search(model: APredator, clouds: list[np.ndarray], window: Window, dof: int) -> Candidate | str:
    """The motion to trust, or the reason why there is none."""
    source, target = seabeds = [model_seabed(cloud, CELL) for cloud in clouds]
    candidates = examine(propose(model, clouds, target, window, dof), seabeds, window, dof)
    verdict = judge(candidates, source, target)
    if isinstance(verdict, str) or verdict.agreement.within_noise:
        return verdict
    # A rough fit may be one dune away from the true one, so look around it before trusting it.
    slips = np.outer(_SLIP_CELLS, CELL * np.exp(2j * np.pi * np.arange(8) / 8)).ravel()
    motions = (rigid(shift=(slip.real, slip.imag, 0)) @ verdict.pose.target_from_source for slip in slips)
    candidates += examine([Consensus(motion, verdict.inliers) for motion in motions], seabeds, window, dof)
    return judge(candidates, source, target)


def propose(
    model: APredator, clouds: list[np.ndarray], target: Seabed, window: Window, dof: int
) -> list[Consensus]:
    """The network's own motions, best supported first."""
    rng = np.random.default_rng(0)
    pyramid = build_pyramid(clouds[0], clouds[1], model.config)
    radius = _INLIER_CELLS * target.surface.cell
    slope = np.sqrt(np.mean(target.planes[:, [SLOPE_X, SLOPE_Y]] ** 2))
    # An unknown tilt makes heights useless until it is solved for.
    height_tolerance = (
        slope * radius + 5 * np.sqrt(np.median(target.planes[:, VARIANCE])) if dof == 4 else np.inf
    )
    count = max(int(np.ceil(2 * window.yaw_reach / HEADING_STEP - 1e-9)), 1)
    reach = window.yaw_reach / count
    # A full circle has no ends, so one heading can be the given one, which is the likeliest.
    turns = reach * (2 * np.arange(count) + 1 - count + (window.yaw_reach == np.pi))
    untried = sorted(turns, key=abs)
    proposals = []
    while untried:
        turn = untried.pop(0)
        with torch.inference_mode():
            source_description, target_description = model.describe(pyramid.turned(window.yaw + turn))
            matches = match(source_description, target_description, rng)
        sector = Window(
            window.yaw + turn, reach + _HEADING_OVERLAP, window.shift, window.shift_reach + 3 * radius
        )
        found = find_consensus(matches, sector, radius, height_tolerance, rng, _PROPOSALS)
        proposals += found
        if found and len(found[0].inliers.source) > _DECISIVE_SHARE * len(matches.source):
            # Only a symmetric seabed could now hold a rival: a quarter or a half turn away.
            winner = yaw_of(found[0].target_from_source) - window.yaw
            untried = [t for t in untried if abs((t - winner + np.pi / 4) % (np.pi / 2) - np.pi / 4) <= reach]
    return sorted(proposals, key=lambda proposal: -len(proposal.inliers.source))[:_REFINED]


def examine(proposals: list[Consensus], seabeds: list[Seabed], window: Window, dof: int) -> list[Candidate]:
    """Refine each proposal by narrow and by wide slopes, and weigh those that stay in the window."""
    candidates = []
    for source, target in (seabeds, map(with_smooth_slopes, seabeds)):
        for proposal in proposals:
            pose = refine(source, target, proposal.target_from_source, dof)
            if window.holds(pose.target_from_source):
                candidates.append(
                    Candidate(pose, weigh(source, target, pose.target_from_source), proposal.inliers)
                )
    return candidates
