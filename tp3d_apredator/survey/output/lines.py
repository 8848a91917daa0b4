"""The corrected lines."""

import shutil
from pathlib import Path

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.io.las import write_las
from tp3d_apredator.io.points import READERS, read_soundings
from tp3d_apredator.io.raw import RAW_SUFFIXES, raw_readers
from tp3d_apredator.io.rewriting import rewrite
from tp3d_apredator.io.soundings import Soundings
from tp3d_apredator.survey.corrections import correct
from tp3d_apredator.survey.line import Line

_ROWS_AT_ONCE = 200_000


def write_line(out: Path, line: Line, corrections: np.ndarray) -> None:
    is_raw = line.path.suffix.lower() in RAW_SUFFIXES
    if not is_raw and not corrections.any():
        shutil.copyfile(line.path, out)
        return
    soundings, pings = read_soundings(line.path, READERS | raw_readers(line.crs)), np.load(line.pings_path)
    if len(pings) != len(soundings.xyz):
        raise InputError(f"{line.path} changed while the survey was being adjusted")
    old = soundings.xyz
    soundings = soundings if is_raw else Soundings(old)  # Frees its clocks.
    new = np.empty_like(old)
    for first in range(0, len(old), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        moved = correct(old[rows], line.course.poses.take(pings[rows], 0), corrections.take(pings[rows], 0))
        new[rows] = np.where(pings[rows, None] < 0, old[rows], moved)
    if is_raw:
        soundings = soundings._replace(xyz=new, rejected=(pings < 0) | np.asarray(soundings.rejected))
        (write_las if out.suffix == ".laz" else _write_csv)(out, soundings)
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
