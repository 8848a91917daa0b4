"""Between a placed frame's pixels and the map, in a form that a record can hold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.camera import Camera, Lens, Pinhole, Polynomial
from kornia_sahomo.geo.earth import Ground
from kornia_sahomo.geo.terrain import Dem, Grid, Surface

_MESH = 8  # px between the points that are projected exactly, over smooth ground


@dataclass(frozen=True)
class Planar:
    """One homography."""

    map_from_frame: np.ndarray

    def to_map(self, pixels: np.ndarray) -> np.ndarray:
        return geometry.transform(self.map_from_frame, pixels)

    def to_frame(self, on_map: np.ndarray) -> np.ndarray:
        origin = self.to_map(np.zeros((1, 2)))[0]  # the matrix itself is too ill-conditioned to invert
        local = geometry.translation(*-origin) @ self.map_from_frame
        return geometry.transform(np.linalg.inv(local), on_map - origin)

    def mesh(self) -> int:
        return _MESH

    def to_dict(self) -> dict[str, Any]:
        return {"map_from_frame": self.map_from_frame.tolist()}


@dataclass(frozen=True)
class OnTerrain:
    """A camera over a DEM, or else over the plane that best fits the ground under it."""

    camera: Camera
    ground: Ground
    terrain: Dem | Grid

    @cached_property
    def surface(self) -> Surface:
        if isinstance(self.terrain, Dem):
            return self.terrain.under(self.camera, self.ground)
        return Surface((self.terrain,))

    def to_map(self, pixels: np.ndarray) -> np.ndarray:
        """With heights, if they are a DEM's."""
        points = self.surface.hit(self.camera.rays(pixels))
        on_map = self.ground.on_map(points)
        return np.column_stack([on_map, points[:, 2]]) if isinstance(self.terrain, Dem) else on_map

    def to_frame(self, on_map: np.ndarray) -> np.ndarray:
        return self.camera.project(self.surface.lifted(self.ground.from_map(on_map)))

    def mesh(self) -> int:
        return mesh_for(self.surface, self.camera.pitch)

    def to_dict(self) -> dict[str, Any]:
        terrain = self.terrain
        return {
            "camera": _plain(vars(self.camera), self.camera.__dataclass_fields__),
            "ground": {"wkt": self.ground.wkt, "entries": list(self.ground.entries)},
            **(
                {"dem": str(Path(str(terrain.path)).resolve())}
                if isinstance(terrain, Dem)
                else {"plane": [x.tolist() for x in terrain]}
            ),
        }


type Projection = Planar | OnTerrain


def _plain(values: dict[str, Any], names: Any) -> dict[str, Any]:
    return {
        name: _plain(vars(x), x.__dataclass_fields__) if isinstance(x, Lens) else np.asarray(x).tolist()
        for name, x in values.items()
        if name in names
    }


def _restored(stored: dict[str, Any]) -> dict[str, Any]:
    kinds: dict[str, Callable] = {"size": tuple, "pitch": float, "lens": lambda x: Lens(**_restored(x))}
    return {name: kinds.get(name, np.array)(value) for name, value in stored.items()}


def projection_from(stored: dict[str, Any], dem: Dem | None = None) -> Projection:
    """`dem` is the one that it names, if that is open already."""
    if "map_from_frame" in stored:
        return Planar(np.array(stored["map_from_frame"]))
    camera = (Pinhole if "lens" in stored["camera"] else Polynomial)(**_restored(stored["camera"]))
    ground = Ground(stored["ground"]["wkt"], tuple(stored["ground"]["entries"]))
    terrain = (dem or Dem(Path(stored["dem"]))) if "dem" in stored else Grid(*map(np.array, stored["plane"]))
    return OnTerrain(camera, ground, terrain)


def mesh_for(surface: Surface, pitch: float) -> int:
    """Pixels between exact points, in a view with `pitch` metres to each: two to a cell of the terrain."""
    return int(np.clip(surface.cell / pitch / 2, 2, _MESH))


def remapping(function: Callable[[np.ndarray], np.ndarray], size: geometry.Size, mesh: int) -> np.ndarray:
    """(H, W, 2) float32: a smooth function of a view's pixels, interpolated between every `mesh`th."""
    columns, rows = (length // mesh + 3 for length in size)
    nodes = (np.indices((rows, columns)).reshape(2, -1).T[:, ::-1] - 0.5) * mesh - 0.5
    values = np.nan_to_num(function(nodes), nan=-1e7).clip(-1e7, 1e7).astype(np.float32)
    dense = cv2.resize(values.reshape(rows, columns, 2), (columns * mesh, rows * mesh))
    return dense[mesh : mesh + size[1], mesh : mesh + size[0]]
