"""Images from paths, arrays and tensors."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import cv2
import numpy as np

from kornia_sahomo.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

ImageLike: TypeAlias = "str | os.PathLike[str] | np.ndarray | Tensor"

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
MOST_PIXELS = 1 << 30  # OpenCV's own limit, which it checks on a file's header


def _decode(path: Path, flags: int) -> np.ndarray:
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except cv2.error as error:
        raise InputError(f"{path} is empty, damaged or larger than {MOST_PIXELS:,} pixels") from error
    if image is None:
        raise InputError(f"{path} is damaged, or is not an image of one to four bands")
    return image


def read_rgb(path: Path) -> np.ndarray:
    """8-bit RGB, turned as its EXIF tag says."""
    return _decode(path, cv2.IMREAD_COLOR_RGB)


def as_array(image: ImageLike, name: str = "image") -> np.ndarray:
    """An (H, W) or RGB (H, W, 3) array at its own bit depth. Files are turned as their EXIF tag says."""
    if isinstance(image, str | os.PathLike):
        array = _decode(Path(image), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
        array = cv2.cvtColor(array, cv2.COLOR_BGR2RGB) if array.ndim == 3 else array
    elif hasattr(image, "detach"):  # a tensor; naming the class would import torch before input is checked
        tensor = image.detach().cpu()
        if tensor.ndim not in (2, 3) or (tensor.ndim == 3 and len(tensor) > 4):
            raise InputError(
                f"the {name} tensor must be (C, H, W) with 1 to 4 channels, not {tuple(tensor.shape)}"
            )
        tensor = tensor.float() if tensor.is_floating_point() else tensor
        array = (tensor.movedim(0, -1) if tensor.ndim == 3 else tensor).numpy()
    else:
        array = np.asarray(image if hasattr(image, "__array_interface__") else None)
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
    if array.ndim == 2:
        return array
    return array[..., :3] if array.shape[2] >= 3 else array[..., 0]


def to_grey(image: np.ndarray) -> np.ndarray:
    """Float32 luma with its bulk stretched over [0, 1], whatever its units. NaN becomes a typical level."""
    may_have_gaps = image.dtype.kind == "f"
    if image.dtype not in (np.uint8, np.uint16, np.float32):
        image = image.astype(np.float64, copy=False)
    if image.ndim == 3:
        # cvtColor is much the faster, but takes no float64.
        image = image @ LUMA if image.dtype == np.float64 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    grey = image.astype(np.promote_types(image.dtype, np.float32), order="C")
    step = max(1, int(np.sqrt(grey.size) / 128))
    sample = grey[::step, ::step]
    sample = np.sort(sample[np.isfinite(sample)])
    if not len(sample):
        return np.zeros(grey.shape, np.float32)
    low, middle, high = (float(sample[int(share * (len(sample) - 1))]) for share in (0.002, 0.5, 0.998))
    if may_have_gaps:
        np.copyto(grey, middle, where=~np.isfinite(grey))
    if low == high:
        low, high = float(grey.min()), float(grey.max())
    grey -= low
    grey *= 1 / ((high - low) or 1.0)
    return np.clip(grey, -1, 2, out=grey).astype(np.float32, copy=False)
