"""The corrected lines, and the tables that say how they were corrected."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.las import write_las
from tp3d_apredator.io.raw import RAW_SUFFIXES
from tp3d_apredator.io.rewriting import rewrite
from tp3d_apredator.io.soundings import Soundings
from tp3d_apredator.survey.findings import Solved
from tp3d_apredator.survey.lines import read_line
from tp3d_apredator.survey.tiefile import as_text, decimals, tie_table
from tp3d_apredator.survey.track import YAW, Track, correct

_ROWS_AT_ONCE = 200_000


def write_line(track: Track, corrections: np.ndarray, index: int, out: Path) -> None:
    line, corrections = track.lines[index], corrections[track.pings_of(index)]
    is_raw = line.path.suffix.lower() in RAW_SUFFIXES
    if not is_raw and not corrections.any():
        shutil.copyfile(line.path, out)
        return
    soundings, pings = read_line(line.path, line.crs), np.load(line.pings_path)
    if len(pings) != len(soundings.xyz):
        raise InputError(f"{line.path} changed while the survey was being adjusted")
    old = soundings.xyz
    soundings = soundings if is_raw else Soundings(old)  # Frees its clocks.
    new = np.empty_like(old)
    corrections = np.vstack([corrections, np.zeros(4)])  # The last is for the rows of ping -1.
    for first in range(0, len(old), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        new[rows] = correct(old[rows], line.centres.take(pings[rows], 0), corrections.take(pings[rows], 0))
    if is_raw:
        moved = soundings._replace(xyz=new, rejected=(pings < 0) | np.asarray(soundings.rejected))
        (write_las if out.suffix == ".laz" else _write_csv)(out, moved)
    else:
        rewrite(line.path, out, old, new)


def _write_csv(path: Path, soundings: Soundings) -> None:
    """A raw file's accepted soundings. Other programs would not heed a column that marks the rest."""
    kept = np.flatnonzero(~np.asarray(soundings.rejected))
    columns = (*soundings.xyz.T, soundings.time, soundings.ping, soundings.beam)
    with path.open("w") as file:
        file.write("x,y,z,time,ping,beam\n")
        for rows in np.array_split(kept, len(kept) // _ROWS_AT_ONCE + 1):
            values = np.column_stack([np.asarray(column)[rows] for column in columns])
            file.write("%.3f,%.3f,%.3f,%.3f,%d,%d\n" * len(rows) % tuple(values.ravel().tolist()))


def write_corrections(path: Path, track: Track, corrections: np.ndarray) -> None:
    places = decimals(track)
    table = pd.DataFrame(
        {
            "line": np.array([as_text(line.name) for line in track.lines], object)[track.line],
            "ping": np.concatenate([line.numbers for line in track.lines]),
            "time": np.concatenate(
                [np.nan * ln.numbers if ln.times is None else ln.times for ln in track.lines]
            ),
            **dict(zip("xy", track.centres.round(places).T, strict=True)),
            **dict(zip(("dx", "dy", "dz"), corrections[:, :YAW].round(places + 1).T, strict=True)),
            "yaw": np.degrees(corrections[:, YAW]).round(6),
        }
    )
    table.to_csv(path, index=False, errors="replace")


def write_residuals(path: Path, solved: Solved) -> None:
    track, ties, solution = solved
    table = tie_table(track, ties).loc[:, "pair":"dz"]  # type: ignore[misc]
    table[["left_x", "left_y", "left_z"]] = solution.misses.round(decimals(track))
    table[["held_out_x", "held_out_y", "held_out_z"]] = solution.held_out.round(decimals(track))
    table["kept"], table["reason"] = np.where(solution.kept, "yes", "no"), list(map(as_text, solved.doubts))
    table.to_csv(path, index=False, errors="replace")
