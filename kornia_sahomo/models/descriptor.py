"""Descriptors of small patches, which are not in the paper. They retrieve places for SDBM to examine."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH = 48  # px that a descriptor sees
STRIDE = 8  # px between descriptors, at the closest
WIDTH = 128
TEMPERATURE = 0.05  # a difference in similarity that makes one partner e times as likely as another
# What it is trained to overlook: half the steps between the views that a search tries.
TURN_STEP, ZOOM_STEP = 22.5, 2 ** (1 / 3)

_CONTRAST_FLOOR = 0.002


def _normalised(width: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True))


def _edge_and_line_filters() -> Tensor:
    """A Gaussian's first two derivatives in eight directions. Learned filters did no better."""
    x, angles = torch.arange(6) - 2.5, torch.arange(8)[:, None, None] * torch.pi / 8
    across, bell = x * angles.cos() + x[:, None] * angles.sin(), (-(x**2 + x[:, None] ** 2) / 2).exp()
    filters = torch.cat([across * bell, (across**2 - 1) * bell]).flatten(1)
    return F.normalize(filters - filters.mean(dim=1, keepdim=True)).view(16, 1, 6, 6)


class PatchDescriptor(nn.Module):
    """Nothing is padded, so a patch has the same descriptor alone as within any window."""

    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("filters", _edge_and_line_filters(), persistent=False)
        self.gather = nn.Conv2d(16, 48, 4, 2, bias=False)
        self.trunk = nn.Sequential(
            _normalised(48),
            nn.Conv2d(48, 96, 4, 2, bias=False),
            _normalised(96),
            nn.Conv2d(96, 96, 1, bias=False),
            _normalised(96),
        )
        self.whole_patch = nn.Conv2d(96, 256, 4, bias=False)
        self.head = nn.Sequential(
            _normalised(256), nn.Conv2d(256, WIDTH, 1, bias=False), nn.BatchNorm2d(WIDTH, affine=False)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, grey: Tensor, stride: int = STRIDE) -> Tensor:
        """Grey (B, 1, H, W) in [0, 1] to unit (B, rows, columns, C), for the patches `stride` px apart."""
        # Without their sign, so that inverting an image changes nothing.
        edges = F.conv2d((grey - 0.5).to(memory_format=torch.channels_last), self.filters, stride=2).abs_()
        contrast = F.conv2d(edges, torch.full_like(self.gather.weight[:1], 1 / 256), stride=2)
        # Not `reciprocal`, which CUDA's autocast widens to a type that half-precision layers refuse.
        features = self.trunk(self.gather(edges) / (contrast + _CONTRAST_FLOOR))
        described = self.head(F.conv2d(features, self.whole_patch.weight, stride=stride // STRIDE))
        return F.normalize(described.permute(0, 2, 3, 1).float(), dim=-1)
