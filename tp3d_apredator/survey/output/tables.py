"""The tables that say how the lines were corrected."""

from pathlib import Path

import numpy as np
import pandas as pd

from tp3d_apredator.survey.backend.acceptance import Solved
from tp3d_apredator.survey.corrections import K2, PITCH, ROLL, YAW, Pose
from tp3d_apredator.survey.findings import doubts
from tp3d_apredator.survey.tiefile import as_text, decimals, tie_table
from tp3d_apredator.survey.track import Track

SWATH_VERSION = 1


def write_corrections(path: Path, track: Track, corrections: np.ndarray) -> None:
    shifts = dict(zip(("dx", "dy", "dz"), corrections[:, :YAW].round(decimals(track) + 1).T, strict=True))
    _write_pings(path, track, shifts | {"yaw": np.degrees(corrections[:, YAW]).round(6)})


def write_swath(path: Path, track: Track, corrections: np.ndarray) -> None:
    """The terms that vary across the swath."""
    poses = track.poses
    columns = {
        "bearing": (np.degrees(np.arctan2(poses[:, Pose.EAST], poses[:, Pose.NORTH])) % 360).round(4),
        "sensor_z": poses[:, Pose.SENSOR_Z].round(decimals(track)),
        "max_tangent": poses[:, Pose.FAN].round(5),
        "roll": np.degrees(corrections[:, ROLL]).round(6),
        "pitch": np.degrees(corrections[:, PITCH]).round(6),
        **dict(zip(("k2", "k4", "kh"), corrections[:, K2:].round(10).T, strict=True)),
        "version": np.full(len(poses), SWATH_VERSION),
    }
    _write_pings(path, track, columns)


def write_residuals(path: Path, solved: Solved) -> None:
    track, ties, solution, *_ = solved
    table = tie_table(track, ties).loc[:, "pair":"dz"]  # type: ignore[misc]
    table[["left_x", "left_y", "left_z"]] = solution.misses.round(decimals(track))
    table[["held_out_x", "held_out_y", "held_out_z"]] = solution.held_out.round(decimals(track))
    table["kept"], table["reason"] = np.where(solution.kept, "yes", "no"), list(map(as_text, doubts(solved)))
    table.to_csv(path, index=False, errors="replace")


def _write_pings(path: Path, track: Track, columns: dict[str, np.ndarray]) -> None:
    names = np.array([as_text(line.name) for line in track.lines], object)
    x, y = track.centres.round(decimals(track)).T
    table = pd.DataFrame(
        {"line": names[track.line], "ping": track.numbers, "time": track.times, "x": x, "y": y} | columns
    )
    table[~track.is_reference].to_csv(path, index=False, errors="replace")
