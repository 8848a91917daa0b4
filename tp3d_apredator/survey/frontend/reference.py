"""An earlier survey's grid, as a line that never moves."""

from pathlib import Path

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.scale import covers_an_area
from tp3d_apredator.geometry.voxels import voxel_means
from tp3d_apredator.io.crs import Crs, check_same_crs
from tp3d_apredator.io.files import digest
from tp3d_apredator.io.grids import GRID_READERS
from tp3d_apredator.io.points import read_soundings
from tp3d_apredator.survey.corrections import Pose
from tp3d_apredator.survey.frontend.overlaps import REACH, window_stem
from tp3d_apredator.survey.frontend.submaps import FEWEST_SOUNDINGS, VOXEL, save_submap
from tp3d_apredator.survey.line import Course, Layer, Line
from tp3d_apredator.survey.track import Track


def load_reference(path: Path, track: Track, crs: Crs | None, max_shift: float | None) -> Line:
    """Its submaps are windows, one around each of the survey's."""
    grid = read_soundings(path, GRID_READERS)
    check_same_crs(path, grid.crs, "the survey", crs)
    margin = (REACH * track.width if max_shift is None else max_shift) + track.width / 10
    cells = grid.xyz[np.argsort(grid.xyz[:, 0], kind="stable")]
    windows = []
    for submap in track.submaps:
        low, high = submap.outline.min(axis=0) - margin, submap.outline.max(axis=0) + margin
        band = cells[slice(*np.searchsorted(cells[:, 0], (low[0], high[0])))]
        inside = band[(band[:, 1] > low[1]) & (band[:, 1] < high[1])] - submap.origin[:3]
        if len(inside) >= FEWEST_SOUNDINGS and covers_an_area(inside):
            arrays = {Layer.BED: np.pad(voxel_means(inside, VOXEL * track.width, True)[0], ((0, 0), (0, 1)))}
            windows.append(save_submap(window_stem(submap), submap.origin, slice(0, 1), arrays, track.width))
    if track.submaps and not windows:
        raise InputError(f"{path} has too few cells near the survey; check its system, extent and cell size")
    poses = np.zeros((1, len(Pose)))
    poses[0, :2] = track.centres.mean(axis=0)
    course = Course(poses, np.zeros(1), np.ones(1, bool), np.zeros(1), np.zeros(1, bool))
    numbers = np.zeros(1, int)
    return Line(
        path, digest(path), len(cells), grid.crs, "", track.width, 0.0, numbers, None, course, windows, path
    )
