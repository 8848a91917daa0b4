"""A second opinion, by phase correlation in nine windows. A pattern that repeats adds little to that."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from kornia_sahomo.geo.dense.field import turned
from kornia_sahomo.geo.dense.warp import Octaves, Warp, on_multiples
from kornia_sahomo.io.raster import Box

_SIDE, _AGREEING = 128, 5  # px of a window, and how many must agree to within one


class Opinion(NamedTuple):
    warp: Warp
    points: np.ndarray  # (N, 2), the middles of the windows that hold it
    step: int

    def allows(self, other: Warp) -> bool:
        """Whether it is within two pixels of that octave, at most of those points."""
        gaps = np.hstack([(other.at(*x) - self.warp.at(*x))[..., 0] for x in self.points[..., None]])
        return bool(np.median(np.hypot(*np.linalg.solve(self.warp.jacobian, gaps))) < 2 * self.step)


def _shift(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Of two squares, whose contrast may be reversed."""
    taper = cv2.createHanningWindow(fixed.shape, cv2.CV_32F)
    first, second = (np.fft.rfft2(np.nan_to_num(x - np.nanmean(x)) * taper) for x in (fixed, moving))
    cross = second * first.conj()
    surface = np.fft.fftshift(abs(np.fft.irfft2(cross / (abs(cross) + 1e-30), fixed.shape)))
    peak = cv2.minMaxLoc(cv2.GaussianBlur(surface, (0, 0), 0.7))[3]
    weights = cv2.getRectSubPix(surface, (3, 3), peak) + 1e-30
    return (np.mgrid[-1:2, -1:2][::-1] * weights).sum(axis=(1, 2)) / weights.sum() + peak - len(fixed) // 2


def second_opinion(fixed: Octaves, moving: Octaves, rough: Warp, steps: list[int]) -> Opinion | None:
    """`rough`, moved by the similarity that most windows agree on, in ever finer octaves while they do."""
    box, step, ties = rough.grid.box, steps[0], []
    side = step * min(_SIDE, min(box.size) // step // 2)
    for x, y in product(*np.linspace(box[:2], np.subtract(box[2:], side), 3, dtype=int).T.tolist()):
        window = on_multiples(Box(x, y, x + side, y + side), step)
        pair = fixed.read(window, step), moving.through(rough, window, step)
        if np.isfinite(np.add(*pair)).mean() > 0.5:
            middle = np.add(window[:2], (side - 1) / 2)
            ties.append([middle, middle + step * _shift(*pair)])
    if len(ties) < _AGREEING:
        return None
    points, moved = map(np.array, zip(*ties, strict=True))
    similarity, agreeing = cv2.estimateAffinePartial2D(points, moved, None, cv2.RANSAC, step)
    if agreeing.sum() < _AGREEING:
        return None
    shifts = turned(similarity[:, :2] - np.eye(2), rough.grid.nodes) + similarity[:, 2, None, None]
    warp = Warp(rough.grid, rough.places + turned(rough.jacobian, shifts))
    finer = second_opinion(fixed, moving, warp, steps[1:]) if steps[1:] else None
    return finer or Opinion(warp, points[agreeing[:, 0] > 0], step)
