"""The motions worth refining: the network's, by describing, matching and voting; failing those, a grid's."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch

from tp3d_apredator.errors import TooSparse
from tp3d_apredator.geometry.correlation import correlate, peaks
from tp3d_apredator.geometry.pyramid import Pyramid, build_pyramid
from tp3d_apredator.geometry.surface import SLOPE_X, SLOPE_Y, fit_surface, rises_above
from tp3d_apredator.geometry.transforms import move, rigid
from tp3d_apredator.models.apredator import APredator, Description
from tp3d_apredator.pose.consensus import Consensus, Window, find_consensus
from tp3d_apredator.pose.hypotheses import CLEAR_EVIDENCE, Hypothesis
from tp3d_apredator.pose.matching import Matches, match, match_turned
from tp3d_apredator.pose.refine import MIN_SHARED_NODES
from tp3d_apredator.pose.seabed import VARIANCE, SurfacePair
from tp3d_apredator.pose.views import CELL

HEADING_STEP = np.radians(30)  # The network is trained to bear a little over half of this.
_HEADING_OVERLAP = np.radians(6)
_CORRELATED_STEP = np.radians(4)
_INLIER_CELLS = 1.5
_PROPOSALS = 6  # For one set of matches.
_GLANCE, _GLANCED = 1.8, 150  # The first look is at a grid this much coarser, and matches so many nodes.
_REFINED = 16  # For all the headings together.


def propose(
    model: APredator, pair: SurfacePair, window: Window, dof: int
) -> Iterator[tuple[bool, list[Consensus]]]:
    """Rounds of motions, best supported first, and whether each is a mere glance. Each costs more."""
    rng = np.random.default_rng(0)
    target, radius = pair.narrow[1], _INLIER_CELLS * CELL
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
    steers = count > 1 and bool(model.config.harmonics)  # One pass then serves every heading.

    def describe(pyramid: Pyramid, turn: float, zoom: float = 1.0) -> list[Description]:
        with torch.inference_mode():
            described = model.describe(pyramid.turned(window.yaw + turn))
        return [description._replace(points=description.points * zoom) for description in described]

    if steers or count == 1:
        with suppress(TooSparse):  # A narrow strip vanishes on the coarser grid.
            coarse = build_pyramid(pair.narrow[0].nodes / _GLANCE, target.nodes / _GLANCE, model.config)
            own, other = describe(coarse, 0.0, _GLANCE)
            found = (
                match_turned(model, own, other, turns, rng) if steers else match(own, other, rng, _GLANCED)
            )
            yield True, vote(found, 0.0, window.yaw_reach)
    pyramid = build_pyramid(*pair.clouds, model.config)
    described = (describe(pyramid, turn) for turn in turns)
    if steers:
        own, other = describe(pyramid, 0.0)
        yield False, vote(match_turned(model, own, other, turns, rng), 0.0, window.yaw_reach)
        described = ([model.steer(own, turn), other] for turn in turns)
    proposals = []
    for turn, (turned, still) in zip(turns, described, strict=True):
        matches = match(turned, still, rng)
        proposals += vote(matches, turn, reach)
    yield False, sorted(proposals, key=lambda proposal: -len(proposal.inliers.source))[:_REFINED]
    if window.yaw_reach <= HEADING_STEP:
        yield False, [Consensus(motion, matches) for motion in _correlated(pair, window)]


def repeats_of(best: Hypothesis, pair: SurfacePair) -> list[Consensus]:
    """The best fit may be one dune away from the true position, or from a rival."""
    # A large, firm fit could only be rivalled at the strongest repeat, which comes once each way.
    shifts = pair.repeats.shifts[: 2 if best.is_firm and best.evidence > 10 * CLEAR_EVIDENCE else None]
    return [Consensus(best.motion @ rigid(shift=(x, y, 0)), best.inliers) for x, y in shifts]


def _correlated(pair: SurfacePair, window: Window) -> list[np.ndarray]:
    """The motions at which the gridded slopes agree best. They find a sliver of overlap among like dunes."""
    found = []
    count = int(np.ceil(2 * window.yaw_reach / _CORRELATED_STEP))
    for yaw in window.yaw + window.yaw_reach * ((2 * np.arange(count) + 1) / count - 1):
        turned = fit_surface(move(pair.clouds[0], rigid(yaw)), CELL)
        correlation = correlate(turned, pair.narrow[1].surface)
        shifts = correlation.shifts(np.indices(correlation.counts.shape).transpose(1, 2, 0))
        allowed = np.hypot(*(shifts - window.shift).transpose(2, 0, 1)) <= window.shift_reach
        allowed &= correlation.counts > 2 * MIN_SHARED_NODES
        scores = (
            allowed * -np.log(1.01 - correlation.likeness.clip(0, 1)) * np.abs(correlation.counts) ** 0.25
        )
        found += [(scores[i, j], rigid(yaw, (*shifts[i, j], 0))) for i, j in peaks(scores, 0)[:_PROPOSALS]]
    found.sort(key=lambda entry: -entry[0])
    return [_levelled(motion, pair) for _, motion in found[:_PROPOSALS]]


def _levelled(motion: np.ndarray, pair: SurfacePair) -> np.ndarray:
    rises = rises_above(pair.narrow[1].surface, move(pair.narrow[0].nodes, motion))
    return rigid(shift=(0, 0, -np.nanmedian(rises))) @ motion
