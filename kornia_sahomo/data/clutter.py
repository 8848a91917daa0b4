"""What keeps two views of a scene from being one homography apart: things in the way, and relief."""

import torch
import torch.nn.functional as F
from torch import Tensor

from kornia_sahomo.data.chance import Chance
from kornia_sahomo.data.modalities import elsewhere, regions


def _axes(like: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's x and y, from -1 to 1 at the image's outer edges."""
    y, x = ((2 * torch.arange(count, device=like.device) + 1) / count - 1 for count in like.shape[-2:])
    return x, y[:, None]


def cloud(chance: Chance, like: Tensor) -> Tensor:
    """The (B, 1, H, W) opacity of a cloud that hides up to about half of each image."""
    broken = chance.uniform(like, 0.2, 1.4)  # from one bank to scattered cumulus
    thickness = chance.field(like, 4) * broken.cos() + chance.field(like, 11) * broken.sin()
    thickness = thickness - chance.uniform(like, 0, 0.9)
    return (thickness * chance.log_uniform(like, 2, 12)).clamp(0, 1)


def panel(chance: Chance, like: Tensor) -> Tensor:
    """The same for an upright rectangle, such as a caption or a header."""
    x, y = (
        (a - chance.uniform(like, -1, 1)).abs() < chance.log_uniform(like, 0.15, 1.4) for a in _axes(like)
    )
    return (x & y).to(like.dtype)


def occlude(chance: Chance, grey: Tensor, probability: float) -> tuple[Tensor, Tensor]:
    """Square images with something in front of some of them, and its opacity."""
    overlaid = chance.happens(grey, 0.4)
    opacity = torch.where(overlaid, panel(chance, grey), cloud(chance, grey))
    opacity = opacity * chance.happens(grey, probability)
    plain = chance.uniform(grey, 0.7, 1) + 0.03 * chance.field(grey, 9)
    front = torch.where(overlaid | chance.happens(grey, 0.3), elsewhere(grey), plain.clamp(0, 1))
    return grey.lerp(front, opacity), opacity


def add_parallax(chance: Chance, rgb: Tensor, probability: float, size: float) -> tuple[Tensor, Tensor]:
    """Hills and things that stand on them, displaced by about `size` px along one direction.

    Also returns the (B, 2, H, W) step from each pixel to where its content came from.
    """
    height = chance.field(rgb, 4) + chance.normal(rgb, 0.4) * chance.field(rgb, 9)
    height = height + chance.normal(rgb, 1) * regions(chance, rgb)
    height = height - height.mean(dim=(2, 3), keepdim=True)
    displacement = height * chance.normal(rgb, size, 2) * chance.happens(rgb, probability)
    x, y = _axes(rgb)
    across, down = displacement.unbind(dim=1)
    grid = torch.stack([x + 2 * across / rgb.shape[-1], y + 2 * down / rgb.shape[-2]], dim=-1)
    return F.grid_sample(rgb, grid, padding_mode="reflection", align_corners=False), displacement
