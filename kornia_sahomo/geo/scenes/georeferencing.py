"""Where a scene's file says that it lies, and how to mend that."""

from typing import TYPE_CHECKING, Any

import numpy as np
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.dense.warp import Grid, Warp
from kornia_sahomo.geo.earth import (
    GDAL_FROM_PIXELS,
    LONLAT,
    affine_between,
    beside,
    map_from_pixels,
    reprojected,
)
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.io.raster import Raster, reading

if TYPE_CHECKING:
    from kornia_sahomo.geo.terrain import Dem


class Georeferencing:
    """`kind` is "transform", "gcps", "rpcs" or None. One without a CRS is taken to be in the reference's.

    RPCs meet the ground on the `dem`, or else at their own mean height.
    """

    def __init__(self, image: Raster, reference: Reference, dem: Dem | None) -> None:
        self.image, self.reference, self.dem, dataset = image, reference, dem, image.dataset
        self.kind, self._height, crs = None, 0.0, None
        with reading(image.path):
            if dem and not dataset.rpcs:
                raise InputError(f"{image.path} has no RPCs, so a DEM is of no use to it")
            if not (dem or dataset.transform.is_identity or dataset.transform.is_degenerate):
                self.kind, crs = "transform", dataset.crs
            elif dataset.rpcs:
                self.kind, self._height, crs = "rpcs", dataset.rpcs.height_off, LONLAT
            elif len(dataset.gcps[0]) >= 3:
                self.kind, crs = "gcps", dataset.gcps[1]
        self.crs = crs or reference.crs
        steps = np.linspace(0, 1, 9)
        rim = np.array([(x, y) for x in steps for y in steps if {x, y} & {0, 1}]) * image.size - 0.5
        # The image's edge, in the reference's pixels. It is NaN if the file does not say.
        self.outline = rim * np.nan
        for _ in range(3 if dem else 1 if self.kind else 0):
            on_map = self._convert(rim, self._heights(self.outline), to_map=True)
            self.outline, self._easting = reference.pixels_at(on_map, self.crs), on_map[:, 0].mean()

    def _heights(self, in_reference: np.ndarray) -> np.ndarray:
        if not (self.dem and np.isfinite(in_reference).all()):
            return np.full(len(in_reference), self._height)
        ground = self.reference.ground_at(in_reference.mean(axis=0).clip(0, self.reference.size))
        points = ground.from_map(geometry.transform(self.reference.map_from_pixels, in_reference))
        return self.dem.around(points, ground).heights(points)

    def _convert(self, points: np.ndarray, heights: np.ndarray, to_map: bool) -> np.ndarray:
        dataset = self.image.dataset
        if self.kind == "transform":
            matrix = map_from_pixels(dataset.transform)
            return geometry.transform(matrix if to_map else np.linalg.inv(matrix), points)
        with (
            reading(self.image.path),
            RPCTransformer(dataset.rpcs) if self.kind == "rpcs" else GCPTransformer(dataset.gcps[0]) as model,
        ):
            if to_map:
                return np.transpose(model.xy(*points.T[::-1] + 0.5, heights, offset="ul"))
            return np.transpose(model.rowcol(*points.T, heights, op=np.positive))[:, ::-1] - 0.5

    def pixels_at(self, in_reference: np.ndarray) -> np.ndarray:
        """The image's pixels that the file puts at some of the reference's."""
        on_map = geometry.transform(self.reference.map_from_pixels, in_reference)
        if self.crs != self.reference.crs:
            on_map = reprojected(on_map, self.reference.crs, self.crs)[:, :2]
        on_map = beside(on_map, self.crs, self._easting)
        return self._convert(on_map, self._heights(in_reference), to_map=False)

    @property
    def mendable(self) -> bool:
        """Without a DEM, the ground's height would pass for an error in RPCs, and go into them."""
        return self.kind != "rpcs" or self.dem is not None

    def on(self, grid: Grid) -> Warp:
        return grid.mapped(self.pixels_at)

    def corrected(self, warp: Warp, kept: bool) -> dict[str, Any]:
        """What to set on a copy of the image. Georeferencing that was `kept` stays of its kind."""
        dataset, to_gdal = self.image.dataset, GDAL_FROM_PIXELS
        if not kept:
            matrix = self.reference.map_from_pixels @ np.linalg.inv(to_gdal @ warp.affine)
            return {"crs": self.reference.crs, "transform": Affine(*matrix[:2].flat)}
        pairs = (x.places.reshape(2, -1).T + 0.5 for x in (self.on(warp.grid), warp))
        true_from_stated = affine_between(*pairs).round(10)
        if self.kind == "transform":
            return {"crs": self.crs, "transform": dataset.transform @ ~Affine(*true_from_stated[:2].flat)}
        if self.kind == "rpcs":
            values = dataset.rpcs.to_dict()
            values["samp_off"] += true_from_stated[0, 2]
            values["line_off"] += true_from_stated[1, 2]
            return {"rpcs": RPC(**values)}
        points = dataset.gcps[0]
        moved = geometry.transform(true_from_stated, np.array([[x.col, x.row] for x in points])).tolist()
        points = [
            GroundControlPoint(v, u, x.x, x.y, x.z, x.id) for (u, v), x in zip(moved, points, strict=True)
        ]
        return {"gcps": (points, self.crs)}
