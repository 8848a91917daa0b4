"""Descriptors joined by their neighbours', kept apart by direction. Not in the paper.

In a strip of overlap each cloud sees the seabed from one side. One vector for a whole neighbourhood differs
between the two; a dot product of these sums the likeness in just the directions that both have surveyed.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize

from tp3d_apredator.geometry.pyramid import RING_POINTS, Pyramid


class RingContext(nn.Module):
    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.gate = nn.Linear(in_channels, 1)
        nn.init.normal_(self.gate.weight, std=0.005)

    def forward(self, descriptors: Tensor, features: Tensor, pyramid: Pyramid) -> Tensor:
        """Each descriptor, then the constant, cosine and sine terms of the ring's Fourier series."""
        ring, pos = pyramid.edges(0, "ring", 0)[0].view(-1, RING_POINTS), pyramid.level(0).pos
        east, north = ((pos[:, axis][ring] - pos[:, axis, None]).float() for axis in range(2))
        angles = north.atan2(east)
        present = (ring != torch.arange(len(ring), device=ring.device)[:, None]) / RING_POINTS**0.5
        weights = (
            torch.stack([torch.ones_like(angles), 2**0.5 * angles.cos(), 2**0.5 * angles.sin()], dim=1)
            * present[:, None]
        )
        terms = embedding_bag(
            ring.to(descriptors.device).repeat_interleave(3, dim=0),
            descriptors * self.gate(features).float().sigmoid(),
            mode="sum",
            per_sample_weights=weights.flatten(0, 1).to(descriptors),
        )
        return normalize(torch.cat([descriptors, terms.view(len(ring), -1)], dim=1))
