"""The simplest model of a grid of shifts that ties left out of the fit support."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple, get_args

import cv2
import numpy as np

from kornia_sahomo.geo.dense.ties import Ties, solved

Model = Literal["none", "shift", "affine", "field"]
MODELS: tuple[Model, ...] = get_args(Model)

PATCH = 4  # cells a side, whose errors may be alike
_CUTOFFS = (3 / 1.6 ** np.arange(16)[::-1]).tolist()  # radians a cell, above which a field is smoothed away
_LINEAR: dict[Model, np.ndarray] = {  # penalties on the first pairs of modes
    "none": np.zeros((0, 0)),
    "shift": np.zeros((1, 1), np.float32),
    "affine": np.array([[0, 1e-6], [1e-6, 1e9]], np.float32),
}
_DOUBTFUL = 0.3  # the trust at which a tie counts by half
_TAILS = 4.0  # degrees of freedom of the ties' errors
_NEAR = np.array([0.2, 0.85, 1.4, 0.85, 0.2])  # how much neighbours count towards a bump
_BUMP, _BEYOND_NOISE = 0.5, 40  # px that one usually is, and the chi-squared at which half of it is believed
_LONGEST = 4.0  # radians across the grid, the lowest cutoff
_NEGLIGIBLE = 0.05  # px between two models
_LEAST_GAIN = 0.06  # of the loss; shadows and unlike bands give a field that much where nothing is bent


class Fit(NamedTuple):
    model: Model
    shifts: np.ndarray  # (2, rows, columns)
    held_out: np.ndarray  # the same, with each patch's from a fit without it
    cutoff: float


class Split(NamedTuple):
    """A chequerboard of cells, whose two halves check each other."""

    half: np.ndarray
    judged: np.ndarray
    narrow: bool

    @classmethod
    def of(cls, shape: tuple[int, ...], narrow: bool) -> Split:
        """Wide squares are judged by their middles, or a shoreline that has moved would vouch for itself."""
        squares, within = np.divmod(np.indices(shape), 2 if narrow else PATCH)
        return cls(squares.sum(axis=0) % 2 == 0, narrow | (within % (PATCH - 1) > 0).all(axis=0), narrow)


class _Candidate(NamedTuple):
    model: Model
    cutoff: float
    penalty: np.ndarray
    fits: np.ndarray  # (2, 2, rows, columns): one without each half
    losses: np.ndarray  # of each tie, by the fit without it


def turned(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(2, 2) times (2, rows, columns)."""
    return np.tensordot(matrix, vectors, 1)


def patch_means(values: np.ndarray) -> np.ndarray:
    """Of (rows, columns, ...). Patches at the far edges may hold fewer cells."""
    for _ in range(2):
        starts = np.arange(0, len(values), PATCH)
        values = (np.add.reduceat(values, starts).T / np.diff([*starts, len(values)])).T.swapaxes(0, 1)
    return values


