"""Position and offset heads: from the similarity matrix to a search position for each keypoint."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.models.extractor import Residual, conv_block

Grid = tuple[int, ...]  # rows, columns


class Heatmaps(NamedTuple):
    """HM and OM of the paper, on the C search cells examined for each of K keypoints."""

    keypoints: Tensor  # (K, 2) template pixels
    cells: Tensor  # (B, K, C, 2) column and row
    logits: Tensor  # (B, K, C)
    offsets: Tensor  # (B, K, C, 2) in cells
    stride: int

    def positions(self) -> Tensor:
        """Equation 9 at every examined cell."""
        return self.stride * (self.cells + self.offsets)

    def matches(self) -> tuple[Tensor, Tensor]:
        """Equations 7-9: search pixels (B, K, 2) and their confidences (B, K)."""
        logits, best = self.logits.max(dim=-1)
        return self.positions().take_along_dim(best[..., None, None], dim=2)[:, :, 0], logits.sigmoid()


def cell_grid(grid: Grid, device: torch.device) -> Tensor:
    """Column and row of every cell, in row-major order."""
    return torch.cartesian_prod(*(torch.arange(count, device=device) for count in grid)).flip(-1)


class FixedSizeHeads(nn.Module):
    """The paper's heads. Template cells are channels over the search grid, which fixes their number."""

    def __init__(self, config: SAHomoConfig, image_size: int) -> None:
        super().__init__()
        self.stride, self.keypoint_grid = config.extractor.stride, config.keypoint_grid
        self.spacing = image_size / config.keypoint_grid
        cells, width, count = (image_size // self.stride) ** 2, config.head_width, config.keypoint_grid**2

        def residual() -> nn.Module:
            return Residual(conv_block(config.extractor, width, width))

        entry = Residual(conv_block(config.extractor, cells, width, 1), nn.Conv2d(cells, width, 1))
        self.trunk = nn.Sequential(entry, residual(), residual())
        self.position = nn.Sequential(residual(), nn.Conv2d(width, count, 1))
        self.offset = nn.Sequential(residual(), nn.Conv2d(width, 2 * count, 1))

    def forward(self, scores: Tensor, log_assignment: Tensor, template: Grid, search: Grid) -> Heatmaps:
        shared = self.trunk(log_assignment.exp().unflatten(-1, search))
        logits = self.position(shared).flatten(2).to(scores.dtype)
        offsets = self.offset(shared).flatten(2).unflatten(1, (-1, 2)).mT.to(scores.dtype)
        keypoints = (cell_grid((self.keypoint_grid,) * 2, scores.device) + 0.5) * self.spacing - 0.5
        cells = cell_grid(search, scores.device).expand_as(offsets)
        return Heatmaps(keypoints.to(scores.dtype), cells, logits, offsets, self.stride)


class AnySizeHeads(nn.Module):
    """Heads for images of any size, where every template cell is a keypoint.

    Each of a keypoint's best search cells is judged by how the 3 x 3 template cells around the
    keypoint score on the 5 x 5 search cells around it: true matches have consistent neighbours.
    """

    SCORE_RANGE = 10.0  # a cell this far below its row's best counts as no match at all

    def __init__(self, config: SAHomoConfig) -> None:
        super().__init__()
        self.stride, self.candidates = config.extractor.stride, config.candidates
        width = config.head_width
        self.from_neighbours = nn.Linear(9 * 25, width)
        self.from_own = nn.Linear(2, width, bias=False)
        self.trunk = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(width, width), nn.ReLU(inplace=True))
        self.position = nn.Linear(width, 1)
        self.offset = nn.Linear(width, 2)

    def forward(self, scores: Tensor, log_assignment: Tensor, template: Grid, search: Grid) -> Heatmaps:
        with torch.no_grad():
            shares, flat = log_assignment.topk(min(self.candidates, scores.shape[-1]), dim=-1)
            cells = torch.stack([flat % search[1], flat // search[1]], dim=-1)
            own = torch.stack([shares, scores.gather(-1, flat)], dim=-1) / self.SCORE_RANGE
            # A pair at a time, so that its padded volume stays in the cache.
            around = torch.stack(list(map(self._neighbourhoods, scores.view(-1, *template, *search), cells)))
        shared = self.trunk(self.from_neighbours(around) + self.from_own(own))
        logits, offsets = self.position(shared)[..., 0].to(scores.dtype), self.offset(shared).to(scores.dtype)
        keypoints = self.stride * cell_grid(template, scores.device).to(scores.dtype)
        return Heatmaps(keypoints, cells, logits, offsets, self.stride)

    def _neighbourhoods(self, scores: Tensor, cells: Tensor) -> Tensor:
        """One pair's 3 x 3 x 5 x 5 scores around each candidate: 1 at a row's best, 0 far below it."""
        rows, columns, search_rows, search_columns = scores.shape
        volume = scores.new_zeros(rows + 2, columns + 2, search_rows + 4, search_columns + 4)
        floor = scores.amax(dim=(-2, -1), keepdim=True) - self.SCORE_RANGE
        torch.sub(scores, floor, out=volume[1:-1, 1:-1, 2:-2, 2:-2])
        index = torch.arange(max(rows, columns, 5), device=cells.device)
        down, across, search_down, _ = volume.stride()
        keypoints = (index[:rows, None] * down + index[:columns] * across).view(-1, 1)
        first = keypoints + cells[..., 1] * search_down + cells[..., 0]
        window = (
            (index[:3, None] * down + index[:3] * across).view(-1, 1, 1)
            + index[:5, None] * search_down
            + index[:5]
        )
        return volume.take(first[..., None] + window.flatten()).relu_().div_(self.SCORE_RANGE)
