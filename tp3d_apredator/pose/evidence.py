"""How much likelier it is that two aligned seabeds are one place than two.

Depths agree by chance wherever both clouds slope alike, so the test is on curvature, at three sizes.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from tp3d_apredator.geometry.surface import HEIGHT, SLOPE_X, SLOPE_Y, planes_at
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.pose.seabed import VARIANCE, Seabed

_STRIDES = (1, 2, 4)  # In nodes.
_NOISE_GAINS = (2.2, 5.5, 6.0)  # Of a second difference. Adjacent nodes share soundings, which lowers it.
_INDEPENDENT_SHARES = (0.25, 0.1, 0.025)
_MODEL_ERROR = 0.02  # Share of the relief's variance on which two true surveys may still differ.
_USUAL_MISFIT = 1.2  # In noise variances; nine in ten true alignments are below it.
# Tide and refraction also raise the misfit, so a high one is no veto: it asks for more evidence.
_MISFIT_COST = 12.0
_PATCH = 8  # Relief is taken as uniform over this many nodes each way.


class Agreement(NamedTuple):
    evidence: float  # A log likelihood ratio in nats, less a cost for depths that differ by more than noise.
    overlap: float  # Share of the source that lies on the target.
    misfit: float  # Root mean square depth difference.
    unexplained: float  # The part of it that is not noise.

    @property
    def within_noise(self) -> bool:
        return self.unexplained < self.misfit / 2


def weigh(source: Seabed, target: Seabed, target_from_source: np.ndarray) -> Agreement:
    moved = move(source.nodes, target_from_source)
    under = planes_at(target.surface, moved)
    differences = moved[:, 2] - under[:, HEIGHT]
    shared = ~np.isnan(differences)
    if not shared.any():
        return Agreement(0.0, 0.0, np.inf, np.inf)
    grids = np.full((*source.surface.planes.shape[:2], 3), np.nan)
    noise = (source.planes[:, VARIANCE] + under[:, VARIANCE]) / 2
    grids[source.surface.covered] = np.column_stack([moved[:, 2] + under[:, HEIGHT], differences, noise])
    squares = differences[shared] ** 2
    excess = max(np.mean(squares / (2 * noise[shared])) / _USUAL_MISFIT, 1.0)
    evidence = _likelihood_ratio(_curvature_energies(grids)) - _MISFIT_COST * np.log(excess)
    misfit = np.sqrt(squares.mean())
    return Agreement(*map(float, (evidence, shared.mean(), misfit, misfit * np.sqrt(1 - 1 / excess))))


def shared_roughness(source: Seabed, target: Seabed, target_from_source: np.ndarray) -> np.ndarray:
    """How much the slopes that both clouds show vary: along their smoothest direction, and across it.

    A bowl is taken out first, since refraction bends every swath into one.
    """
    moved = move(source.nodes, target_from_source)
    under = planes_at(target.surface, moved)
    shared = ~np.isnan(under[:, HEIGHT])
    own = source.planes[shared][:, [SLOPE_X, SLOPE_Y]] @ target_from_source[:2, :2].T
    bowl = np.linalg.qr(np.column_stack([np.ones(len(own)), moved[shared, :2]]))[0]
    product = (own - bowl @ (bowl.T @ own)).T @ under[shared][:, [SLOPE_X, SLOPE_Y]] / len(own)
    return np.sqrt(np.linalg.eigvalsh((product + product.T) / 2).clip(0))


@njit(cache=True)
def _curvature_energies(grids: np.ndarray) -> np.ndarray:
    """By stride, direction and patch: the count, and the energies of sum, difference and noise."""
    rows, columns = grids.shape[:2]
    energies = np.zeros((len(_STRIDES), 2, rows // _PATCH + 1, columns // _PATCH + 1, 4))
    for band, stride in enumerate(_STRIDES):
        for direction, (di, dj) in enumerate(((stride, 0), (0, stride))):
            for i in range(di, rows - di):
                for j in range(dj, columns - dj):
                    bend = grids[i - di, j - dj, 0] - 2 * grids[i, j, 0] + grids[i + di, j + dj, 0]
                    if np.isnan(bend):
                        continue
                    gap = grids[i - di, j - dj, 1] - 2 * grids[i, j, 1] + grids[i + di, j + dj, 1]
                    noise = (grids[i - di, j - dj, 2] + 4 * grids[i, j, 2] + grids[i + di, j + dj, 2]) / 6
                    for term, value in enumerate((1.0, bend**2 / 2, gap**2 / 2, _NOISE_GAINS[band] * noise)):
                        energies[band, direction, i // _PATCH, j // _PATCH, term] += value
    return energies


def _likelihood_ratio(energies: np.ndarray) -> float:
    """Curvatures are Gaussian. One place differs from itself by noise; two differ by all their relief."""
    filled = energies[..., 0] > 0
    if not filled.any():
        return 0.0
    counts, *totals = energies[filled].T
    of_sum, of_difference, noise = totals / counts
    samples = counts * np.take(_INDEPENDENT_SHARES, np.nonzero(filled)[0])
    spread = np.maximum((of_sum + of_difference) / 2, noise)
    expected = noise + _MODEL_ERROR * (spread - noise)
    shared = 2 * spread - expected
    excess = of_difference / expected
    # The logarithm's long tail lets a wreck or a dredged patch differ without vetoing the rest.
    surprise = (
        5 * np.log1p(excess / 4)
        + of_sum / shared
        - 5 * np.log1p(of_difference / spread / 4)
        - of_sum / spread
    )
    ratios = np.log(spread) - np.log(expected * shared) / 2 - surprise / 2
    return float(samples @ ratios)
