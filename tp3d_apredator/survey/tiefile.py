"""``ties.csv``, which a person may edit in a spreadsheet and solve again from."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.table import Table, is_number, open_table, words
from tp3d_apredator.survey.corrections import Pose
from tp3d_apredator.survey.frontend.pings import BY_NUMBER
from tp3d_apredator.survey.ties import Ties
from tp3d_apredator.survey.track import Track, name_key

TIES_VERSION = 3
MAX_TIES = 1_000_000
_NEEDED = ("source", "target", "x", "y", "dx", "dy")
_YES, _NO = ("yes", "y", "true", "1", ""), ("no", "n", "false", "0")
_USUAL_SIGMA = 0.003  # In swath widths, where the cell is blank: about what an eye can match.
_MOST = 1 - 1e-9  # Of a correlation. A tie on a straight ridge comes close.
_ABEAM = 0.25  # In swath widths along the track.
_FURTHEST = 2.0  # In swath widths, by which a tie's end may lie beyond its ping's outer beams.


def as_text(name: str) -> str:
    """A file's name that a spreadsheet will not take for a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "'", "\t", "\r")) else name


def tie_table(track: Track, ties: Ties) -> pd.DataFrame:
    names = np.array([as_text(line.name) for line in track.lines], object)
    sigmas = np.sqrt(np.diagonal(ties.covariance, axis1=1, axis2=2))
    lengths = np.column_stack([ties.place[:, :2], ties.offset, sigmas, ties.sigma_z]).round(
        decimals(track) + 1
    )
    lengths[:, 5:] = np.maximum(lengths[:, 5:], 10.0 ** -(decimals(track) + 1))
    return pd.DataFrame(
        {
            "use": np.where(ties.use, "yes", "no"),
            "pair": ties.pair,
            "source": names[track.line[ties.source]],
            "source_ping": track.numbers[ties.source],
            "target": names[track.line[ties.target]],
            "target_ping": track.numbers[ties.target],
            **dict(
                zip(("x", "y", "dx", "dy", "dz", "sigma_x", "sigma_y", "sigma_z"), lengths.T, strict=True)
            ),
            "correlation": (ties.covariance[:, 0, 1] / sigmas.prod(axis=1)).clip(-_MOST, _MOST).round(10),
            "note": ties.note,
            "version": TIES_VERSION,
            "z": ties.place[:, 2].round(decimals(track)),
            **dict(zip(("slope_x", "slope_y"), ties.slope.round(6).T, strict=True)),
        }
    )


def decimals(track: Track) -> int:
    """Enough for a hundred-thousandth of the swath, and always for millimetres."""
    return max(3, int(np.ceil(5 - np.log10(track.width))))


class _Row(NamedTuple):
    cells: dict[str, str]
    table: Table

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str, default: float | None = None) -> float:
        value = self.table.number(self.text(column))
        if value is not None and np.isnan(value):
            value = default
        if value is None or abs(value) > 1e15:
            raise ValueError(f"{column} must be a plain number, not {self.text(column)[:40]!r}")
        return value


def read_ties(path: Path, track: Track) -> Ties:
    ties = []
    for line, row in _rows(path):
        # Remarks, units and repeated headers have neither a place nor a line's name.
        if any(is_number(row.text(name)) or name_key(row.text(name)) in track.line_named for name in _NEEDED):
            try:
                ties += _tie(row, track, -line - 1)
            except ValueError as error:
                raise row.table.fault(line, error) from error
    return Ties.from_rows(ties)


def _rows(path: Path) -> Iterator[tuple[int, _Row]]:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if path.stat().st_size > 300 * MAX_TIES:
        raise InputError(f"{path} is too large for a table of at most {MAX_TIES:,} ties")
    table, head = open_table(path, _is_header)
    header = next(filter(_is_header, head), None)
    if header is None:
        raise InputError(f"{path} has no header that names the columns {', '.join(_NEEDED)}")
    names = _names(header)
    if twice := [name for name in _NEEDED if names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}")
    table = replace(table, first=head.index(header) + 1, width=len(names))
    for block in table.blocks():
        for line, cells in zip(block.lines.tolist(), block.rows(), strict=True):
            if sum(map(bool, cells)) > 1:
                yield line, _Row(dict(zip(names, cells, strict=False)), table)


