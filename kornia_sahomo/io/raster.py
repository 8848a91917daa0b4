"""An image file of any format, read through GDAL, whole or in windows."""

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning, RasterioError

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.grey import LUMA
from kornia_sahomo.io.exif import Exif
from kornia_sahomo.io.remote import Url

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

    @property
    def window(self) -> tuple[tuple[int, int], tuple[int, int]]:
        return (self.top, self.bottom), (self.left, self.right)

    def image_from_view(self, shrink: float) -> np.ndarray:
        return geometry.translation(self.left, self.top) @ geometry.scaling(shrink)


def gdal_settings(**more: object) -> rasterio.Env:
    # By default GDAL takes a PNG that is cut short for whole, and may keep a mask in a file of its own.
    return rasterio.Env(
        GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PNG_WHOLE_IMAGE_OPTIM=False, GDAL_TIFF_INTERNAL_MASK=True, **more
    )


@contextmanager
def reading(path: Path | Url) -> Iterator[None]:
    try:
        with gdal_settings(**path.GDAL_OPTIONS if isinstance(path, Url) else {}):
            yield
    except (RasterioError, CPLE_BaseError) as error:
        if isinstance(path, Url):  # GDAL's own message would show the whole address
            raise InputError(f"{path} is not a whole GeoTIFF, or its server has stopped answering") from None
        raise InputError(f"{path} is damaged, or is not an image") from error
    except UnicodeEncodeError as error:
        raise InputError(f"{str(path)!a} cannot be opened, as GDAL takes only names in UTF-8") from error


@contextmanager
def unwarned() -> Iterator[None]:
    """Of what is allowed for. Put it around a pool too, whose threads would undo one another's."""
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        warnings.simplefilter("ignore", NodataShadowWarning)
        yield


