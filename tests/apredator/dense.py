"""Equations 5-9 in plain dense torch: the reference for the tests, and the peer for the timings."""

import torch

from tp3d_apredator import AKPConv


def padded_neighbours(edge_index, source_count, target_count):
    """(targets, widest) source indices, padded with ``source_count``."""
    source, target = edge_index[:, edge_index[1].argsort(stable=True)]
    counts = torch.bincount(target, minlength=target_count)
    table = torch.full((target_count, int(counts.max())), source_count)
    table[target, torch.arange(len(target)) - (counts.cumsum(0) - counts)[target]] = source
    return table


def dense_frames(offsets, present, epsilon, frames):
    count = present.sum(1, keepdim=True).clamp(min=1)
    centred = (offsets - offsets.sum(1, keepdim=True) / count) * present  # (6)
    variances, axes = torch.linalg.eigh(centred.mT @ centred / count)  # (7)
    variances, axes = variances.flip(1).clamp(min=0), axes.flip(2)
    if frames == "stretch":
        stretches = (variances / (variances[:, 1:2] + epsilon)).sqrt().clamp(0.5, 3)
        return axes * torch.cat([stretches[:, :2], torch.ones_like(count[..., 0])], dim=1)[:, None] @ axes.mT
    axes = axes * torch.where(((offsets @ axes) ** 3).sum(1, keepdim=True) < 0, -1, 1)
    axes = torch.stack([axes[..., 0], axes[..., 1], torch.linalg.cross(axes[..., 0], axes[..., 1])], dim=2)
    return axes * (variances / (variances[:, 1:2] + epsilon)).sqrt()[:, None]


def dense_convolution(conv, x, source_pos, target_pos, neighbours):
    """What ``conv`` should give, from its weights and kernel points alone."""
    present = (neighbours < len(source_pos))[..., None]
    offsets = (torch.cat([source_pos, source_pos[:1]])[neighbours] - target_pos[:, None]) * present
    offsets, kernel = offsets.to(x.dtype), conv.kernel_points.to(x.dtype)
    if isinstance(conv, AKPConv):
        kernel = (kernel @ dense_frames(offsets, present, 5e-6 * (conv.radius / 4.25) ** 2, conv.frames).mT)[
            :, None
        ]
    influence = (1 - (offsets[:, :, None] - kernel).norm(dim=3) / conv.sigma).clamp(min=0)  # (9)
    gathered = influence.mT @ torch.cat([x, torch.zeros_like(x[:1])])[neighbours]
    return gathered.flatten(1) @ conv.weight.flatten(0, 1).to(x.dtype) / present.sum(1).clamp(min=1)  # (8)
