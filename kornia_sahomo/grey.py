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


def _filled(grey: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Gaps take the mean of ever wider surroundings, so that their rims do not look like edges."""
    if shown.all():
        return grey
    weight = cv2.pyrDown(shown.astype(np.float32))
    coarse = _filled(cv2.pyrDown(grey * shown) / weight.clip(1e-6), weight > 0)
    np.copyto(grey, cv2.pyrUp(coarse, dstsize=grey.shape[::-1]), where=~shown)
    return grey


def stretched(image: np.ndarray, shown: np.ndarray | None = None) -> np.ndarray:
    """A float32 copy with its bulk over [0, 1], whatever its units, and zero in the gaps."""
    values = image.astype(np.promote_types(image.dtype, np.float32), order="C")
    known = (values if shown is None else values[shown]).ravel()
    if not len(known):
        return np.zeros(values.shape, np.float32)
    # An odd stride does not keep to a few columns of the usual, even widths.
    sample = np.sort(known[:: len(known) // 16384 | 1])
    low, high = (float(sample[int(share * (len(sample) - 1))]) for share in (0.002, 0.998))
    if low == high:
        low, high = float(known.min()), float(known.max())
    if shown is not None:
        values[~shown] = low
    values -= low
    values *= 1 / ((high - low) or 1.0)
    return np.clip(values, -1, 2, out=values).astype(np.float32, copy=False)


def to_grey(image: np.ndarray, shown: np.ndarray | None = None) -> np.ndarray:
    """Stretched luma. Gaps are filled."""
    if image.dtype not in (np.uint8, np.uint16, np.float32):
        image = image.astype(np.float64, copy=False)
    if image.ndim == 3:
        # cvtColor is much the faster, but takes no float64.
        with np.errstate(invalid="ignore"):
            image = image @ LUMA if image.dtype == np.float64 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    grey = stretched(image, shown)
    return grey if shown is None or not shown.any() else _filled(grey, shown)
