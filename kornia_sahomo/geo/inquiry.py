"""The search for one frame: shortlist places, and let SA-Homo examine the best."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import Candidate
from kornia_sahomo.alignment.exploration import SAME_PLACE, Exploration, is_same_place
from kornia_sahomo.alignment.plan import Plan, Seed
from kornia_sahomo.geo.areas import Area
from kornia_sahomo.geo.index import Index, Octave
from kornia_sahomo.geo.shortlist import Place, Shortlister
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.images import read_picture
from kornia_sahomo.io.raster import Box, shrink_for
from kornia_sahomo.models.descriptor import ZOOM_STEP
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid

# More than a pair needs: the best of a whole map's wrong places reaches 5.1 on validation frames.
LEAST_SUPPORT = 5.5

_SMALLEST_FOOTPRINT, _MOST_ZOOM = 48, 8  # px that the plain octaves reach down to; the zoom that is promised
_STRONG, _WEAK = 0.72, 0.45  # places' scores: examined at once; never examined
_RIVAL = 0.6  # of the score of the leader's ground in its own place; a copy off the grid scores more
_RIVAL_ZOOM, _ASKEW = 1.35, 0.35  # against the leader: a ratio, and a share of its side
_SIDES = 96, 176  # px at which SDBM sees a place; the second is for unlike sensors
_LEAST_STRENGTH = 1.5  # of its proposals; four wrong ones in five stay below it
_MOST_EXAMINED, _MOST_RIVALS = 6, 4  # in a round; of a leader
_SAME_SEED = 0.15  # of the footprint's side; SDBM bridges more
_WINDOW_MARGIN, _LONGEST_FOOTPRINT = 0.3, 1100  # of the footprint's side; px, as no stage looks closer


class Found(NamedTuple):
    candidate: Candidate
    reference_from_window: np.ndarray

    @property
    def reference_from_frame(self) -> np.ndarray:
        return self.reference_from_window @ self.candidate.placement.homography


class Inquiry:
    """Collects the distinct places that a frame fits, best first.

    `shapes` are the stretches that may lie between the two.
    """

    def __init__(
        self, network: Network, index: Index, frame: Pyramid, shapes: list[np.ndarray], area: Area
    ) -> None:
        self.network, self.index, self.frame, self.shapes, self.area = network, index, frame, shapes, area
        self.found: list[Found] = []
        self._waiting: list[Place] = []
        self._tried: list[np.ndarray] = []

    def run(self) -> list[Found]:
        shortlist = Shortlister(self.index, self.frame, self.shapes)
        for octaves, sizes, budget in self._rounds(self.area.box):
            parts = [self.area.part_of(octave) for octave in octaves]
            places = shortlist(parts, [64 * ZOOM_STEP**size for size in sizes])
            self._waiting = sorted(self._waiting + places, key=lambda place: place.score)
            if leading := self._find_leader(budget):
                self._examine_rivals(leading)
                break
        return self.found

    def _rounds(self, box: Box) -> Iterator[tuple[list[Octave], range, int]]:
        """Octaves, the frame's sizes against them in steps of zoom, and how many weak places to examine."""
        octaves = self.index.octaves(box)
        usual = [
            octave for octave in octaves if 64 * octave.reference_from_octave[0, 0] <= 1.2 * self.frame.side
        ]
        # Each octave costs four times the next, so the finest wait. So do frames coarser than the reference.
        yield usual[2:], range(3), 0
        yield usual[1:2], range(3), 0
        yield octaves[:1], range(-1, 3), 3
        yield octaves[max(1, len(usual)) :], range(3), 1
        if self.frame.side / _MOST_ZOOM < _SMALLEST_FOOTPRINT:
            yield self.index.enlarged(box), range(-1, 1), 2
        # Unlike sensors may agree only in finer detail.
        yield octaves[1:], range(3, 6), 2
        yield octaves[:1], range(3, 5), 2

    def _is_decided(self) -> bool:
        return bool(self.found) and self.found[0].candidate.support >= LEAST_SUPPORT

    def _examine_next(self, least_score: float) -> Place | None:
        while self._waiting and self._waiting[-1].score >= least_score:
            if self._examine(place := self._waiting.pop()):
                return place
        return None

    def _find_leader(self, budget: int) -> Place | None:
        """The first place that SA-Homo confirms."""
        for examined in range(_MOST_EXAMINED):
            place = self._examine_next(_WEAK if examined < budget else _STRONG)
            if place is None or self._is_decided():
                return place
        return None

    def _examine_rivals(self, leading: Place) -> None:
        """The frame's shortlist may miss a second place. The leader's own ground, untilted, finds it."""
        leader, (_, reference_from_ground, octave) = self.found[0], leading
        window_from_ground = np.linalg.inv(leader.reference_from_window) @ reference_from_ground
        ground = Pyramid(leader.candidate.search.view(window_from_ground, self.frame.size))
        octave_from_ground = np.linalg.inv(octave.reference_from_octave) @ reference_from_ground
        side = ground.side * geometry.magnification(octave_from_ground, ground.size)
        ground_from_frame = np.linalg.inv(reference_from_ground) @ leader.reference_from_frame
        places = [
            Place(score, start @ ground_from_frame, octave)
            for score, start, _ in Shortlister(self.index, ground, self.shapes)([octave], [side])
        ]
        self._waiting, self._tried = sorted(self._waiting + places, key=lambda place: place.score), []
        least_score = _RIVAL * max(place.score for place in (leading, *places))
        for _ in range(_MOST_RIVALS):
            self._examine_next(least_score)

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
        plan = Plan((self._seed(np.linalg.inv(reference_from_window) @ start, footprint),))
        for candidate in Exploration(self.network, frame, Pyramid(to_grey(pixels, shown), shown), plan).run():
            self._keep(Found(candidate, reference_from_window))
        return True

    def _seed(self, window_from_frame: np.ndarray, footprint: float) -> Seed:
        if self._is_decided() and self.found[0].candidate.same_picture:  # its rival would be as plain
            return Seed(window_from_frame, _SIDES[:1], 2 * _LEAST_STRENGTH)
        # A rival must not be lost for falling just short of what the leader just reached.
        least_strength = _LEAST_STRENGTH / (2 if self._is_decided() else 1)
        return Seed(window_from_frame, _SIDES[:1] if footprint < np.mean(_SIDES) else _SIDES, least_strength)

    def _keep(self, new: Found) -> None:
        if not self._is_in_area(new.reference_from_frame):
            return
        ranked = sorted([*self.found, new], key=lambda found: -found.candidate.evidence)
        self.found = []
        for found in ranked:
            others = (other.reference_from_frame for other in self.found)
            if not any(is_same_place(self.frame, found.reference_from_frame, x, SAME_PLACE) for x in others):
                self.found.append(found)
