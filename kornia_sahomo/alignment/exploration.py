"""Carrying out a plan: which proposals are examined, and when to stop."""

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import CREDIBLE, LIKELY, Candidate, examine
from kornia_sahomo.alignment.growth import ZOOMS, grow_places
from kornia_sahomo.alignment.mismatch import EXACT, NEARLY_EXACT, OUTCLASSED, Mismatch
from kornia_sahomo.alignment.plan import MAIN, Growth, Plan, Seed, Stage, Sweep
from kornia_sahomo.alignment.proposals import Encoder, Guess, guess_around, strongest_first
from kornia_sahomo.alignment.repeats import find_repeats, walk_lattice
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid

_STRONG, _WEAK = 2.5, 0.3  # proposals' strengths: examined at once; never examined
SAME_PLACE = 0.06  # of the footprint's side
_WORTH_A_WALK = 3.3  # support
_BEYOND_DOUBT = 0.7  # share confirmed
_SOME_BAY = 0.4  # the mismatch of a grown place that is walked from


class Exploration:
    """Collects distinct candidates for one pair, best first."""

    def __init__(self, network: Network, template: Pyramid, search: Pyramid, plan: Plan) -> None:
        self.network, self.template, self.search, self.plan = network, template, search, plan
        self.encoders = Encoder(network, template), Encoder(network, search)
        self.candidates: list[Candidate] = []
        self._mismatches = {template: Mismatch(template, search), search: Mismatch(search, template)}
        self._tried: list[tuple[Pyramid, np.ndarray]] = []
        self._walked_from: list[Candidate] = []
        self._scene_repeats = False

    def run(self) -> list[Candidate]:
        self._carry_out(self.plan.stages)
        leader = self._lone_leader()
        if leader is None or leader.confirmed < _BEYOND_DOUBT or self._scene_repeats:
            self._carry_out(self.plan.further)
        return self.candidates

    def _carry_out(self, stages: tuple[Stage, ...]) -> None:
        for stage in stages:
            if self._is_decided():
                return
            self._tried.clear()  # another resolution may succeed where the last failed
            if isinstance(stage, Sweep):
                self._sweep(stage)
            elif isinstance(stage, Growth):
                self._grow(stage)
            else:
                self._follow(stage)
            self._examine_repeats()

    def _lone_leader(self) -> Candidate | None:
        """The best candidate, if it is likely and no other is credible."""
        if not self.candidates:
            return None
        best, *rivals = self.candidates
        return best if best.support > LIKELY and all(rival.support < CREDIBLE for rival in rivals) else None

    def _is_decided(self) -> bool:
        if self.candidates and self.candidates[0].mismatch < EXACT and self.candidates[0].support > CREDIBLE:
            return True
        leader = self._lone_leader()
        return leader is not None and leader.same_picture and leader.mismatch < OUTCLASSED * EXACT

    def _is_worth_trying(self, wide: Pyramid, zoom: float, turns: tuple[int, ...]) -> bool:
        if (leader := self._lone_leader()) is None:
            return True
        # This may yet be a look-alike, nearer or farther off, or a symmetric scene the wrong way up.
        zoom_error = abs(np.log(leader.footprint / wide.side * zoom))
        return leader.search is wide and zoom_error < (1.0 if 0 in turns else 0.35)

    def _sweep(self, sweep: Sweep) -> None:
        close, wide = self.encoders[::-1] if sweep.swapped else self.encoders
        widest = max(sweep.most_enlargement * wide.image.side, MAIN[0][1])
        guesses: list[Guess] = []

        def examine_best(guesses: list[Guess], least_strength: float, budget: int) -> None:
            for proposal in strongest_first(guesses, least_strength):
                budget -= self._examine(close.image, proposal.search_from_template, sweep.refiner_sides)
                if budget == 0 or self._is_decided():
                    return

        for close_side, wide_side in sweep.levels:
            if wide_side > widest or not self._is_worth_trying(
                wide.image, wide_side / close_side, sweep.turns
            ):
                continue
            fresh = [Guess(self.network, close(close_side, turn), wide(wide_side)) for turn in sweep.turns]
            guesses += fresh
            examine_best(fresh, _STRONG, 2)
            if self._is_decided() or self._lone_leader():
                self._examine_repeats()
            if self._is_decided():
                return
        examine_best(guesses, _WEAK, 1 if self._lone_leader() else sweep.examined)

    def _follow(self, seed: Seed) -> None:
        for side in seed.sides:
            guess = guess_around(self.network, self.template, self.search, seed.search_from_template, side)
            for proposal in strongest_first([guess] if guess else [], seed.least_strength):
                self._examine(self.template, proposal.search_from_template, (96, 160))
            if self._lone_leader():
                return

    def _grow(self, growth: Growth) -> None:
        template, search, mismatch = self.template, self.search, self._mismatches[self.template]
        zooms = [zoom for zoom in ZOOMS if self._is_worth_trying(search, zoom, growth.turns)]
        for share in growth.shares if zooms else ():
            grown = grow_places(template, search, share, growth.turns, zooms)
            places = sorted(((mismatch(place), place) for place in grown), key=lambda found: found[0])
            if places and EXACT < places[0][0] < _SOME_BAY and self.plan.walks:
                places += walk_lattice(mismatch, places[0][1], find_repeats(template, search, places[0][1]))
            for value, place in sorted(places, key=lambda found: found[0])[:2]:
                if value < NEARLY_EXACT and not self._is_outclassed(value):
                    self._examine(template, place, (160, 288), SAME_PLACE / 4, same_picture_only=True)
            if self._is_decided():
                return

    def _is_outclassed(self, mismatch: float) -> bool:
        return bool(self.candidates) and mismatch > OUTCLASSED * self.candidates[0].mismatch

    def _examine_repeats(self) -> None:
        """Set the leader against its look-alikes, and a new leader against its own."""
        for _ in range(self.plan.walks if self.candidates else 0):
            best, *rivals = self.candidates
            if any(_are_twins(best, walked) for walked in self._walked_from) or best.support < _WORTH_A_WALK:
                return
            self._walked_from.append(best)
            start = best.placement.homography
            repeats = find_repeats(best.template, best.search, start) + [
                rival.placement.homography
                for rival in rivals
                if rival.template is best.template and rival.support > CREDIBLE
            ]
            self._scene_repeats |= bool(repeats)
            for value, place in walk_lattice(self._mismatches[best.template], start, repeats)[:3]:
                if not self._is_outclassed(value):
                    self._examine(best.template, place, (96, 160), SAME_PLACE / 4)

    def _examine(
        self,
        close: Pyramid,
        start: np.ndarray,
        sides: tuple[int, ...],
        same_place: float = SAME_PLACE / 2,
        same_picture_only: bool = False,
    ) -> bool:
        """Returns whether the place was new."""
        known = self._tried + [(other.template, other.placement.homography) for other in self.candidates]
        if any(image is close and is_same_place(close, start, tried, same_place) for image, tried in known):
            return False
        self._tried.append((close, start))
        found = examine(self.network, self._mismatches[close], start, sides)
        # A place chosen for its intensities would outrank a true match across sensors.
        if found and (found.same_picture or not same_picture_only):
            twins = [other for other in self.candidates if _are_twins(found, other)]
            others = [other for other in self.candidates if not any(other is twin for twin in twins)]
            best = max([found, *twins], key=lambda candidate: candidate.evidence)
            self.candidates = sorted([best, *others], key=lambda candidate: -candidate.evidence)
        return True


def is_same_place(image: Pyramid, first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    """Compared about the image's middle, where a rough homography is at its best."""
    points = (geometry.corners(image.size) + geometry.corners(image.size).mean(axis=0)) / 2
    mapped = geometry.transform(first, points)
    gap = np.linalg.norm(mapped - geometry.transform(second, points), axis=1).mean()
    return bool(gap < tolerance * 2 * np.sqrt(abs(geometry.area(mapped))))


def _are_twins(first: Candidate, second: Candidate) -> bool:
    placement = second.placement if second.template is first.template else second.placement.inverse()
    return is_same_place(first.template, first.placement.homography, placement.homography, SAME_PLACE)
