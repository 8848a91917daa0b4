"""Overlap attention: a graph network in each cloud, attention across them, and a second graph network."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize, scaled_dot_product_attention

from tp3d_apredator.models.blocks import Unary, instance_norm
from tp3d_apredator.nn.linear import linear

LEAK = 0.2


class EdgeConv(nn.Linear):
    """The maximum over neighbours j of a normalised linear map of (x_i, x_j - x_i)."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(2 * in_channels, out_channels, bias=False)

    def forward(self, x: Tensor, nearest: Tensor) -> Tensor:  # type: ignore[override]
        # The map is linear, so it runs on the points instead of on ten times as many edges.
        of_centre, of_difference = self.weight.chunk(2, dim=1)
        others = linear(x, of_difference.contiguous()).index_select(0, nearest.flatten())
        edges = others.unflatten(0, nearest.shape) + linear(x, of_centre - of_difference)[:, None]
        return leaky_relu(instance_norm(edges.flatten(0, 1)).view_as(edges).amax(dim=1), LEAK)


class GraphNetwork(nn.Module):
    """The paper's figure 2b."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = EdgeConv(width, width), EdgeConv(width, 2 * width)
        self.merge = Unary(4 * width, width)

    def forward(self, x: Tensor, nearest: Tensor) -> Tensor:
        first = self.first(x, nearest)
        return leaky_relu(self.merge(torch.cat([x, first, self.second(first, nearest)], dim=1)), LEAK)


class CrossAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.hidden, self.out = nn.Linear(2 * width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x: Tensor, other: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(1, (self.heads, -1)).transpose(0, 1)[None]
            for part in (self.query(x), self.key(other), self.value(other))
        )
        message = self.merge(scaled_dot_product_attention(query, key, value)[0].transpose(0, 1).flatten(1))
        return x + self.out(instance_norm(self.hidden(torch.cat([x, message], dim=1))).relu())


class OverlapAttention(nn.Module):
    """Gives each superpoint its overlap score, its cross-overlap score and its conditioned features."""

    def __init__(self, in_channels: int, width: int, heads: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(in_channels, width)
        self.before, self.cross, self.after = (
            GraphNetwork(width),
            CrossAttention(width, heads),
            GraphNetwork(width),
        )
        self.project, self.score = nn.Linear(width, width), nn.Linear(width, 1)
        self.log_temperature = nn.Parameter(torch.tensor(-5.0))

    def forward(self, x: Tensor, nearest: tuple[Tensor, ...]) -> Tensor:
        sizes = [len(part) for part in nearest]
        source, target = map(self.before, self.narrow(x).split(sizes), nearest, strict=True)
        source = self.cross(source, target)
        target = self.cross(target, source)
        features = self.project(torch.cat(list(map(self.after, (source, target), nearest, strict=True))))
        scores = self.score(features)
        source, target = normalize(features, dim=1).split(sizes)
        similarity = source @ target.T / (self.log_temperature.exp() + 0.03)
        source_scores, target_scores = scores.split(sizes)
        cross_scores = [similarity.softmax(1) @ target_scores, similarity.T.softmax(1) @ source_scores]
        return torch.cat([scores, torch.cat(cross_scores), features], dim=1)
