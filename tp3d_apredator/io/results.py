"""The files that ``apredator register`` writes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tp3d_apredator.io.folder import OutputFolder, read_json

RESULT_FILE, MOVED_FILE, PICTURE_FILE = "result.json", "registered.xyz", "registration.png"
_ROWS_AT_ONCE = 100_000


def result_folder(path: Path, inputs: list[Path]) -> OutputFolder:
    return OutputFolder(path, "register", (MOVED_FILE, PICTURE_FILE, RESULT_FILE), inputs, _vouched_by_result)


def _vouched_by_result(folder: Path) -> Iterator[str]:
    result = read_json(folder / RESULT_FILE)
    if {"version", "success", "transform", "evidence"} <= result.keys():
        yield from (RESULT_FILE, PICTURE_FILE, *[MOVED_FILE] * bool(result["success"]))


def write_xyz(path: Path, points: np.ndarray, decimals: int) -> None:
    line = " ".join([f"%.{decimals}f"] * 3) + "\n"
    with path.open("w") as file:
        for rows in np.array_split(points, len(points) // _ROWS_AT_ONCE + 1):
            file.write(line * len(rows) % tuple(rows.ravel().tolist()))  # A third of np.savetxt's time.
