"""Each neighbourhood's affine frame (equations 6 and 7), in closed form.

``torch.linalg.eigh`` is slow on many small matrices, waits for the host, and is missing on Apple's GPUs.
Vectors here are (3, targets), so that every step runs along the targets.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.linalg import cross

Frames = Literal["pca", "stretch"]
Signs = Literal["neighbourhood", "world"]


def affine_frames(moments: Tensor, frames: str, signs: str) -> Tensor:
    """(targets, 3, 3) matrices that place the kernel, from the neighbours' ``offset_moments``."""
    # The paper's epsilon is an area at its radius. In radii, the unit of length does not matter.
    epsilon = 5e-6 / 4.25**2
    # Gaps and skews below this share of the spread are rounding noise, which would make the frame depend on
    # the order of the edges. The world's axes settle such ties.
    tie = 1e-6 if moments.dtype == torch.float64 else 3e-5
    mean = moments[:3]
    covariance = moments[[3, 4, 5, 4, 6, 7, 5, 7, 8]].view(3, 3, -1) - mean * mean[:, None]  # (6)
    variances, e1, e2 = _principal_axes(covariance, tie)
    if frames == "stretch":
        # R diag(s1, s2, 1) R^T, where s2 is one by definition. Epsilon on both sides keeps it continuous.
        stretch = ((variances[0] + epsilon) / (variances[1] + epsilon)).sqrt().clamp(max=3)
        return (_identity(e1) + (stretch - 1) * e1 * e1[:, None]).permute(2, 0, 1)
    # Slightly oblique, so that no axis of a regular grid is perpendicular to them.
    east, north, up = _vectors([[1.0, 0.0137, 0.0071], [-0.0137, 1.0, 0.0113], [0.0071, 0.0113, 1.0]], e1)
    if signs == "world":
        e1 = e1 * _dot(e1, east).sign()
        e2 = e2 * _dot(cross(e1, e2, dim=0), up).sign()
    else:
        noise = tie * 1.4 * variances * variances.sqrt()  # The mean absolute cube, on a disc.
        e1, e2 = _along_skew(e1, moments, noise[0], east), _along_skew(e2, moments, noise[1], north)
    axes = torch.stack([e1, e2, cross(e1, e2, dim=0)], dim=1)
    return (axes * (variances / (variances[1] + epsilon)).sqrt()).permute(2, 0, 1)  # (7)


def _principal_axes(matrix: Tensor, tie: float) -> tuple[Tensor, Tensor, Tensor]:
    """Descending eigenvalues and the first two eigenvectors of symmetric (3, 3, targets) matrices.

    The cubic is well conditioned only for the eigenvalue that stands apart, so the other two come from
    one rotation in the plane perpendicular to its vector.
    """
    identity = _identity(matrix)
    mean = (matrix[0, 0] + matrix[1, 1] + matrix[2, 2]) / 3
    shape = matrix - mean * identity
    spread = (shape.square().sum((0, 1)) / 6).sqrt()
    along_x = 3 * identity[0] * identity[0, :, None] - identity
    shape = torch.where(spread > tie * mean.abs() + 1e-15, shape / spread, along_x)
    cosine = _dot(shape[0], cross(shape[1], shape[2], dim=0)) / 2
    apart = (2 * (cosine.abs().clamp(max=1).acos() / 3).cos()).copysign(cosine)
    a, b, c = (shape - apart * identity).unbind()
    lone = cross(a, b, dim=0)
    for other in (cross(a, c, dim=0), cross(b, c, dim=0)):
        lone = torch.where(_dot(other, other) > _dot(lone, lone), other, lone)
    lone = _unit(lone)
    guide = torch.where(lone[0].abs() < 0.83, identity[0], identity[1])
    u = _unit(guide - _dot(guide, lone) * lone)
    v = cross(lone, u, dim=0)
    of_u = _dot(matrix, u[:, None])
    uu, uv = _dot(of_u, u), _dot(of_u, v)
    middle = mean - apart * spread / 2  # Of the other two eigenvalues.
    half_gap = ((uu - middle).square() + uv.square()).sqrt()
    lead = (uu - middle).abs() + half_gap
    turned = _unit(torch.where(uu >= middle, lead * u + uv * v, uv * u + lead * v))
    u = torch.where(half_gap > tie * mean.abs() + 1e-15, turned, u)
    values, leads = torch.stack([mean + apart * spread, middle + half_gap, middle - half_gap]), apart > 0
    return (
        torch.where(leads, values, values.roll(-1, 0)).clamp(min=0),
        torch.where(leads, lone, u),
        torch.where(leads, u, cross(lone, u, dim=0)),
    )


def _along_skew(axis: Tensor, moments: Tensor, noise: Tensor, fallback: Tensor) -> Tensor:
    """Point ``axis`` to the side where the mean cube of the offsets is positive. It turns with the cloud."""
    x, y, z = axis.unbind()
    xxx, xxy, xxz, xyy, xyz, xzz, yyy, yyz, yzz, zzz = moments[9:].unbind()
    skew = x * x * (x * xxx + 3 * (y * xxy + z * xxz)) + y * y * (y * yyy + 3 * (x * xyy + z * yyz))
    skew = skew + z * z * (z * zzz + 3 * (x * xzz + y * yzz)) + 6 * x * y * z * xyz
    return axis * torch.where(skew.abs() > noise, skew, _dot(axis, fallback)).sign()


def _identity(like: Tensor) -> Tensor:
    return torch.eye(3, dtype=like.dtype, device=like.device)[..., None]


def _vectors(rows: list[list[float]], like: Tensor) -> list[Tensor]:
    return list(torch.tensor(rows, dtype=like.dtype, device=like.device)[..., None].unbind())


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(0)


def _unit(a: Tensor) -> Tensor:
    return a * _dot(a, a).rsqrt()
