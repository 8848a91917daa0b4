"""Robust least squares for splines of drift, under a prior whose sizes are learned from the ties."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tp3d_apredator.survey.drift import SMOOTHNESSES, drift_precision

_KEPT = 25.0  # The largest squared miss of a kept tie, in its own deviations.
_WIDTH = 16.0  # The squared miss at which a tie has a quarter of its weight, while the tolerance shrinks.
_SHRINK, _SHRINKINGS = 2.0, 20  # From the largest offset down to the ties' own errors.
_STEPS = (4.0, 2.0, 1.4)  # Factors by which the search for a model changes its sizes.
_SEARCHED_KNOTS = 900  # The search takes a hundred solves, whose cost grows faster than the survey.
_SHORTEST = 0.5  # Of the lengths. Anything quicker is the vessel's roll, and no drift.
_AFRESH = 1e5
# The drift may start afresh on each leg, pause between legs, or go on through the turns.
_GAPS = [(gap, False) for gap in (_AFRESH, 0.003, 0.5, 1.0, 1.6, 2.5)] + [(1.0, True), (1.6, True)]
_WORTHWHILE = 0.3  # The least gain in log evidence for which a model is changed.


@dataclass(frozen=True)
class Model:
    """Lengths are in swath widths, and a turn counts as the shift that it gives the swath's edge."""

    shift: float  # The deviation of the drift.
    shift_length: float = 4.0  # The distance over which it changes.
    turn: float = 0.002
    turn_length: float = 4.0
    slack: float = 0.0003  # The ties' error beyond their covariances.
    smoothness: int = 2
    gap: float = _AFRESH  # How far the drift goes on between one leg and the next,
    by_turn: bool = False  # or that distance as a multiple of each turn's own.


# Few ties say little of the model, so each size is drawn towards a usual one: its median and log deviation.
_USUAL = {"shift": (0.02, 4.0), "shift_length": (5.0, 1.5), "turn": (0.001, 2.0), "turn_length": (5.0, 1.0)}
_USUAL |= {"slack": (0.0003, 2.0)}


class Fit(NamedTuple):
    knots: np.ndarray  # The shifts' splines, one after another, and then the turn's.
    misses: np.ndarray  # (ties, axes), what is left of each offset.
    evidence: float


