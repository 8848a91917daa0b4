"""Resampled views of an image."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Size
from kornia_sahomo.imaging import filtered, gaussian, halved
from kornia_sahomo.pyramid import Pyramid

_CELL = 8
_SHORTEST, _LONGEST_RATIO = 32, 4  # bounds on a view's sides: in px, and against a square of its area


class Frame(NamedTuple):
    """Where a view lies in its image."""

    image_from_view: np.ndarray
    size: Size

    def widened(self, margin: int) -> Frame:
        size = self.size[0] + 2 * margin, self.size[1] + 2 * margin
        return Frame(self.image_from_view @ geometry.translation(-margin, -margin), size)

    def mapped(self, homography: np.ndarray) -> Frame:
        return Frame(homography @ self.image_from_view, self.size)


def frame_around(outline: np.ndarray, side: float, standard: bool = False) -> Frame:
    """The frame that just holds a polygon of pixels and shows it about `side` px across, in whole cells.

    It may be stretched to one of a few `standard` sizes: convolutions are compiled anew for each size, which
    takes longer than running them, and views of one size share a batch.
    """
    extent = np.ptp(outline, axis=0) + 1
    shares = extent / np.sqrt(max(abs(geometry.area(outline)), 1.0))
    shares = 2 ** (np.floor(2 * np.log2(shares) + 0.35) / 2) if standard else shares
    size = (np.round(side * shares / _CELL) * _CELL).clip(_SHORTEST, _LONGEST_RATIO * side // _CELL * _CELL)
    image_from_view = geometry.translation(*outline.min(axis=0)) @ geometry.scaling(*extent / size)
    return Frame(image_from_view, (int(size[0]), int(size[1])))


def whole_frame(image: Pyramid, step: float) -> Frame:
    """All of an image, with square pixels `step` of its own apart."""
    return Frame(
        geometry.scaling(step), (max(1, round(image.size[0] / step)), max(1, round(image.size[1] / step)))
    )


def render(image: Pyramid, frame: Frame) -> tuple[Tensor, Tensor]:
    """The (1, 1, H, W) view and its mask."""
    return image.view(*frame)[None, None], image.coverage(*frame)[None, None]


def blurred(views: list[tuple[Pyramid, Frame]], sigma: float) -> Tensor:
    """Views of one size, one below the other, whose outer three pixels are not to be used."""
    # Sampling at twice the size, then averaging, keeps fine grids from turning into moire.
    half, (width, height) = geometry.scaling(0.5), views[0][1].size
    doubled = [image.view(frame.image_from_view @ half, (2 * width, 2 * height)) for image, frame in views]
    return filtered(halved(torch.cat(doubled)), gaussian(sigma))


def on_host(tensor: Tensor) -> Tensor:
    """Measurements are few, and fitting them needs float64."""
    return tensor.cpu().double()