@cache
def _basis(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The modes of a beam with free ends, and their squared frequencies. Cosines would flatten the edges."""
    bending = np.diff(np.eye(count), 2, axis=0)
    energies, modes = np.linalg.eigh(bending.T @ bending)
    line = np.arange(count) - (count - 1) / 2
    modes[:, 0], modes[:, 1], energies[:2] = count**-0.5, line / np.linalg.norm(line), (0, (2 / count) ** 4)
    return modes.astype(np.float32), np.sqrt(energies).astype(np.float32)


def _times(information: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    return np.einsum("...ijrc,...jrc->...irc", information, shifts)


def _misfit(ties: Ties, shifts: np.ndarray) -> np.ndarray:
    residuals = ties.shifts - shifts
    return (_times(ties.information, residuals) * residuals).sum(axis=-3).clip(0)


def _penalty(shape: tuple[int, ...], cutoff: float) -> np.ndarray:
    """On each pair of modes that matters: a smoothing spline of the third order, which leaves planes free."""
    down, across = (x[: max(2, int(np.searchsorted(x, (2.5 * cutoff) ** 2)))] for _, x in map(_basis, shape))
    penalty = ((down[:, None] + across) / cutoff**2 + 1 / 64) ** 3  # the constant calms it far from any tie
    penalty[:2, :2] = np.minimum(penalty[:2, :2], _LINEAR["affine"])
    return penalty


def _solve(
    ties: Ties, used: np.ndarray, start: np.ndarray, penalty: np.ndarray, most: float | np.ndarray = np.inf
) -> np.ndarray:
    """One reweighting, and conjugate gradients on the modes. `used` and `start` hold a batch of fits.

    No tie is weighted as if its misfit were over `most`.
    """
    misfit = np.minimum(_misfit(ties, start), most)
    spread = max(1, float(np.median(misfit[:, used.any(axis=0)][:, ::3])) / 1.4)
    information = ties.information * (used / (1 + misfit / (_TAILS * spread)))[:, None, None]
    typical = (information[:, 0, 0].mean() + information[:, 1, 1].mean()) / 2 + 1e-12
    down, across = (
        _basis(n)[0][:, :kept] for n, kept in zip(start.shape[2:], penalty.shape[-2:], strict=True)
    )
    penalty = 1.5 * typical * penalty
    modes = down.T @ start @ across
    residual = down.T @ _times(information, ties.shifts - down @ modes @ across.T) @ across - penalty * modes
    direction, previous = np.zeros_like(modes), np.float32(1)
    for _ in range(min(6, modes[0].size)):
        scaled = residual / (penalty + typical)
        size = (residual * scaled).sum(axis=(1, 2, 3), keepdims=True) + 1e-20
        direction, previous = scaled + size / previous * direction, size
        pull = down.T @ _times(information, down @ direction @ across.T) @ across + penalty * direction
        length = size / ((direction * pull).sum(axis=(1, 2, 3), keepdims=True) + 1e-12)
        modes += length * direction
        residual -= length * pull
    return down @ modes @ across.T


def _candidates(
    ties: Ties, split: Split, start: np.ndarray, unmoved: np.ndarray, cutoff: float, models: Sequence[Model]
) -> list[_Candidate]:
    """Simplest first. Fields grow more supple from about `cutoff`, until that stops helping."""
    half, judged, _ = split
    used, fits = np.array([~half, half]) & (ties.trust > 0), np.array([start, start])
    # A tie that bears `start` out is no outlier for a field, whatever the stiffer ones made of it.
    at_start = _misfit(ties, start)

    def tried(model: Model, rung: float, penalty: np.ndarray) -> _Candidate:
        most = at_start if model == "field" else np.inf
        found = _solve(ties, used, fits, penalty, most) if penalty.size else 0 * fits + unmoved
        losses = judged * ties.trust * np.log1p(_misfit(ties, np.where(half, *found)) / _TAILS)
        return _Candidate(model, rung, penalty, found, losses)

    simple = [tried(model, 0, _LINEAR[model]) for model in models if model != "field"]
    roughness = sum(np.square(np.diff(start, 2, axis)).sum(axis=(1, 2)) + 1e-6 for axis in (1, 2))
    stiffness = np.clip(np.max(roughness) / roughness, 1, 100)[:, None, None]
    fields, patience = list[_Candidate](), 1 if cutoff else 2
    for rung in _CUTOFFS if "field" in models else ():
        if rung > max(cutoff / 2, _LONGEST / max(half.shape)) and patience:
            fields.append(tried("field", rung, _penalty(half.shape, rung) * stiffness))
            patience -= len(fields) > 1 and bool(fields[-1].losses.sum() > fields[-2].losses.sum())
            fits = fields[-1].fits
    return simple + fields


def fit(ties: Ties, split: Split, start: np.ndarray, cutoff: float, models: Sequence[Model] = MODELS) -> Fit:
    """`ties` were measured from `start`, a field that was smoothed at `cutoff`."""
    if not (seen := ties.trust > 0).any():
        return Fit("field", start, start, cutoff)
    # Parallax runs along the baseline. In its axes, the field can be stiffer across it than along it.
    slopes = (x.reshape(2, -1) for x in np.gradient(start, axis=(1, 2)))
    axes = np.linalg.eigh(sum(map(np.cov, slopes), np.zeros((2, 2))))[1].astype(np.float32)
    offset = start.mean(axis=(1, 2), keepdims=True)  # float32 could not hold a large one
    first, unmoved = (turned(axes.T, x).astype(np.float32) for x in (start - offset, -offset))
    information = ties.information * ties.trust / (ties.trust + _DOUBTFUL)
    information = turned(axes.T, turned(axes.T, information).swapaxes(0, 1))
    ties = Ties(first + turned(axes.T, ties.shifts), information, ties.trust)
    candidates = _candidates(ties, split, first, unmoved, cutoff, models)
    best = min(candidates, key=lambda x: x.losses.sum())

    def will_do(simpler: _Candidate) -> bool:
        excess = patch_means(simpler.losses - best.losses)
        apart = np.square((simpler.fits - best.fits).mean(axis=0)).sum(axis=0)[seen].mean()
        allowed = max(2 * excess.std() / excess.size**0.5, _LEAST_GAIN * best.losses.mean())
        return excess.mean() <= allowed or apart < _NEGLIGIBLE**2

    chosen = (x for x in candidates if x is best or (x.model != "field" and will_do(x)))
    model, cutoff, penalty, fits, _ = next(chosen)
    if model == "none":
        return Fit(model, 0 * start, 0 * start, 0)
    whole = fits.mean(axis=0, keepdims=True)
    # Halving keeps the prior against twice the ties. Without narrow relief to follow, a stiffer field is
    # nearer the truth: neighbours share some of their error, which the halves take for a bend.
    penalty = penalty * (0.5 if split.narrow else 2)
    for _ in range(2):
        whole = _solve(ties, seen[None], whole, penalty)
    return Fit(
        model, turned(axes, whole[0]) + offset, turned(axes, np.where(split.half, *fits)) + offset, cutoff
    )


def broad_move(ties: Ties, bent: bool) -> np.ndarray:
    """The affine or gently bent map of the most trusted ties. The others would hold it where it is."""
    move, shape = np.zeros((1, *ties.shifts.shape), np.float32), ties.trust.shape
    trusted = ties._replace(information=ties.information * ties.trust**4)
    penalty = _penalty(shape, 2 * _LONGEST / max(shape)) if bent else _LINEAR["affine"]
    for _ in range(3 if ties.trust.any() else 0):
        move = _solve(trusted, ties.trust[None] > 0, move, penalty)
    return move[0]


def bumps(ties: Ties, residuals: np.ndarray) -> np.ndarray:
    """What neighbours agree is left. A field is as stiff at a lone tree as in the meadow around it."""
    information = ties.information * ties.trust**2
    planes = np.concatenate([*information, _times(information, residuals.astype(np.float32))])
    *around, pull = np.split(np.array([cv2.sepFilter2D(x, -1, _NEAR, _NEAR) for x in planes]), 3)
    move = solved(np.array(around), pull, _BUMP**-2)
    odds = ((move * pull).sum(axis=0) / _BEYOND_NOISE) ** 2
    return move * odds / (1 + odds)
