"""``adjust`` on simulated surveys with a sonar's systematic errors and a jump, and without. One core.

python -m tests.benchmarks.apredator.survey_biases SONAR_FOLDER
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from tests.apredator.survey.surveys import error, save
from tp3d_apredator import adjust
from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.surveys import Faults, Plan, fit_terrain, ping_times, simulate_survey
from tp3d_apredator.data.terrain import load_terrains

ROWS = Path("runs/benchmarks/survey_biases.csv")
SONAR = Sonar(beams=200, swath_width=520, ping_spacing=2.5)  # 150 m deep.
PLAN = Plan(length=2000, drift=8, yaw_drift=0.08, depth_drift=0.08, heading=5, afloat=True)


def measure(terrain, seed, is_faulty, folder):
    rng = np.random.default_rng(seed)
    bearing = rng.uniform(0, 2 * np.pi)
    jump = 25 * np.cos(bearing), 25 * np.sin(bearing)
    faults = Faults(roll=0.4, refraction=tuple(rng.uniform(0.3, 1.2, 7)), tide=0.5, jump=jump, jump_line=2)
    seabed = fit_terrain(terrain, PLAN, SONAR, relief=15)
    recorded, truths = zip(
        *simulate_survey(seabed, PLAN, SONAR, rng, faults if is_faulty else None), strict=True
    )
    result = adjust(paths := save(folder, recorded, ping_times(PLAN, SONAR)), folder / "out", workers=1)
    written = [np.load(folder / "out" / path.name)["xyz"] for path in paths]
    row = {"terrain": terrain.name, "faulty": is_faulty}
    for name, axes in (("xy", [0, 1]), ("z", [2])):
        row |= {
            f"{name} before": error(recorded, truths, axes),
            f"{name} after": error(written, truths, axes),
        }
    applied = sorted({bias.name for bias in result.biases if bias.status == "applied"})
    return row | {
        "roll": result.biases[0].value,
        "sigma": result.biases[0].sigma,
        "applied": " ".join(applied),
    }


def main():
    rows = []
    terrains = [t for t in load_terrains(Path(sys.argv[1], "terrain/evaluate")) if "flat" not in t.name]
    for seed, terrain in enumerate(terrains):
        for is_faulty in (True, False):
            with TemporaryDirectory() as folder:
                rows.append(measure(terrain, seed, is_faulty, Path(folder)))
    ROWS.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(ROWS, index=False)
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