class Graph:
    """``design @ knots`` should equal ``offsets``. With two axes there is a turn too; with one, none.

    ``crowds`` counts the ties of each tie's pair. ``path`` places the knots, given a model's gap.
    """

    def __init__(
        self,
        design: sparse.csr_array,
        offsets: np.ndarray,
        covariances: np.ndarray,
        crowds: np.ndarray,
        path: Callable[[float, bool], np.ndarray],
    ) -> None:
        self.design, self.offsets, self.covariances, self.path = design, offsets, covariances, path
        self.crowds, self.axes = crowds, offsets.shape[1]

        @lru_cache(8)
        def prior(
            gap: float, by_turn: bool, length: float, smoothness: int
        ) -> tuple[sparse.csr_array, float]:
            root, log_determinant = drift_precision(path(gap, by_turn), length, smoothness)
            return root.T @ root, log_determinant

        self._prior = prior

    def learn(self) -> tuple[Model, np.ndarray]:
        """The likeliest model, and each tie's weight under it: zero for one that the others contradict."""
        model = Model(shift=float(np.sqrt(np.mean(self.offsets.clip(-2, 2) ** 2))) + 1e-5)
        part = self._part()
        for steps in (_STEPS[:2], _STEPS[1:]):
            model = _Search(part, part.weigh(model)).likeliest(model, steps)
        if part is not self:  # The rest of the survey may drift more.
            model = _Search(self, self.weigh(model)).climb(model, shift=_STEPS[1])
        return model, self.weigh(model)

    def weigh(self, model: Model) -> np.ndarray:
        """Graduated non-convexity: tolerate any miss at first, then less, while most ties still fit."""
        misses, variances = self.offsets, np.linalg.eigvalsh(self.covariances)[:, -1]
        tolerance = min(float(np.abs(misses).max()), 1.0)
        for _ in range(_SHRINKINGS):
            loose = replace(model, slack=float(np.hypot(model.slack, tolerance)))
            weights = (1 + self.squares(misses, loose) / _WIDTH) ** -2
            # A false pair's ties all agree with each other, so against the tolerance they have one vote.
            shared = tolerance**2 / (loose.slack**2 + variances)
            misses = self.fit(loose, weights / (1 + shared * (self.crowds - 1))).misses
            excess = np.sum(misses**2, axis=1) / self.axes - variances
            least = np.sqrt(max(np.median(excess) - model.slack**2, 0.0))
            last, tolerance = tolerance, max(tolerance / _SHRINK, least)
            if tolerance > 0.9 * last or last < model.slack / 2:
                break
        squares = self.squares(misses, loose)
        return np.where(squares < _KEPT, 1 / (1 + squares / _KEPT), 0.0)

    def fit(self, model: Model, weights: np.ndarray) -> Fit:
        errors = self._errors(model)
        blocks = np.linalg.inv(errors) * weights[:, None, None]
        count = len(blocks)
        weighted = self.design.T @ sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1)))
        sizes = [(model.shift, model.shift_length)] * self.axes + [(model.turn, model.turn_length)] * (
            self.axes - 1
        )
        priors, cost = [], float(np.linalg.slogdet(errors)[1] @ (weights > 0))
        for size, length in sizes:
            precision, log_determinant = self._prior(model.gap, model.by_turn, length, model.smoothness)
            priors.append(precision / size**2)
            cost += 2 * precision.shape[0] * np.log(size) - log_determinant
        prior = sparse.block_diag(priors, "csr")
        normal = sparse.csc_array(weighted @ self.design + prior)
        factors = splu(normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        knots = factors.solve(weighted @ self.offsets.ravel())
        misses = self.offsets - (self.design @ knots).reshape(count, -1)
        cost += np.einsum("ti,tij,tj", misses, blocks, misses) + knots @ (prior @ knots)
        cost += np.log(np.abs(factors.U.diagonal())).sum()
        return Fit(knots, misses, -cost / 2)

    def _errors(self, model: Model) -> np.ndarray:
        return self.covariances + model.slack**2 * np.eye(self.axes)

    def squares(self, misses: np.ndarray, model: Model) -> np.ndarray:
        squares: np.ndarray = np.einsum("ti,tij,tj->t", misses, np.linalg.inv(self._errors(model)), misses)
        return squares

    def _part(self) -> "Graph":
        """The earliest ties and the knots that they touch, if the whole is too large to search models on."""
        count = self.design.shape[1] // (2 * self.axes - 1)
        if count <= _SEARCHED_KNOTS:
            return self
        touches = self.design[:: self.axes, :count].tocoo()
        earliest, reached = np.full(len(self.offsets), count), np.full(count, count)
        np.minimum.at(earliest, touches.row, touches.col)
        np.minimum.at(reached, touches.col, earliest[touches.row])
        last = min(np.sort(reached)[_SEARCHED_KNOTS], count - 1)
        ties, knots = np.flatnonzero(earliest <= last), np.flatnonzero(reached <= last)
        if not len(ties):
            return self
        rows = (self.axes * ties[:, None] + np.arange(self.axes)).ravel()
        design = self.design[rows][:, np.isin(np.arange(self.design.shape[1]) % count, knots)]
        return Graph(
            design,
            self.offsets[ties],
            self.covariances[ties],
            self.crowds[ties],
            lambda *gap: self.path(*gap)[knots],
        )


class _Search:
    """A pattern search for the model under which the ties are likeliest."""

    def __init__(self, graph: Graph, weights: np.ndarray) -> None:
        self.graph, self.weights = graph, weights
        self.names = [name for name in _USUAL if graph.axes > 1 or "turn" not in name]
        self.scores: dict[Model, float] = {}

    def likeliest(self, model: Model, steps: tuple[float, ...]) -> Model:
        for step in steps:
            for name in self.names:
                model = self.climb(model, **{name: step})
            # The ties fix how rough the drift is far better than its size or its length alone.
            for name in ("shift", "turn")[: self.graph.axes]:
                longer = step ** (1 / (model.smoothness + 0.5))
                model = self.climb(model, **{name: step, f"{name}_length": longer})
            if step == steps[0]:
                model = max([model, *(replace(model, gap=g, by_turn=t) for g, t in _GAPS)], key=self.score)
            if model.gap < _AFRESH:
                model = self.climb(model, gap=step**0.25)
            others = [s for s in (model.smoothness - 1, model.smoothness + 1) if s in SMOOTHNESSES]
            rivals = [self.climb(replace(model, smoothness=s), shift_length=1.7) for s in others]
            model = max([model, *rivals], key=self.score)
        return model

    def climb(self, model: Model, **factors: float) -> Model:
        """Multiply some sizes by these factors, or divide them, for as long as that helps."""
        for power in (1, -1):
            start = model
            while self.score(trial := _scaled(model, factors, power)) > self.score(model) + _WORTHWHILE:
                model = trial
            if model is not start:
                break
        return model

    def score(self, model: Model) -> float:
        if model not in self.scores:
            oddness = (np.log(getattr(model, n) / _USUAL[n][0]) / _USUAL[n][1] for n in self.names)
            self.scores[model] = self.graph.fit(model, self.weights).evidence - sum(o**2 for o in oddness) / 2
        return self.scores[model]


def _scaled(model: Model, factors: dict[str, float], power: int) -> Model:
    sizes = {name: getattr(model, name) * factor**power for name, factor in factors.items()}
    sizes = {
        name: min(max(size, _SHORTEST if "length" in name else 1e-6), 1e3) for name, size in sizes.items()
    }
    return replace(model, **sizes)
