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
from kornia_sahomo.search.sdbm import confirmed

# For each pass of IHERM, its side in px and the sharpness that is worth going on with. Sharpness
# is a log-likelihood ratio, so it means the same for any weights: 0 by chance, about 7 for one picture.
_PASSES = (96, 2.0), (96, 2.4), (144, 2.4), (144, 2.4)
_SETTLED = 1.2  # px; after a shorter step, a second pass at that side adds nothing
_COARSEST_CELLS, _FINEST_CELLS = 64, 224  # px, for one picture and for the finish across sensors
_SAME_PICTURE = 0.02  # an unlikeness
# The blocks' sides, and steps small enough to stop at, in px: for judging a place, and for the finish.
_COARSE, _FINE = (288, 0.15), (800, 0.03)
_GRADIENT_STEPS = 3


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


def refine(network: Network, proposal: Hypothesis, motion: Motion) -> Hypothesis | None:
    """With all its measurements, or None if the images have nothing in common there."""
    if not (hypothesis := _constrained(replace(proposal, blocks=None), motion)):
        return None
    hypothesis = _by_intensities(hypothesis, motion)
    if hypothesis.blocks and hypothesis.blocks.alike:
        # IHERM would blend two motions that the blocks keep apart.
        side = _COARSEST_CELLS if proposal.mismatch < 3 * EXACT else _PASSES[0][0]
        hypothesis = measure_cells(network, hypothesis, side).at(hypothesis.homography)
    else:
        done = 0
        for side, least in _PASSES[: 1 if network.config.image_size else None]:
            if side > done:
                start, hypothesis = hypothesis, _constrained(measure_cells(network, hypothesis, side), motion)
                if not hypothesis or (hypothesis.sharpness < least and not network.config.image_size):
                    return None
                done = side if hypothesis.distance(start.homography) * side < _SETTLED else 0
        hypothesis = _by_intensities(hypothesis, motion)
    if hypothesis.blocks is None:
        return None
    hypothesis = replace(hypothesis, mismatch=align([hypothesis], 0)[0].mismatch)
    if network.config.image_size:  # its decoder has no confidence, so SDBM's matches speak for both
        share = confirmed(network, hypothesis)
        return replace(hypothesis, confirmed=share, sharpness=7 * share)
    exact = hypothesis.mismatch < 3 * EXACT
    return replace(hypothesis, confirmed=1.0 if exact else confirmed(network, hypothesis))


def finish(network: Network, hypothesis: Hypothesis, motion: Motion) -> tuple[Hypothesis, Fit | None]:
    """Blocks and cells together, up the octaves to the coarser image's own pixels or about a megapixel."""
    if hypothesis.blocks and hypothesis.blocks.unlikeness > _SAME_PICTURE:
        hypothesis = measure_cells(network, hypothesis, _FINEST_CELLS).at(hypothesis.homography)
    if not (hypothesis.blocks and hypothesis.blocks.alike):
        hypothesis, _ = _gauss_newton(hypothesis, motion, *_COARSE, 3)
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
