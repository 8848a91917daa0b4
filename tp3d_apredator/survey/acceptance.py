"""Doing no harm: a line moves only if soundings that no tie has seen then agree better with other passes."""

from collections.abc import Collection

import numpy as np

from tp3d_apredator.geometry.scale import footprint
from tp3d_apredator.geometry.surface import HEIGHT, fit_surface, planes_at
from tp3d_apredator.survey.overlaps import find_pairs
from tp3d_apredator.survey.solve import Solution, solve
from tp3d_apredator.survey.ties import Ties
from tp3d_apredator.survey.track import Piece, Track

NO_BETTER = "soundings left out of the solve agree no better when it is corrected"
_BLOCK = 25  # Neighbouring soundings share errors, so this many have one vote.
_SURE = 3.0  # Deviations.


def solve_harmlessly(track: Track, ties: Ties, fixed: Collection[int]) -> tuple[Solution, set[int]]:
    """The solution, and the lines that were held still because moving them did no good."""
    held: set[int] = set()
    while True:
        solution = solve(track, ties, {*fixed, *held}, validate=True)
        gains: dict[int, list[np.ndarray]] = {
            int(line): [np.zeros(1)] for line in np.unique(track.line[solution.corrections.any(axis=1)])
        }
        for pair in find_pairs(track, solution.corrections, 0 * track.submap_widths) if gains else ():
            source, *targets = (track.piece(i, solution.corrections) for i in (pair.source, *pair.targets))
            for line in gains.keys() & track.line[[source.first_ping, targets[0].first_ping]].tolist():
                gains[line] += [_gains([source], targets), _gains(targets, [source])]
        votes = {line: np.concatenate(parts) for line, parts in gains.items()}
        if not (failed := {line for line, v in votes.items() if v.sum() <= _SURE * np.sqrt(v @ v)}):
            return solution, held
        held |= failed


def _gains(own: list[Piece], other: list[Piece]) -> np.ndarray:
    """How much nearer each block of one side's check soundings comes to the other side's surface."""
    states = [
        [np.concatenate([move(piece, load(piece)) for piece in side]) for side, load in
         ((own, lambda piece: piece.submap.checks + piece.submap.origin), (other, lambda piece: piece.submap.load()))]
        for move in (lambda piece, points: points, Piece.moved)
    ]  # fmt: skip
    cell = 1.5 * np.sqrt(footprint(states[0][1]) / len(states[0][1]))
    gaps = np.abs([c[:, 2] - planes_at(fit_surface(cloud, cell), c)[:, HEIGHT] for c, cloud in states])
    gaps = gaps[:, ~np.isnan(gaps).any(axis=0)]
    if not gaps.size:
        return np.zeros(0)
    costs = np.log1p((gaps / (np.median(gaps, axis=1).min() + 1e-6 * cell)) ** 2)
    return np.bincount(np.arange(gaps.shape[1]) // _BLOCK, costs[0] - costs[1])
