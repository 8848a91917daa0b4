"""Correct a survey's navigation. Give its lines, or nothing for a small simulated survey."""

import sys
from pathlib import Path

import numpy as np

from tp3d_apredator import adjust
from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.surveys import Plan, fit_terrain, simulate_survey
from tp3d_apredator.data.terrain import procedural_terrain

lines = [Path(name) for name in sys.argv[1:]]
if not lines:
    plan, sonar = Plan(lines=3, cross_lines=1, length=640, drift=15), Sonar(beams=128, ping_spacing=2.5)
    seabed = fit_terrain(procedural_terrain(7), plan, sonar)
    Path("demo-output").mkdir(exist_ok=True)
    for recorded, _ in simulate_survey(seabed, plan, sonar, np.random.default_rng(0)):
        lines.append(Path("demo-output", f"line{len(lines)}.npy"))
        np.save(lines[-1], recorded)

result = adjust(lines, "demo-output/adjusted")
if not result.success:
    sys.exit(f"refused: {result.reason}")
error = result.crossover
print(f"crossover error {error.horizontal_before:.1f} m, now {error.horizontal_after:.1f} m")
print("lines with no tie:", result.untied)
print("open demo-output/adjusted/report.html")
