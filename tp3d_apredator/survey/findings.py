"""What an adjustment did, in figures and in words."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from tp3d_apredator.io.crs import Crs, as_pyproj
from tp3d_apredator.survey.agreement import Agreement, measure_agreement
from tp3d_apredator.survey.backend.acceptance import NO_BETTER, WORSE, Solved
from tp3d_apredator.survey.backend.biases import APPLIED, Bias
from tp3d_apredator.survey.corrections import DZ
from tp3d_apredator.survey.frontend.pings import BY_POSITION
from tp3d_apredator.survey.ties import CONTRADICTED, UNCLOSED, Ties
from tp3d_apredator.survey.track import Track

SUMMARY_VERSION = 2
_FAR_FROM_TIES = 2.0  # Swath widths along the track. There a correction is more guessed than measured.
_MOSTLY_GUESSED = 0.25
_TELLING = 0.1  # In swath widths. A looser tie says nothing of the position in one direction.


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
    reason: str  # Why it has no tie, or why its correction was withheld; otherwise empty.
    corrected: bool
    sha256: str  # Of the input.


@dataclass(frozen=True)
class Crossover:
    """Root mean square offsets of the firm ties, each measured with its pair left out of the solve."""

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
    biases: list[Bias]
    agreement: list[Agreement]
    crs: str | None
    unit: str | None  # Of all lengths. None without a system, and then S-44 takes them for metres.
    software: str
    settings: dict[str, Any]

    def __bool__(self) -> bool:
        return self.success

    @property
    def untied(self) -> list[str]:
        return [line.name for line in self.lines if not line.ties]

    def to_dict(self) -> dict[str, Any]:
        return {"version": SUMMARY_VERSION, **asdict(self)}


def doubts(solved: Solved) -> np.ndarray:
    """Why each tie is not in the solution; empty for those that are."""
    notes = np.where(solved.ties.note == "", "switched off in the tie file", solved.ties.note)
    return np.where(solved.ties.use, np.where(solved.solution.kept, "", CONTRADICTED), notes)


def summarise(
    solved: Solved, fixed: Collection[int], crs: Crs | None, settings: dict[str, Any]
) -> Adjustment:
    track, ties, solution, gaps, held = solved
    is_far = _far_from_ties(track, ties.take(solution.kept & (ties.deviations < _TELLING * track.width)))
    reasons = doubts(solved)
    lines = [_line_report(solved, i, i in fixed, is_far, reasons) for i in range(len(track.surveyed))]
    reason = ""
    if not solution.kept.any():
        reason = f"no trustworthy tie: {_commonest(reasons, 'no two passes overlap')}"
    elif not solution.corrections.any():
        reason = (
            WORSE if set(held.values()) == {WORSE} else "the lines already agree to within the ties' errors"
        )
        reason = f"no line gains: {NO_BETTER}" if NO_BETTER in held.values() else reason
    system = as_pyproj(crs) if crs else None
    return Adjustment(
        bool(solution.kept.any()) and reason != WORSE,
        reason,
        lines,
        _crossover(solved) if solution.kept.any() else None,
        int(solution.kept.sum()),
        int((ties.use & ~solution.kept).sum()),
        len(set(ties.pair[~ties.use])),
        _line_warnings(solved, lines) + _survey_warnings(solved),
        solution.biases,
        measure_agreement(track, gaps, system.axis_info[0].unit_conversion_factor if system else 1.0),
        system and system.name + (f" (EPSG:{crs})" if isinstance(crs, int) else ""),
        system and system.axis_info[0].unit_name,
        f"apredator {version('sahomo-apredator')}",
        settings,
    )


def describe(result: Adjustment) -> str:
    rows = [f"{'unchanged' if result.success else 'refused'}: {result.reason}"] * bool(result.reason)
    rows.append(
        f"ties       {result.ties_kept:,} kept, {result.ties_contradicted:,} contradicted; "
        f"{result.pairs_refused:,} pairs refused"
    )
    if error := result.crossover:
        rows.append(f"crossover  {error.horizontal_before:.3f} before, {error.horizontal_after:.3f} after")
    for depths in result.agreement[:1]:
        rows.append(f"depths     95 % within {depths.before.p95:.3f} before, {depths.after.p95:.3f} after")
    applied = [bias for bias in result.biases if bias.status == APPLIED]
    rows += [f"{b.name:<10} {b.value:.3f} +- {b.sigma:.3f} {b.unit}" for b in applied if not b.line]
    if names := sorted({bias.name for bias in applied if bias.line}):
        rows.append(f"by line    {', '.join(names)}")
    return "\n".join(rows + [f"warning    {warning}" for warning in result.warnings])


def tie_offsets(solved: Solved) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The sizes of the firm ties' offsets: as recorded, and as a solve without their pairs leaves them."""
    rows = solved.ties.firm(solved.solution.kept, solved.track.width)
    before, after = solved.ties.offset[rows], solved.solution.held_out[rows]
    known = ~np.isnan(before[:, 2])
    return {
        "Horizontal": (np.hypot(*before[:, :2].T), np.hypot(*after[:, :2].T)),
        "Vertical": (np.abs(before[known, 2]), np.abs(after[known, 2])),
    }


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _far_from_ties(track: Track, ties: Ties) -> np.ndarray:
    reach = _FAR_FROM_TIES * np.array([line.width for line in track.lines])[track.line]
    path = track.along + track.leg * (track.along.max() + 2 * reach.max())
    tied = np.sort(path[np.concatenate([ties.source, ties.target])])
    is_far: np.ndarray = np.searchsorted(tied, path - reach) == np.searchsorted(tied, path + reach)
    return is_far


