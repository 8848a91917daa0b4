"""``register`` and GICP on separate airborne lidar passes, with all their returns. One thread.

python -m tests.benchmarks.apredator.lidar [LIDAR_FOLDER]   # a folder of LAZ strips a site

The source is moved 10 m and up to 1 degree. The error is the RMS horizontal distance from its published
position, where the two overlap.
"""

import time
from itertools import combinations

import numpy as np
from scipy.spatial import cKDTree

from tests.benchmarks.apredator.peers import gicp
from tests.benchmarks.apredator.rows import print_table, saved_rows
from tp3d_apredator import register
from tp3d_apredator.geometry.transforms import move, rigid
from tp3d_apredator.io.points import read_points

BOUNDS = {"max_shift": 30.0, "max_yaw": 3.0}
DRAWS, LEAST_OVERLAP, NEAR, TOLERANCE = 2, 0.1, 3.0, 2.0


def pairs(folder, draws=DRAWS):
    """Labels, the moved source, the target, the true motion, and the source's rows in the overlap."""
    rng = np.random.default_rng(0)
    for site in sorted(folder.iterdir()):
        strips = {path.stem: read_points(path) for path in sorted(site.glob("*.laz"))}
        for (name, source), (other, target) in combinations(strips.items(), 2):
            source, target = source - source.mean(axis=0), target - source.mean(axis=0)
            shared = cKDTree(target[:, :2]).query(source[:, :2], distance_upper_bound=NEAR)[0] < NEAR
            overlaps = shared.sum() >= LEAST_OVERLAP * min(len(source), len(target))
            for draw in range(draws if overlaps else not shared.any()):
                bearing, yaw = rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(-1, 1))
                motion = rigid(yaw, (10 * np.cos(bearing), 10 * np.sin(bearing), rng.uniform(-1, 1)))
                labels = {"site": site.name, "pair": f"{name} {other}", "draw": draw, "overlaps": overlaps}
                yield labels, move(source, motion), target, np.linalg.inv(motion), shared


def error_of(points, estimate, truth):
    return np.sqrt(2 * np.mean(move(points, estimate - truth)[:, :2] ** 2))


def measure(folder):
    methods = {
        "ours": lambda *clouds: register(*clouds, **BOUNDS).transform,
        "ours, unbounded": lambda *clouds: register(*clouds).transform,
        "GICP": gicp,
    }
    for labels, source, target, truth, shared in pairs(folder):
        for name, method in methods.items():
            if labels["overlaps"] or name != "GICP":
                start, estimate = time.process_time(), method(source, target)
                seconds, points = time.process_time() - start, source[shared] if shared.any() else source
                error = np.nan if estimate is None else error_of(points, estimate, truth)
                yield {**labels, "method": name, "error": error, "seconds": seconds}


if __name__ == "__main__":
    rows = saved_rows("lidar", measure)
    rows = rows.assign(right=rows.error <= TOLERANCE, wrong=rows.error > TOLERANCE)
    rows["both"] = rows.error.where(rows.groupby(["site", "pair", "draw"]).right.transform("all"))
    columns = {
        "pairs": ("right", "size"),
        "within 2 m": ("right", "sum"),
        "wrong": ("wrong", "sum"),
        "median m, where all succeed": ("both", "median"),
        "seconds": ("seconds", "median"),
    }
    print_table(rows.groupby(["overlaps", "method"]).agg(**columns).round(2).reset_index())
    print_table(rows[rows.overlaps].groupby(["site", "method"]).agg(**columns).round(2).reset_index())
