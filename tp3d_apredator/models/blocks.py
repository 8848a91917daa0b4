"""The network's blocks (the paper's figure 2a)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_
from torch_geometric.utils import scatter

from tp3d_apredator.nn import KPConv
from tp3d_apredator.nn.akpconv import Influence
from tp3d_apredator.nn.graphs import as_neighbours
from tp3d_apredator.nn.linear import linear

LEAK = 0.1


def instance_norm(x: Tensor, sizes: Sequence[int] = ()) -> Tensor:
    """Standardise each channel over all rows, or over each run of ``sizes``, with no affine terms."""
    if len(sizes) > 1:
        return torch.cat([instance_norm(part) for part in x.split(list(sizes))])
    return torch.native_batch_norm(x, None, None, None, None, True, 0.0, 1e-5)[0]


class Unary(nn.Linear):
    """A linear layer and a normalisation."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, bias=False)

    def forward(self, x: Tensor, sizes: Sequence[int] = ()) -> Tensor:
        return instance_norm(linear(x, self.weight), sizes)


class Geometry(NamedTuple):
    """What a block needs besides features. Sizes count the points of each pair in the batch."""

    influence: Influence
    sizes_in: list[int]
    sizes_out: list[int]
    pooling: Tensor | None  # The edges to the next level, if the block moves there.


class SimpleBlock(nn.Module):
    def __init__(self, conv: KPConv) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, geometry: Geometry) -> Tensor:
        return leaky_relu_(instance_norm(self.conv.convolve(x, geometry.influence), geometry.sizes_out), LEAK)


class NarrowBlock(SimpleBlock):
    def __init__(self, in_channels: int, conv: KPConv) -> None:
        nn.Module.__init__(self)
        self.narrow = Unary(in_channels, conv.in_channels)  # First, as in stored optimisers' states.
        self.conv = conv

    def forward(self, x: Tensor, geometry: Geometry) -> Tensor:
        return super().forward(leaky_relu_(self.narrow(x, geometry.sizes_in), LEAK), geometry)


class BottleneckBlock(NarrowBlock):
    """Narrow, convolve, widen, and add the input."""

    def __init__(self, in_channels: int, conv: KPConv, out_channels: int) -> None:
        super().__init__(in_channels, conv)
        self.widen = Unary(conv.out_channels, out_channels)
        self.shortcut = None if in_channels == out_channels else Unary(in_channels, out_channels)

    def forward(self, x: Tensor, geometry: Geometry) -> Tensor:
        branch = self.widen(super().forward(x, geometry), geometry.sizes_out)
        if geometry.pooling is not None:
            x = max_pool(x, geometry.pooling, len(branch))
        return leaky_relu_(branch.add_(self.shortcut(x, geometry.sizes_out) if self.shortcut else x), LEAK)


class ResidualBlock(NarrowBlock):
    """A bottleneck that starts near the identity, so that a trained network can take it on."""

    def __init__(self, channels: int, conv: KPConv) -> None:
        super().__init__(channels, conv)
        self.widen = nn.Linear(conv.out_channels, channels, bias=False)
        nn.init.normal_(self.widen.weight, std=0.005)

    def forward(self, x: Tensor, geometry: Geometry) -> Tensor:
        return x + self.widen(super().forward(x, geometry))


def max_pool(x: Tensor, edges: Tensor, targets: int) -> Tensor:
    """Each channel's maximum over each neighbourhood; zero over an empty one."""
    if not (x.is_cpu and x.dtype == torch.float32):
        source, target = edges.to(x.device)
        return scatter(x[source], target, 0, targets, "max")
    graph, winners = as_neighbours(edges, len(x), targets), np.empty((targets, x.shape[1]), np.int64)
    best, winner = np.empty(x.shape[1], np.float32), np.zeros(x.shape[1], np.uint32)
    _find_winners(x.detach().contiguous().numpy(), graph.starts, graph.sources, best, winner, winners)
    return x.gather(0, torch.from_numpy(winners)) * torch.from_numpy(np.diff(graph.starts) > 0)[:, None]


@njit(cache=True)  # torch's maximum by index is not vectorised on a CPU.
def _find_winners(
    x: np.ndarray,
    starts: np.ndarray,
    sources: np.ndarray,
    best: np.ndarray,
    winner: np.ndarray,
    out: np.ndarray,
) -> None:
    for target in range(len(out)):
        for channel in range(x.shape[1]):
            best[channel] = -np.inf
        for edge in range(starts[target], starts[target + 1]):
            source = np.uint32(sources[edge])
            for channel in range(x.shape[1]):
                value, so_far = x[source, channel], best[channel]
                winner[channel] = source if value > so_far else winner[channel]
                best[channel] = max(value, so_far)
        for channel in range(x.shape[1]):
            out[target, channel] = winner[channel]
