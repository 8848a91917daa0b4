"""How much likelier it is that two aligned seabeds are one place than two.

There are two witnesses. Curvature at three small sizes bears tide and refraction, but a smooth seabed has
none. The broad shape of the overlap speaks on any seabed, but only where the depths agree to within noise.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.spatial.distance import cdist

from tp3d_apredator.geometry.surface import HEIGHT, SLOPE_X, SLOPE_Y, planes_at
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.geometry.voxels import voxel_means
from tp3d_apredator.pose.refine import MIN_SHARED_NODES
from tp3d_apredator.pose.seabed import VARIANCE, Seabed

_STRIDES = (1, 2, 4)  # In nodes.
_NOISE_GAINS = (2.2, 5.5, 6.0)  # Of a second difference. Adjacent nodes share soundings, which lowers it.
_INDEPENDENT_SHARES = (0.25, 0.1, 0.025)
_MODEL_ERROR = 0.02  # Share of the relief's variance on which two true surveys may still differ.
_USUAL_MISFIT = 1.2  # In noise variances; nine in ten true alignments are below it.
# Tide and refraction also raise the misfit, so a high one is no veto: it asks for more evidence.
_MISFIT_COST = 12.0
_PATCH = 8  # Relief is taken as uniform over this many nodes each way.
_BLOCKS = 60  # The broad shape is seen in about this many.
_BLOCK_NOISE_GAIN = 2.7  # Of a block's mean, over that of independent nodes.
_ROUGHNESS = 1.8  # The mean square difference of heights grows as this power of the distance.
# Modes of the broad shape that are taken as equally strong. The first two are mostly its tilt.
_BANDS = (2, 5, 10, 18, 30, 60)
_DISTORTION_COST = 5.0  # The most that the broad shape can say against: the surveys may be distorted.
_HOPELESS_EXCESS = 4.0  # With nodes that differ by this many noise variances, it always says that.


class Agreement(NamedTuple):
    evidence: float  # A log likelihood ratio in nats, less a cost for depths that differ by more than noise.
    overlap: float  # Share of the source that lies on the target.
    misfit: float  # Root mean square depth difference.
    fine_excess: float  # How much the nodes differ, in noise variances.
    excess: float  # How much the broad shapes differ, likewise.
    broad_shape: float  # Their own log likelihood ratio.

    @property
    def distortion(self) -> float:
        """The share of the misfit's square that is not noise."""
        return 1 - _USUAL_MISFIT / max(self.fine_excess, _USUAL_MISFIT)

    @property
    def within_noise(self) -> bool:
        return self.excess < 2.2


def weigh(source: Seabed, target: Seabed, target_from_source: np.ndarray) -> Agreement:
    moved = move(source.nodes, target_from_source)
    under = planes_at(target.surface, moved)
    differences = moved[:, 2] - under[:, HEIGHT]
    shared = ~np.isnan(differences)
    if shared.sum() < MIN_SHARED_NODES:
        return Agreement(-np.inf, 0.0, np.inf, np.inf, np.inf, -np.inf)
    grids = np.full((*source.surface.planes.shape[:2], 3), np.nan)
    noise = (source.planes[:, VARIANCE] + under[:, VARIANCE]) / 2
    table = np.column_stack([moved[:, 2] + under[:, HEIGHT], differences, noise])
    grids[source.surface.covered] = table
    squares = differences[shared] ** 2
    fine_excess = np.mean(squares / (2 * noise[shared]))
    excess = max(fine_excess / _USUAL_MISFIT, 1.0)
    evidence = _curvature_evidence(grids) - _MISFIT_COST * np.log(excess)
    broad, broad_excess = -np.inf, np.inf
    if excess < _HOPELESS_EXCESS:
        broad, broad_excess = _broad_evidence(source.nodes[shared], table[shared], source.surface.cell)
    evidence += max(broad, -_DISTORTION_COST)
    misfit = np.sqrt(squares.mean())
    parts = evidence, shared.mean(), misfit, fine_excess, broad_excess, broad
    return Agreement(*map(float, parts))


