"""How much likelier it is that two aligned seabeds are one place than two.

Depths agree by chance wherever both clouds slope alike, so the test is on curvature, at three sizes.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from tp3d_apredator.geometry.surface import HEIGHT, planes_at
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.pose.seabed import VARIANCE, Seabed

_STRIDES = (1, 2, 4)  # In nodes.
_NOISE_GAINS = (2.2, 5.5, 6.0)  # Of a second difference. Adjacent nodes share soundings, which lowers it.
_INDEPENDENT_SHARES = (0.25, 0.1, 0.025)
_MODEL_ERROR = 0.02  # Share of the relief's variance on which two true surveys may still differ.
_PATCH = 8  # Relief is taken as uniform over this many nodes each way.


class Agreement(NamedTuple):
    evidence: float  # A log likelihood ratio, in nats.
    mismatch: float  # Curvature differences over those expected of one seabed; about 1 when true.
    overlap: float  # Share of the source that lies on the target.
    misfit: float  # Root mean square depth difference.


def weigh(source: Seabed, target: Seabed, target_from_source: np.ndarray) -> Agreement:
    moved = move(source.nodes, target_from_source)
    under = planes_at(target.surface, moved)
    differences = moved[:, 2] - under[:, HEIGHT]
    shared = ~np.isnan(differences)
    if not shared.any():
        return Agreement(0.0, np.inf, 0.0, np.inf)
    grids = np.full((*source.surface.planes.shape[:2], 3), np.nan)
    noise = (source.planes[:, VARIANCE] + under[:, VARIANCE]) / 2
    grids[source.surface.covered] = np.column_stack([moved[:, 2] + under[:, HEIGHT], differences, noise])
    evidence, mismatch = _likelihood_ratio(_curvature_energies(grids))
    return Agreement(
        evidence, mismatch, float(shared.mean()), float(np.sqrt(np.mean(differences[shared] ** 2)))
    )


@njit(cache=True)
def _curvature_energies(grids: np.ndarray) -> np.ndarray:
    """For each stride, direction and patch: the count, and the energies of sum, difference and noise."""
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


def _likelihood_ratio(energies: np.ndarray) -> tuple[float, float]:
    """Both clouds' curvatures are Gaussian. As one place they differ by noise; as two, by all their relief."""
    filled = energies[..., 0] > 0
    if not filled.any():
        return 0.0, np.inf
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
    telling = samples * (1 - expected / spread) + 1e-9
    return float(samples @ ratios), float(np.exp(telling @ np.log(excess + 0.1) / telling.sum()))