def _opened(path: Path | Url) -> rasterio.DatasetReader:
    with unwarned():
        if isinstance(path, Url):  # other formats, such as VRT, could name further addresses
            return rasterio.open(f"/vsicurl/{path.address}", driver="GTiff")
        return rasterio.open(path)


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
    """`bands` count from 1. By default they are red, green and blue, or else the first three, or the first.

    With `collar`, black is a gap in a file that declares none and has a black corner.
    Threads and forked processes may share one.
    """

    def __init__(
        self, path: Path | Url, bands: Sequence[int] | None, most_pixels: int, collar: bool = True
    ) -> None:
        if isinstance(path, Path) and not path.is_file():
            raise InputError(f"{path} is not a file")
        self.path, self._threads = path, threading.local()
        with reading(path):
            dataset = self.dataset
            if not dataset.count or any("complex" in name for name in dataset.dtypes):
                raise InputError(f"{path} holds no band of real numbers")
            self.size: geometry.Size = dataset.width, dataset.height
            if dataset.width * dataset.height > most_pixels:
                raise InputError(f"{path} has more than {most_pixels:,} pixels")
            self.dtype = np.result_type(*dataset.dtypes)
            roles = dict(zip(dataset.indexes, dataset.colorinterp, strict=True))
            colours = [band for role in _RGB for band in roles if roles[band] == role]
            others = [band for band in roles if roles[band] != ColorInterp.alpha] or [1]
            self.bands = list(
                bands or (colours if len(colours) == 3 else others[: 3 if len(others) > 2 else 1])
            )
            if not set(self.bands) <= set(roles):
                raise InputError(f"{path} has bands 1 to {dataset.count}, so {self.bands} cannot be read")
            self._opacity = [band for band in roles if band not in others + self.bands]
            self._palette = None
            if roles[self.bands[0]] == ColorInterp.palette:
                self._palette = np.array(list(dataset.colormap(self.bands[0]).values()), np.uint8)
            flags = {flag for band in self.bands for flag in dataset.mask_flag_enums[band - 1]}
            self._masked = flags != {MaskFlags.all_valid} and MaskFlags.alpha not in flags
            # Warping leaves such a collar, which many files do not declare.
            self.black_collar = (
                collar
                and not (self._masked or self._opacity or self._palette is not None)
                and any(
                    not self.read_bands(self.bands, Box(x, y, x + 1, y + 1)).any()
                    for x, y in geometry.corners(self.size).astype(int).tolist()
                )
            )

    @property
    def dataset(self) -> rasterio.DatasetReader:
        """The calling thread's own. GDAL's are for one thread, and a fork would share their file position."""
        by_process = vars(self._threads).setdefault("datasets", {})
        if os.getpid() not in by_process:
            by_process[os.getpid()] = _opened(self.path)
        return by_process[os.getpid()]

    @cached_property
    def exif(self) -> Exif:
        assert isinstance(self.path, Path)
        return Exif(self.path, self.dataset.driver, self.dataset.tags)

    @property
    def whole(self) -> Box:
        return Box(0, 0, *self.size)

    def read(self, box: Box, shrink: int = 1) -> np.ndarray:
        """Float32 grey in the file's units, with NaN in the gaps."""
        return np.concatenate([shrunk(self._grey(strip), shrink) for strip in _strips(box, shrink)])

    def read_bands(self, bands: Sequence[int] | None = None, box: Box | None = None) -> np.ndarray:
        """(bands, rows, columns), in a type that holds them all."""
        with reading(self.path):
            dataset, window = self.dataset, box and box.window
            alike = groupby(bands or dataset.indexes, lambda band: dataset.dtypes[band - 1])
            first, *others = (dataset.read(list(group), window=window) for _, group in alike)
        return np.concatenate([first, *others]) if others else first

    def read_colours(self, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        """The chosen bands, or a palette's colours, and where they are in no gap if there may be gaps."""
        values, conditions = self.read_bands(self.bands, box), []
        if self._masked:
            with reading(self.path), unwarned():
                shown = self.dataset.read_masks(self.bands, window=box.window)
            # Among 256 levels, one band takes the nodata value by chance.
            conditions.append(shown.any(axis=0) if values.itemsize == 1 else shown.all(axis=0))
        if self.black_collar:
            conditions.append(values.any(axis=0))
        if self._opacity and (
            (opaque := self.read_bands(self._opacity, box).all(axis=0)).any() or self._shows
        ):
            conditions.append(opaque)
        if self._palette is not None:
            values, (opacity,) = np.split(self._palette.T.take(values[0], axis=1, mode="clip"), [3])
            conditions.append(opacity > 0)
        return values, np.logical_and.reduce(conditions) if conditions else None

    @cached_property
    def _shows(self) -> bool:
        """A last band of nothing but zeros is padding, not opacity."""
        return any(self.read_bands(self._opacity, strip).any() for strip in _strips(self.whole, 1))

    def _grey(self, box: Box) -> np.ndarray:
        values, shown = self.read_colours(box)
        weights = LUMA if len(values) == 3 else np.full(len(values), 1 / len(values), np.float32)
        with np.errstate(all="ignore"):  # nodata is often the largest number there is
            grey = np.einsum("b,brc->rc", weights, values, dtype=np.float32, casting="unsafe")
        if shown is not None:
            grey[~shown] = np.nan
        return grey


def _strips(box: Box, multiple: int) -> list[Box]:
    rows = _strip_rows(box.size[0], multiple)
    return [
        box._replace(top=top, bottom=min(top + rows, box.bottom)) for top in range(box.top, box.bottom, rows)
    ]


def files_of(path: Path) -> list[Path]:
    """All that GDAL reads for an image: its world file and sidecars, and a VRT's tiles and theirs."""
    files, waiting = {path}, [path]
    while waiting:
        with suppress(InputError), reading(file := waiting.pop()), _opened(file) as dataset:
            found = set(filter(Path.is_file, map(Path, dataset.files))) - files
            files |= found
            waiting += found if dataset.driver == "VRT" else ()
    return [path, *sorted(files - {path})]
