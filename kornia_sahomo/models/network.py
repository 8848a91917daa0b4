"""SA-Homo's two stages, joined as in the paper."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from kornia.geometry import find_homography_dlt
from torch import Tensor, nn

from kornia_sahomo import geometry
from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.grey import luma
from kornia_sahomo.models.descriptor import PatchDescriptor
from kornia_sahomo.models.fitting import homography_from_offsets, image_corners, ransac_homography, resample
from kornia_sahomo.models.precision import fastest_precision
from kornia_sahomo.models.refiner import IHERM, RefinerStep
from kornia_sahomo.models.sdbm import SDBM, CoarseOutput


class Stages(NamedTuple):
    """Everything that the losses need, with gradients. Homographies are `search_from_template`."""

    coarse: CoarseOutput
    initial: Tensor  # (B, 3, 3) H_I, detached
    steps: list[RefinerStep]
    corners: Tensor  # (4, 2) of the template

    def homography(self) -> Tensor:
        if not self.steps:
            return self.initial
        with torch.autocast(self.initial.device.type, enabled=False):
            return self.initial @ homography_from_offsets(self.corners, self.steps[-1].offsets)


class Network(nn.Module):
    """SDBM, IHERM and, unless they take one size only, the descriptor that finds places for them."""

    def __init__(self, config: SAHomoConfig) -> None:
        super().__init__()
        self.config = config
        self.sdbm = SDBM(config)
        self.iherm = IHERM(config)
        self.descriptor = None if config.image_size else PatchDescriptor()
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def refine(self, template: Tensor, warped: Tensor, valid: Tensor) -> list[RefinerStep]:
        return self.iherm(template, warped, valid, self.sdbm.extractor)

    def stages(self, template: Tensor, search: Tensor, initial: Tensor | None = None) -> Stages:
        """One pass of both stages over (B, 1 or 3, H, W) batches, at the sizes given.

        IHERM starts from SDBM's estimate, or from `initial`, which may cover just the batch's first pairs.
        """
        dtype, weight = torch.promote_types(template.dtype, torch.float32), next(self.parameters())
        template, search = luma(template.to(dtype)), luma(search.to(dtype))
        # Coordinates take the images' type, so only the layers may have half precision.
        with fastest_precision(self) if weight.itemsize == 2 else nullcontext():
            return self._stages(template, search, initial)

    def _stages(self, template: Tensor, search: Tensor, initial: Tensor | None) -> Stages:
        coarse = self.sdbm(template, search)
        with torch.no_grad(), torch.autocast(template.device.type, enabled=False):
            initial = self._initial_homographies(coarse, template) if initial is None else initial
            warped, valid = resample(
                search[: len(initial)], initial, (template.shape[-2], template.shape[-1])
            )
        steps = self.refine(template[: len(initial)], warped, valid) if self.iherm.strides else []
        return Stages(coarse, initial, steps, image_corners(template))

    def _initial_homographies(self, coarse: CoarseOutput, template: Tensor) -> Tensor:
        """A fit to each pair's matches, and the identity where it finds nothing that can be warped."""
        heatmaps, size = coarse.heatmaps, (template.shape[-1], template.shape[-2])
        keypoints, matches = heatmaps.keypoints, heatmaps.matches()[0]
        identity = torch.eye(3).to(matches)
        if self.config.initial == "identity":
            return identity.expand(len(matches), 3, 3)
        found = (
            find_homography_dlt(keypoints.expand_as(matches), matches)
            if self.config.initial == "dlt"
            else [ransac_homography(keypoints, match, heatmaps.stride)[0] for match in matches]
        )
        return torch.stack([h if geometry.is_proper(h.cpu().numpy(), size) else identity for h in found])
