"""A robust Gauss-Newton step of a homography towards measured matches, and how uncertain it is."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Motion
from kornia_sahomo.models.fitting import flow_jacobian
from kornia_sahomo.search.matches import Matches, moved

# Spreads, in a view's pixels, that matches may have beyond their own noise (parallax, shadows, lens).
_EXCESS = torch.tensor([0.0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6], dtype=torch.float64)
_PARTS = 4  # along each side, for the jackknife
# The directions in which each motion may change a matrix's first eight entries.
_ALL = torch.eye(8, dtype=torch.float64)
_SIMILARITY = torch.stack([_ALL[2], _ALL[5], _ALL[3] - _ALL[1], _ALL[0] + _ALL[4]], dim=1)
_BASES = {
    "shift": _SIMILARITY[:, :2],
    "rigid": _SIMILARITY[:, :3],
    "similarity": _SIMILARITY,
    "affine": _ALL[:, :6],
    "homography": _ALL,
}


class Fit(NamedTuple):
    start: Tensor
    basis: Tensor
    pixels_from_unit: Tensor
    points: Tensor  # (N, 2) in the unit frame
    design: Tensor  # (N, 2, K + 1) each match's two equations, with their right-hand side last
    weighted: Tensor  # the same, times its information and robust weight
    change: Tensor  # (K,) in pixels at the unit frame's edge

    def homography(self, change: Tensor | None = None) -> Tensor:
        entries = (self.change if change is None else change) @ self.basis.T / self.pixels_from_unit[0, 0]
        update = F.pad(entries, (0, 1)).unflatten(-1, (3, 3)) + torch.eye(3)
        return self.pixels_from_unit @ update @ self.pixels_from_unit.inverse() @ self.start

    def deviations(self) -> dict[str, np.ndarray]:
        """Homographies that are moved by one deviation of each independent error, for three kinds of it.

        `noise` is the fit's own. `jackknife` leaves out parts of the image, and so sees what neighbours
        share, such as parallax. `bias` is a smooth misalignment of one pixel.
        """
        terms = self.weighted.mT @ self.design
        normal = _normal(terms.sum(dim=0))
        shares = terms[:, :-1, :-1].diagonal(dim1=1, dim2=2).sum(dim=1).sqrt()
        low, high = self.points.aminmax(dim=0)
        parts = ((self.points - low) / (high - low + 1e-3) * _PARTS).long() @ torch.tensor([1, _PARTS])
        sums = terms.new_zeros(_PARTS**2, *terms.shape[1:]).index_add_(0, parts, terms)
        pulls = sums[:, :-1, -1] - sums[:, :-1, :-1] @ self.change
        evenly = _normal(torch.einsum("n,nij,nik->jk", shares / shares.sum(), self.design, self.design), 1e-9)
        errors = {
            "noise": _axes(normal),
            "jackknife": torch.linalg.solve(normal - sums[:, :-1, :-1], pulls[..., None])[..., 0],
            "bias": _axes(evenly),
        }
        return {name: self.homography(self.change + error).numpy() for name, error in errors.items()}


def _normal(products: Tensor, prior: float = 1e-5) -> Tensor:
    return products[:-1, :-1] + prior * torch.eye(len(products) - 1)


def _axes(normal: Tensor) -> Tensor:
    precisions, axes = torch.linalg.eigh(normal)
    return (axes * precisions.clamp_min(1e-9).rsqrt()).mT


def spread(homography: np.ndarray, deviations: np.ndarray, points: np.ndarray) -> float:
    """The root-mean-square uncertainty of where (N, 2) points go, averaged over them."""
    lifted = deviations @ np.vstack([points.T, np.ones(len(points))])
    gaps = lifted[:, :2] / lifted[:, 2:] - geometry.transform(homography, points).T
    return float(np.sqrt(np.square(gaps).sum(axis=(0, 1))).mean())


def _with_excess(matches: Matches, residual: Tensor) -> Tensor:
    """The information with the likeliest excess, so that a few crisp patches cannot outvote the rest."""
    (a, b), (_, d) = (row.unbind(dim=-1) for row in matches.information.unbind(dim=-2))
    (x, y), determinant = residual.unbind(dim=-1), a * d - b * b
    variances = (matches.pitch * _EXCESS[:, None]).square()
    widening = 1 + variances * (a + d + variances * determinant)
    misfits = (a * x * x + 2 * b * x * y + d * y * y + variances * determinant * (x * x + y * y)) / widening
    variance = (-3 * (misfits / 4).log1p() - widening.log() / 2).sum(dim=-1).mul(matches.weight / 8).softmax(
        dim=0
    ) @ variances
    added = (variance * determinant)[:, None, None] * torch.eye(2)
    return (matches.information + added) / (1 + variance * (a + d + variance * determinant))[:, None, None]


def fit_step(start: Tensor, measured: list[Matches], motion: Motion) -> Fit:
    """A DLT weighted by 2 x 2 informations, so that an edge constrains only the direction across it."""
    points = moved(start, torch.cat([matches.template for matches in measured]))
    flow = torch.cat([matches.search for matches in measured]) - points
    middle = points.detach().mean(dim=0)
    reach = (points.detach() - middle).abs().max().clamp_min(1.0)
    unit, basis = (points - middle) / reach, _BASES[motion]
    design = torch.cat([flow_jacobian(unit, unit) @ basis, flow[..., None]], dim=-1)
    counts = [len(matches.search) for matches in measured]
    information = torch.cat([matches.information for matches in measured])
    weights = torch.cat([flow.new_full((len(m.search),), m.weight) for m in measured])
    residual = flow
    for index in range(3):
        if index == 2:
            information = torch.cat(list(map(_with_excess, measured, residual.split(counts), strict=True)))
        misfit = (residual[..., None] * information * residual[:, None]).sum(dim=(1, 2))
        robust = weights / (1 + misfit / (4 * misfit.median().clamp_min(1.0)))
        weighted = (information * robust[:, None, None]) @ design
        products = weighted.flatten(0, 1).T @ design.flatten(0, 1)
        change = torch.linalg.solve(_normal(products), products[:-1, -1])
        residual = flow - design[..., :-1] @ change
    pixels_from_unit = torch.from_numpy(geometry.translation(*middle.tolist()) @ np.diag([reach, reach, 1]))
    return Fit(start, basis, pixels_from_unit, unit, design, weighted, change)
