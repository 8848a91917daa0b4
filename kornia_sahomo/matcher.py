"""SA-Homo as a matcher for Kornia's stitcher and tracker."""

import cv2
import numpy as np
import torch
from kornia.feature import LocalFeatureMatcher
from torch import Tensor, nn

from kornia_sahomo.sahomo import SAHomo


def _without_padding(image: Tensor) -> Tensor:
    """False in the zeros that a warp leaves around a (C, H, W) image, and along their blended rim."""
    lit = (image != 0).any(dim=0).cpu().numpy()
    if lit[:: len(lit) - 1 or 1, :: lit.shape[1] - 1 or 1].all() or not lit.any():  # padding takes a corner
        return torch.ones(lit.shape, dtype=torch.bool)
    outlines, _ = cv2.findContours(lit.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    inside = cv2.fillConvexPoly(np.zeros(lit.shape, np.uint8), cv2.convexHull(np.concatenate(outlines)), (1,))
    return torch.from_numpy(cv2.erode(inside, np.ones((5, 5), np.uint8)) > 0)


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
        frames = data["image1"]
        # The tracker warps each frame and gives no mask. The padding's edge would make the pair look unlike.
        if "mask1" not in data and frames.ndim == 4 and frames.numel():
            data = data | {"mask1": torch.stack([_without_padding(frame) for frame in frames])}
        return self.model(data)
