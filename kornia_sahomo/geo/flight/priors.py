"""What the metadata say of cameras and lenses, robustly, and what is usual where they say nothing."""

import numpy as np

from kornia_sahomo.geo.camera import OWN, SHARED, Camera, Pinhole, cross_matrix
from kornia_sahomo.geo.flight.block import Block

TAILS = 4.0  # degrees of freedom of every residual's Student-t law
_GPS = 2.5, 2.5, 1.0  # m: a position's own error
_GPS_OFFSET, _DATUM = 5.0, 50.0  # m: a whole flight's, against the map and against a DEM
_GIMBAL, _UPRIGHT = 0.02, 0.4  # radians that the tilt may be from a gimbal's, or from straight down
_AFFINITY = 0.002
_RPC, _MAPPED = [1, 1, *[1e-3] * 4, 1e-4, 1e-4], [1] * 8  # how far a polynomial's correction may go


def _robust(residuals: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Roots of weights, for (frames, kinds) hints. A kind that is mostly wrong counts for less throughout."""
    squares = np.square(residuals / deviations)
    usual = [
        np.median(x[given]) if given.sum() > 2 else 0
        for x, given in zip(squares.T, np.isfinite(deviations).T, strict=True)
    ]
    return 1 / (deviations * np.sqrt(np.maximum(usual, 1) + squares / TAILS))


def camera_priors(block: Block, cameras: dict[int, Camera], gps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eight weighted residuals for each, and their derivatives by its parameters and by the GPS's offset.

    `gps` holds their positions less that offset, with NaN for what is not known.
    """
    residuals = np.zeros((len(cameras), 8))
    deviations, by = np.zeros_like(residuals), np.zeros((*residuals.shape, OWN + SHARED + 3))
    for index, (frame, camera) in enumerate(cameras.items()):
        if not isinstance(camera, Pinhole):
            by[index, :, :OWN], residuals[index] = np.eye(OWN), camera.correction
            deviations[index] = _RPC if frame in block.rpcs else _MAPPED
            continue
        told, up = block.tags[frame].rotation, camera.rotation[:, 2]
        by[index, :2, 6:8], by[index, 2:5, :3] = np.eye(2), -cross_matrix(up)
        by[index, 5:] = np.hstack([camera.centre_by_parameters(), np.eye(3)])
        tilt = up - ([0, 0, -1] if told is None else told[:, 2])
        residuals[index] = *camera.affinity, *tilt, *camera.centre - gps[index]
        deviations[index] = *[_AFFINITY] * 2, *[_UPRIGHT if told is None else _GIMBAL] * 3, *_GPS
    deviations[~np.isfinite(residuals)], residuals = np.inf, np.nan_to_num(residuals, posinf=0, neginf=0)
    roots = _robust(residuals, deviations)
    return residuals * roots, by * roots[..., None]


def shared_priors(block: Block, lenses: list[int], offset: np.ndarray, dem: bool) -> tuple[np.ndarray, ...]:
    """A weighted residual and its derivative, for each value of each lens and then of the GPS's offset."""
    values = np.concatenate([*(block.lenses[x].values - block.tags[x].lens.values for x in lenses), offset])
    doubts = [*(block.tags[x].lens_doubt for x in lenses), (_GPS_OFFSET, _GPS_OFFSET, _DATUM if dem else 1e4)]
    (roots,) = _robust(values[None], np.concatenate(doubts)[None])
    return values * roots, roots
