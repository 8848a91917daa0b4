"""Gradients for a homography that the pipeline found without any."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.alignment.views import Frame, frame_around
from kornia_sahomo.grey import LUMA
from kornia_sahomo.models.fitting import homography_from_offsets, image_corners, resample
from kornia_sahomo.models.network import Network
from kornia_sahomo.models.precision import evaluation

_SIDE = 160  # px, as in the pipeline


def _view(image: Tensor, shown: np.ndarray | None, frame: Frame) -> tuple[Tensor, Tensor]:
    """The (1, 1, h, w) view of a (C, H, W) image in grey, and its mask."""
    mask = torch.ones_like(image[0]) if shown is None else torch.from_numpy(shown).to(image)
    grey = image[0] if len(image) == 1 else image.movedim(0, -1) @ image.new_tensor(LUMA)
    planes = torch.stack([torch.where(mask > 0, grey, 0.0), mask])[None]
    size, step = geometry.size_of(grey), max(1.0, geometry.magnification(*frame))
    shrunk = max(1, round(size[0] / step)), max(1, round(size[1] / step))
    planes = F.interpolate(planes, shrunk[::-1], mode="bilinear", antialias=True)
    planes_from_view = image.new_tensor(geometry.resizing(size, shrunk) @ frame.image_from_view)
    view, inside = resample(planes, planes_from_view[None], frame.size[::-1])
    return view[:, :1], inside * (view[:, 1:] > 0.8)


def zero_with_gradient(
    network: Network,
    images: tuple[Tensor, Tensor],
    shown: tuple[np.ndarray | None, np.ndarray | None],
    found: np.ndarray | None,
) -> Tensor:
    """(3, 3) zeros to add to `found`, with the gradient of one more pass of IHERM that starts from it.

    The search and the finish are not differentiable, but end about where IHERM would stay. A refusal
    has a gradient of zero and not none, so that `backward` works on a batch of refusals.
    """
    weight = next(network.parameters())
    template, search = (
        image.to(weight.device, torch.promote_types(weight.dtype, torch.float32)) for image in images
    )
    size, bounds = geometry.size_of(template[0]), geometry.size_of(search[0])
    start = geometry.resizing(size, bounds) if found is None else found
    if side := network.config.image_size:
        frame = Frame(geometry.resizing((side, side), size), (side, side))
    elif geometry.is_proper(start, size):
        shared = geometry.shared_outline(start, size, bounds)
        frame = frame_around(geometry.transform(np.linalg.inv(start), shared), _SIDE)
    else:  # a wide template reaches beyond the close-up's horizon
        frame = frame_around(geometry.transform(np.linalg.inv(start), geometry.corners(bounds)), _SIDE)
    around = frame.mapped(start)
    with torch.autocast(weight.device.type, enabled=False):
        (pixels, own), (warped, valid) = _view(template, shown[0], frame), _view(search, shown[1], around)
    with evaluation(network):
        steps = network.refine(pixels, warped, own * valid)
    with torch.autocast(weight.device.type, enabled=False):
        offsets = steps[-1].offsets if steps else pixels.new_zeros(1, 4, 2)
        moved = homography_from_offsets(image_corners(pixels), offsets - offsets.detach())[0]
        refined = pixels.new_tensor(around.image_from_view) @ moved
        refined = refined @ pixels.new_tensor(np.linalg.inv(frame.image_from_view))
        refined = refined / refined[2, 2]
        return (found is not None) * (refined - refined.detach())
