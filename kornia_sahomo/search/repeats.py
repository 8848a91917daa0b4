"""Other places in the search image that look like the one found, such as the next bay of a facade."""

from collections.abc import Iterable

import numpy as np
import torch

from kornia_sahomo import geometry
from kornia_sahomo.imaging import filtered, gaussian
from kornia_sahomo.search.correlation import correlated, normalised, patch_norms, peaks
from kornia_sahomo.search.hypothesis import EXACT, OUTCLASSED, Hypothesis, distinct
from kornia_sahomo.search.lucas_kanade import align
from kornia_sahomo.search.views import frame_around

_FOOTPRINT, _WIDEST = 96, 400  # px that the shared region is shrunk to, unless the whole would be wider
_LEAST_LIKENESS = 0.5  # low, because perspective makes neighbouring repeats differ
_NEAREST, _FITTEST, _RIVALS = 6, 6, 3
_MOST_STEPS = 8
_SAME = 0.01  # of the shared region's side


def find_repeats(leader: Hypothesis, known: Iterable[Hypothesis] = ()) -> list[Hypothesis]:
    """The leader, moved onto the nearest repeats and onto those that suit the template best.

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
    products = correlated(view, patches, view.shape)[:, : len(norms), : norms.shape[1]]
    likeness, fit = (products / norms).numpy(force=True)
    found = peaks(likeness, _LEAST_LIKENESS)
    found = found[np.abs(found - corner).max(axis=1) > 2]
    fittest = np.argsort(-np.abs(fit[found[:, 1], found[:, 0]]), kind="stable")[:_FITTEST]
    nearest = np.argsort(np.hypot(*(found - corner).T), kind="stable")[:_NEAREST]
    shifts = (found - corner)[np.union1d(nearest, fittest)] @ frame.image_from_view[:2, :2].T
    places = distinct((leader.at(geometry.translation(*x) @ leader.homography) for x in shifts), _SAME, known)
    # Across sensors the intensities would lead astray.
    return places and align(places, 5 if leader.mismatch < 0.5 else 0, 56)


def walk_lattice(leader: Hypothesis) -> list[Hypothesis]:
    """The best few repeats. The walk goes on from the best that it has yet to leave, until one is exact."""
    places, left = [leader], list[Hypothesis]()
    while len(left) < _MOST_STEPS and (ahead := [x for x in places if x not in left]):
        left.append(ahead[0])
        found = [x for x in find_repeats(ahead[0], places) if x and x.shared_side > 0.6 * leader.shared_side]
        places = distinct(sorted(places + found, key=lambda x: x.mismatch), _SAME)
        if places[0].mismatch < EXACT:
            break
    return [x for x in places if x is not leader and x.mismatch < OUTCLASSED * places[0].mismatch][:_RIVALS]
