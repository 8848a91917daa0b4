"""A registration as lines for a person, and as files."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.io.files import whole_file

if TYPE_CHECKING:
    from tp3d_apredator.registration import Registration

RESULT_FILE, MOVED_FILE, PICTURE_FILE = "result.json", "registered.xyz", "registration.png"
_ROWS_AT_ONCE = 100_000


def describe(result: Registration) -> str:
    if result.transform is None or result.shift is None or result.covariance is None:
        return f"refused: {result.reason}"
    deviations = np.sqrt(np.diag(result.covariance))
    shifts = (
        f"{axis} {step:+.3f} +- {doubt:.3f}"
        for axis, step, doubt in zip("xyz", result.shift, deviations, strict=False)
    )
    # In UTM a rotation's entries multiply millions of metres, so they need all their digits.
    rows = ("  " + " ".join(f"{entry:22.14g}" for entry in row) for row in result.transform)
    return "\n".join(
        [
            f"shift    {', '.join(shifts)}",
            f"yaw      {result.yaw:+.3f} +- {np.degrees(deviations[-1]):.3f} degrees",
            f"overlap  {result.overlap:.0%} of the source, with a depth misfit of {result.misfit:.3f}",
            "transform, source to target",
            *rows,
        ]
    )


def check_outputs(folder: Path, inputs: list[Path]) -> None:
    """Fail before the work, not after it."""
    for output in (folder / name for name in (RESULT_FILE, MOVED_FILE, PICTURE_FILE)):
        if output.exists() and any(map(output.samefile, inputs)):
            raise InputError(f"{output} is an input and would be overwritten; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)


def write_outputs(folder: Path, source: np.ndarray, target: np.ndarray, result: Registration) -> None:
    from tp3d_apredator.plotting import draw_registration

    if result.transform is None or result.cell is None:
        (folder / MOVED_FILE).unlink(
            missing_ok=True
        )  # An earlier pair's answer must not pass for this one's.
    else:
        decimals = max(3, int(np.ceil(3 - np.log10(result.cell))))
        write_xyz(
            folder / MOVED_FILE, move(source[~np.isnan(source).any(axis=1)], result.transform), decimals
        )
    draw_registration(source, target, result, folder / PICTURE_FILE)
    with whole_file(folder / RESULT_FILE) as path:
        path.write_text(json.dumps(result.to_dict(), indent=2) + "\n")


def write_xyz(path: Path, points: np.ndarray, decimals: int) -> None:
    line = " ".join([f"%.{decimals}f"] * 3) + "\n"
    with whole_file(path) as partial, partial.open("w") as file:
        for rows in np.array_split(points, len(points) // _ROWS_AT_ONCE + 1):
            file.write(line * len(rows) % tuple(rows.ravel().tolist()))  # A third of np.savetxt's time.
