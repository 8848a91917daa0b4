"""From ties to a correction for every ping."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tp3d_apredator.survey.graph import Graph
from tp3d_apredator.survey.ties import Ties
from tp3d_apredator.survey.track import DZ, YAW, Track, correct

_FOLDS = 5
_NOTICEABLE = 3.0  # Offsets are corrected if their mean square is this many times what error explains.


class Solution(NamedTuple):
    corrections: np.ndarray  # (pings, 4)
    kept: np.ndarray  # Like the next two, a row a tie.
    misses: np.ndarray  # (ties, 3), the offsets that remain.
    held_out: np.ndarray  # The same when the tie's pair is left out of the solve; NaN if not asked for.
    groups: np.ndarray  # A number a leg, shared by those that ties join; -1 for a leg with no tie.


def solve(track: Track, ties: Ties, fixed: Collection[int] = (), validate: bool = False) -> Solution:
    """``fixed`` are indexes of lines. They, and lines with no tied leg, get no correction.

    ``validate`` also solves with pairs left out, and keeps the depths as they are unless that bears them out.
    """
    is_fixed = np.isin(track.line, list(fixed))
    kept = ties.use & ~(is_fixed[ties.source] & is_fixed[ties.target])
    corrections, held_out = np.zeros((len(track.line), 4)), np.full(ties.offset.shape, np.nan)
    free = np.flatnonzero(track.basis.T @ is_fixed == 0)
    for axes in ([0, 1], [DZ]) if len(free) else ():
        rows = np.flatnonzero(kept & ~np.isnan(ties.offset[:, axes[0]]))
        if not len(rows):
            break
        part = _Part(track, ties.take(rows), free, axes)
        if axes != [DZ]:
            kept[rows] = part.weights > 0
        misses, is_needed = part.ties.offset[:, axes], part.is_noticeable()
        if is_needed and validate:
            left = part.held_out()
            is_needed = axes != [DZ] or part.predicts(left)
            misses = left if is_needed else misses
        if is_needed:
            corrections += part.corrections(part.weights)
        held_out[rows[:, None], axes] = misses if validate else np.nan
    held_out[~kept] = np.nan
    groups = _groups(track, ties.take(kept))
    corrections[~np.isin(track.line, track.line[groups[track.leg] >= 0])] = 0
    return Solution(corrections, kept, remaining(track, ties, corrections), held_out, groups)


def remaining(track: Track, ties: Ties, corrections: np.ndarray) -> np.ndarray:
    """The ties' offsets between the corrected lines."""
    source = np.column_stack([ties.place, np.zeros(len(ties.place))])
    ends = (source, ties.source), (source + ties.offset, ties.target)
    source, target = (correct(points, track.centres[pings], corrections[pings]) for points, pings in ends)
    return target - source


class _Part:
    """The horizontal problem, or the vertical one. Tide and refraction must not pull a line sideways."""

    def __init__(self, track: Track, ties: Ties, free: np.ndarray, axes: list[int]) -> None:
        self.track, self.ties, self.axes, self.basis = track, ties, axes, track.basis[:, free]
        covariances = ties.sigma_z[:, None, None] ** 2 if axes == [DZ] else ties.covariance
        offsets = ties.offset[:, axes] / track.width
        _, self.pairs, counts = np.unique(ties.pair, return_inverse=True, return_counts=True)
        self.graph = Graph(
            self._design(),
            offsets,
            covariances / track.width**2,
            counts[self.pairs],
            lambda *gap: track.knot_path(*gap)[free] / track.width,
        )
        self.model, self.weights = self.graph.learn()
        if axes != [DZ]:  # The design is linear in the turns, and this is the rest of their effect.
            fit = self.graph.fit(self.model, self.weights)
            exact = remaining(track, ties, self._spread(fit.knots))[:, axes] / track.width
            self.graph.offsets = offsets + exact - fit.misses

    def corrections(self, weights: np.ndarray) -> np.ndarray:
        return self._spread(self.graph.fit(self.model, weights).knots)

    def is_noticeable(self) -> bool:
        """Whether the lines disagree by clearly more than the ties can be trusted to."""
        kept = self.weights > 0
        misses = self.graph.fit(self.model, self.weights).misses
        before, after = (self.graph.squares(m, self.model)[kept].sum() for m in (self.graph.offsets, misses))
        return bool(before > _NOTICEABLE * max(after, kept.sum() * len(self.axes)))

    def held_out(self) -> np.ndarray:
        """Each tie's miss when a fifth of the pairs, its own among them, are left out."""
        folds = np.random.default_rng(0).permutation(self.pairs.max() + 1)[self.pairs] % _FOLDS
        misses = self.ties.offset[:, self.axes]
        for fold in np.unique(folds):
            out = folds == fold
            left = remaining(self.track, self.ties.take(out), self.corrections(self.weights * ~out))
            misses[out] = left[:, self.axes]
        return misses

    def predicts(self, held_out: np.ndarray) -> bool:
        """Whether the fit holds for unseen ties. Splines can chase refraction, but not foresee it."""
        before, after = (np.sum(m[self.weights > 0] ** 2) for m in (self.ties.offset[:, self.axes], held_out))
        return bool(self.pairs.max() < 2 * _FOLDS or after < before / 2)

    def _spread(self, knots: np.ndarray) -> np.ndarray:
        corrections = np.zeros((self.basis.shape[0], 4))
        values = self.basis @ knots.reshape(-1, self.basis.shape[1]).T
        corrections[:, self.axes] = self.track.width * values[:, : len(self.axes)]
        if self.axes != [DZ]:
            corrections[:, YAW] = 2 * values[:, -1]
        return corrections

    def _design(self) -> sparse.csr_array:
        """How the knots close each offset: by moving its source onward, or its target back."""
        ties, centres = self.ties, self.track.centres
        source, target = self.basis[ties.source], self.basis[ties.target]
        shift = source - target
        if self.axes == [DZ]:
            return sparse.csr_array(shift)
        arms = ties.place - centres[ties.source], ties.place + ties.offset[:, :2] - centres[ties.target]
        own, other = (2 * arm / self.track.width for arm in arms)
        east, north = (source * own[:, [axis]] - target * other[:, [axis]] for axis in range(2))
        design = sparse.block_array([[shift, None, -north], [None, shift, east]], format="csr")
        return design[np.arange(design.shape[0]).reshape(2, -1).T.ravel()]


def _groups(track: Track, ties: Ties) -> np.ndarray:
    ends = track.leg[ties.source], track.leg[ties.target]
    links = sparse.coo_array((np.ones(len(ties.source)), ends), (len(track.legs), len(track.legs)))
    tied = np.isin(np.arange(len(track.legs)), ends)
    return np.where(tied, connected_components(links, directed=False)[1], -1)
