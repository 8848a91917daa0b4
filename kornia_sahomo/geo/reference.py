"""The reference image, and where its pixels lie on the Earth."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rasterio.crs import CRS

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.earth import LONLAT, ground_from_pixels, map_from_pixels, reprojected
from kornia_sahomo.io.raster import Raster

MOST_PIXELS = 1 << 32


class Reference(Raster):
    def __init__(self, path: Path, bands: Sequence[int] | None = None) -> None:
        super().__init__(path, bands, MOST_PIXELS)
        self.crs, geotransform = self.dataset.crs, self.dataset.transform
        if not self.crs or geotransform.is_identity or geotransform.is_degenerate:
            raise InputError(
                f"{path} has no CRS and geotransform; the reference comes last, after the frames"
            )
        self.map_from_pixels = map_from_pixels(geotransform)
        self._stretch = self.metres_from_pixels(np.array(self.size) / 2)
        if not np.isfinite(self._stretch).all():
            raise InputError(f"{path}'s coordinates cannot be turned into longitude and latitude")
        self.mirrored = bool(np.linalg.det(self._stretch) < 0)  # stored south up, for one

    def on_earth(self, pixels: np.ndarray) -> np.ndarray:
        return reprojected(geometry.transform(self.map_from_pixels, pixels), self.crs, LONLAT)

    def pixels_at(self, points: np.ndarray, crs: CRS) -> np.ndarray:
        on_map = reprojected(points, crs, self.crs)[:, :2]
        if self.crs.is_geographic:  # a map may run past 180 degrees
            middle = (self.map_from_pixels @ [*np.array(self.size) / 2, 1])[0]
            on_map[:, 0] = (on_map[:, 0] - middle + 180) % 360 - 180 + middle
        return geometry.transform(np.linalg.inv(self.map_from_pixels), on_map)

    def pixels_in(self, metres: float) -> float:
        return float(metres / np.linalg.svdvals(self._stretch).min())

    def check_position(self, near: tuple[float, float] | None, radius: float) -> None:
        if not radius >= 0:
            raise InputError(f"the radius must be zero or more metres, not {radius}")
        if near is None:
            return
        if np.shape(near) != (2,):
            raise InputError(f"the position must be a longitude and a latitude, not {near}")
        pixel = self.pixels_at(np.array([near], float), LONLAT)[0]
        if not np.linalg.norm(pixel - pixel.clip(0, self.size)) <= self.pixels_in(radius):
            longitude, latitude, _ = self.on_earth(np.array([self.size]) / 2)[0]
            raise InputError(
                f"longitude {near[0]:g}, latitude {near[1]:g} is not within {radius:g} m of {self.path}, "
                f"whose middle is at longitude {longitude:.5f}, latitude {latitude:.5f}"
            )

    def metres_from_pixels(self, pixel: np.ndarray) -> np.ndarray:
        return ground_from_pixels(self.map_from_pixels, self.crs, pixel)
