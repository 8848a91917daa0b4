"""The Gauss-Newton finish, which is not in the paper.

Each block of the coarser image is explained by the finer one through its own tone curve, its own
blur and a small shift. The tone curve may differ between blocks and may be inverted, so exposure
and sensor do not matter, and a block that the other image does not explain gets little weight.
"""

from typing import NamedTuple

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.matches import Matches
from kornia_sahomo.alignment.placement import Placement, fit_measurements
from kornia_sahomo.pyramid import Pyramid

_SMOOTHING = 0.7  # px; keeps noise out of the gradients
_MARGIN = 3  # px of the finer image's edge that smoothing and gradients spoil
_BLOCKS_A_SIDE = 12
_SMALLEST_BLOCK = 8
_NOISE_FLOOR = 5e-4  # about what 8-bit rounding leaves after smoothing
# Five points, because three understate fine detail and each step would overshoot.
_SLOPE = np.array([[1, -8, 0, 8, -1]], np.float32) / 12
_LEAST_PRECISION = 4.0  # of a block that counts as a match: half a pixel in every direction
_LONGEST_SHIFT = 4.0  # px; the linear model says nothing beyond it


class PhotometricFit(NamedTuple):
    placement: Placement
    explained: float  # the share of the blocks' contrast that the other image accounts for
    motion: float  # the largest step taken, in pixels of the octave used
    matches: Matches  # the blocks that have texture in both directions


class _Blocks(NamedTuple):
    flow: np.ndarray
    information: np.ndarray
    explained: np.ndarray
    contrast: np.ndarray


def _block_products(fixed: np.ndarray, moving: np.ndarray, valid: np.ndarray, block: int) -> np.ndarray:
    """For each block, the Gram matrix of: 1, m, m^2, the Laplacian of m, its two gradients, and f."""
    rows, columns = fixed.shape[0] // block, fixed.shape[1] // block
    derivatives = [cv2.Laplacian(moving, -1), *(cv2.filter2D(moving, -1, k) for k in (_SLOPE, _SLOPE.T))]
    planes = np.empty((columns, 7, block, block), np.float32)
    products = np.empty((rows, columns, 7, 7))
    for row in range(rows):  # a row of blocks at a time stays in the cache
        for index, image in zip((0, 1, 3, 4, 5, 6), (valid, moving, *derivatives, fixed), strict=True):
            strip = image[row * block : (row + 1) * block, : columns * block]
            planes[:, index] = strip.reshape(block, columns, block).swapaxes(0, 1)
        flat = planes.reshape(columns, 7, -1)
        # Centring keeps the sums accurate in float32.
        flat[:, 1::5] -= flat[:, 1::5] @ flat[:, 0, :, None] / flat[:, :1].sum(axis=-1, keepdims=True).clip(1)
        np.square(flat[:, 1], out=flat[:, 2])
        flat[:, 1:] *= flat[:, :1]
        products[row] = flat @ flat.mT
    return products.reshape(-1, 7, 7)


def _measure(products: np.ndarray) -> _Blocks:
    """Regress each block of the fixed image, and read its shift off the gradients' coefficients."""
    count = products[:, 0, 0]
    ridge = np.eye(6) * (1e-4 * products.diagonal(axis1=1, axis2=2)[:, None, :6] + 1e-10)
    system = products[:, :6, :6] + ridge
    coefficients = np.linalg.solve(system, products[:, :6, 6:])[..., 0]
    total = products[:, 6, 6] + count * _NOISE_FLOOR**2
    unexplained = total - (coefficients * products[:, :6, 6]).sum(axis=-1)
    # Smoothing makes neighbouring residuals alike, so there are fewer of them than pixels.
    correlated = 4 * np.pi * _SMOOTHING**2
    variance = unexplained / np.maximum(count / correlated - 3, 1)
    gradients = system[:, 4:, 4:] - system[:, 4:, :4] @ np.linalg.solve(system[:, :4, :4], system[:, :4, 4:])
    gain = coefficients[:, 1, None, None]
    information = gain**2 * gradients / variance[:, None, None] + np.eye(2) / _LONGEST_SHIFT**2
    pull = gain * gradients @ coefficients[:, 4:, None] / variance[:, None, None]
    return _Blocks(
        np.linalg.solve(information, pull)[..., 0],
        information,
        1 - unexplained / total,
        np.sqrt(total / count),
    )


