"""A pair as the search sees it: cut down, centred, perhaps levelled, rescaled, thinned and cleaned."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tp3d_apredator.geometry.cleaning import drop_all_spikes
from tp3d_apredator.geometry.ground import find_ground
from tp3d_apredator.geometry.scale import choose_cells, footprint, sample_rows
from tp3d_apredator.geometry.transforms import rigid
from tp3d_apredator.geometry.voxels import voxel_means

CELL = 3.0  # Clouds are rescaled until their cell has this size, the one the networks are trained at.
_BLOCKS = 600  # A cloud is cut down in about this many.
_GLANCE = 100  # Soundings that show when there is nothing to cut.


@dataclass(frozen=True)
class View:
    clouds: list[np.ndarray]
    soundings: list[np.ndarray]  # All of them, in the same frames but the caller's unit.
    world_from_source: np.ndarray
    world_from_target: np.ndarray
    unit: float  # The caller's length of one unit here.

    def in_world(self, target_from_source: np.ndarray) -> np.ndarray:
        """A motion found here, in the caller's coordinates."""
        motion = target_from_source.copy()
        motion[:3, 3] *= self.unit
        return self.world_from_target @ motion @ np.linalg.inv(self.world_from_source)


def views(clouds: list[np.ndarray], middle: np.ndarray, dof: int) -> Iterator[View]:
    """The ground, then all that stands on it; both again finer; with ``dof=6``, all again levelled."""
    for levelled in (False, True) if dof == 6 else (False,):
        frames = [rigid(shift=middle), rigid(shift=mean_point(clouds[1]))]
        if levelled:
            for frame, cloud in zip(frames, clouds, strict=True):
                frame[:3, :3] = _tilt(cloud)
        local = [(cloud - frame[:3, 3]) @ frame[:3, :3] for cloud, frame in zip(clouds, frames, strict=True)]
        for cell in choose_cells(local):
            unit = float(cell / CELL)
            thinned = [voxel_means(cloud / unit, CELL / 4)[0] for cloud in local]
            cleaned = [drop_all_spikes(cloud, CELL) for cloud in thinned]
            grounds = [find_ground(cloud, CELL) for cloud in cleaned]
            yield View(grounds, local, frames[0], frames[1], unit)
            if sum(map(len, grounds)) < sum(map(len, cleaned)):
                yield View(cleaned, local, frames[0], frames[1], unit)


def _tilt(points: np.ndarray) -> np.ndarray:
    """The least rotation that takes the z axis to the normal of the best plane."""
    normal = np.linalg.eigh(np.cov(points.T))[1][:, 0]
    return Rotation.align_vectors(normal * np.copysign(1, normal[2]), [0, 0, 1])[0].as_matrix()


def within_reach(clouds: list[np.ndarray], middle: np.ndarray, reach: float, turn: float) -> list[np.ndarray]:
    """Cut long lines down to where the bounds let them meet, so that the grid is spent there."""

    def near(own: np.ndarray, other: np.ndarray, slack: float) -> np.ndarray:
        # Turning moves a point in proportion to its distance from the middle.
        travel = reach + 2 * np.sin(turn / 2) * (np.hypot(own[:, 0], own[:, 1]) + reach) + slack
        return cKDTree(other[:, :2]).query(own[:, :2])[0] <= travel

    source, target = (sample_rows(cloud, _GLANCE) - middle for cloud in clouds)
    if reach == np.inf or min(near(source, target, 0).mean(), near(target, source, 0).mean()) > 0.5:
        return clouds
    cell = np.sqrt(max(footprint(sample_rows(cloud, _BLOCKS * 10)) for cloud in clouds) / _BLOCKS)
    (source, in_source), (target, in_target) = (voxel_means(c - middle, cell, columns=True) for c in clouds)
    kept = near(source, target, 3 * cell)[in_source], near(target, source, 3 * cell)[in_target]
    return [cloud[rows] if rows.mean() < 0.5 else cloud for cloud, rows in zip(clouds, kept, strict=True)]


def mean_point(points: np.ndarray) -> np.ndarray:
    """Several times quicker than ``mean(axis=0)`` on three columns."""
    return np.einsum("ij->j", points) / len(points)
