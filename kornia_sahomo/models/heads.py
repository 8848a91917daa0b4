"""Position and offset heads: from the similarity matrix to a search position for each keypoint."""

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
            around = self._neighbourhoods(scores, cells, template, search)
        shared = self.trunk(self.from_neighbours(around) + self.from_own(own))
        logits, offsets = self.position(shared)[..., 0].to(scores.dtype), self.offset(shared).to(scores.dtype)
        keypoints = self.stride * cell_grid(template, scores.device).to(scores.dtype)
        return Heatmaps(keypoints, cells, logits, offsets, self.stride)

    def _neighbourhoods(self, scores: Tensor, cells: Tensor, template: Grid, search: Grid) -> Tensor:
        """The 3 x 3 x 5 x 5 scores around each candidate: 1 at a row's best, 0 far below it or outside."""
        rows, rows_inside = _window(cell_grid(template, cells.device), template, 1)
        columns, columns_inside = _window(cells, search, 2)
        wanted = (rows * scores.shape[-1])[:, None, :, None] + columns[..., None, :]
        around = scores.flatten(1).gather(1, wanted.flatten(1)).view(wanted.shape)
        floors = (scores.amax(dim=-1) - self.SCORE_RANGE)[:, rows].masked_fill_(~rows_inside, torch.inf)
        around.sub_(floors[:, :, None, :, None]).relu_().mul_(columns_inside[..., None, :] / self.SCORE_RANGE)
        return around.flatten(-2)


def _window(cells: Tensor, grid: Grid, radius: int) -> tuple[Tensor, Tensor]:
    """Row-major indices of the cells around (..., 2) cells, and whether each lies on the grid."""
    x, y = (cells[..., None] + torch.arange(-radius, radius + 1, device=cells.device)).unbind(dim=-2)
    column, row = x.clamp(0, grid[1] - 1), y.clamp(0, grid[0] - 1)
    inside = (row == y)[..., None] & (column == x)[..., None, :]
    return (row[..., None] * grid[1] + column[..., None, :]).flatten(-2), inside.flatten(-2)
