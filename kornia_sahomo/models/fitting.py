"""Homographies from correspondences, and warps, on tensors."""

import torch
import torch.nn.functional as F
from kornia.geometry import RANSAC, get_perspective_transform
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.models.heads import cell_grid


def image_corners(image: Tensor) -> Tensor:
    """The (4, 2) corner pixels of a (..., H, W) image, clockwise from the top left."""
    return image.new_tensor(geometry.corners((image.shape[-1], image.shape[-2])))


def project(homography: Tensor, points: Tensor) -> Tensor:
    """Map (N, 2) or (B, N, 2) points by (B, 3, 3) homographies."""
    mapped = points @ homography[..., :2].mT + homography[:, None, :, 2]
    return mapped[..., :2] / mapped[..., 2:]


def homography_from_offsets(corners: Tensor, offsets: Tensor) -> Tensor:
    """Kornia's four-point DLT: the homographies that move (4, 2) corners by (B, 4, 2) offsets."""
    return get_perspective_transform(corners.expand_as(offsets), corners + offsets)


def resample(
    image: Tensor, image_from_view: Tensor, shape: tuple[int, ...], stride: int = 1
) -> tuple[Tensor, Tensor]:
    """A view of (rows, columns) `shape`, and a mask of where it lies inside the image.

    The homography is in pixels; `stride` is the pixels to a cell of both the image and the view.
    """
    points = (
        project(image_from_view, (stride * cell_grid(shape, image.device)).to(image_from_view.dtype)) / stride
    )
    extent = points.new_tensor([image.shape[-1], image.shape[-2]])
    grid = ((2 * points + 1) / extent - 1).nan_to_num(2.0).view(-1, *shape, 2)
    view = F.grid_sample(image.to(grid.dtype), grid, padding_mode="border", align_corners=False)
    return view, (grid.abs().amax(dim=-1) <= 1)[:, None].to(view.dtype)


def ransac_homography(
    source: Tensor, target: Tensor, threshold: float, samples: int = 512
) -> tuple[Tensor, Tensor]:
    """Kornia's RANSAC, seeded. It gives a zero matrix and no inliers when it finds nothing."""
    if len(source) < 4:
        return source.new_zeros(3, 3), source.new_zeros(len(source), dtype=torch.bool)
    ransac = RANSAC(
        "homography", threshold, batch_size=samples, max_iter=1, max_lo_iters=0, refine_iters=2, seed=0
    )
    homography, inliers = ransac(source, target)
    return homography, inliers.reshape(-1)


def flow_jacobian(points: Tensor, moved: Tensor) -> Tensor:
    """The DLT's rows (..., 2, 8): flow = rows @ (the homography's first eight entries - the identity's)."""
    lifted = F.pad(points, (0, 1), value=1.0).expand(*moved.shape[:-1], 3)
    affine = torch.stack([F.pad(lifted, (0, 3)), F.pad(lifted, (3, 0))], dim=-2)
    return torch.cat([affine, -moved[..., None] * points[..., None, :]], dim=-1)


def fit_flow(points: Tensor, flow: Tensor, information: Tensor, rounds: int = 3) -> Tensor:
    """Fit a homography to small flows (B, N, 2) at (N, 2) points, differentiably.

    This is a DLT weighted by (B, N, 2, 2) inverse covariances, so that a point on an edge constrains
    only the direction across it; Kornia's takes scalar weights. Later rounds discount outliers.
    """
    middle = points.mean(dim=0)
    reach = (points - middle).abs().max().clamp_min(1.0)
    rows = flow_jacobian((points - middle) / reach, (points + flow - middle) / reach)
    design = torch.cat([rows, flow[..., None]], dim=-1)
    weighted = (information[..., None] * design[:, :, None]).sum(dim=-2)
    # Where the image says nothing, nothing moves by much more than a quarter of its size.
    prior = torch.eye(8, dtype=flow.dtype, device=flow.device) * (2 / reach) ** 2
    robust = weighted
    for remaining in reversed(range(rounds)):
        products = robust.flatten(1, 2).mT @ design.flatten(1, 2)
        normal = products[:, :8, :8] + prior
        change = torch.linalg.solve(normal, products[:, :8, 8])
        if remaining:
            unknowns = F.pad(change, (0, 1), value=-1.0)[..., None]
            squares = (design.flatten(1, 2) @ unknowns) * (weighted.flatten(1, 2) @ unknowns)
            misfit = squares.detach().view_as(flow).sum(dim=-1)
            typical = misfit.median(dim=-1, keepdim=True).values.clamp_min(1.0)
            robust = weighted / (1 + misfit / (4 * typical))[..., None, None]
    identity = torch.eye(3, dtype=flow.dtype, device=flow.device)
    pixels_from_unit = identity * F.pad(reach.expand(2), (0, 1), value=1.0) + F.pad(
        middle[:, None], (2, 0, 0, 1)
    )
    unit = F.pad(change / reach, (0, 1)).view(-1, 3, 3) + identity
    return pixels_from_unit @ unit @ pixels_from_unit.inverse()
