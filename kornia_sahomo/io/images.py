"""Images from paths, arrays and tensors."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from kornia_sahomo.errors import InputError
from kornia_sahomo.grey import stretched

if TYPE_CHECKING:
    from torch import Tensor

type ImageLike = str | os.PathLike[str] | np.ndarray | Tensor | Image.Image

MOST_PIXELS = 1 << 30


class Picture(NamedTuple):
    pixels: np.ndarray  # (H, W) or RGB (H, W, 3), at its own bit depth
    shown: np.ndarray | None = None  # (H, W), false in the gaps; None if there are none


def read_rgb(path: Path) -> np.ndarray:
    """8-bit RGB, for training and evaluating. Other number types are stretched over its range."""
    pixels, shown = read_picture(path)
    if pixels.dtype != np.uint8:
        pixels = (255 * stretched(pixels.astype(np.float64), shown).clip(0, 1) + 0.5).astype(np.uint8)
    return np.ascontiguousarray(pixels) if pixels.ndim == 3 else np.dstack([pixels] * 3)


def _from_file(path: Path) -> np.ndarray:
    from kornia_sahomo.io.raster import Raster  # GDAL takes time to load, which arrays are spared

    raster = Raster(path, None, MOST_PIXELS, collar=False)
    values, shown = raster.read_colours(raster.whole)
    pixels = raster.exif.upright(np.dstack(list(values)))
    if shown is None:
        return pixels
    return np.ma.masked_array(pixels, np.broadcast_to(~raster.exif.upright(shown)[..., None], pixels.shape))


def _from_tensor(tensor: Tensor, name: str) -> np.ndarray:
    if tensor.ndim not in (2, 3) or (tensor.ndim == 3 and len(tensor) > 4):
        raise InputError(
            f"the {name} tensor must be (C, H, W) with 1 to 4 channels, not {tuple(tensor.shape)}"
        )
    tensor = tensor.detach().cpu()
    tensor = tensor.float() if tensor.is_floating_point() else tensor
    return (tensor.movedim(0, -1) if tensor.ndim == 3 else tensor).numpy()


def _from_pillow(image: Image.Image, name: str) -> np.ndarray:
    # A palette's indices, or CMYK and the like, are not brightness.
    plain = image.mode in ("1", "L", "RGB", "F") or image.mode.startswith("I")
    try:
        image.load()
        return np.asarray(image if plain else image.convert("RGBA"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the {name}: {error}") from error


def _bands(image: ImageLike, name: str) -> np.ndarray:
    """(H, W, C), which may be a masked array."""
    if isinstance(image, str | os.PathLike):
        array = _from_file(Path(image))
    elif isinstance(image, Image.Image):
        array = _from_pillow(image, name)
    elif hasattr(image, "detach"):  # a tensor; naming the class would import torch before input is checked
        array = _from_tensor(image, name)  # type: ignore[arg-type]
    else:
        array = np.asanyarray(image if hasattr(image, "__array_interface__") else None)
    if array.dtype.kind not in "buif":
        raise InputError(
            f"the {name} must be a path, an array of numbers or a tensor, not {type(image).__name__}"
        )
    if array.ndim not in (2, 3) or array.size == 0 or (array.ndim == 3 and array.shape[2] > 4):
        raise InputError(
            f"the {name} array must be (H, W) or (H, W, C) with 1 to 4 channels, not {array.shape}"
        )
    if array.shape[0] * array.shape[1] > MOST_PIXELS:
        raise InputError(f"the {name} has more than {MOST_PIXELS:,} pixels")
    return np.atleast_3d(array if np.ma.isMaskedArray(array) else np.asarray(array))


def read_picture(image: ImageLike, name: str = "image", mask: ImageLike | None = None) -> Picture:
    """Gaps are where `mask` or the opacity is zero, a masked array is masked, or a value is not finite."""
    bands = _bands(image, name)
    values, colours = np.ma.getdata(bands), 3 if bands.shape[2] >= 3 else 1
    conditions = []
    if values.dtype.kind == "f" and not np.isfinite(values.min() + values.max()):
        conditions.append(np.isfinite(values[..., :colours]).all(axis=-1))
    if np.ma.is_masked(bands):
        conditions.append(~np.ma.getmaskarray(bands)[..., :colours].any(axis=-1))
    if values.shape[2] > colours and values[..., -1].any():  # a band of zeros is padding, not opacity
        conditions.append(values[..., -1] != 0)
    if mask is not None:
        marks, marked = read_picture(mask, f"{name}'s mask")
        if marks.shape[:2] != values.shape[:2]:
            raise InputError(f"the {name}'s mask must be {values.shape[:2]}, like it, not {marks.shape[:2]}")
        conditions.append(np.atleast_3d(marks).any(axis=-1) & (True if marked is None else marked))
    shown = np.logical_and.reduce(conditions)
    return Picture(values[..., :3] if colours == 3 else values[..., 0], None if shown.all() else shown)
