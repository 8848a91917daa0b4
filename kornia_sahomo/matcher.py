"""SA-Homo as a matcher for Kornia's stitcher and tracker."""

import torch
from kornia.feature import LocalFeatureMatcher
from torch import Tensor, nn

from kornia_sahomo.imaging import eroded
from kornia_sahomo.sahomo import SAHomo

_BLACK_SCENE = 0.02  # the share of a template that is pure black


def _without_padding(template: Tensor, frame: Tensor) -> Tensor:
    """Zero in the black that a warp leaves around a (C, H, W) frame, and along its blended rim."""
    lit = (frame != 0).any(dim=0)
    # Padding takes a corner. Where the template is black too, black is part of the scene.
    if (
        lit[:: len(lit) - 1 or 1, :: lit.shape[1] - 1 or 1].all()
        or (template == 0).all(dim=0).float().mean() > _BLACK_SCENE
    ):
        return torch.ones_like(lit, dtype=torch.float32)
    return eroded(eroded(1 - eroded(1 - lit.float())))


class SAHomoMatcher(LocalFeatureMatcher):
    """Takes and returns what `SAHomo` does. Without `mask1`, it leaves out the zeros around `image1`.

    `ImageStitcher` accepts only LoFTR and this base class, of which nothing else is used.
    """

    def __init__(self, model: SAHomo | None = None) -> None:
        super().__init__(nn.Identity(), nn.Identity())  # type: ignore[arg-type]
        self.model = SAHomo() if model is None else model

    def extract_features(self, image: Tensor, mask: Tensor | None = None) -> dict[str, Tensor]:
        """`HomographyTracker` caches these. There are none: what is extracted depends on the pair."""
        return {}

    def forward(self, data: dict[str, Tensor]) -> dict[str, Tensor]:
        templates, frames = data["image0"], data["image1"]
        # The tracker warps each frame and gives no mask. The padding's edge would make the pair look unlike.
        if (
            "mask1" not in data
            and templates.ndim == frames.ndim == 4
            and frames.numel()
            and len(templates) == len(frames)
        ):
            data = data | {"mask1": torch.stack(list(map(_without_padding, templates, frames, strict=True)))}
        return self.model(data)
