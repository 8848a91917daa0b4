"""The search for one frame: shortlist places, and let SA-Homo examine the best."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import LIKELY, Candidate
from kornia_sahomo.alignment.exploration import SAME_PLACE, Exploration, is_same_place
from kornia_sahomo.alignment.plan import Plan, Seed
from kornia_sahomo.geo.areas import Area
from kornia_sahomo.geo.index import Index, Octave
from kornia_sahomo.geo.raster import Box, shrink_for
from kornia_sahomo.geo.shortlist import Place, Turned
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.images import read_picture
from kornia_sahomo.models.network import Network
from kornia_sahomo.models.scout import ZOOM_STEP
from kornia_sahomo.pyramid import Pyramid

_SMALLEST_FOOTPRINT, _MOST_ZOOM = 48, 8  # px that the plain octaves reach down to; the zoom that is promised
_STRONG, _WEAK = 0.72, 0.45  # places' scores: examined at once; never examined
_RIVAL = 0.75  # of the leader's score; a second copy of its ground scores more
_RIVAL_ZOOM, _ASKEW = 1.35, 0.35  # against the leader: a ratio, and a share of its side
_SIDES = 96, 176  # px at which SDBM sees a place; the second is for unlike sensors
_LEAST_STRENGTH, _RIVAL_STRENGTH = 1.5, 3.0  # of its proposals; nine wrong ones in ten stay below 2
_MOST_EXAMINED = 6  # in a round
_SAME_SEED = 0.15  # of the footprint's side; SDBM bridges more
_WINDOW_MARGIN, _LONGEST_FOOTPRINT = 0.3, 1100  # of the footprint's side; px, as no stage looks closer


class Found(NamedTuple):
    candidate: Candidate
    reference_from_window: np.ndarray
    score: float

    @property
    def reference_from_frame(self) -> np.ndarray:
        return self.reference_from_window @ self.candidate.placement.homography


class Inquiry:
    """Collects the distinct places that a frame fits, best first.

    `shapes` are the stretches that may lie between the two.
    """

    def __init__(
        self,
        network: Network,
        index: Index,
        frame: Pyramid,
        shapes: list[np.ndarray],
        area: Area,
    ) -> None:
        self.network, self.index, self.frame, self.shapes, self.area = network, index, frame, shapes, area
        self.found: list[Found] = []
        self._waiting: list[Place] = []
        self._tried: list[np.ndarray] = []

    def run(self) -> list[Found]:
        @cache
        def turned(size: int) -> list[Turned]:
            side = 64 * ZOOM_STEP**size
            return [Turned(self.index.scout, self.frame, side, shape) for shape in self.shapes]

        for octaves, sizes, budget in self._rounds(self.area.box):
            parts = [part for part in map(self.area.part_of, octaves) if part.descriptors.size]
            for octave, size in product(parts, sizes):
                self._waiting += [place for views in turned(size) for place in views.places(octave)]
            self._waiting.sort(key=lambda place: place.score)
            self._examine_best(budget)
            if self._is_decided():
                break
        return self.found

    def _rounds(self, box: Box) -> Iterator[tuple[list[Octave], range, int]]:
        """Octaves, the frame's sizes against them, and how many places to examine that are not strong."""
        octaves = self.index.octaves(box)
        # The finest octave costs three times as much as all the others, so they go first.
        yield octaves[1:], range(3), 0
        yield octaves[:1], range(-1, 3), 3
        if self.frame.side / _MOST_ZOOM < _SMALLEST_FOOTPRINT:
            yield self.index.enlarged(box), range(-1, 1), 2
        # Unlike sensors may agree only in finer detail.
        yield octaves[1:], range(3, 6), 2
        yield octaves[:1], range(3, 5), 2

    def _is_decided(self) -> bool:
        return bool(self.found) and self.found[0].candidate.support > LIKELY

    def _examine_best(self, budget: int) -> None:
        examined = 0
        while self._waiting and examined < _MOST_EXAMINED:
            least = _WEAK if examined < budget else _STRONG
            if self._waiting[-1].score < (_RIVAL * self.found[0].score if self._is_decided() else least):
                return
            examined += self._examine(self._waiting.pop())

    def _is_in_area(self, reference_from_frame: np.ndarray) -> bool:
        return self.area.allows(geometry.transform(reference_from_frame, geometry.corners(self.frame.size)))

    def _could_rival(self, start: np.ndarray) -> bool:
        """Whether a place is of the leader's size, and is not the leader seen a little askew."""
        size, leader = self.frame.size, self.found[0].reference_from_frame
        zoom = geometry.magnification(start, size) / geometry.magnification(leader, size)
        return 1 / _RIVAL_ZOOM < zoom < _RIVAL_ZOOM and not is_same_place(self.frame, start, leader, _ASKEW)

    def _examine(self, place: Place) -> bool:
        """Returns whether the place was new."""
        frame, start = self.frame, place.reference_from_frame
        known = self._tried + [found.reference_from_frame for found in self.found]
        if not self._is_in_area(start) or any(
            is_same_place(frame, start, other, _SAME_SEED) for other in known
        ):
            return False
        if self._is_decided() and not self._could_rival(start):
            return False
        self._tried.append(start)
        footprint = frame.side * geometry.magnification(start, frame.size)
        shrink = shrink_for(footprint, _LONGEST_FOOTPRINT)
        outline = geometry.transform(start, geometry.corners(frame.size))
        box = Box.around(outline, _WINDOW_MARGIN * footprint, self.index.raster.size, shrink)
        pixels, shown = read_picture(self.index.read(box, shrink))
        reference_from_window = box.image_from_view(shrink)
        sides = _SIDES[:1] if self._is_decided() or footprint < np.mean(_SIDES) else _SIDES
        least_strength = _RIVAL_STRENGTH if self._is_decided() else _LEAST_STRENGTH
        plan = Plan((Seed(np.linalg.inv(reference_from_window) @ start, sides, least_strength),))
        for candidate in Exploration(self.network, frame, Pyramid(to_grey(pixels, shown), shown), plan).run():
            self._keep(Found(candidate, reference_from_window, place.score))
        return True

    def _keep(self, new: Found) -> None:
        if not self._is_in_area(new.reference_from_frame):
            return
        ranked = sorted([*self.found, new], key=lambda found: -found.candidate.evidence)
        self.found = []
        for found in ranked:
            others = (other.reference_from_frame for other in self.found)
            if not any(is_same_place(self.frame, found.reference_from_frame, x, SAME_PLACE) for x in others):
                self.found.append(found)
