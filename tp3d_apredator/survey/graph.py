"""Robust least squares for splines of drift, under a prior whose sizes are learned from the ties."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tp3d_apredator.survey.drift import drift_precision
from tp3d_apredator.survey.model import Model, Search

_KEPT = 25.0  # The largest squared miss of a kept tie, in its own deviations.
_WIDTH = 16.0  # The squared miss at which a tie has a quarter of its weight, while the tolerance shrinks.
_SHRINK, _SHRINKINGS = 2.0, 20  # From the largest offset down to the ties' own errors.
_STEPS = (4.0, 2.0, 1.4)  # Factors by which the search for a model changes its sizes.
_SEARCHED_KNOTS = 900  # The search takes a hundred solves, whose cost grows faster than the survey.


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
            model = part._search(model).likeliest(model, steps)
        if part is not self:  # The rest of the survey may drift more.
            model = self._search(model).climb(model, shift=_STEPS[1])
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
        sizes = [(model.shift, model.shift_length)] * self.axes
        sizes += [(model.turn, model.turn_length)] * (self.axes > 1)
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

    def squares(self, misses: np.ndarray, model: Model) -> np.ndarray:
        squares: np.ndarray = np.einsum("ti,tij,tj->t", misses, np.linalg.inv(self._errors(model)), misses)
        return squares

    def _errors(self, model: Model) -> np.ndarray:
        return self.covariances + model.slack**2 * np.eye(self.axes)

    def _search(self, start: Model) -> Search:
        weights = self.weigh(start)
        return Search(lambda model: self.fit(model, weights).evidence, has_turn=self.axes > 1)

    def _part(self) -> Graph:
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
