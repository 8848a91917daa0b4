"""The heights that a block's matches reveal, beyond any DEM: a coarse grid under its footprints."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage, sparse

from kornia_sahomo import geometry
from kornia_sahomo.geo.camera import Camera, pixel_grid, side_of
from kornia_sahomo.geo.terrain import Grid

_ACROSS, _MOST_ACROSS = 7, 24  # cells across the usual footprint, and across the largest
_PULL = 0.05  # towards height zero, against the Laplacian: heights are related over about two footprints
_ROW = 1 << 32  # a node's key is its column, plus this times its row


@dataclass(frozen=True, eq=False)
class Relief:
    cell: float  # m
    keys: np.ndarray
    heights: np.ndarray

    @classmethod
    def under(cls, cameras: list[Camera], known: Relief | None) -> Relief:
        sides = [side_of(camera) for camera in cameras]
        cell = max(np.median(sides) / _ACROSS, max(sides) / _MOST_ACROSS)
        empty = cls(
            known.cell if known and 0.5 < known.cell / cell < 2 else float(cell), *np.zeros((2, 0), int)
        )
        keys = np.unique(np.concatenate([empty._nodes_under(camera).ravel() for camera in cameras]))
        level = cls(empty.cell, keys, np.zeros(len(keys)))
        return level.moved(known.at(level.points)) if known else level

    @property
    def points(self) -> np.ndarray:
        rows = np.round(self.keys / _ROW).astype(int)
        return np.column_stack([self.keys - rows * _ROW, rows]) * self.cell

    def _nodes_under(self, camera: Camera) -> np.ndarray:
        """(rows, columns) keys."""
        outline = camera.rays(pixel_grid(camera.size, 3)).at(camera.pivot[2])[:, :2]
        middle, reach = camera.pivot[:2], 2.5 * side_of(camera)
        cells = outline.clip(middle - reach, middle + reach) / self.cell
        (left, top), (right, bottom) = np.floor(cells.min(axis=0)) - 1, np.ceil(cells.max(axis=0)) + 2
        return np.arange(int(left), int(right)) + _ROW * np.arange(int(top), int(bottom))[:, None]

    def _find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indices = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return indices, self.keys[indices] == keys

    def weights(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N, 4) nodes around each point, and their shares in its height."""
        cells, within = np.divmod(np.nan_to_num(points[:, :2] / self.cell).clip(-1e9, 1e9), 1)
        indices, found = self._find((cells.astype(int) @ [1, _ROW])[:, None] + [0, 1, _ROW, _ROW + 1])
        x, y = within.T
        return indices, np.column_stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y]) * found

    def at(self, points: np.ndarray) -> np.ndarray:
        indices, weights = self.weights(points)
        return np.vecdot(self.heights[indices], weights)

    def cut_out(self, camera: Camera, values: np.ndarray) -> np.ndarray:
        """(rows, columns, ...) of the nodes' values. Any node that is missing takes its nearest's."""
        indices, found = self._find(self._nodes_under(camera))
        if found.any() and not found.all():
            indices = indices[tuple(ndimage.distance_transform_edt(~found, None, False, True))]
        return values[indices]

    def grid_under(self, camera: Camera) -> Grid:
        first = self._nodes_under(camera)[0, 0]
        top = round(first / _ROW)
        corner = geometry.translation(top * _ROW - first, -top) @ np.diag([1 / self.cell, 1 / self.cell, 1])
        return Grid(self.cut_out(camera, self.heights), corner)

    def roughness(self) -> sparse.csr_array:
        """What turns its heights into white noise, under a Matérn prior."""
        indices, found = self._find(self.keys[:, None] + [1, -1, _ROW, -_ROW])
        count = len(self.keys)
        beside = sparse.csr_array(
            (found.ravel() * 1.0, indices.ravel(), 4 * np.arange(count + 1)), (count, count)
        )
        return sparse.diags_array(found.sum(axis=1) + _PULL).tocsr() - beside

    def moved(self, step: np.ndarray) -> Self:
        return replace(self, heights=self.heights + step)
