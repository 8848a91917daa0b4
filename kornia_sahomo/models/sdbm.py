"""SDBM, the first stage: global matching across a scale discrepancy."""

from typing import NamedTuple

from torch import Tensor, nn

from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.models.attention import MLAC, Prepared
from kornia_sahomo.models.extractor import Extractor
from kornia_sahomo.models.heads import AnySizeHeads, FixedSizeHeads, Heatmaps
from kornia_sahomo.models.similarity import CSMB


class CoarseOutput(NamedTuple):
    log_assignment: Tensor  # (B, template rows, template columns, search rows, search columns)
    heatmaps: Heatmaps


class SDBM(nn.Module):
    """Extractor, MLAC, CSMB and the heads."""

    def __init__(self, config: SAHomoConfig) -> None:
        super().__init__()
        self.extractor = Extractor(config.extractor)
        self.attention = MLAC(config)
        self.similarity = CSMB(config)
        self.heads = FixedSizeHeads(config, config.image_size) if config.image_size else AnySizeHeads(config)

    def encode(self, image: Tensor, valid: Tensor | None = None) -> Prepared:
        """Grey images (B, 1, H, W) to tokens (B, h, w, C), reusable against any partner."""
        return self.attention.begin(self.extractor(image, valid)[-1].permute(0, 2, 3, 1))

    def match(self, template: Prepared, search: Prepared) -> CoarseOutput:
        """Match two outputs of `encode`."""
        grids = tuple(template.tokens.shape[1:3]), tuple(search.tokens.shape[1:3])
        scores, log_assignment = self.similarity(*self.attention(template, search))
        heatmaps = self.heads(scores, log_assignment, *grids)
        return CoarseOutput(log_assignment.view(-1, *grids[0], *grids[1]), heatmaps)

    def forward(self, template: Tensor, search: Tensor) -> CoarseOutput:
        return self.match(self.encode(template), self.encode(search))
