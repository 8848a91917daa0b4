"""Warping, filtering and halving (H, W) tensors on their own device.

OpenCV does the same several times as fast, so it serves on the CPU wherever no gradient is needed.
"""

from functools import cache

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kornia_sahomo.geometry import Size

_BORDERS = {"border": cv2.BORDER_REPLICATE, "reflection": cv2.BORDER_REFLECT, "zeros": cv2.BORDER_CONSTANT}


def _suits_opencv(tensor: Tensor) -> bool:
    return tensor.is_cpu and not tensor.requires_grad


def warped(image: Tensor, image_from_view: np.ndarray | Tensor, size: Size, border: str = "border") -> Tensor:
    """Bilinear, but by the nearest pixel if the border is "zeros"."""
    if _suits_opencv(image) and (isinstance(image_from_view, np.ndarray) or _suits_opencv(image_from_view)):
        flags = (cv2.INTER_NEAREST if border == "zeros" else cv2.INTER_LINEAR) | cv2.WARP_INVERSE_MAP
        matrix = np.asarray(image_from_view)
        return torch.from_numpy(
            cv2.warpPerspective(image.numpy(), matrix, size, None, flags, _BORDERS[border])
        )
    x, y = (torch.arange(count, device=image.device, dtype=image.dtype)[:, None] for count in size)
    across, down, origin = torch.as_tensor(image_from_view).to(image).unbind(dim=1)
    mapped = x * across + (y * down + origin)[:, None]
    grid = (2 * mapped[..., :2] / mapped[..., 2:] + 1) / image.new_tensor(image.shape[::-1]) - 1
    mode = "nearest" if border == "zeros" else "bilinear"
    return F.grid_sample(image[None, None], grid.nan_to_num(2.0)[None], mode, border, False)[0, 0]


def filtered(image: Tensor, across: np.ndarray, down: np.ndarray | None = None) -> Tensor:
    """Correlation with an odd row of taps and then a column, by default the same. Edges repeat."""
    down = across if down is None else down
    if _suits_opencv(image):
        return torch.from_numpy(
            cv2.sepFilter2D(image.numpy(), -1, across, down, borderType=cv2.BORDER_REPLICATE)
        )
    padded = F.pad(image[None], (len(across) // 2,) * 2 + (len(down) // 2,) * 2, mode="replicate")[0]
    # Not a convolution, which a GPU may round to ten bits.
    rows = padded.unfold(1, len(across), 1).mul(image.new_tensor(across)).sum(dim=-1)
    return rows.unfold(0, len(down), 1).mul(image.new_tensor(down)).sum(dim=-1)


def halved(image: Tensor) -> Tensor:
    even = image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]
    if _suits_opencv(image):
        return torch.from_numpy(cv2.resize(even.numpy(), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return F.avg_pool2d(even[None], 2)[0]


@cache
def gaussian(sigma: float) -> np.ndarray:
    return cv2.getGaussianKernel(2 * round(2.5 * sigma) + 1, sigma).ravel()


def box(side: int) -> np.ndarray:
    return np.full(side, 1 / side)


def eroded(mask: Tensor, side: int = 5) -> Tensor:
    """Of a mask of zeros and ones."""
    return (filtered(mask, box(side)) > 0.999).to(mask.dtype)


def slopes(image: Tensor) -> tuple[Tensor, Tensor]:
    """By five points, because three understate fine detail and each step of a fit would overshoot."""
    taps, one = np.array([1, -8, 0, 8, -1]) / 12, np.ones(1)
    return filtered(image, taps, one), filtered(image, one, taps)


def curvature(image: Tensor) -> Tensor:
    """Blurring adds a multiple of it, so a regression on it absorbs a difference in sharpness."""
    return filtered(image, np.array([0.25, 0.5, 0.25])) - image
