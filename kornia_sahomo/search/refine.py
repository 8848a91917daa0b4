"""Refining a proposal until it can be judged, and the chosen one to full precision."""

from dataclasses import replace

import torch
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Motion
from kornia_sahomo.models.network import Network
from kornia_sahomo.search.fit import Fit, fit_step
from kornia_sahomo.search.hypothesis import EXACT, Hypothesis
from kornia_sahomo.search.iherm import measure_cells
from kornia_sahomo.search.lucas_kanade import align
from kornia_sahomo.search.photometric import measure_blocks
from kornia_sahomo.search.score import lead
from kornia_sahomo.search.sdbm import confirmed

# For each pass of IHERM, its side in px and the sharpness that is worth going on with. Sharpness
# is a log-likelihood ratio, so it means the same for any weights: 0 by chance, about 7 for one picture.
_PASSES = (96, 2.0), (96, 2.4), *[(96, 2.7)] * 4, (144, 2.4), *[(144, 2.7)] * 3
_SETTLED = 0.6  # px; after a shorter step, a second pass at that side adds nothing
_BETTER = 0.4  # a lead; a close call between two motions stays under it
_COARSEST_CELLS, _FINEST_CELLS = 64, 224  # px, for one picture and for the finish across sensors
_SAME_PICTURE = 0.02  # an unlikeness
# The blocks' sides, and steps small enough to stop at, in px: for judging a place, and for the finish.
_COARSE, _FINE = (288, 0.15), (800, 0.03)
_CREEPING_PASSES, _FINISHING_PASSES, _GRADIENT_STEPS = 10, 3, 3


def _constrained(hypothesis: Hypothesis, motion: Motion) -> Hypothesis:
    if motion == "homography" or not hypothesis:
        return hypothesis
    return hypothesis.at(geometry.nearest_motion(hypothesis.homography, motion, hypothesis.shared))


def _gauss_newton(
    hypothesis: Hypothesis, motion: Motion, side: float, settled: float, steps: int, alike_only: bool = False
) -> tuple[Hypothesis, Fit | None]:
    """Steps towards the blocks and any cells, until one is under `settled` px of the view."""
    fit = None
    for step in range(steps):
        blocks = measure_blocks(hypothesis, side)
        hypothesis = replace(hypothesis, blocks=blocks or hypothesis.blocks)
        if blocks is None or (alike_only and blocks.unlikeness > 0.6 / 2**step):
            break
        cells = [hypothesis.cells] if hypothesis.cells and not alike_only else []
        latest = fit_step(torch.from_numpy(hypothesis.homography), [blocks.matches, *cells], motion)
        if not (moved := _constrained(hypothesis.at(latest.homography().numpy()), motion)):
            break
        hypothesis, fit = moved, latest
        if fit.change.abs().max() < settled * blocks.matches.pitch:
            break
    return hypothesis, fit


def _by_intensities(hypothesis: Hypothesis, motion: Motion) -> Hypothesis:
    """Moved only if the two are in part one picture."""
    moved, _ = _gauss_newton(hypothesis, motion, *_COARSE, 4, alike_only=True)
    return moved if moved.blocks and moved.blocks.alike else replace(hypothesis, blocks=moved.blocks)


def _by_iherm(network: Network, hypothesis: Hypothesis, motion: Motion) -> Hypothesis | None:
    done = 0
    for side, least in _PASSES[: 1 if network.config.image_size else None]:
        if side > done:
            start, hypothesis = hypothesis, _constrained(measure_cells(network, hypothesis, side), motion)
            if not hypothesis or (hypothesis.sharpness < least and not network.config.image_size):
                return None
            done = side if hypothesis.distance(start.homography) * side < _SETTLED else 0
    return _by_intensities(hypothesis, motion)


def _by_both(network: Network, hypothesis: Hypothesis, motion: Motion) -> Hypothesis:
    """IHERM sees past the blocks' local optima, but blends two motions, so the blocks judge its steps."""
    if hypothesis.mismatch < 3 * EXACT:
        return measure_cells(network, hypothesis, _COARSEST_CELLS).at(hypothesis.homography)
    for side in (96, 144, 144):
        stepped = _constrained(measure_cells(network, hypothesis, side), motion)
        hypothesis = stepped.at(hypothesis.homography)
        if not stepped or hypothesis.distance(stepped.homography) * side < _SETTLED:
            break
        stepped = _by_intensities(stepped, motion)
        if lead(stepped, hypothesis) < _BETTER:
            break
        hypothesis = stepped
    return hypothesis


def refine(network: Network, proposal: Hypothesis, motion: Motion) -> Hypothesis | None:
    """With all its measurements, or None if the images have nothing in common there."""
    if not (start := _constrained(replace(proposal, blocks=None), motion)):
        return None
    start = _by_intensities(start, motion)
    hypothesis = (_by_both if start.blocks and start.blocks.alike else _by_iherm)(network, start, motion)
    if hypothesis is None or hypothesis.blocks is None:
        return None
    hypothesis = replace(hypothesis, mismatch=align([hypothesis], 0)[0].mismatch)
    if network.config.image_size:  # its decoder has no confidence, so SDBM's matches speak for both
        share = confirmed(network, hypothesis)
        return replace(hypothesis, confirmed=share, sharpness=7 * share)
    exact = hypothesis.mismatch < 3 * EXACT
    return replace(hypothesis, confirmed=1.0 if exact else confirmed(network, hypothesis))


def settle(network: Network, hypothesis: Hypothesis, motion: Motion) -> Hypothesis:
    """Among trees and shadows IHERM creeps, and the passes that judge a place end once its middle fits."""
    for _pass in range(_CREEPING_PASSES):
        if not (moved := _constrained(measure_cells(network, hypothesis, 96), motion)):
            break
        hypothesis, step = moved, moved.distance(hypothesis.homography) * 96
        if step < _SETTLED / 4:
            break
    return hypothesis


def finish(network: Network, hypothesis: Hypothesis, motion: Motion) -> tuple[Hypothesis, Fit | None]:
    """Blocks and cells together, up the octaves to the coarser image's own pixels or about a megapixel."""
    assert hypothesis.blocks
    same = hypothesis.blocks.alike and hypothesis.blocks.unlikeness < _SAME_PICTURE
    if not hypothesis.blocks.alike:
        hypothesis = settle(network, hypothesis, motion)
    # Along an edge the cells pull towards where they were measured, so they are measured until it is still.
    for _pass in range(0 if same else _FINISHING_PASSES):
        start = measure_cells(network, hypothesis, _FINEST_CELLS).at(hypothesis.homography)
        hypothesis, _ = _gauss_newton(start, motion, *_COARSE, 3)
        if hypothesis.distance(start.homography) * _FINEST_CELLS < _SETTLED / 2:
            break
    return _gauss_newton(hypothesis, motion, *_FINE, 4)


def tracked(network: Network, finished: Hypothesis, motion: Motion) -> Tensor:
    """The finished homography, with its gradient.

    It is a fixed point of the finish's step, so that repeating the step converges on its derivative.
    """
    answer = homography = torch.from_numpy(finished.homography)
    for _ in range(_GRADIENT_STEPS):
        blocks = measure_blocks(finished, _FINE[0], homography)
        cells = measure_cells(network, finished, finished.cells_side, homography).cells
        measured = [matches for matches in (blocks and blocks.matches, cells) if matches]
        stepped = fit_step(homography, measured, motion).homography()
        homography = answer + (stepped - stepped.detach())
    return homography
