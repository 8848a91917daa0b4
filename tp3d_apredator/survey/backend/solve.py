"""From ties to a correction for every ping."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tp3d_apredator.survey.backend.biases import (
    OFF,
    TERMS,
    UNDETERMINED,
    Bias,
    Term,
    horizontal_terms,
    vertical_terms,
)
from tp3d_apredator.survey.backend.priors import DriftPrior
from tp3d_apredator.survey.backend.problem import Problem
from tp3d_apredator.survey.corrections import DX, DY, DZ, ROLL, correct
from tp3d_apredator.survey.ties import Ties
from tp3d_apredator.survey.track import Track

_SIDEWAYS_ROLL = np.radians(0.03)  # More moves the soundings far enough sideways to solve again.


class Solution(NamedTuple):
    corrections: np.ndarray  # A row a ping.
    kept: np.ndarray  # Like the next two, a row a tie.
    misses: np.ndarray  # (ties, 3), the offsets that remain.
    held_out: np.ndarray  # The same when the tie's pair is left out of the solve; NaN if not asked for.
    groups: np.ndarray  # A number a leg, shared by those that ties join; -1 for a leg that none places.
    biases: list[Bias]
    unresolved: list[Bias]  # Those that are not determined, although together they clearly matter.
    priors: dict[int, DriftPrior]  # As learned, by the first axis.


def solve(
    track: Track,
    ties: Ties,
    fixed: Collection[int] = (),
    held: Collection[int] = (),
    without: Collection[str] = (),
    validate: bool = False,
    start: Solution | None = None,
) -> Solution:
    """The ``fixed`` lines, the ``held`` legs and legs with no tie get no correction.

    A leg whose ties give only depths keeps its position.

    The horizontal and the vertical are solved in turn, so that tide and refraction pull no line sideways.
    ``validate`` applies only what the ties determine, and what holds for ties that are left out.
    Without it the answer is only a step of the search for ties, and rough priors will do.
    ``start`` is a solution of similar ties. Its priors are kept, which saves most of the time.
    """
    is_fixed = np.isin(track.line, list(fixed)) | track.is_reference
    kept = ties.use & ~(is_fixed[ties.source] & is_fixed[ties.target])
    is_free = ~is_fixed & ~np.isin(track.leg, list(held))
    matters, is_placing = is_free[ties.source] | is_free[ties.target], ties.placing(track.width)
    shifts, levels, left_out = track.no_corrections(), track.no_corrections(), np.zeros(ties.offset.shape)
    problems: dict[int, Problem] = {}
    priors = dict(start.priors) if start else {}

    def learned(axes: list[int], own: Ties, terms: list[Term], offsets: np.ndarray) -> Problem:
        terms = [term for term in terms if (term.name or "jumps") not in without]
        problem = Problem(track, own, axes, is_free, terms, offsets)
        problem.learn(priors.get(axes[0]), is_rough=not validate)
        problems[axes[0]] = problem
        return problem

    for _ in range(2 if (kept & matters).any() else 0):
        rows = np.flatnonzero(kept & matters)
        terms = horizontal_terms(
            track, is_free & (track.groups(ties.take(kept & is_placing))[track.leg] >= 0)
        )
        own = ties.take(rows)
        problem = learned([DX, DY], own, terms, remaining(track, own, levels))
        # The design is linear in the turns, and this is the rest of their effect.
        problem.relinearise(remaining(track, own, levels + problem.corrections()))
        kept[rows] = problem.weights > 0
        if validate:
            left_out[rows, :DZ] = problem.validate(may_drift=True)
        shifts = problem.corrections() * (track.groups(ties.take(kept & is_placing))[track.leg, None] >= 0)

        if (has_dz := kept[rows] & ~np.isnan(own.offset[:, DZ])).any():
            own = own._replace(sigma_z=np.hypot(own.sigma_z, problem.depth_errors())).take(has_dz)
            is_tied = track.groups(ties.take(kept))[track.leg] >= 0
            # The drift takes up roll's sideways part, so on a slope that must not count again.
            offsets = own.offset.copy()
            offsets[:, DZ] -= np.sum(own.slope * remaining(track, own, shifts + levels)[:, :2], axis=1)
            problem = learned([DZ], own, vertical_terms(track, is_free & is_tied), offsets)
            if validate:
                left_out[rows[has_dz], DZ:] = problem.validate(may_drift="tide" not in without)
            levels = problem.corrections() * is_tied[:, None]
        priors |= {axis: problem.prior for axis, problem in problems.items()}
        if np.abs(levels[:, ROLL]).max() < _SIDEWAYS_ROLL:
            break
    total = shifts + levels
    misses = remaining(track, ties, total)
    held_out = np.where(kept[:, None] & validate, misses + left_out, np.nan)
    biases = [bias for problem in problems.values() for bias in problem.biases]
    unresolved = [bias for problem in problems.values() for bias in problem.unresolved]
    placed = track.groups(ties.take(kept & is_placing))
    return Solution(total, kept, misses, held_out, placed, _complete(biases, without), unresolved, priors)


def remaining(track: Track, ties: Ties, corrections: np.ndarray) -> np.ndarray:
    """The ties' offsets between the corrected lines, with dz as measured in one place on a slope."""
    ends = (ties.place, ties.source), (ties.place + np.nan_to_num(ties.offset), ties.target)
    source, target = (correct(points, track.poses[pings], corrections[pings]) for points, pings in ends)
    misses: np.ndarray = target - source + 0 * ties.offset
    misses[:, DZ] -= np.sum(ties.slope * misses[:, :2], axis=1)
    return misses


def _complete(biases: list[Bias], without: Collection[str]) -> list[Bias]:
    """With an entry for each term that was not solved for."""
    needs = {"latency": "times", "refraction": "a sonar's swaths", "tide": "a dz"}
    for name in set(TERMS) - {bias.name for bias in biases}:
        if name in without:
            biases.append(Bias(name, "", None, None, "", OFF))
        elif name != "jumps":
            remark = f"it needs tied lines that may move, with {needs.get(name, 'pings')}"
            biases.append(Bias(name, "", None, None, "", UNDETERMINED, remark))
    return sorted(biases, key=lambda bias: TERMS.index(bias.name))
