"""Tie points: the shift of each cell of a grid, and how well it is known.

The score of a shift is the squared correlation of the two images' gradients in 4 px blocks. Each block has
its own gain and sign, so bands and sensors may differ, and clouds and changed ground score alike everywhere.
"""

from typing import NamedTuple

import cv2
import numpy as np

from kornia_sahomo.geo.dense.warp import Octaves, Warp, tiles
from kornia_sahomo.io.raster import Box

BLOCK = 4
_MARGIN, _TILE = 8, 320  # px
_TAPS = np.arange(-2, 3, dtype=np.float32)
_SMOOTH = np.exp(-((_TAPS / 0.6) ** 2) / 2)
_POOL = np.array([0.25, 0.5, 0.25], np.float32)
_EVIDENCE = 0.2  # log-likelihood that a pixel adds for each unit of score; neighbours share their noise
_SURE = 0.1  # px; no cell moves more nearly as one
_CHANCE = 0.12  # the standard deviation of a block's score between unrelated images
_CLEAR = 5.0  # such deviations that make a peak more than chance
_STRONG_PEAK = 7.0  # standard deviations of the whole images' correlation


class Ties(NamedTuple):
    shifts: np.ndarray  # (2, rows, columns)
    information: np.ndarray  # (2, 2, rows, columns), the inverse covariance
    trust: np.ndarray  # (rows, columns), near zero where the peak may be chance


def _gradients(image: np.ndarray) -> np.ndarray:
    """(2, H, W), NaN around gaps."""
    out = np.empty((2, *image.shape), np.float32)
    cv2.sepFilter2D(image, -1, _TAPS * _SMOOTH, _SMOOTH, out[0])
    cv2.sepFilter2D(image, -1, _SMOOTH, _TAPS * _SMOOTH, out[1])
    return out


