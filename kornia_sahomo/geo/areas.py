"""Which parts of a reference are searched for a frame."""

from typing import NamedTuple

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.earth import LONLAT
from kornia_sahomo.geo.query import Metadata
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.io.raster import Box
from kornia_sahomo.search.retrieval import SPACING, Octave

_LARGEST_FOOTPRINT = 1.5  # times the frame's diagonal, or its own outline's
_USUAL_FOOTPRINT = 400  # m; a drone's, from corner to corner, is seldom more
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
    frame: Metadata, reference: Reference, near: tuple[float, float] | None, radius: float
) -> tuple[list[Area], list[Area]]:
    """Where to search in turn: around the frame's position, and then, as that may be wrong, everywhere."""
    reference.check_position(near, radius)
    own = reference.pixels_at(*frame.hint) if frame.hint else np.full((1, 2), np.nan)
    extent = np.nan_to_num(np.ptp(own, axis=0))
    footprints = [_LARGEST_FOOTPRINT * np.hypot(*(extent if extent.all() else frame.size))]
    if frame.tags.height > 0:  # its pixels may be far finer than the reference's
        diagonal = np.hypot(*frame.size) / frame.tags.lens.focal * frame.tags.height
        footprints.insert(0, reference.pixels_in(_LARGEST_FOOTPRINT * diagonal))
    elif frame.tags.camera:
        footprints.insert(0, reference.pixels_in(_USUAL_FOOTPRINT))
    middle = reference.pixels_at(np.array([near], float), LONLAT)[0] if near is not None else own.mean(axis=0)
    everywhere = Area(np.array(reference.size) / 2, np.inf, reference.whole)
    if not np.isfinite(middle).all():
        return [everywhere], []
    reach = reference.pixels_in(radius)
    *tight, wide = (
        Area(middle, reach, Box.around(middle[None], reach + x, reference.size)) for x in footprints
    )
    if tight and 2 * np.prod(tight[0].box.size) > np.prod(wide.box.size):
        tight = []
    areas = [area for area in (*tight, wide) if min(area.box.size) > 0]
    if near is not None or reach > np.hypot(*np.maximum(middle, reference.size - middle)):
        return areas, []
    return areas[:1], [*areas[1:], everywhere]
