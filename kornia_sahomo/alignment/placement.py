"""A homography with its uncertainty, and the robust fit that produces one."""

from dataclasses import dataclass

import numpy as np
import torch

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Size
from kornia_sahomo.models.fitting import FlowFit, fit_flow

# Spreads, in pixels, that local measurements may have beyond their own noise (parallax, shadows, lens).
_EXCESS_SPREADS = np.array([0.0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6])
_PARTS = 4  # along each side


@dataclass(frozen=True)
class Placement:
    """(1 + N, 3, 3): the estimate, then copies moved by one deviation of each independent error."""

    variants: np.ndarray

    @property
    def homography(self) -> np.ndarray:
        return self.variants[0] / self.variants[0, 2, 2]

    def between(self, after: np.ndarray, before: np.ndarray) -> Placement:
        return Placement(after @ self.variants @ before)

    def inverse(self) -> Placement:
        return Placement(np.linalg.inv(self.variants))

    def widened(self, factor: float) -> Placement:
        return Placement(self.variants[0] + factor * (self.variants - self.variants[0]))

    def fused(self, other: Placement, size: Size) -> Placement:
        """The mean of two close estimates, weighted by precision. Their disagreement counts as an error."""
        own_variance, other_variance = self.corner_spread(size) ** 2, other.corner_spread(size) ** 2
        share = own_variance / (own_variance + other_variance)
        middle = np.append(geometry.corners(size).mean(axis=0), 1)
        first, second = (variants / (variants[0, 2] @ middle) for variants in (self.variants, other.variants))
        gap = second[:1] - first[:1]
        # Both look at the same pixels, so averaging them removes none of their error.
        errors = np.sqrt(1 - share) * (first - first[0]), np.sqrt(share) * (second[1:] - second[0])
        return Placement(
            first[0] + share * gap + np.concatenate([*errors, np.sqrt(share * (1 - share)) * gap])
        )

    def spread(self, points: np.ndarray) -> float:
        """The root-mean-square uncertainty of (N, 2) points, averaged over them, in destination pixels."""
        lifted = self.variants @ np.vstack([points.T, np.ones(len(points))])
        mapped = lifted[:, :2] / lifted[:, 2:]
        return float(np.sqrt(np.square(mapped[1:] - mapped[0]).sum(axis=(0, 1))).mean())

    def corner_spread(self, size: Size) -> float:
        return self.spread(geometry.corners(size))


def fit_measurements(
    points: np.ndarray, flow: np.ndarray, information: np.ndarray, optimism: float
) -> tuple[Placement, np.ndarray]:
    """Fit (N, 2) flows with (N, 2, 2) inverse covariances. Also returns each flow's residual.

    Where the flows scatter more than their noise explains, the likeliest excess is added to every
    covariance, so that a few crisp but displaced patches cannot outvote the rest.

    The errors are the fit's own, times `optimism`, and a jackknife over parts of the image. Only that
    sees what neighbouring flows share, such as parallax.
    """

    def fit(weights: np.ndarray) -> tuple[FlowFit, np.ndarray]:
        found = fit_flow(
            torch.from_numpy(points), torch.from_numpy(flow)[None], torch.from_numpy(weights)[None]
        )
        return found, points + flow - geometry.transform(found.homography()[0].numpy(), points)

    found, residual = fit(information)
    precisions, axes = np.linalg.eigh(information)
    variances = 1 / precisions.clip(1e-6) + _EXCESS_SPREADS[:, None, None] ** 2
    misfits = (np.einsum("nij,ni->nj", axes, residual) ** 2 / variances).sum(axis=-1)
    if best := int((3 * np.log1p(misfits / 4) + np.log(variances).sum(axis=-1) / 2).sum(axis=-1).argmin()):
        found, residual = fit(axes / variances[best][:, None] @ axes.mT)
    parts = ((points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1) * _PARTS).astype(int) @ [1, _PARTS]
    errors = [found.change * 0, optimism * found.deviations(), found.influences(torch.from_numpy(parts))]
    return Placement(found.homography(found.change + torch.cat(errors)).numpy()), residual
