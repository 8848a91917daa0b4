"""Robust least squares for splines of drift, under a prior whose sizes are learned from the ties."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tp3d_apredator.survey.backend.matern import drift_precision
from tp3d_apredator.survey.backend.priors import DriftPrior, PriorSearch, first_prior

_KEPT = 25.0  # The largest squared miss of a kept tie, in its own deviations.
_WIDTH = 16.0  # The squared miss at which a tie has a quarter of its weight, while the tolerance shrinks.
_SHRINK, _SHRINKINGS = 2.0, 20  # From the largest offset down to the ties' own errors.
_STEPS = (4.0, 2.0, 1.4)  # Factors by which the search for a prior changes its sizes.
_DRAWS = 24
_SEARCHED_KNOTS = 900  # The search takes a hundred solves, whose cost grows faster than the survey.


class Fit(NamedTuple):
    values: np.ndarray
    misses: np.ndarray  # (ties, axes), what is left of each offset.
    evidence: float
    factors: Any  # Of the normal matrix.

    def covariance(self, sums: sparse.csr_array) -> np.ndarray:
        """That of ``sums @ values``."""
        chunks = (sums[first : first + 100].toarray().T for first in range(0, sums.shape[0], 100))
        return np.hstack([sums @ self.factors.solve(chunk) for chunk in chunks])


class _Normals(NamedTuple):
    """The ties' part of the normal equations."""

    matrix: sparse.csc_array
    right: np.ndarray
    blocks: np.ndarray
    cost: float


