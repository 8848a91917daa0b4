"""Where a camera's lenses lie against its first: measured, or as the flight's other captures have shown."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.dense.refine import Refined, best_of, refine, searched
from kornia_sahomo.geo.dense.warp import Grid, Octaves, Warp, projective
from kornia_sahomo.geo.earth import affine_between
from kornia_sahomo.io.raster import Raster

if TYPE_CHECKING:
    from kornia_sahomo.sahomo import SAHomo

_WEAK = 0.15  # a band that matches on less of the frame is better placed by its neighbours
_NEIGHBOURS = 5
_REACH = 12  # cells from a tie point, for which a capture's own field holds
_MOST_CLIMB = 20.0  # m; parallax goes by the distance, so a panel shot on the ground is no guide to the air


class Moment(NamedTuple):
    number: int  # of the capture in the flight
    name: str
    altitude: float  # NaN if unknown


class Placement(NamedTuple):
    status: str
    warp: Warp | None = None
    reason: str = ""  # to follow the band's name
    error: float | None = None


class Rig:
    """Threads may place different bands at once."""

    def __init__(self, model: SAHomo | None) -> None:
        self._model, self._searching, self._searched = model, Lock(), set[Hashable]()
        self._seen: dict[Hashable, dict[Moment, Warp]] = defaultdict(dict)

    def place(self, first: Octaves, image: Octaves, band: str, moment: Moment) -> Placement:
        seen = self._seen[band, first.size, image.size, image.raster.exif.text("BodySerialNumber")]
        others = (x for x in seen if x.number != moment.number)
        level = (x for x in others if not abs(x.altitude - moment.altitude) > _MOST_CLIMB)
        near = sorted(sorted(level, key=lambda x: abs(x.number - moment.number))[:_NEIGHBOURS])
        # The median leaves out each neighbour's own relief.
        lent = Warp(seen[near[0]].grid, np.median([seen[x].places for x in near], axis=0)) if near else None
        starts = [lent.on] if lent else map(projective, self._guesses(first, image, (moment.number, band)))
        found = best_of(refine(first, image, first.raster.whole, start, parallax=True) for start in starts)
        if found and found.share >= _WEAK:
            warp = _completed(found, lent)
            seen[moment] = warp.on(Grid.coarse(first.raster.whole))
            return Placement("aligned", warp, error=float(np.median(np.hypot(*found.after.T))))
        if lent:
            names = ", ".join(x.name for x in near)
            return Placement("borrowed", lent, f"shows too little, and is placed as in {names}")
        return Placement("refused", None, "cannot be aligned: too little of it matches the first band")

    def _guesses(self, first: Octaves, image: Octaves, job: Hashable) -> Iterator[np.ndarray]:
        """`image_from_first`: as the same view, as the focal lengths say, and by the search."""

        def zoomed(zoom: float) -> np.ndarray:
            before, after = (geometry.translation(*np.subtract(x.size, 1) / 2) for x in (first, image))
            return after @ np.diag([zoom, zoom, 1]) @ np.linalg.inv(before)

        yield zoomed(same_view := image.size[0] / first.size[0])
        by_lenses = _focal_length(image.raster) / _focal_length(first.raster)
        if 0.05 < abs(np.log(by_lenses / same_view)) < 1:
            yield zoomed(by_lenses)
        with self._searching:  # it has threads of its own
            found = None if job in self._searched else searched(first, image, self._model)
            self._searched.add(job)
        if found is not None:
            yield found


def _completed(found: Refined, lent: Warp | None) -> Warp:
    """Far from any tie point, as off a shore, a field strays. The neighbours' alignment takes over there.

    Without neighbours, the affine map that is nearest at the tie points does.
    """
    grid, own = found.warp
    bare = np.ones(own.shape[1:], np.uint8)
    columns, rows = ((found.points - grid.box[:2]) // grid.spacing).astype(int).T
    bare[rows, columns] = 0
    plain = (
        lent.on if lent else projective(affine_between(*(x[:, rows, columns].T for x in (grid.nodes, own))))
    )
    gap = plain(grid).places - own
    gap -= np.median(gap[:, rows, columns], axis=1)[:, None, None]  # the camera may be higher or lower
    return Warp(grid, own + gap * (cv2.distanceTransform(bare, cv2.DIST_L2, 5) / _REACH - 1).clip(0, 1))


def _focal_length(raster: Raster) -> float:
    """In pixels times the camera's unit of length, or NaN."""
    return abs(raster.exif.number("FocalLength") * raster.exif.number("FocalPlaneXResolution")) or np.nan