def _names(row: list[str]) -> list[str]:
    return ["_".join(words(title)) for title in row]


def _is_header(row: list[str]) -> bool:
    return set(_NEEDED) <= set(_names(row))


def _tie(row: _Row, track: Track, lone_pair: int) -> list[tuple]:
    if row.number("version", TIES_VERSION) > TIES_VERSION:
        raise ValueError("a later release wrote this; upgrade to read it")
    word = row.text("use").lower()
    if word not in _YES + _NO:
        raise ValueError(f"use must be yes or no, not {word!r}")
    try:
        return [_read(row, track, word in _YES, lone_pair)]
    except ValueError:
        if word in _YES:
            raise
        return []  # Switching a row off must be a way to mend it.


def _read(row: _Row, track: Track, use: bool, lone_pair: int) -> tuple:
    place = np.array([row.number("x"), row.number("y")])
    offset = np.array([row.number(axis, None if use else np.nan) for axis in ("dx", "dy")])
    ends = ("source", place), ("target", place + np.nan_to_num(offset))
    source, target = (_ping(row, side, point, track) for side, point in ends)
    sigmas = [row.number(f"sigma_{axis}", _USUAL_SIGMA * track.width) for axis in "xyz"]
    correlation = row.number("correlation", 0.0)
    if min(sigmas) <= 0 or abs(correlation) > 1:
        raise ValueError("sigmas must be above 0, and the correlation from -1 to 1")
    correlation = float(np.clip(correlation, -_MOST, _MOST))
    covariance = np.outer(sigmas[:2], sigmas[:2]) * [[1, correlation], [correlation, 1]]
    pair = round(row.number("pair", lone_pair))
    dz = row.number("dz", np.nan)
    z = row.number("z", track.poses[source, Pose.SEABED_Z])
    slope = [row.number(f"slope_{axis}", 0.0) for axis in "xy"]
    return (
        pair,
        source,
        target,
        [*place, z],
        [*offset, dz],
        covariance,
        slope,
        sigmas[2],
        use,
        row.text("note"),
    )


def _ping(row: _Row, side: str, point: np.ndarray, track: Track) -> int:
    """The ping with the number given, or else the one whose centre is nearest."""
    name = row.text(side)
    index = track.line_named.get(name_key(name))
    if index is None:
        advice = "give it, or set use to no"
        if not name.isascii() and not row.table.encoding.lower().startswith("utf"):
            advice = f"the file's encoding was taken for {row.table.encoding}, so save it as UTF-8"
        raise ValueError(f"{name[:80]!r} is not among the lines; {advice}")
    line, version = track.lines[index], row.number("version", TIES_VERSION)
    ping = np.hypot(*(line.centres - point).T).argmin()
    number = row.number(f"{side}_ping", np.nan)
    if version < 3 and line.found_by != BY_NUMBER:
        # Earlier versions counted other pings in a lidar strip, so the count must lead to the place.
        if line.course.is_swath.all() and 0 <= number < len(line.numbers):
            x, y, east, north = line.course.poses[int(number), : Pose.SENSOR_Z]
            ping = int(number) if abs((point - (x, y)) @ (east, north)) < _ABEAM * line.width else ping
    elif not np.isnan(number):
        if line.record_pings is not None and version == 1:
            # Version 1 counts a raw file's datagrams. The ping at either end may have no position.
            if not 0 <= number < len(line.record_pings):
                raise ValueError(f"{line.name} has no ping {number:g}")
            number = np.clip(line.record_pings[int(number)], *line.numbers[[0, -1]])
        if not line.numbers[0] <= number <= line.numbers[-1]:
            raise ValueError(f"{line.name} has no ping {number:g}")
        ping = np.searchsorted(line.numbers, number)
    if np.hypot(*(line.centres[ping] - point)) > line.reach + _FURTHEST * line.width:
        raise ValueError(f"the tie's {side} end lies far from {line.name}")
    return int(track.starts[index] + ping)
