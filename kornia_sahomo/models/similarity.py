"""CSMB, the cross-scale similarity matrix block."""

import torch
from torch import Tensor, nn

from kornia_sahomo.config import SAHomoConfig


def sinkhorn(scores: Tensor, iterations: int, capped_columns: bool = False) -> Tensor:
    """The logarithm of equation 6, after a last row normalisation. `scores` is (B, rows, columns).

    Equations 4 and 5 are carried out on row and column factors, so the matrix is exponentiated once.
    With `capped_columns`, a column is scaled down to a sum of one but never up.
    """
    log_kernel = scores.log_softmax(dim=-1)
    if not iterations:
        return log_kernel
    if not capped_columns:
        # The column step undoes this shift, which keeps every column from underflowing.
        log_kernel = log_kernel - log_kernel.detach().amax(dim=-2, keepdim=True)
    kernel = log_kernel.exp()
    row_sums, column_sums = torch.ones_like(kernel[..., :1]), torch.ones_like(kernel[..., :1, :])
    for _ in range(iterations):
        column_sums = row_sums.reciprocal().mT @ kernel
        column_sums = column_sums.clamp_min(1.0) if capped_columns else column_sums
        row_sums = kernel @ column_sums.reciprocal().mT
    return (log_kernel - row_sums.log()).sub_(column_sums.log())


class CSMB(nn.Module):
    """Two (B, H, W, C) maps to scores and log-assignments, both (B, template cells, search cells)."""

    def __init__(self, config: SAHomoConfig) -> None:
        super().__init__()
        self.config = config
        width = config.extractor.out_channels
        scales = config.similarity_scales
        self.wider = nn.Conv2d(width, width, 3, padding=1) if scales > 1 else None
        self.widest = nn.Sequential(nn.GELU(), nn.Conv2d(width, width, 3, padding=1)) if scales > 2 else None

    def forward(self, template: Tensor, search: Tensor) -> tuple[Tensor, Tensor]:
        config = self.config
        summed = planes = template.permute(0, 3, 1, 2)
        # Equation 2 is linear in the template, so its granularities are summed first.
        for block in filter(None, (self.wider, self.widest)):
            planes = block(planes)
            summed = summed + planes
        summed = summed.permute(0, 2, 3, 1).flatten(1, 2)
        # Centring shifts each row by a constant, which Sinkhorn ignores, and keeps bfloat16 accurate.
        centred = (search - search.mean(dim=(1, 2), keepdim=True)).flatten(1, 2)
        scores = summed / (search.shape[-1] * config.temperature) @ centred.mT
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        with torch.autocast(scores.device.type, enabled=False):
            return scores, sinkhorn(scores, config.sinkhorn_iterations, config.capped_columns)