def overall_shift(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """In whole pixels, by phase correlation of edge directions without their sign. Zero if it is unclear."""
    shape = np.array([cv2.getOptimalDFTSize(length * 3 // 2) for length in fixed.shape])

    def spectrum(image: np.ndarray) -> np.ndarray:
        x, y = np.nan_to_num(_gradients(image).astype(float))
        energy = x * x + y * y
        return np.fft.fft2((x + 1j * y) ** 2 / (energy + energy.mean() / 4 + 1e-30), shape.tolist())

    cross = spectrum(moving) * spectrum(fixed).conj()
    surface = np.fft.ifft2(cross / np.sqrt(abs(cross) + 1e-30)).real
    peak = (np.unravel_index(surface.argmax(), surface.shape) + shape // 2) % shape - shape // 2
    return peak[::-1] * (surface.max() > _STRONG_PEAK * surface.std())


def correlate(fixed: np.ndarray, moving: np.ndarray, margin: int, reach: int, cell: int) -> np.ndarray:
    """(rows, columns, shifts): each cell's mean score at each shift, within a margin."""
    height, width = (length - 2 * margin for length in fixed.shape)
    ones, inner = np.ones(BLOCK, np.float32), np.s_[margin:-margin:BLOCK]

    def prepared(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients, and one over their length in the block at each pixel, which is zero at a gap."""
        gradients = _gradients(image)
        energy = cv2.sepFilter2D(
            np.einsum("kij,kij->ij", gradients, gradients), -1, ones, ones, anchor=(0, 0)
        )
        energy += np.square(3e-5 * image) + 1e-30  # rounding is not texture
        cv2.patchNaNs(gradients.reshape(-1, image.shape[1]), 0)
        return gradients, cv2.patchNaNs(1 / np.sqrt(energy), 0)

    (first, first_scale), (second, second_scale) = prepared(fixed), prepared(moving)
    first = first[:, margin:-margin, margin:-margin].reshape(2, -1, BLOCK, width)
    first_scale = first_scale[inner, inner] * (cv2.erode(second_scale, np.ones((3, 3)))[inner, inner] > 0)
    scores = []
    for top, left in np.ndindex(2 * reach + 1, 2 * reach + 1):
        view = np.s_[..., top + margin - reach :, left + margin - reach :]
        products = np.einsum("krbw,krbw->rw", first, second[view][:, :height, :width].reshape(first.shape))
        score = (products.reshape(-1, BLOCK) @ ones).reshape(first_scale.shape) * first_scale
        score *= second_scale[view][:height:BLOCK, :width:BLOCK]
        scores.append(
            cv2.resize(score * score, (width // cell, height // cell), interpolation=cv2.INTER_AREA)
        )
    return np.stack(scores, axis=-1)


def measure(fixed: Octaves, moving: Octaves, warp: Warp, steps: list[int], reach: int) -> np.ndarray:
    """(steps, rows, columns, shifts): the scores of a warp's cells in some octaves, a window at a time."""
    (left, top, *_), spacing = warp.grid
    rows, columns = warp.places.shape[1:]
    scores = np.zeros((len(steps), rows, columns, (2 * reach + 1) ** 2), np.float32)
    margins = _MARGIN * steps[-1] * np.array([-1, -1, 1, 1])
    for cells in tiles(Box(0, 0, columns, rows), max(1, _TILE * steps[0] // spacing)):
        box = Box(*(np.multiply(cells, spacing) + [left, top] * 2 + margins).tolist())
        if np.isnan(moved := moving.through(warp, box, steps[0])).all():
            continue
        pair = fixed.read(box, steps[0]), moved
        for step, part in zip(
            steps, scores[:, cells.top : cells.bottom, cells.left : cells.right], strict=True
        ):
            first, second = (
                cv2.resize(x, np.array(box.size) // step, interpolation=cv2.INTER_AREA) for x in pair
            )
            part[:] = correlate(first, second, _MARGIN * steps[-1] // step, reach, spacing // step)
    return scores


def _peaks(scores: np.ndarray, guide: np.ndarray) -> tuple[np.ndarray, ...]:
    """Gaussians through the scores, where `guide` is highest: places, axes, curvatures and heights."""
    side = round(scores.shape[-1] ** 0.5)
    y, x = np.clip(np.divmod(guide.argmax(axis=-1), side), 1, side - 2)
    around = (y * side + x)[..., None] + (side * np.arange(-1, 2)[:, None] + np.arange(-1, 2)).ravel()
    near = np.moveaxis(np.take_along_axis(scores, around, axis=-1), -1, 0) + 0.02
    (a, up, b), (left, middle, right), (c, down, d) = (np.log(near) * near[4]).reshape(3, 3, *x.shape)
    xx, yy, xy = 2 * middle - left - right, 2 * middle - up - down, (b + c - a - d) / 4
    angle, spread = np.arctan2(2 * xy, xx - yy) / 2, np.hypot((xx - yy) / 2, xy)
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    curvatures = ((xx + yy) / 2 + np.array([spread, -spread])).clip(1e-6)
    steps = (axes[:, 0] * (right - left) + axes[:, 1] * (down - up)) / 2 / curvatures
    shifts = (axes * steps.clip(-1.5, 1.5)[:, None]).sum(axis=0) + np.array([x, y], np.float32) - side // 2
    return shifts, axes, curvatures / np.maximum(1, abs(steps) / 1.5) ** 2, near[4] - 0.02


def cell_ties(scores: np.ndarray, cell: int, half: np.ndarray | None = None) -> Ties:
    """Neighbours in its own half help to choose a cell's peak, so that the halves can check each other."""
    guide = cv2.sepFilter2D(scores, -1, _POOL, _POOL)
    if half is not None:
        own = cv2.sepFilter2D(scores * half[..., None], -1, _POOL, _POOL)
        guide = np.where(half[..., None], own, guide - own)
    shifts, axes, curvatures, height = _peaks(scores, guide)
    information = _EVIDENCE * cell**2 * curvatures * (height > 1e-6) / (1.02 - height)
    information /= 1 + information * _SURE**2
    odds = (
        (guide.max(axis=-1) - guide.mean(axis=-1)) / (_POOL @ _POOL) * cell / BLOCK / _CHANCE / _CLEAR
    ) ** 4
    return Ties(shifts, np.einsum("airc,arc,ajrc->ijrc", axes, information, axes), odds / (1 + odds))


def solved(matrices: np.ndarray, vectors: np.ndarray, ridge: float | np.ndarray) -> np.ndarray:
    """Each cell's symmetric 2 x 2 system, with `ridge` added to its diagonal."""
    xx, xy, yy, (x, y) = matrices[0, 0] + ridge, matrices[0, 1], matrices[1, 1] + ridge, vectors
    return np.array([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy * xy)


def merged(fine: Ties, coarse: Ties | None = None) -> Ties:
    """With those of the next octave, which take over where the finest detail is noise or out of focus."""
    if coarse is None:
        return fine
    trust = np.maximum(fine.trust, coarse.trust)
    first, second = (x.information * x.trust / (trust + 1e-12) for x in (fine, coarse))
    second /= 8  # its pixels are twice as wide, and much of what it knows the finer one does too
    pull, both = np.einsum("ijrc,jrc->irc", second, 2 * coarse.shifts - fine.shifts), first + second
    return Ties(fine.shifts + solved(both, pull, 1e-4 * both.trace() + 1e-9), both, trust)


def clear_ties(scores: np.ndarray, cell: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's own (2, rows, columns) shift, and whether it is small and more than chance."""
    shifts, _, _, height = _peaks(scores, scores)
    side = round(scores.shape[-1] ** 0.5)
    rim = np.pad(np.zeros((side - 2, side - 2), bool), 1, constant_values=True).ravel()
    stands_out = (height - scores[..., rim].mean(axis=-1)) * cell / BLOCK > _CLEAR * _CHANCE
    return shifts, stands_out & ~rim[scores.argmax(axis=-1)] & (np.hypot(*shifts) < 1.2)
