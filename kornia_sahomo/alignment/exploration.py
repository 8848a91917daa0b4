"""The order in which zooms, turns and directions are tried, and when to stop."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import CREDIBLE, LIKELY, Candidate, examine
from kornia_sahomo.alignment.mismatch import EXACT, OUTCLASSED, Mismatch
from kornia_sahomo.alignment.proposals import Encoder, Guess, strongest_first
from kornia_sahomo.alignment.repeats import find_repeats, walk_lattice
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid

# Sides, in px, at which the close-up and the wide image are shown. Their ratio is the zoom tried.
Levels = tuple[tuple[int, int], ...]
_MAIN: Levels = ((128, 160), (128, 288), (96, 288), (96, 432), (64, 432))
_FINE: Levels = (
    (224, 288),
    (208, 448),
    (160, 544),
    (128, 672),
    (88, 672),
)  # for fine grids and weak likeness
_DEEP: Levels = ((72, 900), (72, 1300))  # a small crop of a large image
_TURNS = (90, 270, 180, 45, 315, 135, 225)  # the network bridges the 22.5 degrees between them
_MOST_ENLARGEMENT = 2.7

_STRONG, _WEAK = 2.5, 0.3  # proposals' strengths: examined at once; never examined
_SAME_PLACE = 0.06  # of the footprint's side
_MOST_WALKS = 3
_WORTH_A_WALK = 3.3  # support


class Sweep(NamedTuple):
    levels: Levels
    turns: tuple[int, ...] = (0,)
    swapped: bool = False  # whether the search image is the close-up
    examined: int = 3  # how many of its weaker proposals
    refiner_sides: tuple[int, ...] = (96, 160)
    most_enlargement: float = _MOST_ENLARGEMENT  # of the wide image; beyond it a level has nothing to add


SWEEPS = (
    Sweep(_MAIN),
    Sweep(_FINE, refiner_sides=(160,)),
    Sweep(_MAIN, _TURNS, examined=4),
    Sweep(_MAIN, swapped=True, examined=2),
    Sweep(_MAIN, _TURNS, swapped=True, examined=2),
    Sweep(_DEEP, examined=2, most_enlargement=1.1),
)


class Exploration:
    """Collects distinct candidates for one pair, best first."""

    def __init__(self, network: Network, template: Pyramid, search: Pyramid) -> None:
        self.network = network
        self.encoders = Encoder(network, template), Encoder(network, search)
        self.candidates: list[Candidate] = []
        self._tried: list[tuple[Pyramid, np.ndarray]] = []
        self._walked_from: list[Candidate] = []

    def run(self, sweeps: tuple[Sweep, ...] = SWEEPS) -> list[Candidate]:
        for sweep in sweeps:
            self._sweep(sweep)
            self._examine_repeats()
            if self._is_decided():
                break
        return self.candidates

    def _lone_leader(self) -> Candidate | None:
        """The best candidate, if it is likely and no other is credible."""
        if not self.candidates:
            return None
        best, *rivals = self.candidates
        return best if best.support > LIKELY and all(rival.support < CREDIBLE for rival in rivals) else None

    def _is_decided(self) -> bool:
        if self.candidates and self.candidates[0].mismatch < EXACT:
            return True
        leader = self._lone_leader()
        return leader is not None and leader.same_picture and leader.mismatch < OUTCLASSED * EXACT

    def _is_worth_trying(self, sweep: Sweep, wide: Pyramid, close_side: int, wide_side: int) -> bool:
        if wide_side > max(sweep.most_enlargement * wide.side, _MAIN[0][1]):
            return False
        if (leader := self._lone_leader()) is None:
            return True
        # This may yet be a look-alike, nearer or farther off, or a symmetric scene the wrong way up.
        zoom_error = abs(np.log(leader.footprint / wide.side * wide_side / close_side))
        return leader.search is wide and zoom_error < (0.35 if len(sweep.turns) > 1 else 1.0)

    def _sweep(self, sweep: Sweep) -> None:
        close, wide = self.encoders[::-1] if sweep.swapped else self.encoders
        mismatch = Mismatch(close.image, wide.image)
        guesses: list[Guess] = []
        self._tried.clear()  # another resolution may succeed where the last failed

        def examine_best(guesses: list[Guess], least_strength: float, budget: int) -> None:
            for proposal in strongest_first(guesses, least_strength):
                budget -= self._examine(mismatch, proposal.search_from_template, sweep.refiner_sides)
                if budget == 0 or self._is_decided():
                    return

        for close_side, wide_side in sweep.levels:
            if not self._is_worth_trying(sweep, wide.image, close_side, wide_side):
                continue
            fresh = [Guess(self.network, close(close_side, turn), wide(wide_side)) for turn in sweep.turns]
            guesses += fresh
            examine_best(fresh, _STRONG, 2)
            if self._is_decided() or self._lone_leader():
                self._examine_repeats()
            if self._is_decided():
                return
        examine_best(guesses, _WEAK, 1 if self._lone_leader() else sweep.examined)

    def _examine_repeats(self) -> None:
        """Set the leader against its look-alikes, and a new leader against its own."""
        for _ in range(_MOST_WALKS if self.candidates else 0):
            best, *rivals = self.candidates
            if any(_are_twins(best, walked) for walked in self._walked_from) or best.support < _WORTH_A_WALK:
                return
            self._walked_from.append(best)
            start, mismatch = best.placement.homography, Mismatch(best.template, best.search)
            repeats = find_repeats(best.template, best.search, start) + [
                rival.placement.homography
                for rival in rivals
                if rival.template is best.template and rival.support > CREDIBLE
            ]
            for value, place in walk_lattice(mismatch, start, repeats)[:3]:
                if value < OUTCLASSED * self.candidates[0].mismatch:
                    self._examine(mismatch, place, (96, 160), same_place=_SAME_PLACE / 4)

    def _examine(
        self,
        mismatch: Mismatch,
        start: np.ndarray,
        sides: tuple[int, ...],
        same_place: float = _SAME_PLACE / 2,
    ) -> bool:
        """Returns whether the place was new."""
        close = mismatch.template
        known = self._tried + [(other.template, other.placement.homography) for other in self.candidates]
        if any(image is close and _same_place(close, start, tried, same_place) for image, tried in known):
            return False
        self._tried.append((close, start))
        if found := examine(self.network, mismatch, start, sides):
            twins = [other for other in self.candidates if _are_twins(found, other)]
            others = [other for other in self.candidates if not any(other is twin for twin in twins)]
            best = max([found, *twins], key=lambda candidate: candidate.evidence)
            self.candidates = sorted([best, *others], key=lambda candidate: -candidate.evidence)
        return True


def _same_place(image: Pyramid, first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    """Compared about the image's middle, where a rough homography is at its best."""
    points = (geometry.corners(image.size) + geometry.corners(image.size).mean(axis=0)) / 2
    mapped = geometry.transform(first, points)
    gap = np.linalg.norm(mapped - geometry.transform(second, points), axis=1).mean()
    return bool(gap < tolerance * 2 * np.sqrt(abs(geometry.area(mapped))))


def _are_twins(first: Candidate, second: Candidate) -> bool:
    placement = second.placement if second.template is first.template else second.placement.inverse()
    return _same_place(first.template, first.placement.homography, placement.homography, _SAME_PLACE)
