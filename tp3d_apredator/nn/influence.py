"""The sums over edges that equations 6 and 9 need, in torch, on any device.

``counted`` is (E,), and zero for an edge to leave out: removing it would make shapes depend on the data.
"""

from typing import Literal

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from tp3d_apredator.nn.frames import affine_frame

Normalization = Literal["count", "influence", "none"]
INFLUENCE_FLOOR = 0.1  # Lets a kernel point fade out as its last neighbour leaves.


def affine_frames(
    offsets: Tensor, target: Tensor, counted: Tensor, targets: int, frames: str, signs: str
) -> Tensor:
    """(targets, 3, 3) matrices that place the kernel, from (E, 3) offsets in radii."""
    squares = offsets[:, [0, 0, 0, 1, 1, 2]] * offsets[:, [0, 1, 2, 1, 2, 2]]
    cubes = offsets[:, [0, 0, 0, 0, 0, 0, 1, 1, 1, 2]] * squares[:, [0, 1, 2, 3, 4, 5, 3, 4, 5, 5]]
    terms = torch.cat([offsets, squares, cubes], dim=1) * _shares(target, counted, targets)
    moments = scatter(terms, target, 0, targets).t().contiguous()
    a, b, c = affine_frame(moments, frames == "stretch", signs == "world", offsets.dtype == torch.float64)
    return torch.stack([a[0], b[0], c[0], a[1], b[1], c[1], a[2], b[2], c[2]], dim=1).view(-1, 3, 3)


def edge_influences(
    gaps: Tensor,
    target: Tensor,
    counted: Tensor,
    targets: int,
    normalization: str,
    floor: float = INFLUENCE_FLOOR,
) -> Tensor:
    """(E, kernel) influences, from each neighbour's (E, kernel, 3) offsets from the kernel, in sigmas."""
    influences = (1 - torch.linalg.vector_norm(gaps, dim=2)).relu() * counted[:, None]  # (9)
    if normalization == "count":
        return influences * _shares(target, counted, targets)
    if normalization == "influence":
        return influences / (scatter(influences, target, 0, targets)[target] + floor)
    return influences


def _shares(target: Tensor, counted: Tensor, targets: int) -> Tensor:
    return (counted / scatter(counted, target, 0, targets).clamp(min=1)[target])[:, None]
