"""Resampled views of an image, as the network takes them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Size
from kornia_sahomo.models.network import Network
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


def frame_around(outline: np.ndarray, side: float, degrees: float = 0.0) -> Frame:
    """The frame, turned by `degrees`, that just holds a polygon of pixels and shows it `side` px across."""
    turn = geometry.turning(degrees, (1, 1))
    turned = geometry.transform(turn, outline)
    low, extent = turned.min(axis=0) - 0.5, np.ptp(turned, axis=0) + 1
    zoom = side / np.sqrt(max(abs(geometry.area(outline)), 1.0))
    size = (np.round(extent * zoom / _CELL) * _CELL).clip(_SHORTEST, _LONGEST_RATIO * side // _CELL * _CELL)
    image_from_view = turn.T @ geometry.translation(*low + 0.5) @ geometry.scaling(*extent / size)
    return Frame(image_from_view, (int(size[0]), int(size[1])))


def render(network: Network, image: Pyramid, frame: Frame) -> tuple[Tensor, Tensor]:
    """The (1, 1, H, W) view and its mask, on the network's device."""
    like = next(network.parameters())
    pixels, valid = image.view(*frame), image.coverage(*frame)
    # Coordinates take the images' type, so it is float32 even for half-precision weights.
    to = like.device, torch.promote_types(like.dtype, torch.float32)
    return torch.from_numpy(pixels).to(*to)[None, None], torch.from_numpy(valid).to(*to)[None, None]


def as_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().double().numpy()
