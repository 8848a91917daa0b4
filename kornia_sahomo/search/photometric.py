"""Shifts of blocks, measured from their intensities. This is not in the paper.

Each block of the coarser image is explained by the finer one through its own tone curve, its own
blur and a small shift. The tone curve may differ between blocks and may be inverted, so exposure
and sensor do not matter, and a block that the other image does not explain gets little weight.
"""

import numpy as np
import torch
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.imaging import curvature, filtered, gaussian, slopes
from kornia_sahomo.search.hypothesis import GOOD, Blocks, Hypothesis
from kornia_sahomo.search.matches import Matches
from kornia_sahomo.search.views import on_host

_SMOOTHING = 0.7  # px; keeps noise out of the gradients
_MARGIN = 3  # px of the finer image's edge that smoothing and gradients spoil
_BLOCKS_A_SIDE = 16
_SMALLEST_BLOCK = 8
_NOISE_FLOOR = 5e-4  # about what 8-bit rounding leaves after smoothing
_LONGEST_SHIFT = 4.0  # px; the linear model says nothing beyond it
_BLOCK_WEIGHT = 2.0  # against IHERM's cells
_CACHED_PIXELS = 1 << 15


def _block_products(fixed: Tensor, moving: Tensor, valid: Tensor, block: int) -> Tensor:
    """For each block, the Gram matrix of: 1, m, m^2, the curvature of m, its two slopes, and f."""
    rows, columns = fixed.shape[0] // block, fixed.shape[1] // block
    planes = valid, moving, moving, curvature(moving), *slopes(moving), fixed
    tiles = [
        x[: rows * block, : columns * block].view(rows, block, columns, block).transpose(1, 2) for x in planes
    ]
    products = []
    for part in zip(*(x.split(max(1, _CACHED_PIXELS // (columns * block**2))) for x in tiles), strict=True):
        terms = torch.stack(part, dim=2).view(-1, 7, block**2)
        mask = terms[:, :1].detach().clone()
        # Centring keeps the sums accurate in float32, and the regression's constant makes up for it.
        terms[:, 1::5] -= (terms[:, 1::5].detach() @ mask.mT) / mask.sum(dim=-1, keepdim=True).clamp_min(1)
        terms[:, 2] = terms[:, 1].clone().square_()
        terms *= mask
        products.append(terms @ terms.mT)
    return on_host(torch.cat(products))


def _regress(products: Tensor) -> tuple[Tensor, ...]:
    """Each block's shift, its information, and the share of its contrast unexplained with it and without."""
    count, terms = products[:, 0, 0], products[:, :6, :6]
    inverse = (terms + torch.diag_embed(1e-4 * terms.diagonal(dim1=1, dim2=2) + 1e-10)).inverse()
    coefficients = inverse @ products[:, :6, 6:]
    total = products[:, 6, 6] + count * _NOISE_FLOOR**2
    unexplained = total - (coefficients * products[:, :6, 6:]).sum(dim=(1, 2))
    # Smoothing makes neighbouring residuals alike, so there are fewer of them than pixels.
    samples = count / (4 * np.pi * _SMOOTHING**2)
    variance = unexplained / (samples - 3).clamp_min(1)
    gain, pull = coefficients[:, 1:2], inverse[:, 4:, 4:].inverse()
    unshifted = unexplained + (coefficients[:, 4:].mT @ pull @ coefficients[:, 4:]).flatten()
    pull = gain * pull / variance[:, None, None]
    information = gain * pull + torch.eye(2) / _LONGEST_SHIFT**2
    flow = torch.linalg.solve(information, pull @ coefficients[:, 4:])[..., 0]
    return flow, information, unexplained / total, unshifted / total * samples / (samples - 4).clamp_min(1)


def _agreement(unexplained: np.ndarray, products: np.ndarray) -> np.ndarray:
    """See `Blocks`. A block that leaves no more than the good ones do is flat, and does not disagree."""
    agreement = np.log(0.5 / unexplained.clip(0.025, 0.5))
    left = unexplained * products[:, 6, 6] / products[:, 0, 0]
    good = agreement > GOOD
    noise = np.sort(left[good])[good.sum() // 4] if good.sum() > 4 else -1
    flat = (left <= 2 * noise) & (products[:, 1, 1] / products[:, 0, 0] <= 4 * noise)
    return np.where(flat & ~good, np.nan, agreement)


def measure_blocks(hypothesis: Hypothesis, side: float, start: Tensor | None = None) -> Blocks | None:
    """With the shared region about `side` px across. `start` is the homography, with a gradient."""
    start = torch.from_numpy(hypothesis.homography) if start is None else start
    backwards = hypothesis.zoom > 1.2 * hypothesis.search.pitch
    fine, coarse = (
        (hypothesis.search, hypothesis.template) if backwards else (hypothesis.template, hypothesis.search)
    )
    outline = hypothesis.shared if backwards else geometry.transform(hypothesis.homography, hypothesis.shared)
    # Rivals are compared block by block, so those that mostly overlap take one size, on the image's own grid.
    shared = abs(geometry.area(outline)) ** 0.5 / (hypothesis.overlap if hypothesis.overlap > 0.8 else 1)
    # The coarser image is the noisier for its detail, so it is cropped and never interpolated.
    octave, octave_from_coarse = coarse.octave(shared / side)
    outline = geometry.transform(octave_from_coarse, outline)
    wanted = min(shared * octave_from_coarse[0, 0] / _BLOCKS_A_SIDE, np.ptp(outline, axis=0).min() / 4)
    block = max(_SMALLEST_BLOCK, round(2 ** (round(2 * np.log2(wanted)) / 2)))
    left, top = (outline.min(axis=0).clip(0) / block).round().astype(int) * block
    right, bottom = (outline.max(axis=0) / block).round().astype(int) * block
    fixed = octave[top:bottom, left:right]
    if min(fixed.shape) < block:
        return None
    size = geometry.size_of(fixed)
    coarse_from_crop = np.linalg.inv(octave_from_coarse) @ geometry.translation(left, top)
    fine_from_crop = (start if backwards else start.inverse()) @ torch.from_numpy(coarse_from_crop)
    plain = fine_from_crop.detach().numpy()
    step = coarse_from_crop[0, 0] * hypothesis.zoom ** (1 if backwards else -1)
    # A slightly finer octave keeps the moving image as sharp as the fixed one.
    moving = fine.view(fine_from_crop, size, step=step / 1.25)
    valid = fine.coverage(plain, size, _MARGIN * step, step=step)
    if coarse.has_gaps:
        valid *= coarse.coverage(coarse_from_crop, size, 1.0)
    valid[:2] = valid[-2:] = valid[:, :2] = valid[:, -2:] = 0
    fixed, moving = (filtered(x, gaussian(_SMOOTHING)) for x in (fixed, moving))
    products = _block_products(fixed, moving, valid, block)
    usable = products[:, 0, 0] >= 0.4 * block**2
    if usable.sum() < 4:
        return None
    flow, information, unexplained, unshifted = _regress(products[usable])
    usable_grid = usable.view(-1, size[0] // block).numpy()
    agreement = np.full(len(usable), np.nan, np.float32)
    agreement[usable.numpy()] = _agreement(unshifted.detach().numpy(), products[usable].detach().numpy())
    centres = torch.from_numpy((np.argwhere(usable_grid)[:, ::-1] + 0.5) * block - 0.5)
    weights = information.detach().diagonal(dim1=1, dim2=2).sum(dim=1)
    weakest = information.detach().det() / weights
    fixed_both_ways = weakest > 3  # an edge alone is no match, and a tone curve makes any two ramps agree
    confidence = ((1 - unexplained) * fixed_both_ways).detach().clamp(0, 1)
    # fixed(x) = moving(x + flow), so what the moving image shows at x belongs at x - flow.
    matches = Matches(centres, centres - flow, information, confidence, 1.0, _BLOCK_WEIGHT)
    matches = matches.mapped(fine_from_crop, coarse_from_crop)
    cornered = (fixed_both_ways & (weakest > 0.1 * weights)).numpy()
    grids = plain @ geometry.scaling(block), coarse_from_crop @ geometry.scaling(block)
    return Blocks(
        matches.swapped(start.inverse()) if backwards else matches,
        agreement.reshape(usable_grid.shape),
        (grids[1], grids[0]) if backwards else grids,
        int((cornered & (agreement[usable.numpy()] > GOOD)).sum()),
        float(weights @ unexplained.detach() / weights.sum()),
    )
