"""From coarse to fine: measure ties, fit a model to them, and move the image by it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kornia_sahomo.geo.dense.field import (
    MODELS,
    PATCH,
    Model,
    Split,
    broad_move,
    bumps,
    fit,
    patch_means,
    turned,
)
from kornia_sahomo.geo.dense.ties import BLOCK, cell_ties, clear_ties, measure, merged, overall_shift
from kornia_sahomo.geo.dense.warp import HELD_SIDE, Grid, Octaves, Start, Warp, on_multiples
from kornia_sahomo.geo.dense.windows import second_opinion
from kornia_sahomo.geo.earth import affine_between
from kornia_sahomo.io.raster import Box, shrink_for

if TYPE_CHECKING:
    from kornia_sahomo.sahomo import SAHomo

_COARSEST_SIDE, _LEAST_SIDE = 200, 48  # px of the first octave: at most, and at least along its shorter side
_ROUNDS, _SETTLED = 10, 0.2  # the first octave is repeated until it moves by fewer px
_MOST_CELLS = 200  # a side; a larger scene has larger cells
_BY_CHANCE = 0.03  # of the patches of unrelated images, at most, that give a tie point
_BLURRED = 0.2  # the share that convinces in an octave above the finest
_BEYOND_DOUBT = 0.3  # with fewer, the ties may all lie where a wrong turn or zoom happens to fit
_MOST_TURN = 0.05  # radians or zoom from the guess; with more, that is what has happened
_SEARCHED_SIDE = 1600  # px; the search looks no closer


@dataclass(frozen=True, eq=False)
class Refined:
    warp: Warp
    model: Model
    points: np.ndarray  # (N, 2) tie points in the fixed image
    before: np.ndarray  # (N, 2) how far from them the origin put the same ground, in the fixed image's pixels
    after: np.ndarray  # the same for the model, when it is fitted without that point
    share: float  # of the patches that both images show, those that match, at the octave where most do


class _Patches(NamedTuple):
    shifts: np.ndarray  # (2, rows, columns)
    clear: np.ndarray
    seen: int

    @classmethod
    def of(cls, scores: np.ndarray, spacing: int, step: int) -> _Patches:
        means = patch_means(scores).astype(np.float32)
        shifts, clear = clear_ties(means, PATCH * spacing // step)
        return cls(shifts * step, clear, int(means.any(axis=-1).sum()))

    @property
    def share(self) -> float:
        return float(self.clear.sum() / max(1, self.seen))

    @property
    def convincing(self) -> bool:
        expected = _BY_CHANCE * self.seen
        return bool(self.clear.sum() >= expected + 2.5 * expected**0.5 + 2)


def _steps(box: Box, jacobian: np.ndarray) -> list[int]:
    """The octaves of the fixed image, down to the one as fine as the coarser image."""
    finest = shrink_for(1 / np.sqrt(abs(np.linalg.det(jacobian))), 1.5)
    coarsest = max(shrink_for(np.sqrt(np.prod(box.size)), _COARSEST_SIDE), 2 * finest)
    coarsest = max(finest, min(coarsest, shrink_for(min(box.size), 2 * _LEAST_SIDE)))
    # One that is too large to keep would cost as much reading as the finest.
    steps = (coarsest >> n for n in range((coarsest // finest).bit_length()))
    return [step for step in steps if step == finest or np.prod(box.size) <= (HELD_SIDE * step) ** 2]


def refine(
    fixed: Octaves,
    moving: Octaves,
    box: Box,
    guess: Start,
    origin: Start | None = None,
    *,
    richest: Model = "field",
    parallax: bool = False,
) -> Refined | None:
    """Where `box` of the fixed image lies in the moving one, or None if too few ties bear that out.

    `guess` may be a third of the box out, and turned or zoomed by a few percent. The model is one of what
    `origin` leaves, which by default is the guess. With `parallax`, narrow bumps count as signal.
    """
    rough = guess(Grid.coarse(box))
    if not np.isfinite(rough.places).all() or not 1e-8 < abs(np.linalg.det(rough.jacobian)) < 1e8:
        return None
    steps = _steps(box, rough.jacobian)
    if min(on_multiples(box, steps[0]).size) < PATCH * BLOCK * steps[0]:
        return None
    descend = partial(_descend, fixed, moving, box, origin or guess, richest, parallax)
    found = descend(guess, steps, near=False)
    # Among the rows of a crop, coarse octaves may settle a row out, and fine ones may slide along them.
    second = second_opinion(fixed, moving, rough, steps[-3::2]) if len(steps) > 2 else None
    if second is None or (found and second.allows(found.warp)):
        return found
    found = descend(second.warp.on, steps[-1:] * 2, near=True)
    return found if found and second.allows(found.warp) else None


def _descend(
    fixed: Octaves,
    moving: Octaves,
    box: Box,
    origin: Start,
    richest: Model,
    parallax: bool,
    guess: Start,
    steps: list[int],
    near: bool,
) -> Refined | None:
    """Through the octaves in `steps`. A guess that is `near` needs no overall shift and turn first."""
    whole, jacobian = on_multiples(box, steps[0]), (rough := guess(Grid.coarse(box))).jacobian
    box, side = Box(*whole[:2], *box[2:]), max(np.sqrt(np.prod(box.size)), max(box.size) / 4)

    def grid_at(step: int) -> Grid:
        cell = BLOCK if step >= 4 * steps[-1] else 2 * BLOCK
        return Grid(box, max(cell * step, shrink_for(side, _MOST_CELLS)))

    def moved(base: Warp, shifts: np.ndarray) -> Warp:
        return Warp(base.grid, base.places + turned(jacobian, shifts))

    step, base = steps[0], origin(grid := grid_at(steps[0]))
    start = turned(np.linalg.inv(jacobian), guess(grid).places - base.places)
    if not near:
        shift = overall_shift(fixed.read(whole, step), moving.through(rough, whole, step))
        start += step * shift[:, None, None]
    # A supple field would settle on the part that fits at first. A stiff one carries its turn outwards.
    bent = False
    for _ in range(0 if near else _ROUNDS):
        (scores,) = measure(fixed, moving, moved(base, start), [step], 4)
        start += step * (move := broad_move(cell_ties(scores, grid.spacing // step), bent))
        if np.hypot(*move).mean() < _SETTLED:
            if bent or not parallax:
                break
            bent = True

    shifts, cutoff, evidence = Warp(grid, start), 0.0, list[_Patches]()
    for step in steps:
        first, last = step == steps[0], step == steps[-1]
        base = origin(grid := grid_at(step))
        start, octaves = shifts.on(grid).places, [step, 2 * step][: 1 + last]
        reach = 5 if first and not last else 3 if step > 2 * steps[-1] else 2
        volumes = measure(fixed, moving, moved(base, start), octaves, reach)
        patches = [_Patches.of(x, grid.spacing, octave) for x, octave in zip(volumes, octaves, strict=True)]
        evidence += patches[: last or not first]  # an octave that has been fitted would bear that fit out
        split = Split.of(start.shape[1:], parallax)
        ties = merged(
            *(cell_ties(x, grid.spacing // n, split.half) for x, n in zip(volumes, octaves, strict=True))
        )
        models = (
            MODELS[: MODELS.index(richest) + 1] if last and not parallax else MODELS[-1 if cutoff else 0 :]
        )
        model = fit(ties, split, start / step, cutoff * grid.spacing, models)
        local = bumps(ties, start / step + ties.shifts - model.shifts) if parallax or not last else 0
        shifts, cutoff = Warp(grid, (model.shifts + local) * step), model.cutoff / grid.spacing
    offsets, clear, _ = patches[patches[1].share > 2 * patches[0].share]
    if not (
        clear.any() and any(x.convincing and (x is evidence[-1] or x.share > _BLURRED) for x in evidence)
    ):
        return None
    warp, share = moved(base, shifts.places), max(x.share for x in evidence)
    fields = grid.nodes, warp.places, start, model.held_out * step
    points, places, measured, predicted = (patch_means(np.moveaxis(x, 0, -1))[clear] for x in fields)
    turn = np.linalg.solve(jacobian, affine_between(points, places)[:2, :2]) - np.eye(2)
    if share < _BEYOND_DOUBT and abs(turn).max() > _MOST_TURN:
        return None
    before = measured + offsets[:, clear].T
    return Refined(warp, model.model, points, before, before - predicted, share)


def best_of[Attempt: Refined](attempts: Iterable[Attempt | None]) -> Attempt | None:
    """They are drawn, cheapest first, until one leaves no doubt."""
    best: Attempt | None = None
    for attempt in filter(None, attempts):
        if best is None or len(attempt.points) > 1.1 * len(best.points):
            best = attempt
        if attempt.share >= _BEYOND_DOUBT:
            break
    return best


def searched(fixed: Octaves, moving: Octaves, model: SAHomo | None) -> np.ndarray | None:
    """`moving_from_fixed` by the search, at any turn and zoom."""
    from kornia_sahomo.estimate import estimate_homography

    (template, moving_from_template), (search, fixed_from_search) = (
        x.overview(x.raster.whole, _SEARCHED_SIDE) for x in (moving, fixed)
    )
    found = estimate_homography(template, search, model=model).homography
    return None if found is None else moving_from_template @ np.linalg.inv(fixed_from_search @ found)
