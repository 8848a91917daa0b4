"""SA-Homo as a matcher for Kornia's stitcher and tracker."""

from __future__ import annotations

from kornia.feature import LocalFeatureMatcher
from torch import Tensor, nn

from kornia_sahomo.sahomo import SAHomo


class SAHomoMatcher(LocalFeatureMatcher):
    """Takes and returns what `SAHomo` does.

    `ImageStitcher` accepts only LoFTR and this base class, of which nothing else is used.
    """

    def __init__(self, model: SAHomo | None = None) -> None:
        super().__init__(nn.Identity(), nn.Identity())  # type: ignore[arg-type]
        self.model = SAHomo() if model is None else model

    def extract_features(self, image: Tensor, mask: Tensor | None = None) -> dict[str, Tensor]:
        """`HomographyTracker` caches these. There are none: what is extracted depends on the pair."""
        return {}

    def forward(self, data: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.model(data)