def _broad_evidence(nodes: np.ndarray, table: np.ndarray, cell: float) -> tuple[float, float]:
    """The log likelihood ratio of the overlap's smoothest modes, and their misfit in noise variances.

    The modes are the eigenvectors of a fractal seabed's covariance, so they fit an overlap of any outline.
    """
    _, block = voxel_means(nodes, cell * max(2, round(np.sqrt(len(nodes) / _BLOCKS))), columns=True)
    weights = 1 / (2 * _BLOCK_NOISE_GAIN * table[:, 2])
    roots = np.sqrt(np.bincount(block, weights))
    columns = (*table.T[:2], *nodes.T[:2])
    means, places = np.hsplit(np.column_stack([np.bincount(block, weights * c) / roots for c in columns]), 2)
    # Two places may slope alike for nothing, so the plane that they share is no evidence.
    plane = np.linalg.qr(np.column_stack([places, roots]))[0]
    means[:, 0] -= plane @ (plane.T @ means[:, 0])
    centres = places / roots[:, None]
    covariance = -(cdist(centres, centres) ** _ROUGHNESS) * np.outer(roots, roots)
    less_level = np.eye(len(roots)) - np.outer(roots, roots) / (roots @ roots)
    modes = np.linalg.eigh(less_level @ covariance @ less_level)[1][:, :0:-1]
    of_sum, of_difference = (means.T @ modes[:, _BANDS[0] : _BANDS[-1]]) ** 2
    band = np.searchsorted(_BANDS[1:], _BANDS[0] + np.arange(len(of_sum)), side="right")
    spread = np.maximum(np.bincount(band, of_sum + of_difference) / (2 * np.bincount(band)), 1.0)[band]
    return float(_log_ratios(of_sum, of_difference, spread, 1.0, 30).sum()), float(of_difference.mean())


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


@njit(cache=True, error_model="numpy")
def _add_energies(grids: np.ndarray, energies: np.ndarray) -> None:
    """By stride, direction and patch: the count, and the energies of sum, difference and noise."""
    rows, columns = grids.shape[0], grids.shape[1]
    for band in range(len(_STRIDES)):
        for direction in range(2):
            di, dj = _STRIDES[band] * (1 - direction), _STRIDES[band] * direction
            for i in range(di, rows - di):
                for j in range(dj, columns - dj):
                    bend = grids[i - di, j - dj, 0] - 2 * grids[i, j, 0] + grids[i + di, j + dj, 0]
                    if np.isnan(bend):
                        continue
                    gap = grids[i - di, j - dj, 1] - 2 * grids[i, j, 1] + grids[i + di, j + dj, 1]
                    noise = (grids[i - di, j - dj, 2] + 4 * grids[i, j, 2] + grids[i + di, j + dj, 2]) / 6
                    terms = (1.0, bend * bend / 2, gap * gap / 2, _NOISE_GAINS[band] * noise)
                    for term in range(4):
                        energies[band, direction, i // _PATCH, j // _PATCH, term] += terms[term]


def _curvature_evidence(grids: np.ndarray) -> float:
    energies = np.zeros((len(_STRIDES), 2, grids.shape[0] // _PATCH + 1, grids.shape[1] // _PATCH + 1, 4))
    _add_energies(grids, energies)
    filled = energies[..., 0] > 0
    counts, *totals = energies[filled].T
    of_sum, of_difference, noise = totals / counts
    samples = counts * np.take(_INDEPENDENT_SHARES, np.nonzero(filled)[0])
    spread = np.maximum((of_sum + of_difference) / 2, noise)
    # So long a tail lets a wreck or a dredged patch differ without vetoing the rest.
    ratios = _log_ratios(of_sum, of_difference, spread, noise + _MODEL_ERROR * (spread - noise), 4)
    return float(samples @ ratios)


def _log_ratios(
    of_sum: np.ndarray, of_difference: np.ndarray, spread: np.ndarray, expected: np.ndarray | float, tail: int
) -> np.ndarray:
    """One place differs from itself by ``expected``; two differ by all their relief, ``spread``.

    All four are variances. Sums are Gaussian, and differences follow Student's t with ``tail`` degrees.
    """
    shared = 2 * spread - expected
    surprise = np.log1p(of_difference / expected / tail) - np.log1p(of_difference / spread / tail)
    surprise = (tail + 1) * surprise + of_sum / shared - of_sum / spread
    return np.log(spread) - np.log(expected * shared) / 2 - surprise / 2