class SplinePoseGraph:
    """``design @ values`` should equal ``offsets``.

    The values are a spline of ``knots`` for each axis, and one for the turn; then the legs'
    own offsets; then the offset from a reference; then terms with deviations of ``term_sizes``.
    ``crowds`` counts the ties of each tie's pair. ``path`` places the knots, given a prior's gap.
    """

    def __init__(
        self,
        design: sparse.csr_array,
        offsets: np.ndarray,
        covariances: np.ndarray,
        crowds: np.ndarray,
        path: Callable[[float, bool], np.ndarray],
        knots: int,
        term_sizes: np.ndarray,
        has_reference: bool = False,
    ) -> None:
        self.design, self.offsets, self.covariances, self.path = design, offsets, covariances, path
        self.crowds, self.axes, self.knots, self.term_sizes = crowds, offsets.shape[1], knots, term_sizes
        self.allowed, self.has_reference = np.ones(len(offsets), bool), has_reference
        self._splined = knots * (self.axes + 1)

        @lru_cache(8)
        def precision(
            gap: float, by_turn: bool, length: float, smoothness: int
        ) -> tuple[sparse.csc_array, float]:
            root, log_determinant = drift_precision(path(gap, by_turn), length, smoothness)
            return sparse.csc_array(root.T @ root), log_determinant

        self._precision = precision

    def learn(self, prior: DriftPrior | None = None, is_rough: bool = False) -> tuple[DriftPrior, np.ndarray]:
        """The likeliest prior, and each tie's weight under it: zero for one that the others contradict."""
        rounds = (_STEPS[1:],) if prior else (_STEPS[:2], _STEPS[1:])[: 2 - is_rough]
        shift = float(np.sqrt(np.mean(self.offsets.clip(-2, 2) ** 2))) + 1e-5
        prior = prior or first_prior(shift, self.axes > 1)
        part = self._part()
        for steps in rounds:
            prior = part._search(prior).likeliest(prior, steps)
        if part is not self:  # The rest of the survey may drift more.
            prior = self._search(prior).climb(prior, shift=_STEPS[1])
        return prior, self.weigh(prior)

    def weigh(self, prior: DriftPrior) -> np.ndarray:
        """Graduated non-convexity: tolerate any miss at first, then less, while most ties still fit."""
        misses, variances = self.offsets, np.linalg.eigvalsh(self.covariances)
        tolerance = min(float(np.abs(misses).max()), 1.0)
        for _ in range(_SHRINKINGS):
            loose = replace(prior, slack=float(np.hypot(prior.slack, tolerance)))
            weights = self.allowed * (1 + self.squares(misses, loose) / _WIDTH) ** -2
            # A false pair's ties all agree with each other, so against the tolerance they have one vote.
            shared = tolerance**2 / (loose.slack**2 + variances[:, 0])
            misses = self.fit(loose, weights / (1 + shared * (self.crowds - 1))).misses
            excess = np.sum(misses**2, axis=1) / self.axes - variances[:, -1]
            least = np.sqrt(max(np.median(excess[self.allowed]) - prior.slack**2, 0.0))
            last, tolerance = tolerance, max(tolerance / _SHRINK, least)
            if tolerance > 0.9 * last or last < prior.slack / 2:
                break
        squares = self.squares(misses, loose)
        return np.where(self.allowed & (squares < _KEPT), 1 / (1 + squares / _KEPT), 0.0)

    def fit(self, prior: DriftPrior, weights: np.ndarray) -> Fit:
        return self._solve(prior, self._normals(weights, prior.slack))

    def squares(self, misses: np.ndarray, prior: DriftPrior) -> np.ndarray:
        squares: np.ndarray = np.einsum("ti,tij,tj->t", misses, self._inverses(prior.slack)[0], misses)
        return squares

    def errors(self, fit: Fit) -> np.ndarray:
        """(ties, axes, draws): random errors of the fit at each tie."""
        noise = np.random.default_rng(0).normal(size=(len(fit.values), _DRAWS))
        right = fit.factors.L @ (np.sqrt(np.abs(fit.factors.U.diagonal()))[:, None] * noise)
        errors: np.ndarray = self.design @ fit.factors.solve(right[fit.factors.perm_r])
        return errors.reshape(-1, self.axes, _DRAWS)

    def _inverses(self, slack: float) -> tuple[np.ndarray, np.ndarray]:
        """Of the ties' errors, and their determinants. LAPACK is slow on many tiny matrices."""
        errors = self.covariances + slack**2 * np.eye(self.axes)
        if self.axes == 1:
            return 1 / errors, errors.ravel()
        determinants = errors[:, 0, 0] * errors[:, 1, 1] - errors[:, 0, 1] ** 2
        return errors[:, ::-1, ::-1] * [[1, -1], [-1, 1]] / determinants[:, None, None], determinants

    def _normals(self, weights: np.ndarray, slack: float) -> _Normals:
        inverses, determinants = self._inverses(slack)
        blocks, count = inverses * weights[:, None, None], len(weights)
        weighted = sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1))).tocsr() @ self.design
        cost = float(np.log(determinants) @ (weights > 0))
        return _Normals(
            sparse.csc_array(weighted.T @ self.design), self.offsets.ravel() @ weighted, blocks, cost
        )

    def _solve(self, prior: DriftPrior, normals: _Normals) -> Fit:
        splines = [(prior.shift, prior.shift_length)] * self.axes + [(prior.turn, prior.turn_length)]
        sizes = np.append([prior.common] * self.axes * self.has_reference, self.term_sizes)
        sizes = np.append([prior.offset] * (self.design.shape[1] - self._splined - len(sizes)), sizes)
        parts, cost = [], normals.cost + 2 * np.log(sizes).sum()
        for size, length in splines if self.knots else ():
            precision, log_determinant = self._precision(prior.gap, prior.by_turn, length, prior.smoothness)
            parts.append(precision / size**2)
            cost += 2 * self.knots * np.log(size) - log_determinant
        precision = sparse.block_diag([*parts, sparse.diags_array(sizes**-2.0)], "csc")
        # No pivots, so this is Cholesky's. Without padded supernodes it takes half the time.
        factors = splu(normals.matrix + precision, "MMD_AT_PLUS_A", 0, 1, 1, {"SymmetricMode": True})
        values = factors.solve(normals.right)
        misses = self.offsets - (self.design @ values).reshape(self.offsets.shape)
        cost += np.einsum("ti,tij,tj", misses, normals.blocks, misses) + values @ (precision @ values)
        cost += np.log(np.abs(factors.U.diagonal())).sum()
        return Fit(values, misses, -cost / 2, factors)

    def _search(self, start: DriftPrior) -> PriorSearch:
        normals = lru_cache(4)(partial(self._normals, self.weigh(start)))
        return PriorSearch(lambda prior: self._solve(prior, normals(prior.slack)).evidence, self.axes > 1)

    def _part(self) -> SplinePoseGraph:
        """The earliest ties and the knots that they touch, if the whole is too large to search priors on."""
        count = self.knots
        if count <= _SEARCHED_KNOTS:
            return self
        touches = self.design[:: self.axes, :count].tocoo()
        earliest, reached = np.full(len(self.offsets), count), np.full(count, count)
        np.minimum.at(earliest, touches.row, touches.col)
        np.minimum.at(reached, touches.col, earliest[touches.row])
        last = min(np.sort(reached)[_SEARCHED_KNOTS], count - 1)
        ties, is_touched = np.flatnonzero((earliest <= last) & self.allowed), reached <= last
        if not len(ties):
            return self
        rows = (self.axes * ties[:, None] + np.arange(self.axes)).ravel()
        columns = np.ones(self.design.shape[1], bool)
        columns[: self._splined] = np.tile(is_touched, self.axes + 1)
        return SplinePoseGraph(
            self.design[rows][:, columns],
            self.offsets[ties],
            self.covariances[ties],
            self.crowds[ties],
            lambda *gap: self.path(*gap)[is_touched],
            int(is_touched.sum()),
            self.term_sizes,
            self.has_reference,
        )
