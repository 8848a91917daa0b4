"""Which parts of a reference are searched for a frame."""

from typing import NamedTuple

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.earth import LONLAT
from kornia_sahomo.geo.query import QueryImage
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.io.raster import Box
from kornia_sahomo.search.retrieval import SPACING, Octave

_LARGEST_FOOTPRINT = 1.5  # times the frame's diagonal, or its own outline's
_WIDEST_VIEW = 400  # px of an octave that a frame spans, from corner to corner, when set against it


class Area(NamedTuple):
    """Places whose footprints come within `reach` pixels of `middle`. They lie in `box`."""

    middle: np.ndarray
    reach: float
    box: Box

    def allows(self, outline: np.ndarray) -> bool:
        return cv2.pointPolygonTest((outline - self.middle).astype(np.float32), (0, 0), True) >= -self.reach

    def part_of(self, octave: Octave) -> Octave:
        descriptors, reference_from_octave = octave
        middle = geometry.transform(np.linalg.inv(reference_from_octave), self.middle[None])
        margin = self.reach / reference_from_octave[0, 0] + _WIDEST_VIEW
        left, top, right, bottom = Box.around(
            middle / SPACING, margin / SPACING, geometry.size_of(descriptors)
        )
        corner = geometry.translation(SPACING * left, SPACING * top)
        return Octave(descriptors[top:bottom, left:right], reference_from_octave @ corner)


def areas_for(
    query: QueryImage, reference: Reference, near: tuple[float, float] | None, radius: float
) -> list[Area]:
    """Where to search, in turn. A frame's own position may be wrong, so it confines only the first."""
    reference.check_position(near, radius)
    own = reference.pixels_at(*query.hint) if query.hint else np.full((1, 2), np.nan)
    extent = np.nan_to_num(np.ptp(own, axis=0))
    footprint = _LARGEST_FOOTPRINT * np.hypot(*(extent if extent.all() else query.size))
    middle = reference.pixels_at(np.array([near], float), LONLAT)[0] if near is not None else own.mean(axis=0)
    areas = [] if near is not None else [Area(np.array(reference.size) / 2, np.inf, reference.whole)]
    if np.isfinite(middle).all():
        reach = reference.pixels_in(radius)
        areas.insert(0, Area(middle, reach, Box.around(middle[None], reach + footprint, reference.size)))
    return [area for area in areas if min(area.box.size) > 0]
