"""How far two images are from being one picture under one tone curve.

The network and the finish ignore local brightness, which is often all that tells one window of a
facade from the next. This measure does not, and takes about a millisecond.
"""

from __future__ import annotations

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.views import Frame, frame_around
from kornia_sahomo.pyramid import Pyramid

EXACT = 0.002  # two copies of one picture stay below it
OUTCLASSED = 6.0  # times the best mismatch; a place beyond it is no rival

_SIDE = 72
_BLUR = 1.3  # px; hides noise, aliasing and small misalignment
_FLOOR = 2e-4


class Mismatch:
    """Compares one template with places in one search image."""

    def __init__(self, template: Pyramid, search: Pyramid) -> None:
        self.template, self.search = template, search
        self.frame = frame_around(geometry.corners(template.size), _SIDE)
        self.wanted = _blurred(template, self.frame)

    def __call__(self, search_from_template: np.ndarray) -> float:
        """The share of the template's variance that the search image leaves unexplained."""
        found, valid = self._look(search_from_template)
        if valid.sum() < 100:
            return 1.0
        level, wanted = found[valid] - 0.5, self.wanted[valid]
        # The Laplacian absorbs a difference in sharpness.
        terms = np.array(
            [level**0, level, level**2, level**3, cv2.Laplacian(found, -1)[valid], wanted], float
        )
        products = terms @ terms.T
        fitted = np.linalg.solve(products[:5, :5] + 1e-9 * np.eye(5), products[:5, 5]) @ products[:5, 5]
        return min(1.0, float((products[5, 5] - fitted) / (len(wanted) * wanted.var() + 1e-9)) + _FLOOR)

    def nudge(self, search_from_template: np.ndarray) -> np.ndarray:
        """A few steps of ECC, for a homography that is nearly right."""
        found, valid = self._look(search_from_template)
        start, steps = np.eye(3, dtype=np.float32), (cv2.TERM_CRITERIA_COUNT, 3, 0.0)
        try:
            _, moved = cv2.findTransformECC(
                self.wanted, found, start, cv2.MOTION_HOMOGRAPHY, steps, valid.view(np.uint8), 1
            )
        except cv2.error:  # nothing in common
            return search_from_template
        template_from_view = self.frame.image_from_view
        return search_from_template @ template_from_view @ moved @ np.linalg.inv(template_from_view)

    def _look(self, search_from_template: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        frame = self.frame.mapped(search_from_template)
        valid = cv2.erode(self.search.coverage(*frame), np.ones((5, 5), np.uint8), borderValue=(0,))
        return _blurred(self.search, frame), valid > 0


def _blurred(image: Pyramid, frame: Frame) -> np.ndarray:
    # Sampling at twice the size, then averaging, keeps fine grids from turning into moire.
    double = Frame(frame.image_from_view @ geometry.scaling(0.5), (2 * frame.size[0], 2 * frame.size[1]))
    return cv2.GaussianBlur(
        cv2.resize(image.view(*double), frame.size, interpolation=cv2.INTER_AREA), (0, 0), _BLUR
    )
