"""Small surveys with a known drift."""

from functools import cache

import numpy as np

from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.surveys import Plan, fit_terrain, simulate_survey
from tp3d_apredator.data.terrain import procedural_terrain
from tp3d_apredator.survey.lines import load_line
from tp3d_apredator.survey.track import Track

SONAR = Sonar(beams=96, ping_spacing=3.0)
PLAN = Plan(lines=3, cross_lines=1, length=640, wavelengths=(3000, 12_000))


@cache
def simulated(plan=PLAN, relief=30):
    """The lines as recorded, and their truths."""
    terrain = fit_terrain(procedural_terrain(4, 256), plan, SONAR, relief)
    return list(zip(*simulate_survey(terrain, plan, SONAR, np.random.default_rng(0)), strict=True))


def save(folder, lines):
    folder.mkdir(exist_ok=True)
    for index, line in enumerate(lines):
        np.save(folder / f"line{index}.npy", line)
    return [folder / f"line{index}.npy" for index in range(len(lines))]


def track_of(paths):
    return Track([load_line(path, path.with_suffix(".cut"), None) for path in paths])


def error(lines, truths):
    """Root mean square of the horizontal error, less the common offset."""
    misses = np.concatenate([(a - b).reshape(-1, 3)[:, :2] for a, b in zip(lines, truths, strict=True)])
    return np.sqrt(np.nanvar(misses, axis=0).sum())
