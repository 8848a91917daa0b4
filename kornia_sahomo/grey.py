"""The one band that images are matched in."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def luma(images: Tensor) -> Tensor:
    """(..., 1 or 3, H, W) to (..., 1, H, W)."""
    if images.shape[-3] == 1:
        return images
    (red, green, blue), weights = images.split(1, dim=-3), LUMA.tolist()
    return (red * weights[0]).add_(green, alpha=weights[1]).add_(blue, alpha=weights[2])


def stretched[Array: (np.ndarray, Tensor)](image: Array, shown: Array | None = None) -> Array:
    """Floating-point values with their bulk over [0, 1], whatever their units, and zero in the gaps."""
    known = (image if shown is None else image[shown]).reshape(-1)
    # An odd stride does not keep to a few columns of the usual, even widths.
    sample = known[:: len(known) // 16384 | 1]
    ranked = np.sort(sample if isinstance(sample, np.ndarray) else sample.numpy(force=True))
    low, high = (
        float(ranked[int(share * (len(ranked) - 1))]) if len(ranked) else 0.0 for share in (0.002, 0.998)
    )
    if low == high and len(ranked):
        low, high = known.min().item(), known.max().item()
    with np.errstate(all="ignore"):  # what lies in a gap may be any number
        values = image - low
        values *= 1 / ((high - low) or 1.0)
    if shown is not None:
        values[~shown] = 0
    return values.clip(-1, 2)


def to_grey(image: np.ndarray, shown: np.ndarray | None = None) -> np.ndarray:
    """Stretched float32 luma."""
    if image.dtype not in (np.uint8, np.uint16, np.float32):
        image = image.astype(np.float64, copy=False)
    if image.ndim == 3:
        # cvtColor is much the faster, but takes no float64.
        with np.errstate(invalid="ignore"):
            image = image @ LUMA if image.dtype == np.float64 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    grey = stretched(np.ascontiguousarray(image, np.promote_types(image.dtype, np.float32)), shown)
    return grey.astype(np.float32, copy=False)
