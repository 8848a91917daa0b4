"""The time and memory of ``apredator adjust``, with its start-up, reading and writing, on all cores.

python -m tests.benchmarks.apredator.survey_speed SONAR_FOLDER SCRATCH_FOLDER LINES LENGTH SUFFIX...
"""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy
import numpy as np
import psutil

from tests.apredator.survey.surveys import error
from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.surveys import UTM_ORIGIN, Plan, fit_terrain, simulate_survey
from tp3d_apredator.data.terrain import load_terrains
from tp3d_apredator.io.points import read_points
from tp3d_apredator.io.results import write_xyz

SAMPLED = slice(None, None, 101)


def write_laz(path, points):
    las = laspy.create(point_format=6)
    las.header.offsets, las.header.scales = UTM_ORIGIN, [0.001] * 3
    las.x, las.y, las.z = points.T
    las.write(path)


WRITERS = {".npy": np.save, ".laz": write_laz, ".xyz": lambda path, points: write_xyz(path, points, 3)}


def mirrored(terrain, plan):
    """The terrain at the size of the accuracy benchmark, reflected until it holds this survey."""
    terrain = fit_terrain(terrain, Plan(heading=0), Sonar())
    needed = np.array([plan.length, 240 * plan.lines + 80]) / terrain.cell + 20
    margins = [(0, max(int(extra), 0)) for extra in needed - terrain.heights.shape]
    return replace(terrain, heights=np.pad(terrain.heights, margins, "reflect"))


def watched(command):
    """Seconds by the clock and of CPU; and the peak megabytes of all processes, as RSS and as PSS."""
    start, peak, times = time.perf_counter(), np.zeros(2), {}
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            times |= {p.pid: sum(p.cpu_times()[:2]) for p in family}
            # RSS counts a shared library in each process, and PSS, which only Linux has, once.
            sizes = [(m.rss, getattr(m, "pss", m.rss)) for m in (p.memory_full_info() for p in family)]
            peak = np.maximum(peak, np.sum(sizes, axis=0))
        time.sleep(0.5)
    assert process.returncode == 0
    return time.perf_counter() - start, sum(times.values()), *(peak / 1e6)


def main():
    sonar_folder, scratch, lines, length, *suffixes = sys.argv[1:]
    plan = Plan(lines=int(lines), length=float(length), heading=0, yaw_drift=0.2, depth_drift=0.2)
    terrain = mirrored(load_terrains(Path(sonar_folder, "terrain/evaluate"))[0], plan)
    for suffix in suffixes:
        with TemporaryDirectory(dir=scratch) as folder:
            paths, recorded, truths, count = [], [], [], 0
            for line, truth in simulate_survey(terrain, plan, Sonar(), np.random.default_rng(0)):
                kept = ~np.isnan(line[..., 0])
                paths.append(Path(folder, f"line{len(paths)}{suffix}"))
                WRITERS[suffix](paths[-1], line[kept])
                recorded.append(line[kept][SAMPLED].copy())
                truths.append(truth[kept][SAMPLED].copy())
                count += kept.sum()
            out = Path(folder, "out")
            seconds, cpu, rss, pss = watched(
                [sys.executable, "-m", "tp3d_apredator.cli", "adjust", *paths, "--out", out]
            )
            after = error([read_points(out / path.name)[SAMPLED].copy() for path in paths], truths)
            print(
                f"{count / 1e6:.1f} M in {len(paths)} {suffix} files: {seconds:.0f} s, {cpu:.0f} s of CPU, "
                f"{rss:.0f} MB RSS, {pss:.0f} MB PSS; "
                f"error {error(recorded, truths):.1f} m to {after:.2f} m",
                flush=True,
            )


if __name__ == "__main__":
    main()
