"""The motions worth refining: the network's, by describing, matching and voting; failing those, a grid's."""

from collections.abc import Iterator

import numpy as np
import torch

from tp3d_apredator.geometry.correlation import correlate, peaks
from tp3d_apredator.geometry.pyramid import build_pyramid
from tp3d_apredator.geometry.surface import HEIGHT, SLOPE_X, SLOPE_Y, fit_surface, planes_at
from tp3d_apredator.geometry.transforms import move, rigid
from tp3d_apredator.models.apredator import APredator, Description
from tp3d_apredator.pose.consensus import Consensus, Window, find_consensus
from tp3d_apredator.pose.matching import Matches, match, match_turned
from tp3d_apredator.pose.refine import MIN_SHARED_NODES
from tp3d_apredator.pose.seabed import VARIANCE, Overlay
from tp3d_apredator.pose.views import CELL

HEADING_STEP = np.radians(30)  # The network is trained to bear a little over half of this.
_HEADING_OVERLAP = np.radians(6)
_CORRELATED_STEP = np.radians(4)
_INLIER_CELLS = 1.5
_PROPOSALS = 6  # For one set of matches.
_REFINED = 16  # For all the headings together.


def propose(model: APredator, overlay: Overlay, window: Window, dof: int) -> Iterator[list[Consensus]]:
    """Rounds of motions, best supported first. Each round costs more than the last."""
    rng = np.random.default_rng(0)
    target, radius = overlay.narrow[1], _INLIER_CELLS * CELL
    slope = np.sqrt(np.mean(target.planes[:, [SLOPE_X, SLOPE_Y]] ** 2))
    # An unknown tilt makes heights useless until it is solved for.
    height_tolerance = (
        slope * radius + 5 * np.sqrt(np.median(target.planes[:, VARIANCE])) if dof == 4 else np.inf
    )

    def vote(matches: Matches, turn: float, reach: float) -> list[Consensus]:
        sector = Window(
            window.yaw + turn, reach + _HEADING_OVERLAP, window.shift, window.shift_reach + 3 * radius
        )
        return find_consensus(matches, sector, radius, height_tolerance, rng, _PROPOSALS)

    count = max(int(np.ceil(2 * window.yaw_reach / HEADING_STEP - 1e-9)), 1)
    reach = window.yaw_reach / count
    # A full circle has no ends, so one heading can be the given one, which is the likeliest.
    turns = reach * (2 * np.arange(count) + 1 - count + (window.yaw_reach == np.pi))
    pyramid = build_pyramid(*overlay.clouds, model.config)

    @torch.inference_mode()
    def describe(turn: float) -> tuple[Description, Description]:
        return model.describe(pyramid.turned(window.yaw + turn))

    described = map(describe, turns)
    if count > 1 and model.config.harmonics:  # One pass then serves every heading.
        own, other = describe(0.0)
        yield vote(match_turned(model, own, other, turns, rng), 0.0, window.yaw_reach)
        described = map(lambda turn: (model.steer(own, turn), other), turns)
    proposals = []
    for turn, descriptions in zip(turns, described, strict=True):
        matches = match(*descriptions, rng)
        proposals += vote(matches, turn, reach)
    yield sorted(proposals, key=lambda proposal: -len(proposal.inliers.source))[:_REFINED]
    if window.yaw_reach <= HEADING_STEP:
        yield [Consensus(motion, matches) for motion in _correlated(overlay, window)]


def _correlated(overlay: Overlay, window: Window) -> list[np.ndarray]:
    """The motions at which the gridded slopes agree best. They find a sliver of overlap among like dunes."""
    found = []
    count = int(np.ceil(2 * window.yaw_reach / _CORRELATED_STEP))
    for yaw in window.yaw + window.yaw_reach * ((2 * np.arange(count) + 1) / count - 1):
        turned = fit_surface(move(overlay.clouds[0], rigid(yaw)), CELL)
        correlation = correlate(turned, overlay.narrow[1].surface)
        shifts = correlation.shifts(np.indices(correlation.counts.shape).transpose(1, 2, 0))
        allowed = np.hypot(*(shifts - window.shift).transpose(2, 0, 1)) <= window.shift_reach
        allowed &= correlation.counts > 2 * MIN_SHARED_NODES
        scores = (
            allowed * -np.log(1.01 - correlation.likeness.clip(0, 1)) * np.abs(correlation.counts) ** 0.25
        )
        found += [(scores[i, j], rigid(yaw, (*shifts[i, j], 0))) for i, j in peaks(scores, 0)[:_PROPOSALS]]
    found.sort(key=lambda entry: -entry[0])
    return [_levelled(motion, overlay) for _, motion in found[:_PROPOSALS]]


def _levelled(motion: np.ndarray, overlay: Overlay) -> np.ndarray:
    moved = move(overlay.narrow[0].nodes, motion)
    rises = planes_at(overlay.narrow[1].surface, moved)[:, HEIGHT] - moved[:, 2]
    return rigid(shift=(0, 0, np.nanmedian(rises))) @ motion
