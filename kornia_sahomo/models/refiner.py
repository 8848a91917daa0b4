"""IHERM, the second stage: iterative refinement of a nearly aligned pair."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.models.decoders import AnySizeDecoder, FixedSizeDecoder, FlowField
from kornia_sahomo.models.extractor import Extractor
from kornia_sahomo.models.fitting import homography_from_offsets, image_corners, resample


class RefinerStep(NamedTuple):
    offsets: Tensor  # (B, 4, 2) T_q, the accumulated offsets of the corners
    before: Tensor  # (B, 3, 3) the homography that this step started from
    field: FlowField | None


def local_correlation(template: Tensor, search: Tensor, radius: int) -> Tensor:
    """Equation 10 on (B, C, H, W) maps. The channels of the result run over v, then u."""
    width, window = template.shape[-1], 2 * radius + 1
    padded = F.pad(search.permute(0, 2, 3, 1), (0, 0, radius, radius, radius, radius))
    # Whole rows against whole rows is one matrix product, far faster than a shifted product for each (u, v).
    bands = padded.flatten(1, 2).unfold(1, window * padded.shape[2], padded.shape[2])
    products = template.permute(0, 2, 3, 1) @ bands
    shifts = torch.arange(window, device=template.device)
    wanted = (
        torch.arange(width, device=template.device)[:, None]
        + (shifts[:, None] * padded.shape[2] + shifts).flatten()
    )
    return products.gather(-1, wanted.expand(*products.shape[:2], -1, -1)).permute(0, 3, 1, 2)


class IHERM(nn.Module):
    """Estimates where a template's corners lie in a search image that is already warped onto it."""

    def __init__(self, config: SAHomoConfig) -> None:
        super().__init__()
        self.config = config
        self.extractor = Extractor(config.refiner_extractor) if config.refiner_extractor else None
        coarsest = (config.refiner_extractor or config.extractor).stride
        scales = config.refiner_scales if config.refiner_iterations else 0
        self.strides = [coarsest >> scale for scale in range(scales)]
        self.decoders = nn.ModuleList(
            FixedSizeDecoder(config, stride, config.image_size)
            if config.image_size
            else AnySizeDecoder(config, stride)
            for stride in self.strides
        )

    def forward(
        self, template: Tensor, warped: Tensor, valid: Tensor, shared: Extractor
    ) -> list[RefinerStep]:
        """Images are (B, 1, H, W). `shared` serves, detached, if IHERM has no extractor of its own."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.extractor is not None):
            maps = (self.extractor or shared)(torch.cat([template, warped]), torch.cat([valid, valid]))
        corners = image_corners(template)
        offsets = corners.new_zeros(len(template), 4, 2)
        before = torch.eye(3, dtype=corners.dtype, device=corners.device).expand(len(template), 3, 3)
        steps: list[RefinerStep] = []
        for stride, decoder, features in zip(self.strides, self.decoders, reversed(maps), strict=False):
            template_map, search_map = F.normalize(features, dim=1, eps=1e-4).to(features.dtype).chunk(2)
            for _ in range(self.config.refiner_iterations):
                moved = search_map
                if steps:
                    offsets = offsets.detach()
                    with torch.autocast(corners.device.type, enabled=False):
                        before = homography_from_offsets(corners, offsets)
                        moved, inside = resample(search_map, before, search_map.shape[-2:], stride)
                    moved = (moved * inside).to(features.dtype)
                correlation = local_correlation(template_map, moved, self.config.refiner_radius)
                residual, field = decoder(correlation, valid[..., ::stride, ::stride], corners)
                offsets = offsets + residual
                steps.append(RefinerStep(offsets, before, field))
        return steps
