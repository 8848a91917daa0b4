"""Small surveys with a known drift."""

from functools import cache

import numpy as np
import pandas as pd

from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.surveys import Plan, fit_terrain, simulate_survey
from tp3d_apredator.data.terrain import procedural_terrain
from tp3d_apredator.survey.frontend.lines import load_line
from tp3d_apredator.survey.track import Track

SONAR = Sonar(beams=96, ping_spacing=3.0)
PLAN = Plan(lines=3, cross_lines=1, length=640, wavelengths=(3000, 12_000))


@cache
def simulated(plan=PLAN, relief=30, faults=None):
    """The lines as recorded, and their truths."""
    terrain = fit_terrain(procedural_terrain(4, 256), plan, SONAR, relief)
    return list(zip(*simulate_survey(terrain, plan, SONAR, np.random.default_rng(0), faults), strict=True))


def save(folder, lines, times=None):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"line{index}.{'npz' if times else 'npy'}" for index in range(len(lines))]
    for index, (path, line) in enumerate(zip(paths, lines, strict=True)):
        np.savez(path, xyz=line, time=times[index]) if times else np.save(path, line)
    return paths


def track_of(paths):
    return Track([load_line(path, path.with_suffix(".cut"), None) for path in paths])


def error(lines, truths, axes=(0, 1)):
    """Root mean square of the error, horizontal by default, less the common offset."""
    misses = np.concatenate([(a - b).reshape(-1, 3)[:, axes] for a, b in zip(lines, truths, strict=True)])
    return np.sqrt(np.nanvar(misses, axis=0).sum())


def by_the_tables(out, name, points, pings):
    """The soundings as the manual says that swath.csv and then corrections.csv move them."""
    swath, table = (
        pd.read_csv(out / file)
        .query("line == @name", local_dict={"name": name})
        .set_index("ping")
        .reindex(pings)
        for file in ("swath.csv", "corrections.csv")
    )
    ahead = 1j * np.exp(-1j * np.radians(swath.bearing))
    arm, h = points[:, :2] @ (1, 1j) - (swath.x + 1j * swath.y), swath.sensor_z - points[:, 2]
    s, roll = -np.imag(arm / ahead), np.radians(swath.roll)
    t = np.clip(s / abs(h), -swath.max_tangent, swath.max_tangent)
    z = points[:, 2] + roll * s + (swath.k2 + swath.k4 * t**2 + swath.kh * abs(h)) * t**2 + table.dz
    arm = (arm + ahead * (np.radians(swath.pitch) * abs(h) - 1j * roll * h)) * np.exp(
        1j * np.radians(table.yaw)
    )
    return np.column_stack([table.x + table.dx + np.real(arm), table.y + table.dy + np.imag(arm), z])
