"""The public module."""

import os
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kornia_sahomo.alignment.gradient import zero_with_gradient
from kornia_sahomo.alignment.pipeline import align
from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.errors import InputError
from kornia_sahomo.io.images import read_picture
from kornia_sahomo.io.weights import (
    SHIPPED,
    add_descriptor,
    find_model,
    load_weights,
    read_config,
    save_network,
)
from kornia_sahomo.models.network import Network


def _masks(data: dict[str, Tensor], side: int) -> list[Tensor] | list[None]:
    count, masks = len(data[f"image{side}"]), data.get(f"mask{side}")
    if masks is not None and (masks.ndim not in (3, 4) or len(masks) != count):
        raise InputError(f"mask{side} must be (B, H, W), like image{side}, not {tuple(masks.shape)}")
    return [None] * count if masks is None else list(masks)


class SAHomo(Network):
    """Finds the homography from each template to its search image.

    `SAHomo()` has the shipped weights; `SAHomo(config)` is untrained. `forward` gives the same values
    in either mode. Its homography has gradients in training mode, or when an image requires them.
    `stages` is the plain pass of both networks that training uses.

    Input: `image0` (templates) and `image1` (search images), each (B, 1 or 3, H, W) in [0, 1].
    The two may differ in size and in channels. `mask0` and `mask1`, each (B, H, W), are optional
    and zero where pixels are to be left out.

    Output:
        - `homography` (B, 3, 3): template pixels to search pixels; the identity where refused.
        - `success` (B,) and `corner_error` (B,), which is infinite where refused.
        - `keypoints0`, `keypoints1` (N, 2), `confidence` (N,) and `batch_indexes` (N,): measured
          matches that agree with the homography. A refused pair has none.
    """

    def __init__(self, config: SAHomoConfig | None = None) -> None:
        # Weights that are about to be overwritten should not advance the caller's random numbers.
        with torch.random.fork_rng(devices=[], enabled=config is None):
            super().__init__(config or read_config(SHIPPED))
        self.register_load_state_dict_pre_hook(add_descriptor)
        if config is None:
            load_weights(self, SHIPPED)
            self.eval()

    @classmethod
    def from_pretrained(cls, folder_or_hub_id: str | os.PathLike[str]) -> Self:
        """Load what `save_pretrained` or `sahomo train` wrote, from a folder or the Hugging Face Hub."""
        folder = find_model(folder_or_hub_id)
        with torch.random.fork_rng(devices=[]):
            model = cls(read_config(folder))
        load_weights(model, folder)
        return model.eval()

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        save_network(self, Path(folder))

    def forward(self, data: dict[str, Tensor]) -> dict[str, Tensor]:
        templates, searches = data["image0"], data["image1"]
        if any(images.ndim != 4 or images.shape[1] not in (1, 3) for images in (templates, searches)) or len(
            templates
        ) != len(searches):
            raise InputError(
                "image0 and image1 must both be (B, 1 or 3, H, W) with the same B, "
                f"not {tuple(templates.shape)} and {tuple(searches.shape)}"
            )
        sides = (
            [read_picture(image, name, mask) for image, mask in zip(images, _masks(data, side), strict=True)]
            for side, (name, images) in enumerate((("template", templates), ("search image", searches)))
        )
        pairs = list(zip(*sides, strict=True))
        results = [align(self, *pair) for pair in pairs]
        dtype = torch.promote_types(templates.dtype, torch.float32)

        def joined(arrays: list[np.ndarray], *shape: int) -> Tensor:
            values = np.concatenate([np.zeros(0), *(np.ravel(array) for array in arrays)])
            return torch.from_numpy(values).view(-1, *shape).to(templates.device, dtype)

        homographies = joined([np.eye(3) if r.homography is None else r.homography for r in results], 3, 3)
        if (
            results
            and torch.is_grad_enabled()
            and (self.training or templates.requires_grad or searches.requires_grad)
        ):
            tracked = [
                zero_with_gradient(self, (template, search), (close.shown, wide.shown), result.homography)
                for template, search, (close, wide), result in zip(
                    templates, searches, pairs, results, strict=True
                )
            ]
            homographies = homographies + torch.stack(tracked).to(homographies)
        counts = torch.tensor([len(result.confidence) for result in results], dtype=torch.long)
        return {
            "homography": homographies,
            "success": torch.tensor([r.success for r in results], dtype=torch.bool, device=templates.device),
            "corner_error": joined([np.array(r.corner_error if r.success else np.inf) for r in results]),
            "keypoints0": joined([r.keypoints0 for r in results], 2),
            "keypoints1": joined([r.keypoints1 for r in results], 2),
            "confidence": joined([r.confidence for r in results]),
            "batch_indexes": torch.repeat_interleave(counts).to(templates.device),
        }
