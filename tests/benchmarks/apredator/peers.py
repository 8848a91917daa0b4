"""The methods that A-Predator is measured against. Neither can refuse."""

import numpy as np
import small_gicp
from scipy import fft

from tp3d_apredator.geometry.transforms import move, rigid

GRID = 2.5
YAW_STEP = 1.5
MIN_SHARED_CELLS = 100


def gicp(source, target, start=None, reach=10.0, **_bounds):
    """small_gicp from the given position. It merges points given in UTM, so the pair must be centred."""
    return small_gicp.align(
        target,
        source,
        init_T_target_source=np.eye(4) if start is None else start,
        downsampling_resolution=1.0,
        max_correspondence_distance=reach,
        max_iterations=50,
        num_threads=1,
    ).T_target_source


def misfit_search(source, target, max_shift=None, max_yaw=None):
    """At each yaw, the variance of the depth difference for all shifts by FFT; then GICP from the best."""
    middle = source.mean(axis=0)
    centred = source - middle
    target_corner, *target_grids = _grids(target - (0, 0, target[:, 2].mean()))
    yaws = (
        np.arange(-180, 180, YAW_STEP) if max_yaw is None else np.arange(-max_yaw, max_yaw + 1e-9, YAW_STEP)
    )
    spectra = {}
    best_score, best = -np.inf, np.eye(4)
    for yaw in np.radians(yaws):
        corner, *grids = _grids(move(centred, rigid(yaw)))
        shape = tuple(fft.next_fast_len(int(n), True) for n in np.add(grids[0].shape, target_grids[0].shape))
        if shape not in spectra:
            spectra[shape] = fft.rfft2(np.stack(target_grids), shape)
        (tm, tz, tq), (sm, sz, sq) = spectra[shape], fft.rfft2(np.stack(grids), shape).conj()
        sums = fft.irfft2(np.stack([tm * sm, tz * sm, tm * sz, tq * sm + tm * sq, tz * sz]), shape)
        i, j = np.nonzero(sums[0] > MIN_SHARED_CELLS)
        lags = np.column_stack([i, j])
        shifts = np.where(lags < target_grids[0].shape, lags, lags - shape) * GRID + target_corner - corner
        if max_shift is not None:
            near = np.hypot(*(shifts - middle[:2]).T) <= max_shift
            i, j, shifts = i[near], j[near], shifts[near]
        if not len(i):
            continue
        count = sums[0, i, j]
        target_mean, source_mean, squares, product = sums[1:, i, j] / count
        relief = (squares - target_mean**2 - source_mean**2) / 2
        misfit = squares - 2 * product - (target_mean - source_mean) ** 2
        scores = count**0.25 * np.log(np.maximum(relief, 1e-6) / np.maximum(misfit, 1e-6))
        if scores[k := scores.argmax()] > best_score:
            rise = target_mean[k] - source_mean[k] + target[:, 2].mean()
            best_score, best = scores[k], rigid(yaw, (*shifts[k], rise)) @ rigid(shift=-middle)
    return gicp(source, target, best, reach=GRID)


def _grids(points):
    """The grid's corner, then its mask, mean depths and their squares."""
    corner = np.array([points[:, 0].min(), points[:, 1].min()])
    i, j = (((points[:, axis] - corner[axis]) / GRID).astype(int) for axis in range(2))
    shape = i.max() + 1, j.max() + 1
    counts, totals = (
        np.bincount(i * shape[1] + j, w, shape[0] * shape[1]).reshape(shape) for w in (None, points[:, 2])
    )
    depths = (totals / np.maximum(counts, 1)).astype(np.float32)
    return corner, (counts > 0).astype(np.float32), depths, depths**2
