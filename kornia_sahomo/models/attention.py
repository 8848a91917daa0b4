"""MLAC, the multi-scale linear attention cascade. Maps here are (B, H, W, C)."""

from typing import NamedTuple, cast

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


class Prepared(NamedTuple):
    """A map with its terms of equation 1, none of which depends on the map that it will meet."""

    tokens: Tensor
    query: Tensor
    summary: Tensor  # keys times values, projected
    key_means: Tensor  # a column for each head


class MultiScaleLinearAttention(nn.Module):
    """Equation 1 for every head at every scale, projected back to the input's width."""

    def __init__(self, width: int, heads: int, kernels: tuple[int, ...]) -> None:
        super().__init__()
        self.layout = (1 + len(kernels), heads, width // heads)
        self.query = nn.Sequential(nn.Linear(width, width, bias=False), MultiScaleAggregation(width, kernels))
        self.key = nn.Sequential(nn.Linear(width, width, bias=False), MultiScaleAggregation(width, kernels))
        self.value = nn.Linear(width, width, bias=False)
        self.merge = nn.Linear(self.layout[0] * width, width, bias=False)

    def prepare(self, x: Tensor) -> Prepared:
        scales, heads, depth = self.layout
        query, key = (F.elu(layer(x)).flatten(1, 2) + 1 for layer in (self.query, self.key))
        value = self.value(x).flatten(1, 2)
        # Heads are split, and the projection applied, on the small summary instead of on every token.
        summary = (key.mT @ value / key.shape[1]).view(-1, scales, heads, depth, heads, depth)
        projected = torch.einsum("bshdhe,oshe->bshdo", summary, self.merge.weight.view(-1, *self.layout))
        own_head = torch.eye(scales * heads, dtype=key.dtype, device=key.device).repeat_interleave(depth, 0)
        return Prepared(x, query, projected.flatten(1, 3), key.mean(dim=1)[..., None] * own_head)

    def forward(self, x: Prepared, source: Prepared) -> Tensor:
        normaliser = x.query @ source.key_means + _EPSILON
        query = (x.query.unflatten(-1, (-1, self.layout[-1])) / normaliser[..., None]).flatten(2)
        return (query @ source.summary).view(x.tokens.shape)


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

    def forward(self, x: Prepared, source: Prepared) -> Tensor:
        message = self.attention_norm(self.attention(x, source))
        return x.tokens + self.output_norm(self.feed_forward(torch.cat([x.tokens, message], dim=-1)))


class MLAC(nn.Module):
    """Rounds of self attention and cross attention between two maps of any sizes."""

    def __init__(self, config: SAHomoConfig) -> None:
        super().__init__()
        self.add_positions = config.sine_positions
        shape = config.extractor.out_channels, config.attention_heads, config.aggregation_kernels
        self.own = nn.ModuleList(AttentionBlock(*shape) for _ in range(config.attention_rounds))
        self.cross = nn.ModuleList(AttentionBlock(*shape) for _ in range(config.attention_rounds))

    def begin(self, x: Tensor) -> Prepared:
        """The part that needs one image only, and so can be reused across partners."""
        return self._attend_to_itself(x + sine_positions(x) if self.add_positions else x, 0)

    def _attend_to_itself(self, x: Tensor, index: int) -> Prepared:
        own, cross = (cast(AttentionBlock, blocks[index]) for blocks in (self.own, self.cross))
        prepared = own.attention.prepare(x)
        return cross.attention.prepare(own(prepared, prepared))

    def forward(self, template: Prepared, search: Prepared) -> tuple[Tensor, Tensor]:
        """Finish the cascade on two outputs of `begin`."""
        maps = self.cross[0](template, search), self.cross[0](search, template)
        for index in range(1, len(self.cross)):
            template, search = (self._attend_to_itself(x, index) for x in maps)
            maps = self.cross[index](template, search), self.cross[index](search, template)
        return maps
