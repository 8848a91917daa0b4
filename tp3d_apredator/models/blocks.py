"""The encoder's blocks (the paper's figure 2a)."""

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, leaky_relu_

from tp3d_apredator.geometry.neighbours import Neighbours
from tp3d_apredator.nn import KPConv
from tp3d_apredator.nn.linear import linear

LEAK = 0.1


def instance_norm(x: Tensor) -> Tensor:
    """Standardise each channel over all rows, with no affine terms."""
    return torch.native_batch_norm(x, None, None, None, None, True, 0.0, 1e-5)[0]


class Unary(nn.Linear):
    """A linear layer and a normalisation."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return instance_norm(linear(x, self.weight))


class SimpleBlock(nn.Module):
    def __init__(self, conv: KPConv) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, influence: Tensor, pooling: Neighbours | None) -> Tensor:
        return leaky_relu_(instance_norm(self.conv.convolve(x, influence)), LEAK)


class BottleneckBlock(nn.Module):
    """Narrow, convolve, widen, and add the input. With ``pooling`` it moves to the next level."""

    def __init__(self, in_channels: int, conv: KPConv, out_channels: int) -> None:
        super().__init__()
        self.narrow = Unary(in_channels, conv.in_channels)
        self.conv = conv
        self.widen = Unary(conv.out_channels, out_channels)
        self.shortcut = nn.Identity() if in_channels == out_channels else Unary(in_channels, out_channels)

    def forward(self, x: Tensor, influence: Tensor, pooling: Neighbours | None) -> Tensor:
        branch = self.conv.convolve(leaky_relu_(self.narrow(x), LEAK), influence)
        branch = self.widen(leaky_relu_(instance_norm(branch), LEAK))
        return leaky_relu_(branch.add_(self.shortcut(x if pooling is None else max_pool(x, pooling))), LEAK)


def max_pool(x: Tensor, graph: Neighbours) -> Tensor:
    """Each channel's maximum over each neighbourhood; zero over an empty one."""
    if x.is_cpu and x.dtype == torch.float32:  # embedding_bag's maximum is not vectorised on a CPU.
        winners = torch.from_numpy(_winners(x.detach().contiguous().numpy(), graph))
        return x.gather(0, winners) * torch.from_numpy(np.diff(graph.starts) > 0)[:, None]
    starts, sources = (torch.from_numpy(part).to(x.device, torch.int64) for part in graph)
    return embedding_bag(sources, x, starts, mode="max", include_last_offset=True)


@njit(cache=True)
def _winners(x: np.ndarray, graph: Neighbours) -> np.ndarray:
    winners = np.empty((len(graph.starts) - 1, x.shape[1]), np.int64)
    best, winner = np.empty(x.shape[1], np.float32), np.zeros(x.shape[1], np.uint32)
    for target in range(len(winners)):
        best[:] = -np.inf
        for edge in range(graph.starts[target], graph.starts[target + 1]):
            source = np.uint32(graph.sources[edge])
            for channel in range(x.shape[1]):
                value, so_far = x[source, channel], best[channel]
                winner[channel] = source if value > so_far else winner[channel]
                best[channel] = max(value, so_far)
        for channel in range(x.shape[1]):
            winners[target, channel] = winner[channel]
    return winners
