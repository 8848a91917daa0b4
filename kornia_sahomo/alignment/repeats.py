"""Other places in the search image that look like the one found, such as the next bay of a facade."""

from __future__ import annotations

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.views import frame_around
from kornia_sahomo.pyramid import Pyramid

_FOOTPRINT = 64  # px that the matched region is shrunk to
_PATCH = 40  # px of its middle that are looked for
_LEAST_LIKENESS = 0.7
_MOST_REPEATS = 3


def find_repeats(template: Pyramid, search: Pyramid, search_from_template: np.ndarray) -> list[np.ndarray]:
    """The homography shifted onto each repeat, those that suit the template best first.

    The search image is compared with itself, so this works across sensors too.
    """
    outline = geometry.shared_outline(search_from_template, template.size, search.size)
    frame = frame_around(
        geometry.corners(search.size), search.side * _FOOTPRINT / np.sqrt(abs(geometry.area(outline)))
    )
    middle = geometry.transform(np.linalg.inv(frame.image_from_view), outline).mean(axis=0)
    side = min(_PATCH, *(2 * length // 3 for length in frame.size))
    left, top = np.clip(middle - side / 2, 0, np.array(frame.size) - side).astype(int)
    detail = _detail(search.view(*frame))
    likeness = cv2.matchTemplate(detail, detail[top : top + side, left : left + side], cv2.TM_CCOEFF_NORMED)
    peaks = (likeness == cv2.dilate(likeness, np.ones((5, 5), np.uint8))) & (likeness > _LEAST_LIKENESS)
    peaks[max(top - 2, 0) : top + 3, max(left - 2, 0) : left + 3] = False
    if not peaks.any():
        return []
    template_from_patch = (
        np.linalg.inv(search_from_template) @ frame.image_from_view @ geometry.translation(left, top)
    )
    fit = cv2.matchTemplate(
        detail, _detail(template.view(template_from_patch, (side, side))), cv2.TM_CCOEFF_NORMED
    )
    rows, columns = np.nonzero(peaks)
    best = np.argsort(-np.abs(fit[rows, columns]), kind="stable")[:_MOST_REPEATS]
    shifts = np.column_stack([columns - left, rows - top])[best] @ frame.image_from_view[:2, :2].T
    return [geometry.translation(*shift) @ search_from_template for shift in shifts]


def _detail(view: np.ndarray) -> np.ndarray:
    return view - cv2.GaussianBlur(view, (0, 0), 3.0)
