"""The order in which zooms, turns and directions are tried, and when to stop."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import CLEAR, Candidate, examine
from kornia_sahomo.alignment.proposals import Encoder, Guess, Proposal, strongest_first
from kornia_sahomo.alignment.repeats import find_repeats
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid

# Sides, in px, at which the close-up and the wide image are shown. Their ratio is the zoom tried.
Levels = tuple[tuple[int, int], ...]
_MAIN: Levels = ((128, 160), (128, 288), (96, 288), (96, 432), (64, 432))
_DEEP: Levels = ((80, 640),)
_TURNS = (90, 270, 180, 45, 315, 135, 225)  # the network bridges the 22.5 degrees between them
_MOST_ENLARGEMENT = 2.7

_STRONG, _WEAK = 2.5, 0.3  # proposals' strengths: examined at once; never examined
_SAME_PLACE = 0.06  # of the footprint's side


class Sweep(NamedTuple):
    levels: Levels
    turns: tuple[int, ...]
    swapped: bool  # whether the search image is the close-up
    examined: int  # how many of its weaker proposals


SWEEPS = (
    Sweep(_MAIN + _DEEP, (0,), False, 4),
    Sweep(_MAIN, _TURNS, False, 4),
    Sweep(_MAIN[1:], (0,), True, 2),
    Sweep(_MAIN[1:], _TURNS, True, 2),
)


class Exploration:
    """Collects distinct candidates for one pair, best first."""

    def __init__(self, network: Network, template: Pyramid, search: Pyramid) -> None:
        self.network = network
        self.encoders = Encoder(network, template), Encoder(network, search)
        self.candidates: list[Candidate] = []
        self._tried: list[tuple[Pyramid, np.ndarray]] = []
        self._repeats_tried: list[Candidate] = []

    def run(self, sweeps: tuple[Sweep, ...] = SWEEPS) -> list[Candidate]:
        for sweep in sweeps:
            self._sweep(sweep)
            self._examine_repeats()
            # Anything less might be a symmetric scene seen the wrong way up.
            if self.candidates and self.candidates[0].refinement.sharpness > CLEAR:
                break
        return self.candidates

    def _is_decided(self) -> bool:
        return bool(self.candidates) and self.candidates[0].same_picture

    def _sweep(self, sweep: Sweep) -> None:
        close, wide = self.encoders[::-1] if sweep.swapped else self.encoders
        guesses: list[Guess] = []
        for close_side, wide_side in sweep.levels:
            if wide_side > max(_MOST_ENLARGEMENT * wide.image.side, _MAIN[0][1]):
                continue
            fresh = [Guess(self.network, close(close_side, turn), wide(wide_side)) for turn in sweep.turns]
            guesses += fresh
            self._examine_best(close.image, wide.image, strongest_first(fresh, _STRONG), 2)
            if self._is_decided():
                return
        self._examine_best(close.image, wide.image, strongest_first(guesses, _WEAK), sweep.examined)

    def _examine_best(
        self, close: Pyramid, wide: Pyramid, proposals: Iterator[Proposal], budget: int
    ) -> None:
        for proposal in proposals:
            budget -= self._examine(close, wide, proposal.search_from_template)
            if budget == 0 or self._is_decided():
                return

    def _examine_repeats(self) -> None:
        """Set the leader against its look-alikes, and a new leader against its own."""
        while self.candidates and len(self._repeats_tried) < 4:
            best = self.candidates[0]
            if any(best is tried for tried in self._repeats_tried):
                return
            self._repeats_tried.append(best)
            for repeat in find_repeats(best.template, best.search, best.placement.homography):
                self._examine(best.template, best.search, repeat)

    def _examine(self, close: Pyramid, wide: Pyramid, start: np.ndarray) -> bool:
        """Returns whether the place was new."""
        if any(
            image is close and _same_place(close, start, tried, _SAME_PLACE / 2)
            for image, tried in self._tried
        ):
            return False
        self._tried.append((close, start))
        if found := examine(self.network, close, wide, start):
            self._tried.append((close, found.placement.homography))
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
