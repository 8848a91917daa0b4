"""MLAC, the multi-scale linear attention cascade. Maps here are (B, H, W, C)."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kornia_sahomo.config import SAHomoConfig

# Without it the normaliser of equation 1 can vanish in bfloat16.
_EPSILON = 1e-6


def sine_positions(like: Tensor) -> Tensor:
    """An (H, W, C) code of each cell's column and row."""
    _, height, width, channels = like.shape
    rates = 10000.0 ** -(torch.arange(channels // 4, device=like.device) / (channels // 4))
    rows, columns = (torch.arange(count, device=like.device)[:, None] * rates for count in (height, width))
    phases = torch.cat([columns.expand(height, -1, -1), rows[:, None].expand(-1, width, -1)], dim=-1)
    return torch.cat([phases.sin(), phases.cos()], dim=-1).to(like.dtype)


class MultiScaleAggregation(nn.Module):
    """MAB: the map itself and, for each kernel, a depthwise then a pointwise convolution of it."""

    def __init__(self, width: int, kernels: tuple[int, ...]) -> None:
        super().__init__()
        self.depthwise = nn.ModuleList(
            nn.Conv2d(width, width, kernel, padding=kernel // 2, groups=width, bias=False)
            for kernel in kernels
        )
        self.pointwise = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in kernels)

    def forward(self, x: Tensor) -> Tensor:
        planes = x.permute(0, 3, 1, 2)
        wider = [
            pointwise(depthwise(planes).permute(0, 2, 3, 1))
            for depthwise, pointwise in zip(self.depthwise, self.pointwise, strict=True)
        ]
        return torch.cat([x, *wider], dim=-1)


class MultiScaleLinearAttention(nn.Module):
    """Equation 1 for every head at every scale, projected back to the input's width."""

    def __init__(self, width: int, heads: int, kernels: tuple[int, ...]) -> None:
        super().__init__()
        self.layout = (1 + len(kernels), heads, width // heads)
        self.query = nn.Sequential(nn.Linear(width, width, bias=False), MultiScaleAggregation(width, kernels))
        self.key = nn.Sequential(nn.Linear(width, width, bias=False), MultiScaleAggregation(width, kernels))
        self.value = nn.Linear(width, width, bias=False)
        self.merge = nn.Linear(self.layout[0] * width, width, bias=False)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        scales, heads, depth = self.layout
        query = F.elu(self.query(x)).flatten(1, 2) + 1
        key = F.elu(self.key(source)).flatten(1, 2) + 1
        value = self.value(source).flatten(1, 2)
        # Heads are split, and the projection applied, on the small summary instead of on every token.
        summary = (key.mT @ value / key.shape[1]).view(-1, scales, heads, depth, heads, depth)
        projected = torch.einsum("bshdhe,oshe->bshdo", summary, self.merge.weight.view(-1, *self.layout))
        own_head = torch.eye(scales * heads, dtype=key.dtype, device=key.device).repeat_interleave(
            depth, dim=0
        )
        normaliser = query @ (key.mean(dim=1)[..., None] * own_head) + _EPSILON
        query = (query.unflatten(-1, (-1, depth)) / normaliser[..., None]).flatten(2)
        return (query @ projected.flatten(1, 3)).view(x.shape)


class AttentionBlock(nn.Module):
    """MLAB: attention and a feed-forward layer, each followed by LayerNorm."""

    def __init__(self, width: int, heads: int, kernels: tuple[int, ...]) -> None:
        super().__init__()
        self.attention = MultiScaleLinearAttention(width, heads, kernels)
        # No biases: the similarity matrix hardly feels them, so they drift until bfloat16 loses the rest.
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.feed_forward = nn.Sequential(
            nn.Linear(2 * width, 2 * width, bias=False),
            nn.ReLU(inplace=True),
            nn.Linear(2 * width, width, bias=False),
        )
        self.output_norm = nn.LayerNorm(width, bias=False)
        # A quiet start lets the extractor's features reach the similarity matrix unscrambled.
        nn.init.constant_(self.output_norm.weight, 0.1)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        message = self.attention_norm(self.attention(x, source))
        return x + self.output_norm(self.feed_forward(torch.cat([x, message], dim=-1)))


class MLAC(nn.Module):
    """Rounds of self attention and cross attention between two maps of any sizes."""

    def __init__(self, config: SAHomoConfig) -> None:
        super().__init__()
        self.add_positions = config.sine_positions
        shape = config.extractor.out_channels, config.attention_heads, config.aggregation_kernels
        self.own = nn.ModuleList(AttentionBlock(*shape) for _ in range(config.attention_rounds))
        self.cross = nn.ModuleList(AttentionBlock(*shape) for _ in range(config.attention_rounds))

    def begin(self, x: Tensor) -> Tensor:
        """The part that needs one image only, and so can be reused across partners."""
        x = x + sine_positions(x) if self.add_positions else x
        return self.own[0](x, x)

    def forward(self, template: Tensor, search: Tensor) -> tuple[Tensor, Tensor]:
        """Finish the cascade on two outputs of `begin`."""
        for index, (own, cross) in enumerate(zip(self.own, self.cross, strict=True)):
            if index:
                template, search = own(template, template), own(search, search)
            template, search = cross(template, search), cross(search, template)
        return template, search
