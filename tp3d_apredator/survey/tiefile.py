"""``ties.csv``, which a person may edit in a spreadsheet and solve again from."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd

from tp3d_apredator.errors import InputError
from tp3d_apredator.survey.ties import Ties
from tp3d_apredator.survey.track import Track, name_key

TIES_VERSION = 1
MAX_TIES = 1_000_000
_NEEDED = ("source", "target", "x", "y", "dx", "dy")
_YES, _NO = ("yes", "y", "true", "1", ""), ("no", "n", "false", "0")
_USUAL_SIGMA = 0.003  # In swath widths, where the cell is blank: about what an eye can match.
_FURTHEST = 2.0  # In swath widths, by which a tie's end may lie beyond its ping's outer beams.


def as_text(name: str) -> str:
    """A file's name that a spreadsheet will not take for a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "'", "\t", "\r")) else name


def tie_table(track: Track, ties: Ties) -> pd.DataFrame:
    names = np.array([as_text(line.name) for line in track.lines], object)
    numbers = np.concatenate([line.numbers for line in track.lines])
    sigmas = np.sqrt(np.diagonal(ties.covariance, axis1=1, axis2=2))
    lengths = np.column_stack([ties.place, ties.offset, sigmas, ties.sigma_z]).round(decimals(track) + 1)
    lengths[:, 5:] = np.maximum(lengths[:, 5:], 10.0 ** -(decimals(track) + 1))
    return pd.DataFrame(
        {
            "use": np.where(ties.use, "yes", "no"),
            "pair": ties.pair,
            "source": names[track.line[ties.source]],
            "source_ping": numbers[ties.source],
            "target": names[track.line[ties.target]],
            "target_ping": numbers[ties.target],
            **dict(
                zip(("x", "y", "dx", "dy", "dz", "sigma_x", "sigma_y", "sigma_z"), lengths.T, strict=True)
            ),
            "correlation": (ties.covariance[:, 0, 1] / sigmas.prod(axis=1)).clip(-0.999, 0.999).round(3),
            "note": ties.note,
            "version": TIES_VERSION,
        }
    )


def decimals(track: Track) -> int:
    """Enough for a hundred-thousandth of the swath, and always for millimetres."""
    return max(3, int(np.ceil(5 - np.log10(track.width))))


def read_ties(path: Path, track: Track) -> Ties:
    rows = []
    for number, cells in _rows(path):
        try:
            rows += _tie(cells, track, -number)
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
    return Ties.from_rows(rows)


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The cells under the header by their column's name, with their line numbers."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if path.stat().st_size > 300 * MAX_TIES:
        raise InputError(f"{path} is too large for a table of at most {MAX_TIES:,} ties")
    lines = path.read_text("utf-8-sig", "replace").split("\n")
    try:
        for first, line in enumerate(lines[:100]):
            for separator in ",;\t|":
                header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                names = [re.sub(r"[\s-]+", "_", name.strip().lower()) for name in header]
                if set(_NEEDED) <= set(names):
                    reader = csv.reader(lines[first + 1 :], delimiter=separator, skipinitialspace=True)
                    rows = [(first + 1 + reader.line_num, [cell.strip() for cell in row]) for row in reader]
                    return [
                        (n, _named(names, row, f"{path}, line {n}"))
                        for n, row in rows
                        if _is_a_tie(row, header)
                    ]
    except csv.Error as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    raise InputError(f"{path} has no UTF-8 header that names the columns {', '.join(_NEEDED)}")


def _is_a_tie(row: list[str], header: list[str]) -> bool:
    """Empty rows, lone remarks, comments and repeated headers are not."""
    return sum(map(bool, row)) > 1 and not row[0].startswith("#") and row != header


def _named(names: list[str], row: list[str], where: str) -> dict[str, str]:
    if any(row[len(names) :]):
        raise InputError(f"{where}: there are more cells than the header has names")
    return dict(zip(names, row, strict=False))


def _tie(cells: dict[str, str], track: Track, lone_pair: int) -> list[tuple]:
    if _number(cells, "version", TIES_VERSION) > TIES_VERSION:
        raise ValueError("a later release wrote this; upgrade to read it")
    word = cells.get("use", "").lower()
    if word not in _YES + _NO:
        raise ValueError(f"use must be yes or no, not {word!r}")
    try:
        return [_read(cells, track, word in _YES, lone_pair)]
    except ValueError:
        if word in _YES:
            raise
        return []  # Switching a row off must be a way to mend it.


def _read(cells: dict[str, str], track: Track, use: bool, lone_pair: int) -> tuple:
    place = np.array([_number(cells, "x"), _number(cells, "y")])
    offset = np.array([_number(cells, axis, None if use else np.nan) for axis in ("dx", "dy")])
    ends = ("source", place), ("target", place + np.nan_to_num(offset))
    source, target = (_ping(cells, side, point, track) for side, point in ends)
    sigmas = [_number(cells, f"sigma_{axis}", _USUAL_SIGMA * track.width) for axis in "xyz"]
    correlation = _number(cells, "correlation", 0.0)
    if min(sigmas) <= 0 or abs(correlation) > 1:
        raise ValueError("sigmas must be above 0, and the correlation from -1 to 1")
    correlation = float(np.clip(correlation, -0.999, 0.999))
    covariance = np.outer(sigmas[:2], sigmas[:2]) * [[1, correlation], [correlation, 1]]
    pair = round(_number(cells, "pair", lone_pair))
    dz = _number(cells, "dz", np.nan)
    return pair, source, target, place, [*offset, dz], covariance, sigmas[2], use, cells.get("note", "")


def _number(cells: dict[str, str], column: str, default: float | None = None) -> float:
    text = cells.get(column, "")
    if not text and default is not None:
        return default
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d\d?)?", text, re.ASCII) or len(text) > 30:
        raise ValueError(f"{column} must be a plain number, not {text[:40]!r}")
    if abs(value := float(text.replace(",", "."))) > 1e15:
        raise ValueError(f"{column} is too large")
    return value


def _ping(cells: dict[str, str], side: str, point: np.ndarray, track: Track) -> int:
    """The ping with the number given, or else the one whose centre is nearest."""
    name = cells.get(side, "")
    index = track.line_named.get(name_key(name))
    if index is None:
        raise ValueError(f"{name[:80]!r} is not among the lines; give it, or set use to no")
    line = track.lines[index]
    if cells.get(f"{side}_ping"):
        number = _number(cells, f"{side}_ping")
        if not line.numbers[0] <= number <= line.numbers[-1]:
            raise ValueError(f"{line.name} has no ping {number:g}")
        ping = np.searchsorted(line.numbers, number)
    else:
        ping = np.hypot(*(line.centres - point).T).argmin()
    if np.hypot(*(line.centres[ping] - point)) > line.reach + _FURTHEST * line.width:
        raise ValueError(f"the tie's {side} end lies far from {line.name}")
    return int(track.starts[index] + ping)
