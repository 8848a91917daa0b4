"""``adjust`` on simulated surveys, beside the same graph with GICP's ties. One core.

python -m tests.benchmarks.apredator.surveys SONAR_FOLDER           # adjust alone
python -m tests.benchmarks.apredator.surveys SONAR_FOLDER peers     # also GICP
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import small_gicp

from tests.apredator.survey.surveys import error, track_of
from tp3d_apredator import adjust
from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.surveys import Plan, fit_terrain, simulate_survey
from tp3d_apredator.data.terrain import load_terrains
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.survey.backend.biases import SENSOR_TERMS
from tp3d_apredator.survey.backend.solve import solve
from tp3d_apredator.survey.corrections import correct
from tp3d_apredator.survey.frontend.clouds import Measured, overlap_middle, rigid_tie, within
from tp3d_apredator.survey.frontend.loop_closures import COLUMN
from tp3d_apredator.survey.frontend.submaps import thinned
from tp3d_apredator.survey.frontend.ties import TieFinder
from tp3d_apredator.survey.line import Layer
from tp3d_apredator.survey.workers import Workers

ROWS = Path("runs/benchmarks/surveys.csv")
FLAT = "sea_flat_navo_2m"
GICP_STAGES = ((3.0, 20.0), (1.5, 5.0))  # Voxel and reach, coarse then fine.


def gicp_pair(source, targets, reach, tilt=None, is_joined=True):
    """One tie from small_gicp, weighted by its Hessian. It cannot refuse, which is left to the graph."""
    polish = tilt is not None
    if not (clouds := within(source, targets, reach, Layer.BED)):
        return Measured([], "apart")
    clouds = clouds if polish else [thinned(cloud, COLUMN * source.width, True) for cloud in clouds]
    middle = overlap_middle(clouds, transform := np.eye(4))
    own, other = (cloud[:, :3] - middle for cloud in clouds)
    for voxel, distance in GICP_STAGES[polish:]:
        options = {"downsampling_resolution": voxel, "max_correspondence_distance": distance}
        result = small_gicp.align(other, own, init_T_target_source=transform, max_iterations=50, **options)
        transform = result.T_target_source
    if result.num_inliers < 100:
        return Measured([], "apart")
    covariance = np.linalg.pinv(result.H)[3:, 3:] + 1e-4 * np.eye(3)
    return Measured(rigid_tie(clouds, middle, middle + move(np.zeros(3), transform), covariance), "", np.inf)


def error_with(track, ties, recorded, truths):
    corrections, lines = solve(track, ties, without=SENSOR_TERMS).corrections, []
    for line, first, points in zip(track.lines, track.starts, recorded, strict=False):
        pings = np.load(line.pings_path)[::7] + first
        lines.append(correct(points[::7], track.poses[pings], corrections[pings]))
    return error(lines, [truth[::7] for truth in truths])


def gicp_ties(track):
    finder = TieFinder(track, Workers(1, None))
    finder.register = finder.polish = gicp_pair
    return finder.find()


def measure(terrain, drift, seed, with_peers):
    rng = np.random.default_rng(seed)
    plan = Plan(drift=drift, yaw_drift=drift / 100, depth_drift=drift / 100, heading=rng.uniform(-15, 15))
    sonar = Sonar(**vars(Sonar.random(rng)) | {"turn": 0.0})
    terrain = terrain if terrain.name == FLAT else fit_terrain(terrain, plan, sonar)
    lines = [
        (a[~np.isnan(a[..., 0])], b[~np.isnan(b[..., 0])])
        for a, b in simulate_survey(terrain, plan, sonar, rng)
    ]
    recorded, truths = zip(*(line for line in lines if len(line[0])), strict=True)
    with TemporaryDirectory() as folder:
        paths, out = [Path(folder, f"{index}.npy") for index in range(len(recorded))], Path(folder, "out")
        for path, points in zip(paths, recorded, strict=True):
            np.save(path, points)
        result = adjust(paths, out, workers=1)
        row = {"terrain": terrain.name, "drift": drift, "before": error(recorded, truths)}
        row["after"] = error([np.load(out / path.name) for path in paths], truths)
        row |= {"ties": result.ties_kept, "refused": result.pairs_refused, "untied": len(result.untied)}
        row["applied"] = " ".join(sorted({bias.name for bias in result.biases if bias.status == "applied"}))
        if with_peers and drift and result.success:
            track = track_of(paths)
            row["GICP"] = error_with(track, gicp_ties(track), recorded, truths)
    print(pd.Series(row).to_json(double_precision=2), result.reason, file=sys.stderr)
    return row


def cases(sonar_folder):
    terrains = load_terrains(Path(sonar_folder, "terrain/evaluate"))
    return [(t, drift) for t in terrains for drift in ((20,) if t.name == FLAT else (10, 20, 30, 0))]


def main():
    rows = pd.DataFrame(
        measure(*case, seed, "peers" in sys.argv[2:]) for seed, case in enumerate(cases(sys.argv[1]))
    )
    ROWS.parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(ROWS, index=False)
    print(rows.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
