"""A raster file, read in windows as one grey band."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.grey import LUMA

_CACHE_BYTES = 192 << 20  # GDAL's default is a twentieth of the machine's memory
_STRIP_PIXELS = 1 << 21
_RGB = ColorInterp.red, ColorInterp.green, ColorInterp.blue


class Box(NamedTuple):
    """Whole pixels, without the right and bottom ones."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def around(cls, points: np.ndarray, margin: float, size: geometry.Size, grid: int = 1) -> Box:
        """The part of an image within `margin` of some points, starting on a multiple of `grid`."""
        low = (points.min(axis=0) - margin).clip(0, size) // grid * grid
        high = np.ceil((points.max(axis=0) + margin + 1).clip(0, size))
        return cls(*low.astype(int).tolist(), *high.astype(int).tolist())

    @property
    def size(self) -> geometry.Size:
        return self.right - self.left, self.bottom - self.top

    def image_from_view(self, shrink: float) -> np.ndarray:
        return geometry.translation(self.left, self.top) @ geometry.scaling(shrink)


@contextmanager
def gdal_settings() -> Iterator[None]:
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        with gdal_settings():
            yield
    except RasterioError as error:
        raise InputError(f"{path} is damaged, or is not an image") from error
    except UnicodeEncodeError as error:
        raise InputError(f"{str(path)!a} cannot be opened, as GDAL takes only names in UTF-8") from error


def _strip_rows(width: int, multiple: int) -> int:
    return max(1, _STRIP_PIXELS // width // multiple) * multiple


def shrunk(grey: np.ndarray, factor: int) -> np.ndarray:
    """Means of whole squares of `factor` pixels. Gaps are NaN, and a square that is mostly gap is one."""
    height, width = (length // factor for length in grey.shape)
    if factor == 1 or not height * width:
        return grey[:height, :width]
    if len(grey) > (rows := _strip_rows(grey.shape[1], factor)):  # gaps take several copies
        return np.concatenate([shrunk(grey[top : top + rows], factor) for top in range(0, len(grey), rows)])

    def mean(image: np.ndarray) -> np.ndarray:
        whole = image[: height * factor, : width * factor]
        return cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)

    if np.isfinite(small := mean(grey)).all():
        return small
    shown = np.isfinite(grey)
    weight = mean(shown.astype(np.float32))
    return np.where(weight >= 0.5, mean(np.where(shown, grey, 0)) / weight.clip(0.5), np.nan)


def shrink_for(side: float, most: float) -> int:
    """The least power of two that brings `side` down to `most`."""
    return 1 << max(0, int(np.ceil(np.log2(side / most))))


class Raster:
    """`bands` count from 1. By default they are red, green and blue, or else the first three or fewer."""

    def __init__(self, path: Path, bands: Sequence[int] | None, most_pixels: int) -> None:
        if not path.is_file():
            raise InputError(f"{path} is not a file")
        self.path = path
        with reading(path):
            self.dataset = dataset = rasterio.open(path)
            if not dataset.count or "complex" in dataset.dtypes[0]:
                raise InputError(f"{path} holds no band of real numbers")
            self.size: geometry.Size = dataset.width, dataset.height
            if dataset.width * dataset.height > most_pixels:
                raise InputError(f"{path} has more than {most_pixels:,} pixels")
            roles = dict(zip(dataset.indexes, dataset.colorinterp, strict=True))
            colours = [band for role in _RGB for band in roles if roles[band] == role]
            others = [band for band in roles if roles[band] != ColorInterp.alpha] or [1]
            self.bands = list(bands or (colours if len(colours) == 3 else others[:3]))
            if not set(self.bands) <= set(roles):
                raise InputError(f"{path} has bands 1 to {dataset.count}, so {self.bands} cannot be read")
            self._opacity = [band for band in roles if band not in others + self.bands]
            self._palette = None
            if roles[self.bands[0]] == ColorInterp.palette:
                table = np.array(list(dataset.colormap(self.bands[0]).values()), np.float32)
                self._palette = np.where(table[:, 3] > 0, table[:, :3] @ LUMA, np.nan)
            self._masked = dataset.mask_flag_enums[self.bands[0] - 1] != [MaskFlags.all_valid]
            # Warping leaves a black collar, which many files do not declare.
            plain = not self._masked and self._palette is None
            self.black_collar = plain and any(
                not dataset.read(self.bands, window=((y, y + 1), (x, x + 1))).any()
                for x, y in geometry.corners(self.size).astype(int).tolist()
            )

    @property
    def whole(self) -> Box:
        return Box(0, 0, *self.size)

    def read(self, box: Box, shrink: int = 1) -> np.ndarray:
        """Float32 grey in the file's units, with NaN in the gaps."""
        rows = _strip_rows(box.size[0], shrink)
        strips = (
            ((top, min(top + rows, box.bottom)), (box.left, box.right))
            for top in range(box.top, box.bottom, rows)
        )
        with reading(self.path):
            return np.concatenate([shrunk(self._grey(strip), shrink) for strip in strips])

    def read_bands(self) -> np.ndarray:
        with reading(self.path):
            return self.dataset.read()

    def _grey(self, window: tuple[tuple[int, int], tuple[int, int]]) -> np.ndarray:
        values = self.dataset.read(self.bands, window=window)
        if self._palette is not None:
            grey = self._palette.take(values[0].astype(int), mode="clip")
        else:
            weights = LUMA if len(values) == 3 else np.full(len(values), 1 / len(values), np.float32)
            with np.errstate(all="ignore"):  # nodata is often the largest number there is
                grey = np.einsum("b,brc->rc", weights, values, dtype=np.float32, casting="unsafe")
        if self._masked:
            shown = self.dataset.read_masks(self.bands, window=window)
            # Among 256 levels, one band takes the nodata value by chance.
            grey[~(shown.any(axis=0) if values.itemsize == 1 else shown.all(axis=0))] = np.nan
        if self.black_collar:
            grey[~values.any(axis=0)] = np.nan
        for band in self._opacity:
            grey[self.dataset.read(band, window=window) == 0] = np.nan
        return grey
