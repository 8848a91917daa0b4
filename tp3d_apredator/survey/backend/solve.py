"""From ties to a correction for every ping."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tp3d_apredator.survey.backend.biases import (
    OFF,
    TERMS,
    UNDETERMINED,
    Bias,
    horizontal_terms,
    vertical_terms,
)
from tp3d_apredator.survey.backend.priors import DriftPrior
from tp3d_apredator.survey.backend.problem import Problem
from tp3d_apredator.survey.corrections import DZ, ROLL, correct
from tp3d_apredator.survey.ties import Ties
from tp3d_apredator.survey.track import Track

_SIDEWAYS_ROLL = np.radians(0.03)  # More moves the soundings far enough sideways to solve again.


class Solution(NamedTuple):
    corrections: np.ndarray  # A row a ping.
    kept: np.ndarray  # Like the next two, a row a tie.
    misses: np.ndarray  # (ties, 3), the offsets that remain.
    held_out: np.ndarray  # The same when the tie's pair is left out of the solve; NaN if not asked for.
    groups: np.ndarray  # A number a leg, shared by those that ties join; -1 for a leg with no tie.
    biases: list[Bias]
    unresolved: list[Bias]  # Those that are not determined, although together they clearly matter.
    priors: dict[int, DriftPrior]  # The horizontal one and the vertical one, as learned.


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

    The horizontal and the vertical are solved in turn, so that tide and refraction pull no line sideways.
    ``validate`` applies only what the ties determine, and what holds for ties that are left out.
    ``start`` is a solution of similar ties, from whose priors the search for these begins.
    """
    is_fixed = np.isin(track.line, list(fixed)) | track.is_reference
    kept = ties.use & ~(is_fixed[ties.source] & is_fixed[ties.target])
    is_free = ~is_fixed & ~np.isin(track.leg, list(held))
    is_tied = _groups(track, ties.take(kept))[track.leg] >= 0
    matters = is_free[ties.source] | is_free[ties.target]
    corrections, left_out = [track.no_corrections(), track.no_corrections()], np.zeros(ties.offset.shape)
    problems: dict[int, Problem] = {}
    priors = dict(start.priors) if start else {}
    for _ in range(2):
        for side, (axes, find_terms) in enumerate((([0, 1], horizontal_terms), ([DZ], vertical_terms))):
            offsets = remaining(track, ties, corrections[1 - side])
            if not len(rows := np.flatnonzero(kept & matters & ~np.isnan(offsets[:, axes[0]]))):
                continue
            terms = [
                term for term in find_terms(track, is_free & is_tied) if (term.name or "jumps") not in without
            ]
            own = ties.take(rows)
            problem = Problem(track, own, axes, is_free, terms, offsets[rows])
            problem.learn(priors.get(side))
            if axes != [DZ]:  # The design is linear in the turns, and this is the rest of their effect.
                problem.relinearise(remaining(track, own, corrections[1] + problem.corrections()))
                kept[rows] = problem.weights > 0
            if validate:
                left_out[rows[:, None], axes] = problem.validate(axes != [DZ] or "tide" not in without)
            problems[side], priors[side], corrections[side] = problem, problem.prior, problem.corrections()
        if np.abs(corrections[1][:, ROLL]).max() < _SIDEWAYS_ROLL:
            break
    groups, total = _groups(track, ties.take(kept)), corrections[0] + corrections[1]
    total[groups[track.leg] < 0] = 0
    misses = remaining(track, ties, total)
    held_out = np.where(kept[:, None] & validate, misses + left_out, np.nan)
    biases = [bias for problem in problems.values() for bias in problem.biases]
    unresolved = [bias for problem in problems.values() for bias in problem.unresolved]
    return Solution(total, kept, misses, held_out, groups, _complete(biases, without), unresolved, priors)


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


def _groups(track: Track, ties: Ties) -> np.ndarray:
    ends = track.leg[ties.source], track.leg[ties.target]
    links = sparse.coo_array((np.ones(len(ties.source)), ends), (len(track.legs), len(track.legs)))
    tied = np.isin(np.arange(len(track.legs)), ends)
    return np.where(tied, connected_components(links, directed=False)[1], -1)
