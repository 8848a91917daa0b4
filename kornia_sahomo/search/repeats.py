"""Other places in the search image that look like the one found, such as the next bay of a facade."""

import numpy as np
import torch

from kornia_sahomo import geometry
from kornia_sahomo.imaging import filtered, gaussian
from kornia_sahomo.search.correlation import correlated, normalised, patch_norms, peaks
from kornia_sahomo.search.hypothesis import EXACT, OUTCLASSED, Hypothesis
from kornia_sahomo.search.lucas_kanade import align
from kornia_sahomo.search.views import frame_around

_FOOTPRINT, _WIDEST = 96, 400  # px that the shared region is shrunk to, unless the whole would be wider
_LEAST_LIKENESS = 0.5  # low, because perspective makes neighbouring repeats differ
_FITTEST, _RIVALS = 3, 3
_MOST_VISITS = 150


def find_repeats(leader: Hypothesis) -> list[Hypothesis]:
    """The leader, shifted onto the nearest repeats and onto those that suit the template best.

    The search image is compared with itself, so this works across sensors too.
    """
    search = leader.search
    frame = frame_around(search.outline, min(_WIDEST, search.side * _FOOTPRINT / leader.shared_side))
    view_from_template = np.linalg.inv(frame.image_from_view) @ leader.homography
    outline = geometry.transform(view_from_template, leader.shared)
    side = int(min(max(0.6 * abs(geometry.area(outline)) ** 0.5, 12), 0.6 * min(frame.size))) | 1
    corner = np.clip(outline.mean(axis=0) - side / 2, 0, np.array(frame.size) - side).astype(int)
    patch = leader.template.view(
        np.linalg.inv(view_from_template) @ geometry.translation(*corner), (side, side)
    )
    view, patch = (x - filtered(x, gaussian(3.0)) for x in (search.view(*frame), patch))
    patches = normalised(torch.stack([view[corner[1] :, corner[0] :][:side, :side], patch]))
    norms = patch_norms(view, side)
    likeness, fit = (correlated(view, patches, view.shape)[:, : len(norms), : norms.shape[1]] / norms).numpy(
        force=True
    )
    found = peaks(likeness, _LEAST_LIKENESS)
    found = found[np.abs(found - corner).max(axis=1) > 2]
    if not len(found):
        return []
    fittest = np.argsort(-np.abs(fit[found[:, 1], found[:, 0]]), kind="stable")[:_FITTEST]
    shifts = (found - corner)[
        list(dict.fromkeys([*_basis(found - corner), *fittest]))
    ] @ frame.image_from_view[:2, :2].T
    return [leader.at(geometry.translation(*shift) @ leader.homography) for shift in shifts]


def _basis(offsets: np.ndarray) -> list[int]:
    """The shortest offset, and the shortest that points another way. Together they reach every repeat."""
    steps = offsets @ [1, 1j]
    nearest = np.argsort(np.abs(steps), kind="stable")
    across = np.abs(np.sin(np.angle(steps[nearest] / steps[nearest[0]]))) > 0.4
    return [nearest[0], *nearest[across][:1]]


def walk_lattice(leader: Hypothesis) -> list[Hypothesis]:
    """The best few places that repeated steps from the leader to its repeats reach.

    On a plane, such a step is one homography in the template's frame wherever it is taken, whatever
    the perspective. The walk goes on from the best place so far, and ends once an exact one stands alone.
    """
    probes = geometry.corners(leader.template.size)[[0, 2]] / 2 + leader.template.outline.mean(axis=0) / 2
    seen = [geometry.transform(leader.homography, probes)]
    least_area = 0.4 * abs(geometry.area(leader.shared))

    def is_new(place: Hypothesis) -> bool:
        gaps = np.abs(np.array(seen) - geometry.transform(place.homography, probes)).max(axis=(1, 2))
        return (
            gaps.min() > 0.015 * leader.shared_side
            and bool(place)
            and abs(geometry.area(place.shared)) > least_area
        )

    def visit(guesses: list[Hypothesis]) -> list[Hypothesis]:
        new, guesses = [], list(filter(is_new, guesses))
        # Across sensors the intensities would lead astray.
        for place in align(guesses, 3 if leader.mismatch < 0.5 else 0, 56) if guesses else ():
            if is_new(place):
                seen.append(geometry.transform(place.homography, probes))
                new.append(place)
        return new

    places = visit(find_repeats(leader))
    steps = [np.linalg.inv(leader.homography) @ place.homography for place in places]
    steps += [np.linalg.inv(step) for step in steps]
    frontier = [leader, *places] if places else []
    for _ in range(_MOST_VISITS // max(len(steps), 5)):
        if not frontier:
            break
        best, second, *_ = sorted(place.mismatch for place in (leader, *places))
        if best < EXACT and second > OUTCLASSED * best:
            break
        frontier.remove(start := min(frontier, key=lambda place: place.mismatch))
        new = visit([start.at(start.homography @ step) for step in steps])
        places, frontier = places + new, frontier + new
    places.sort(key=lambda place: place.mismatch)
    return [x for x in places[:_RIVALS] if x.mismatch < OUTCLASSED * min(places[0].mismatch, leader.mismatch)]
