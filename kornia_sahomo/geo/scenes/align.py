"""Finding a scene on its reference: from its georeferencing, or else by the search."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.dense.field import Model
from kornia_sahomo.geo.dense.refine import Refined, best_of, refine, searched
from kornia_sahomo.geo.dense.warp import Grid, Octaves, Start, projective
from kornia_sahomo.geo.scenes.georeferencing import Georeferencing
from kornia_sahomo.io.raster import Box

if TYPE_CHECKING:
    from kornia_sahomo.sahomo import SAHomo

_MARGIN = 0.05  # of the footprint's side, around it
_MOST_BENT = 0.1  # of that side; georeferencing that is out by more, beyond a shift, is no use
_PICTURE_SIDE = 1000  # px


@dataclass(frozen=True, eq=False)
class Alignment(Refined):
    useful: bool  # whether the file's georeferencing is right but for a shift and a slight bend
    kept: bool  # whether it is the model's origin; otherwise an affine map is
    overview: tuple[np.ndarray, np.ndarray]  # of the reference there, and `reference_from_overview`


def align(stated: Georeferencing, keep_pixels: bool, model: SAHomo | None) -> Alignment | None:
    image, reference, moving = stated.image, stated.reference, Octaves(stated.image)

    def attempt(outline: np.ndarray, guess: Start, again: bool = True) -> Alignment | None:
        if not np.isfinite(outline).all():
            return None
        margin = 16 + _MARGIN * np.ptp(outline.clip(0, reference.size), axis=0).max()
        if min((box := Box.around(outline, margin, reference.size)).size) < 2:
            return None
        rough, fixed = guess(Grid.coarse(box)), Octaves(reference, box)
        if not np.isfinite(rough.places).all():
            return None
        bend = (
            np.ptp(stated.on(rough.grid).places - rough.places, axis=(1, 2)).max() if stated.kind else np.inf
        )
        useful = bool(bend < _MOST_BENT * np.ptp(rough.places, axis=(1, 2)).max())
        kept = useful and (stated.mendable or not keep_pixels)
        richest: Model = (
            "field" if not keep_pixels else "shift" if kept and stated.kind == "rpcs" else "affine"
        )
        origin = stated.on if kept else projective(rough.affine)
        if (refined := refine(fixed, moving, box, guess, origin, richest=richest)) is None:
            return None
        if useful and not kept:  # the error before is still that of the file
            gaps = geometry.transform(rough.affine, refined.points) - stated.pixels_at(refined.points)
            refined = replace(refined, before=refined.before + np.linalg.solve(rough.jacobian, gaps.T).T)
        found = Alignment(
            **vars(refined), useful=useful, kept=kept, overview=fixed.overview(box, _PICTURE_SIDE)
        )
        moved = np.median(refined.warp.on(rough.grid).places - rough.places, axis=(1, 2))
        moved = np.linalg.solve(rough.jacobian, moved)
        if again and abs(moved).max() > margin / 2:  # some of the scene may lie outside the box
            return attempt(outline - moved, refined.warp.on, False) or found
        return found

    def from_search(image_from_reference: np.ndarray | None) -> Alignment | None:
        if image_from_reference is None:
            return None
        outline = geometry.transform(np.linalg.inv(image_from_reference), geometry.outer_corners(image.size))
        return attempt(outline, projective(image_from_reference))

    def attempts() -> Iterator[Alignment | None]:
        yield attempt(stated.outline, stated.on)
        yield from_search(searched(Octaves(reference), moving, model))
        yield from_search(_located(stated, model))

    return best_of(attempts())


def _located(stated: Georeferencing, model: SAHomo | None) -> np.ndarray | None:
    """`image_from_reference` for a scene that is a small part of the reference, or mirrored."""
    from kornia_sahomo.geo.locator import Locator

    image = stated.image
    found = Locator(stated.reference, model=model)(str(image.path), bands=image.bands).homography
    return None if found is None else image.exif.stored_from_upright(image.size)[0] @ np.linalg.inv(found)
