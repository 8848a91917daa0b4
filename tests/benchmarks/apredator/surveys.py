"""``adjust`` on simulated surveys, beside the same graph with GICP's ties. One core.

python -m tests.benchmarks.apredator.surveys SONAR_FOLDER   # measures, and saves surveys.csv
python -m tests.benchmarks.apredator.surveys                # prints the saved rows
"""

import sys
from copy import deepcopy
from functools import partial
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
from tp3d_apredator.survey.clouds import Measured, overlap_middle, tie, within
from tp3d_apredator.survey.measure import COLUMN
from tp3d_apredator.survey.solve import solve
from tp3d_apredator.survey.tiefile import read_ties
from tp3d_apredator.survey.track import correct
from tp3d_apredator.survey.tying import TieFinder
from tp3d_apredator.survey.workers import Workers

ROWS = Path(__file__).with_suffix(".csv")
FLAT = "sea_flat_navo_2m"
GICP_STAGES = ((3.0, 20.0), (1.5, 5.0))  # Voxel and reach, coarse then fine.


def gicp_pair(source, targets, reach, polish=False):
    """One tie from small_gicp, weighted by its Hessian. It cannot refuse, which is left to the graph."""
    if not (clouds := within(source, targets, reach)):
        return Measured([], "apart")
    clouds = clouds if polish else [cloud.thinned(COLUMN * source.width) for cloud in clouds]
    middle = overlap_middle(clouds, transform := np.eye(4))
    own, other = (cloud.moved[:, :3] - middle for cloud in clouds)
    for voxel, distance in GICP_STAGES[polish:]:
        options = {"downsampling_resolution": voxel, "max_correspondence_distance": distance}
        result = small_gicp.align(other, own, init_T_target_source=transform, max_iterations=50, **options)
        transform = result.T_target_source
    if result.num_inliers < 100:
        return Measured([], "apart")
    covariance = np.linalg.pinv(result.H)[3:, 3:] + 1e-4 * np.eye(3)
    return Measured([tie(clouds, middle, middle + move(np.zeros(3), transform), covariance)], "", np.inf)


def error_with(track, ties, recorded, truths):
    corrections, lines = solve(track, ties).corrections, []
    for line, first, points in zip(track.lines, track.starts, recorded, strict=False):
        pings = np.load(line.pings_path)[::7] + first
        lines.append(correct(points[::7], track.centres[pings], corrections[pings]))
    return error(lines, [truth[::7] for truth in truths])


def gicp_ties(track):
    """GICP's ties; and then, to tell our two stages apart, our patches in the pairs that it placed."""
    finder = TieFinder(track, Workers(1, None))
    finder.register = gicp_pair
    finder.search()
    for polish in (partial(gicp_pair, polish=True), finder.polish):
        twin = deepcopy(finder)
        twin.polish = polish
        yield twin.refine()


def falsified(ties, groups, rng):
    """A tenth of the groups get one wrong offset each: 5 to 100 m off, with the covariance unchanged."""
    chosen = rng.choice(used := np.unique(groups[ties.use]), round(len(used) / 10), replace=False)
    offsets = ties.offset.copy()
    for group in chosen:
        lie = np.exp(rng.uniform(np.log(5), np.log(100)) + 2j * np.pi * rng.random())
        offsets[groups == group] += lie.real, lie.imag, rng.uniform(-2, 2)
    return ties._replace(offset=offsets)


def measure(terrain, drift, seed):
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
        if drift and result.success:
            track = track_of(paths)
            ties, score = (
                read_ties(out / "ties.csv", track),
                partial(error_with, track, recorded=recorded, truths=truths),
            )
            row["crossover"] = result.crossover.horizontal_after
            for name, groups in (("false ties", np.arange(len(ties.pair))), ("false pairs", ties.pair)):
                row[name] = np.mean([score(falsified(ties, groups, rng)) for _ in range(3)])
            row["GICP"], row["GICP, our patches"] = map(score, gicp_ties(track))
    print(pd.Series(row).to_json(double_precision=2), result.reason, file=sys.stderr)
    return row


def main():
    if len(sys.argv) > 1:
        terrains = load_terrains(Path(sys.argv[1], "terrain/evaluate"))
        cases = [(t, drift) for t in terrains for drift in ((20,) if t.name == FLAT else (10, 20, 30, 0))]
        pd.DataFrame(measure(*case, seed) for seed, case in enumerate(cases)).round(3).to_csv(
            ROWS, index=False
        )
    rows = pd.read_csv(ROWS)
    print(rows.to_string(index=False))
    rows = rows.dropna()
    ratios = {f"after / {name}": rows.after / rows[name] for name in ("before", "GICP", "GICP, our patches")}
    ratios |= {f"{name} / after": rows[name] / rows.after for name in ("false ties", "false pairs")}
    print(pd.DataFrame(ratios).agg(["min", "median", "max"]).T.round(3))


if __name__ == "__main__":
    main()
