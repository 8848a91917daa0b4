"""A registration as lines for a person, and as files."""

import json

import numpy as np

from tp3d_apredator.geometry.cleaning import drop_strays
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.io.folder import OutputFolder
from tp3d_apredator.io.results import MOVED_FILE, PICTURE_FILE, RESULT_FILE, write_xyz
from tp3d_apredator.registration import Registration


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


def write_outputs(folder: OutputFolder, source: np.ndarray, target: np.ndarray, result: Registration) -> None:
    from tp3d_apredator.plotting import draw_registration  # Matplotlib is slow to load.

    with folder:
        if result.transform is not None and result.cell is not None:
            decimals = max(3, int(np.ceil(3 - np.log10(result.cell))))
            write_xyz(folder.staging / MOVED_FILE, move(drop_strays(source), result.transform), decimals)
        draw_registration(source, target, result, folder.staging / PICTURE_FILE)
        (folder.staging / RESULT_FILE).write_text(json.dumps(result.to_dict(), indent=2) + "\n")
        folder.publish()
