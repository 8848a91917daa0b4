"""How far two images are from being one picture under one tone curve.

The network and the finish ignore local brightness, which is often all that tells one window of a
facade from the next. This measure does not, and takes about a millisecond.
"""

from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.views import Frame
from kornia_sahomo.pyramid import Pyramid

EXACT = 0.002  # two copies of one picture stay below it
NEARLY_EXACT = 0.03
OUTCLASSED = 6.0  # times the best mismatch; a place beyond it is no rival

_MARGIN = 5  # px that ECC may move
_BLUR = 1.3  # px; hides noise, aliasing and small misalignment
_FLOOR = 2e-4


class Nudged(NamedTuple):
    homography: np.ndarray
    correlation: float


class Mismatch:
    """Compares a template, or the middle `share` of its sides, with places in one search image."""

    def __init__(self, template: Pyramid, search: Pyramid, share: float = 1.0, side: int = 72) -> None:
        self.template, self.search = template, search
        extent = np.array(template.size)
        width, height = np.round(extent / template.side * side).clip(16, 4 * side).astype(int).tolist()
        corner, pitch = (1 - share) * extent / 2, share * extent / (width, height)
        self.frame = Frame(geometry.translation(*corner) @ geometry.scaling(*pitch), (width, height))
        self.wanted = blurred(template, self.frame)
        self.shown = template.coverage(*self.frame)

    def __call__(self, search_from_template: np.ndarray) -> float:
        """The share of the template's variance that the search image leaves unexplained."""
        frame = self.frame.mapped(search_from_template)
        found, inside = blurred(self.search, frame), self.search.coverage(*frame) & self.shown
        valid = cv2.erode(inside, np.ones((5, 5), np.uint8), borderValue=(0,)) > 0
        if valid.sum() < 100:
            return 1.0
        level, wanted = found[valid] - 0.5, self.wanted[valid]
        # The Laplacian absorbs a difference in sharpness.
        square, curvature = level * level, cv2.Laplacian(found, -1)[valid]
        terms = np.array([np.ones_like(level), level, square, square * level, curvature, wanted], float)
        products = terms @ terms.T
        fitted = np.linalg.solve(products[:5, :5] + 1e-9 * np.eye(5), products[:5, 5]) @ products[:5, 5]
        return min(1.0, float((products[5, 5] - fitted) / (len(wanted) * wanted.var() + 1e-9)) + _FLOOR)

    def nudge(self, search_from_template: np.ndarray, steps: int = 3, affine: bool = False) -> Nudged:
        """A few steps of ECC, for a homography that is nearly right. It stays put if they fail."""
        around = self.frame.widened(_MARGIN).mapped(search_from_template)
        if geometry.is_proper(*around):
            moved = geometry.translation(_MARGIN, _MARGIN).astype(np.float32)
            with suppress(cv2.error):  # nothing in common
                correlation, moved[: 3 - affine] = cv2.findTransformECC(
                    self.wanted,
                    blurred(self.search, around),
                    moved[: 3 - affine].copy(),
                    cv2.MOTION_AFFINE if affine else cv2.MOTION_HOMOGRAPHY,
                    (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, steps, 1e-4),
                    self.search.coverage(*around),
                    1,
                )
                nudged = around.image_from_view @ moved @ np.linalg.inv(self.frame.image_from_view)
                if geometry.is_proper(nudged, self.template.size):
                    return Nudged(nudged, correlation)
        return Nudged(search_from_template, 0.0)


def blurred(image: Pyramid, frame: Frame, sigma: float = _BLUR) -> np.ndarray:
    # Sampling at twice the size, then averaging, keeps fine grids from turning into moire.
    double = Frame(frame.image_from_view @ geometry.scaling(0.5), (2 * frame.size[0], 2 * frame.size[1]))
    shrunk = cv2.resize(image.view(*double), frame.size, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(shrunk, (7, 7), sigma)
