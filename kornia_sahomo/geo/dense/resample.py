"""A raster's own values, resampled once through a warp."""

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags

from kornia_sahomo.geo.dense import Resampling
from kornia_sahomo.geo.dense.warp import Warp, tiles
from kornia_sahomo.io.raster import Box, Raster, reading, shrunk

TILE = 512
_KERNELS = {
    "nearest": cv2.INTER_NEAREST,
    "bilinear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "lanczos": cv2.INTER_LANCZOS4,
}


def value_bands(raster: Raster) -> list[int]:
    """From 0, without opacity, which is already in the others' gaps."""
    return [n for n, role in enumerate(raster.dataset.colorinterp) if role != ColorInterp.alpha] or [0]


def read_values(raster: Raster, box: Box) -> np.ndarray:
    """Every band, in the least floating-point type that holds it, with NaN in each one's gaps."""
    stored = raster.read_bands(None, box)
    values = stored.astype(np.promote_types(stored.dtype, np.float32))
    if raster.black_collar:
        values[:, ~stored.any(axis=0)] = np.nan
    elif any(x != [MaskFlags.all_valid] for x in raster.dataset.mask_flag_enums):
        with reading(raster.path):
            values[raster.dataset.read_masks(window=box.window) == 0] = np.nan
    return values


def resampled(raster: Raster, warp: Warp, box: Box, resampling: Resampling = "cubic") -> np.ndarray:
    """(bands, rows, columns) for `box` of the fixed image, NaN where the raster shows nothing.

    A finer raster is averaged over each pixel. Gaps do not grow: at their rims the nearest pixel serves.
    """
    samples = 1 if resampling == "nearest" else max(1, int(np.linalg.norm(warp.jacobian, 2) + 0.75))
    out = np.full((raster.dataset.count, *box.size[::-1]), np.nan, np.promote_types(raster.dtype, np.float32))
    for tile in tiles(box, max(1, TILE // samples)):
        part, places = warp.window(tile, 1 / samples, raster.size)
        if not min(part.size):
            continue
        x, y = np.rint(places * 256) / 256  # so that a whole shift copies values exactly
        outside = (x < -0.5) | (y < -0.5) | (x >= part.size[0] - 0.5) | (y >= part.size[1] - 0.5)
        target = out[
            :, tile.top - box.top : tile.bottom - box.top, tile.left - box.left : tile.right - box.left
        ]
        for band, image in zip(target, read_values(raster, part), strict=True):
            values = cv2.remap(image, x, y, _KERNELS[resampling], None, cv2.BORDER_REPLICATE)
            if (spoilt := ~np.isfinite(values)).any():
                np.copyto(
                    values,
                    cv2.remap(image, x, y, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE),
                    where=spoilt,
                )
            values[outside] = np.nan
            band[:] = shrunk(values, samples)
    return out


def as_stored(values: np.ndarray, dtype: np.dtype, nodata: float | None) -> np.ndarray:
    """Rounded and clipped to a type. Gaps take `nodata`, and a value equal to it takes the next."""
    gaps = np.isnan(values)
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        values = np.rint(values).clip(limits.min, limits.max)
        if nodata is not None:
            values[values == nodata] = nodata + (1 if nodata < limits.max else -1)
    elif nodata is None:
        return values.astype(dtype)
    return np.where(gaps, nodata or 0, values).astype(dtype)
