"""Other places in the search image that look like the one found, such as the next bay of a facade."""

from heapq import heappop, heappush, nsmallest

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.mismatch import EXACT, OUTCLASSED, Mismatch
from kornia_sahomo.alignment.views import frame_around
from kornia_sahomo.pyramid import Pyramid

_FOOTPRINT = 64  # px that the matched region is shrunk to
_PATCH = 40  # px of its middle that are looked for
_LEAST_LIKENESS = 0.5  # low, because perspective makes neighbouring repeats differ
_MOST_ZOOM = 32
_FITTEST = 3
_MOST_STEPS = 6
_MOST_VISITS = 150


def find_repeats(template: Pyramid, search: Pyramid, search_from_template: np.ndarray) -> list[np.ndarray]:
    """The homography shifted onto the nearest repeats, and onto those that suit the template best.

    The search image is compared with itself, so this works across sensors too.
    """
    outline = geometry.shared_outline(search_from_template, template.size, search.size)
    shared = np.sqrt(abs(geometry.area(outline))) if len(outline) > 2 else 0.0
    if shared * _MOST_ZOOM < search.side:  # a collapsed place would ask for a view of any size
        return []
    frame = frame_around(geometry.corners(search.size), search.side * _FOOTPRINT / shared)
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
    offsets = np.column_stack([columns - left, rows - top])
    fittest = np.argsort(-np.abs(fit[rows, columns]), kind="stable")[:_FITTEST]
    shifts = offsets[list(dict.fromkeys([*_basis(offsets), *fittest]))] @ frame.image_from_view[:2, :2].T
    return [geometry.translation(*shift) @ search_from_template for shift in shifts]


def _basis(offsets: np.ndarray) -> list[int]:
    """The shortest offset, and the shortest that points another way. Together they reach every repeat."""
    steps = offsets @ [1, 1j]
    nearest = np.argsort(np.abs(steps), kind="stable")
    across = np.abs(np.sin(np.angle(steps[nearest] / steps[nearest[0]]))) > 0.4
    return [nearest[0], *nearest[across][:1]]


def _detail(view: np.ndarray) -> np.ndarray:
    return view - cv2.GaussianBlur(view, (0, 0), 3.0)


def walk_lattice(
    mismatch: Mismatch, start: np.ndarray, repeats: list[np.ndarray]
) -> list[tuple[float, np.ndarray]]:
    """Places that repeated steps from `start` to `repeats` reach, with their mismatch, the best first.

    On a plane, such a step is one homography in the template's frame wherever it is taken, whatever
    the perspective. The walk goes on from the best place so far, and ends once an exact one stands alone.
    """
    size, bounds = mismatch.template.size, mismatch.search.size
    probes = geometry.corners(size)[[0, 2]] / 2 + geometry.corners(size).mean(axis=0) / 2
    least_inside = 0.6 * min(geometry.share_inside(start, size, bounds), 0.7)
    tolerance = 0.02 * mismatch.template.side * geometry.magnification(start, size)
    seen = [geometry.transform(start, probes)]
    places: list[tuple[float, np.ndarray]] = []
    frontier: list[tuple[float, int]] = []

    def is_new(homography: np.ndarray) -> bool:
        return (
            geometry.is_proper(homography, size)
            and np.abs(np.array(seen) - geometry.transform(homography, probes)).max(axis=(1, 2)).min()
            > tolerance
            and geometry.share_inside(homography, size, bounds) > least_inside
        )

    def visit(guess: np.ndarray) -> None:
        if not is_new(guess):
            return
        options = [option for option in (mismatch.nudge(guess).homography, guess) if is_new(option)]
        places.append(min(((mismatch(option), option) for option in options), key=lambda place: place[0]))
        seen.append(geometry.transform(places[-1][1], probes))
        heappush(frontier, (places[-1][0], len(places) - 1))

    for repeat in repeats:
        visit(repeat)
    steps = [np.linalg.inv(start) @ place for _, place in places[:_MOST_STEPS]]
    steps += [np.linalg.inv(step) for step in steps]
    if not steps:
        return []
    own = mismatch(start)
    heappush(frontier, (own, -1))
    while frontier and len(places) < _MOST_VISITS:
        best, second = nsmallest(2, [own, *(value for value, _ in places)])
        if best < EXACT and second > OUTCLASSED * best:
            break
        _, index = heappop(frontier)
        for step in steps:
            visit((start if index < 0 else places[index][1]) @ step)
    return sorted(places, key=lambda place: place[0])
