"""From the descriptor's hits to proposals: which are examined, and how."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.models.descriptor import TURN_STEP, ZOOM_STEP
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.search.hypothesis import EXACT, Hypothesis, distinct
from kornia_sahomo.search.lucas_kanade import grow
from kornia_sahomo.search.retrieval import Hit, Octave, TurnedViews
from kornia_sahomo.search.sdbm import AROUND, fit_best
from kornia_sahomo.threads import in_parallel

ALL_TURNS = tuple(np.arange(0, 360, TURN_STEP).tolist())
_STRONG, _WEAK, _RIVAL = 0.72, 0.43, 0.7  # hits' scores: always examined; never; as a share of the best
_MOST_EXAMINED = 5  # in a round
_SAME_HIT = 0.15  # of the footprint's side; SDBM bridges more


class Round(NamedTuple):
    propose: Callable[[list[Hypothesis]], list[Hypothesis]]  # from the places already known
    thorough: bool  # whether a likely answer ends the search, and not only an exact one


@dataclass
class Retrieval:
    """The patch descriptor shortlists places, and Lucas-Kanade or SDBM makes proposals of the best.

    `place` turns a `search_from_template` into a hypothesis, or refuses it. `shapes` are the stretches
    that may lie between the two images.
    """

    network: Network
    template: Pyramid
    place: Callable[[np.ndarray], Hypothesis | None]
    turns: tuple[float, ...] = ALL_TURNS
    shapes: tuple[np.ndarray, ...] = (np.eye(3),)

    def __post_init__(self) -> None:
        self._views: dict[int, list[TurnedViews]] = {}
        self._waiting: list[Hit] = []
        self._tried: list[np.ndarray] = []
        self.strongest = Hit(0.0, np.eye(3))

    def round(self, octaves: Callable[[], list[Octave]], sizes: range, budget: int) -> Round:
        """The template is shown 64 px across, and `sizes` steps of zoom more. `budget` counts weak hits."""
        return Round(lambda known: self._propose(octaves(), sizes, budget, known), thorough=True)

    def _turned(self, size: int) -> list[TurnedViews]:
        assert self.network.descriptor
        side = 64 * ZOOM_STEP**size
        return [TurnedViews(self.network.descriptor, self.template, side, self.turns, x) for x in self.shapes]

    def _propose(
        self, octaves: list[Octave], sizes: range, budget: int, known: list[Hypothesis]
    ) -> list[Hypothesis]:
        missing = [size for size in sizes[::-1] if size not in self._views and octaves]
        self._views |= zip(missing, in_parallel(self._turned, missing), strict=True)
        jobs = [(views, octave) for octave in octaves for size in sizes for views in self._views[size]]
        self._waiting += chain(*in_parallel(lambda job: job[0].hits(job[1]), jobs))
        places = self._best_places(budget, known)
        alike = grow(places)
        if alike and alike[0].mismatch < 10 * EXACT:
            return alike
        return alike[:1] + fit_best(self.network, [(x, x.frames(88, AROUND)) for x in places])

    def _best_places(self, budget: int, known: list[Hypothesis]) -> list[Hypothesis]:
        self._waiting.sort(key=lambda hit: hit.score)
        self.strongest = max([self.strongest, *self._waiting[-1:]], key=lambda hit: hit.score)
        places: list[Hypothesis] = []
        best, middle = 0.0, self.template.outline / 2 + self.template.outline.mean(axis=0) / 2
        while self._waiting and len(places) < _MOST_EXAMINED:
            least = _WEAK if len(places) < budget or best > _STRONG else _STRONG
            if self._waiting[-1].score < max(least, _RIVAL * best):
                break
            score, start = self._waiting.pop()
            points = geometry.transform(start, middle)
            gaps = np.linalg.norm(np.reshape(self._tried, (-1, 4, 2)) - points, axis=-1).mean(axis=-1)
            if (gaps < _SAME_HIT * 2 * abs(geometry.area(points)) ** 0.5).any():
                continue
            self._tried.append(points)
            best = max(best, score)
            if place := self.place(start):
                places += distinct([place], _SAME_HIT / 2, known)
        return places