def _step(fine: Pyramid, coarse: Pyramid, coarse_from_fine: np.ndarray, side: float) -> PhotometricFit | None:
    outline = geometry.shared_outline(coarse_from_fine, fine.size, coarse.size)
    shared = np.sqrt(abs(geometry.area(outline))) if len(outline) > 2 else 0.0
    if shared < 2 * _SMALLEST_BLOCK:
        return None
    # The coarser image is the noisier for its detail, so it is cropped and never interpolated.
    octave, octave_from_coarse = coarse.octave(shared / side)
    outline = geometry.transform(octave_from_coarse, outline)
    left, top = np.ceil(outline.min(axis=0)).clip(0).astype(int)
    right, bottom = np.floor(outline.max(axis=0)).astype(int) + 1
    fixed = octave[top:bottom, left:right]
    block = max(_SMALLEST_BLOCK, int(shared * octave_from_coarse[0, 0] / _BLOCKS_A_SIDE))
    if min(fixed.shape) < block:
        return None
    coarse_from_crop = np.linalg.inv(octave_from_coarse) @ geometry.translation(left, top)
    crop_from_fine = np.linalg.inv(coarse_from_crop) @ coarse_from_fine
    fine_from_crop, size = np.linalg.inv(crop_from_fine), geometry.size_of(fixed)
    step = 1 / geometry.magnification(crop_from_fine, fine.size)
    # A slightly finer octave keeps the moving image as sharp as the fixed one.
    moving = fine.view(fine_from_crop, size, step=step / 1.25)
    valid = fine.coverage(fine_from_crop, size, min(_MARGIN * step, min(fine.size) / 4))
    if coarse.has_gaps:
        valid &= coarse.coverage(coarse_from_crop, size, 1.0)
    valid[:2] = valid[-2:] = valid[:, :2] = valid[:, -2:] = 0
    fixed, moving = (cv2.GaussianBlur(image, (5, 5), _SMOOTHING) for image in (fixed, moving))

    products = _block_products(fixed, moving, valid, block)
    usable = products[:, 0, 0] >= 0.4 * block**2
    if usable.sum() < 6:
        return None
    blocks = _measure(products[usable])
    row, column = np.divmod(np.flatnonzero(usable), size[0] // block)
    centres = (np.column_stack([column, row]) + 0.5) * block - 0.5
    # fixed(x) = moving(x + flow), so what the moving image shows at x belongs at x - flow.
    update, _ = fit_measurements(centres, -blocks.flow, blocks.information, optimism=0.7)
    motion = np.abs(geometry.transform(update.homography, centres) - centres).max()
    explained = np.average(blocks.explained, weights=blocks.contrast)
    matches = Matches(centres, centres - blocks.flow, blocks.explained.clip(0, 1))
    matches = matches.where(np.linalg.eigvalsh(blocks.information)[:, 0] > _LEAST_PRECISION)
    return PhotometricFit(
        update.between(coarse_from_crop, crop_from_fine),
        float(explained),
        float(motion),
        matches.mapped(fine_from_crop, coarse_from_crop),
    )


def align_photometrically(
    template: Pyramid,
    search: Pyramid,
    search_from_template: np.ndarray,
    side: float,
    steps: int,
    settled: float,
) -> PhotometricFit | None:
    """Iterate with the shared region about `side` px wide, until a step moves less than `settled` px."""
    backwards = geometry.magnification(search_from_template, template.size) > 1.2 and geometry.is_proper(
        np.linalg.inv(search_from_template), search.size
    )
    fine, coarse = (search, template) if backwards else (template, search)
    homography = np.linalg.inv(search_from_template) if backwards else search_from_template
    for _ in range(steps):
        fit = _step(fine, coarse, homography, side)
        if fit is None or not geometry.is_proper(homography := fit.placement.homography, fine.size):
            return None
        if fit.motion < settled:
            break
    assert fit is not None
    return (
        fit._replace(placement=fit.placement.inverse(), matches=fit.matches.swapped()) if backwards else fit
    )
