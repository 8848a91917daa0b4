"""The reference image, and where its pixels lie on the Earth."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from rasterio.crs import CRS

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.earth import LONLAT, Ground, beside, ground_from_pixels, map_from_pixels, reprojected
from kornia_sahomo.io.raster import Box, Raster, shrunk
from kornia_sahomo.io.remote import Url

MOST_PIXELS = 1 << 32
_TILE, _TILES = 256, 256  # px of those that are kept, and how many: 64 MB


class GeoRaster(Raster):
    """A raster with a CRS and a geotransform. `advice` ends the message about one without."""

    def __init__(
        self, path: Path | Url, bands: Sequence[int] | None, advice: str, collar: bool = True
    ) -> None:
        super().__init__(path, bands, MOST_PIXELS, collar)
        self.crs, geotransform = self.dataset.crs, self.dataset.transform
        if not self.crs or geotransform.is_identity or geotransform.is_degenerate:
            raise InputError(f"{path} has no CRS and geotransform; {advice}")
        self.map_from_pixels = map_from_pixels(geotransform)
        middle = np.array([self.size]) / 2
        self._stretch = self.metres_from_pixels(middle[0])
        if not (np.isfinite(self._stretch).all() and self.is_on_earth(middle)):
            x, y = geometry.transform(self.map_from_pixels, middle)[0]
            raise InputError(
                f"{path}'s coordinates cannot be turned into longitude and latitude: "
                f"its middle, at {x:g}, {y:g}, is impossible in its CRS"
            )

    def on_earth(self, pixels: np.ndarray) -> np.ndarray:
        return reprojected(geometry.transform(self.map_from_pixels, pixels), self.crs, LONLAT)

    def is_on_earth(self, pixels: np.ndarray) -> bool:
        """Projections give some answer for impossible coordinates, but it does not lead back to them."""
        on_map, lonlat = geometry.transform(self.map_from_pixels, pixels), self.on_earth(pixels)[:, :2]
        # A map may run past 180 degrees, and then comes back a whole turn away.
        turn = 360 if self.crs.is_geographic else 4.1e7 / self.crs.linear_units_factor[1]
        gaps = np.abs(reprojected(lonlat, LONLAT, self.crs)[:, :2] - on_map) / turn
        return bool((np.abs(lonlat[:, 1]) <= 90).all() and (gaps < [1.01, 1e-6]).all())

    def pixels_at(self, points: np.ndarray, crs: CRS) -> np.ndarray:
        middle = (self.map_from_pixels @ [*np.array(self.size) / 2, 1])[0]
        on_map = beside(reprojected(points, crs, self.crs)[:, :2], self.crs, middle)
        return geometry.transform(np.linalg.inv(self.map_from_pixels), on_map)

    def metres_from_pixels(self, pixel: np.ndarray) -> np.ndarray:
        return ground_from_pixels(self.map_from_pixels, self.crs, pixel)


class Reference(GeoRaster):
    def __init__(self, path: Path | Url, bands: Sequence[int] | None = None) -> None:
        self.version = path.fingerprint() if isinstance(path, Url) else None
        super().__init__(path, bands, "the reference comes last, after the frames")
        self.mirrored = bool(np.linalg.det(self._stretch) < 0)  # stored south up, for one
        self._tile = lru_cache(_TILES)(self._read_tile)

    def ground_at(self, pixel: np.ndarray) -> Ground:
        return Ground.around(geometry.transform(self.map_from_pixels, pixel[None])[0], self.crs)

    def pixels_from(self, ground: Ground) -> np.ndarray:
        """`reference_from_ground`."""
        return np.linalg.solve(self.map_from_pixels, ground.map_from_ground)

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

    def window(self, box: Box, shrink: int) -> np.ndarray:
        """As `read`, from tiles that are kept, since neighbours look at the same ground.

        `box` starts on a multiple of `shrink`.
        """
        left, top, right, bottom = (edge // shrink for edge in box)
        columns, rows = range(left // _TILE, -(-right // _TILE)), range(top // _TILE, -(-bottom // _TILE))
        tiles = np.block([[self._tile(column, row, shrink) for column in columns] for row in rows])
        return tiles[top % _TILE :, left % _TILE :][: bottom - top, : right - left]

    def _read_tile(self, column: int, row: int, shrink: int) -> np.ndarray:
        edges = (np.array([[column, row], [column + 1, row + 1]]) * _TILE * shrink).clip(0, self.size)
        grey = self.read(Box(*edges.ravel().tolist()), min(shrink, 2))
        # In the index's own steps, so that a window is the same to the last bit whichever of them gives it.
        return grey if shrink <= 2 else shrunk(shrunk(grey, 2), shrink // 4)
