"""``adjust`` on real lidar strips: as published, and with 7 m of smooth drift. One core.

python -m tests.benchmarks.apredator.survey_strips LIDAR_FOLDER [SITE...]   # a folder of LAZ strips a site
"""

import sys
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy
import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

from tp3d_apredator import adjust

ROWS = Path("runs/benchmarks/survey_strips.csv")
DRIFT = 7 / np.sqrt(2), 7 / np.sqrt(2), 0.3  # Root mean square, over all strips.


def with_drift(strips, rng):
    """Each strip's own offset, and a wave of 1 to 3 km. It goes by time, or else by row."""
    errors = []
    for las in strips:
        has_time = "gps_time" in las.point_format.dimension_names
        ticks = np.asarray(las.gps_time) if has_time else np.arange(len(las))
        along = (ticks - ticks.min()) / np.ptp(ticks) * np.ptp(las.xyz[:, :2], axis=0).max()
        phases = along[:, None] / rng.uniform(1000, 3000, 3) + rng.random(3)
        errors.append(rng.normal(0, 0.5, 3) + np.sin(2 * np.pi * phases))
    scale = DRIFT / np.concatenate(errors).std(axis=0)
    return [las.xyz + scale * error for las, error in zip(strips, errors, strict=True)]


def sizes(moves):
    """Their horizontal and vertical root mean squares."""
    squares = np.mean(moves**2, axis=0)
    return np.sqrt([squares[:2].sum(), squares[2]])


def apart(published, moved):
    """How differently two strips were moved, wherever they have points within 3 m of each other."""
    differences = []
    for (a, new_a), (b, new_b) in combinations(zip(published, moved, strict=True), 2):
        distances, rows = cKDTree(b[:, :2]).query(a[::10, :2], distance_upper_bound=3)
        differences.append((new_a - a)[::10][distances < 3] - (new_b - b)[rows[distances < 3]])
    return sizes(np.concatenate(differences))


def measure(site, seed, folder):
    """A seed of zero leaves the strips as published."""
    paths = sorted(site.glob("*.laz"))
    strips = list(map(laspy.read, paths))
    published = [las.xyz for las in strips]
    given = with_drift(strips, np.random.default_rng(seed)) if seed else published
    for las, points, path in zip(strips, given, paths, strict=True):
        las.x, las.y, las.z = points.T
        las.write(folder / path.name)
    result = adjust([folder / path.name for path in paths], folder / "out", workers=1)
    written = [laspy.read(folder / "out" / path.name).xyz for path in paths]
    moves = np.concatenate(written) - np.concatenate(published)
    row = {"site": site.name, "seed": seed, "corrected": sum(line.corrected for line in result.lines)}
    figures = {"planted": apart(published, given), "apart": apart(published, written)}
    for name, (horizontal, vertical) in (figures | {"moved": sizes(moves - moves.mean(axis=0))}).items():
        row |= {f"{name} xy": horizontal, f"{name} z": vertical}
    for depths in result.agreement[:1]:
        row |= {"gap before": depths.before.median, "gap after": depths.after.median}
    return row


def main():
    root, *names = sys.argv[1:]
    rows = []
    for site in [Path(root, name) for name in names] or sorted(Path(root).iterdir()):
        for seed in range(3):
            with TemporaryDirectory() as folder:
                rows.append(measure(site, seed, Path(folder)))
    ROWS.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(ROWS, index=False)
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