def _line_report(
    solved: Solved, index: int, is_fixed: bool, is_far: np.ndarray, reasons: np.ndarray
) -> LineReport:
    track, ties, solution, _, held = solved
    line, pings = track.lines[index], track.pings_of(index)
    own = (track.line[ties.source] == index) | (track.line[ties.target] == index)
    shifts, is_corrected = (
        np.hypot(*solution.corrections[pings, :2].T),
        bool(solution.corrections[pings].any()),
    )
    kept = int((own & solution.kept).sum())
    alone = "it overlaps no other pass" if line.submaps else "it has too few soundings to show a surface"
    withheld = next(
        (held[leg] for leg in np.unique(track.leg[pings]) if leg in held and not is_corrected), ""
    )
    return LineReport(
        line.name,
        line.soundings,
        len(shifts),
        line.found_by,
        is_fixed,
        kept,
        float(is_far[pings].mean()),
        rms(shifts),
        float(shifts.max()),
        withheld if kept else _commonest(reasons[own], alone),
        is_corrected,
        line.digest,
    )


def _line_warnings(solved: Solved, lines: list[LineReport]) -> list[str]:
    track, _, solution, _, held = solved
    warnings = []
    for line in lines:
        fate = "follows the file that it continues" if line.corrected else "is unchanged"
        if not line.ties and solution.kept.any():
            warnings.append(f"{line.name} has no trustworthy tie and {fate}: {line.reason}")
        elif line.ties and line.guessed > _MOSTLY_GUESSED and line.largest_shift:
            warnings.append(f"{line.guessed:.0%} of {line.name} is over two swaths from its nearest tie")
    for section in track.sections:
        leg = track.leg[section.start]
        if leg in held and solution.corrections.any():
            warnings.append(f"{track.label(section)} is unchanged: {held[leg]}")
        elif (
            solution.groups[leg] < 0
            and not track.is_reference[section.start]
            and lines[track.line[section.start]].ties
        ):
            is_levelled = solution.corrections[section].any()
            fate = "only its depths were corrected" if is_levelled else "it is unchanged"
            warnings.append(f"no tie fixes the position of {track.label(section)}, so {fate}")
    if untimed := [line.name for line in track.lines if line.has_unreadable_times]:
        warnings.append(
            f"times are unreadable, or ambiguous as 04/01/2027 is, so they were ignored: {', '.join(untimed)}"
        )
    if unordered := [line.name for line in lines if line.pings_from == BY_POSITION and line.ties]:
        warnings.append(
            f"rows are not in ping order, so they were taken along the line: {', '.join(unordered)}"
        )
    return warnings


def _survey_warnings(solved: Solved) -> list[str]:
    track, ties, solution, *_ = solved
    warnings = [
        f"the navigation jumps by {bias.value:.1f} at {bias.line}, and the track was broken there"
        for bias in solution.biases
        if bias.name == "jumps" and bias.status == APPLIED
    ]
    remarks = defaultdict(list)
    for bias in solution.unresolved:
        if bias.name == "jumps":
            warnings.append(f"the navigation seems to jump at {bias.line}, but too few ties measure it")
        else:
            remarks[bias.name].append(bias.remark)
    warnings += [f"{name} may be in error, but is not applied: {own[0]}" for name, own in remarks.items()]
    if track.reference and solution.groups[-1] < 0:
        warnings.append(f"no tie joins the survey to {track.reference.name}, so it keeps its own offset")
    closed = track.groups(ties.take(solution.kept & (ties.note != UNCLOSED)))
    for section in (s for s in track.sections if solution.corrections[s, :DZ].any()):
        leg = track.leg[section.start]
        largest = Counter(closed[(solution.groups == solution.groups[leg]) & (closed >= 0)]).most_common(1)
        if solution.groups[leg] >= 0 and closed[leg] not in dict(largest):
            warnings.append(f"the position of {track.label(section)} rests on gentle relief, and {UNCLOSED}")
    groups = [
        ", ".join(track.label(s) for s in track.sections if solution.groups[track.leg[s.start]] == group)
        for group in np.unique(solution.groups[solution.groups >= 0])
    ]
    if len(groups) > 1:
        warnings.append(f"no tie joins these groups, so each keeps its own offset: {'; '.join(groups)}")
    return warnings


def _crossover(solved: Solved) -> Crossover:
    (before, after), vertical = tie_offsets(solved).values()
    return Crossover(rms(before), rms(after), *(rms(sizes) if len(sizes) else None for sizes in vertical))


def _commonest(reasons: np.ndarray, otherwise: str) -> str:
    return str(Counter(reasons).most_common(1)[0][0]) if len(reasons) else otherwise
