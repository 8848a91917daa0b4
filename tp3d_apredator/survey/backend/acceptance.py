"""Doing no harm: a leg moves only if soundings that no tie has seen then agree better with other passes."""

from collections.abc import Callable, Collection
from typing import NamedTuple, Self

import numpy as np

from tp3d_apredator.survey.backend.solve import Solution, solve
from tp3d_apredator.survey.ties import Ties
from tp3d_apredator.survey.track import Track

NO_BETTER = "soundings left out of the solve agree no better when it is corrected"
WORSE = "soundings left out of the solve agree worse when it is corrected"
_BLOCK = 25  # Neighbouring soundings share errors, so this many have one vote.
_SURE = 3.0  # Deviations.
_WORTHWHILE = 0.02  # The mean gain, which is about the share by which the gaps shrink.


class Gaps(NamedTuple):
    """Check soundings' z less that of another pass's surface. An entry a comparison."""

    ping: np.ndarray
    other_ping: np.ndarray
    is_bed: np.ndarray
    is_crossing: np.ndarray
    angle: np.ndarray  # Of the beam, in degrees to starboard.
    z: np.ndarray
    before: np.ndarray  # NaN where the recorded passes did not overlap.
    after: np.ndarray
    gain: np.ndarray  # The fall in a robust cost.

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        empty: list[np.ndarray] = [np.zeros(0, kind) for kind in (int, int, bool, bool, *[np.float32] * 5)]
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self))

    def on_bed(self) -> Self:
        """Those that measure depth, both before and after."""
        return self.take(self.is_bed & ~np.isnan(self.before))


class Solved(NamedTuple):
    track: Track
    ties: Ties
    solution: Solution
    gaps: Gaps
    held: dict[int, str]  # The legs whose corrections were not borne out, and why.


def solve_harmlessly(
    track: Track,
    ties: Ties,
    compare: Callable[[np.ndarray], Gaps],
    fixed: Collection[int] = (),
    without: Collection[str] = (),
) -> Solved:
    """Solve, check, hold still each leg that did not gain, and solve again until all that move do gain."""
    held: dict[int, str] = {}
    solution = None
    while True:
        solution = solve(track, ties, fixed, held, without, validate=True, start=solution)
        gaps = compare(solution.corrections)
        legs = track.leg[gaps.ping], track.leg[gaps.other_ping]
        moved = np.unique(track.leg[solution.corrections.any(axis=1)]).tolist()
        faults = {leg: _fault(gaps.take((legs[0] == leg) | (legs[1] == leg))) for leg in moved}
        if not any(faults.values()):
            return Solved(track, ties, solution, gaps, held)
        held |= {leg: fault for leg, fault in faults.items() if fault}


def _fault(gaps: Gaps) -> str:
    votes, bed = np.bincount(np.arange(len(gaps.gain)) // _BLOCK, gaps.gain), gaps.on_bed()
    bar = max(_SURE * float(np.linalg.norm(votes)), _WORTHWHILE * len(gaps.gain))
    if votes.sum() < -bar:
        return WORSE
    count = len(bed.ping)  # A median's own error is about one in the root of this.
    is_bed_worse = count and np.median(np.abs(bed.after)) > (1 + count**-0.5) * np.median(np.abs(bed.before))
    return NO_BETTER if votes.sum() <= bar or is_bed_worse else ""
