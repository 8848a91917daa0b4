"""What an adjustment did, in figures and in words."""

from collections import Counter
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from tp3d_apredator.survey.acceptance import NO_BETTER
from tp3d_apredator.survey.pings import BY_POSITION
from tp3d_apredator.survey.solve import Solution
from tp3d_apredator.survey.ties import CONTRADICTED, Ties
from tp3d_apredator.survey.track import Track

SUMMARY_VERSION = 1
_FAR_FROM_TIES = 2.0  # Swath widths along the track. There a correction is more guessed than measured.
_MOSTLY_GUESSED = 0.25


@dataclass(frozen=True)
class LineReport:
    name: str
    soundings: int
    pings: int
    pings_from: str  # A ping or time column, row order, or position along the line.
    fixed: bool
    ties: int  # Those that the solve kept.
    guessed: float  # The share of its pings that are far from any of those.
    shift: float  # The root mean square of its horizontal corrections.
    largest_shift: float
    reason: str  # Why it has no tie; empty if it has.


@dataclass(frozen=True)
class Crossover:
    """Root mean square offsets of the kept ties, each measured with its pair left out of the solve."""

    horizontal_before: float
    horizontal_after: float
    vertical_before: float | None  # None if no tie has a dz.
    vertical_after: float | None


@dataclass(frozen=True)
class Adjustment:
    """The answer of :func:`adjust`. After a refusal the lines are written unchanged."""

    success: bool
    reason: str  # Why nothing was changed; empty if something was.
    lines: list[LineReport]  # In the order taken.
    crossover: Crossover | None
    ties_kept: int
    ties_contradicted: int
    pairs_refused: int
    warnings: list[str]

    def __bool__(self) -> bool:
        return self.success

    @property
    def untied(self) -> list[str]:
        return [line.name for line in self.lines if line.reason]

    def to_dict(self) -> dict[str, Any]:
        return {"version": SUMMARY_VERSION, **asdict(self)}


class Solved(NamedTuple):
    track: Track
    ties: Ties
    solution: Solution

    @property
    def doubts(self) -> np.ndarray:
        """Why each tie is not in the solution; empty for those that are."""
        notes = np.where(self.ties.note == "", "switched off in the tie file", self.ties.note)
        return np.where(self.ties.use, np.where(self.solution.kept, "", CONTRADICTED), notes)


def summarise(solved: Solved, fixed: Collection[int], held: Collection[int]) -> Adjustment:
    track, ties, solution = solved
    is_far = _far_from_ties(track, ties.take(solution.kept))
    lines = [_line_report(solved, index, index in fixed, is_far) for index in range(len(track.lines))]
    reason = ""
    if held and not solution.corrections.any():
        reason = NO_BETTER
    elif not solution.kept.any():
        reason = f"no trustworthy tie: {_commonest(solved.doubts, 'no two passes overlap')}"
    elif not solution.corrections.any():
        reason = "the lines already agree to within the ties' errors"
    return Adjustment(
        bool(solution.kept.any()),
        reason,
        lines,
        _crossover(ties, solution) if solution.kept.any() else None,
        int(solution.kept.sum()),
        int((ties.use & ~solution.kept).sum()),
        len(set(ties.pair[~ties.use])),
        _warnings(solved, lines) + [f"{lines[index].name} is unchanged: {NO_BETTER}" for index in held],
    )


def describe(result: Adjustment) -> str:
    rows = [f"{'unchanged' if result.success else 'refused'}: {result.reason}"] * bool(result.reason)
    rows.append(
        f"ties       {result.ties_kept:,} kept, {result.ties_contradicted:,} contradicted; "
        f"{result.pairs_refused:,} pairs refused"
    )
    if error := result.crossover:
        rows.append(f"crossover  {error.horizontal_before:.3f} before, {error.horizontal_after:.3f} after")
    return "\n".join(rows + [f"warning    {warning}" for warning in result.warnings])


def _far_from_ties(track: Track, ties: Ties) -> np.ndarray:
    reach = _FAR_FROM_TIES * np.array([line.width for line in track.lines])[track.line]
    path = track.along + track.leg * (track.along.max() + 2 * reach.max())
    tied = np.sort(path[np.concatenate([ties.source, ties.target])])
    is_far: np.ndarray = np.searchsorted(tied, path - reach) == np.searchsorted(tied, path + reach)
    return is_far


def _line_report(solved: Solved, index: int, is_fixed: bool, is_far: np.ndarray) -> LineReport:
    track, ties, solution = solved
    line = track.lines[index]
    own = (track.line[ties.source] == index) | (track.line[ties.target] == index)
    shifts = np.hypot(*solution.corrections[track.pings_of(index), :2].T)
    kept = int((own & solution.kept).sum())
    alone = "it overlaps no other pass" if line.submaps else "it has too few soundings to show a surface"
    return LineReport(
        line.name,
        line.soundings,
        len(shifts),
        line.found_by,
        is_fixed,
        kept,
        float(is_far[track.pings_of(index)].mean()),
        _rms(shifts),
        float(shifts.max()),
        "" if kept else _commonest(solved.doubts[own], alone),
    )


def _warnings(solved: Solved, lines: list[LineReport]) -> list[str]:
    track, _, solution = solved
    warnings = []
    for line in lines:
        fate = "follows the file that it continues" if line.largest_shift else "is unchanged"
        if line.reason and solution.kept.any():
            warnings.append(f"{line.name} has no trustworthy tie and {fate}: {line.reason}")
        elif line.ties and line.guessed > _MOSTLY_GUESSED and not line.fixed and line.largest_shift:
            warnings.append(f"{line.guessed:.0%} of {line.name} is over two swaths from its nearest tie")
    if untimed := [line.name for line in track.lines if line.has_unreadable_times]:
        warnings.append(
            f"times are unreadable, or ambiguous as 04/01/2027 is, so they were ignored: {', '.join(untimed)}"
        )
    if unordered := [line.name for line in lines if line.pings_from == BY_POSITION and line.ties]:
        warnings.append(
            f"rows are not in ping order, so they were taken along the line: {', '.join(unordered)}"
        )
    groups = [
        ", ".join(lines[index].name for index in np.unique(track.line[solution.groups[track.leg] == group]))
        for group in np.unique(solution.groups[solution.groups >= 0])
    ]
    if len(groups) > 1:
        warnings.append(f"no tie joins these groups, so each keeps its own offset: {'; '.join(groups)}")
    return warnings


def _crossover(ties: Ties, solution: Solution) -> Crossover:
    before, after = ties.offset[solution.kept], solution.held_out[solution.kept]
    known = ~np.isnan(before[:, 2])
    horizontal = [_rms(np.hypot(*offsets[:, :2].T)) for offsets in (before, after)]
    vertical = [_rms(offsets[known, 2]) if known.any() else None for offsets in (before, after)]
    return Crossover(horizontal[0], horizontal[1], vertical[0], vertical[1])


def _commonest(reasons: np.ndarray, otherwise: str) -> str:
    return str(Counter(reasons).most_common(1)[0][0]) if len(reasons) else otherwise


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
