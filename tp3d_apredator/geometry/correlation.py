"""How alike two surfaces' slopes are at every shift, by FFT; and where a seabed resembles itself."""

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter

from tp3d_apredator.geometry.surface import SLOPE_X, SLOPE_Y, Surface

_MIN_REPEAT_CORRELATION = 0.45
_MIN_REPEAT_SHARE = 0.2  # Of a seabed that must lie on its shifted self.
_MOST_REPEATS = 12


class Correlation(NamedTuple):
    """Entry (i, j) is for the first surface shifted by ``shifts(i, j)``."""

    likeness: np.ndarray  # 1 where the shared slopes are equal, and about 0 where they are unrelated.
    counts: np.ndarray  # Of shared nodes.
    corner: np.ndarray
    cell: float

    def shifts(self, entries: np.ndarray) -> np.ndarray:
        return self.corner + self.cell * entries


class Repeats(NamedTuple):
    shifts: np.ndarray  # (N, 2), the best first.
    regularity: float  # 1 for a sine wave, which is its own negative half a shift on; about 0 for hills.


def correlate(first: Surface, second: Surface) -> Correlation:
    sizes = np.add(first.planes.shape[:2], second.planes.shape[:2]) - 1
    shape = [fft.next_fast_len(int(size), real=True) for size in sizes]
    slopes = [surface.planes[..., [SLOPE_X, SLOPE_Y]].transpose(2, 0, 1) for surface in (first, second)]
    spectra = []
    # Reversing the first turns the FFT's convolution into a correlation.
    for field in (slopes[0][:, ::-1, ::-1], slopes[1]):
        covered = ~np.isnan(field[0])
        x, y = np.where(covered, field - field[:, covered].mean(axis=1)[:, None, None], 0)
        spectra.append(fft.rfft2(np.array([x, y, x * x + y * y, covered], np.float32), shape))
    (x, y, energy, mask), (other_x, other_y, other_energy, other_mask) = spectra
    sums = [x * other_x + y * other_y, energy * other_mask + mask * other_energy, mask * other_mask]
    products, energies, counts = fft.irfft2(sums, shape)[:, : sizes[0], : sizes[1]]
    likeness = 2 * products / np.maximum(energies, 1e-5 * energies.max() + 1e-12)
    corner = second.corner - first.corner - first.cell * (np.array(first.planes.shape[:2]) - 1)
    return Correlation(likeness, counts, corner, first.cell)


def peaks(scores: np.ndarray, floor: float) -> np.ndarray:
    """The (N, 2) entries that top their surroundings and ``floor``, the highest first."""
    found = (scores == maximum_filter(scores, 5)) & (scores > floor)
    return np.argwhere(found)[np.argsort(-scores[found])]


def find_repeats(surface: Surface) -> Repeats:
    """The shifts by which a seabed resembles itself, as a field of dunes does at each wavelength."""
    correlation, unshifted = correlate(surface, surface), np.array(surface.planes.shape[:2]) - 1
    likeness = correlation.likeness * np.clip(
        correlation.counts / surface.covered.sum() / _MIN_REPEAT_SHARE, 0, 1
    )
    entries = peaks(likeness, _MIN_REPEAT_CORRELATION)
    entries = entries[(entries != unshifted).any(axis=1)]
    swings = likeness[*entries.T] - likeness[*(entries + unshifted).T // 2]
    return Repeats(correlation.shifts(entries[:_MOST_REPEATS]), float(swings.max(initial=0) / 2))
