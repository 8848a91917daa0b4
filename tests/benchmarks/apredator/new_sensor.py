"""Lines from a sonar that the shipped weights never saw: a fast vessel, whose pings lie 8 m apart.

python -m tests.benchmarks.apredator.new_sensor OUT
"""

import sys
from pathlib import Path

import numpy as np

from tp3d_apredator.data.pairs import choose_site
from tp3d_apredator.data.simulator import Sonar, fly
from tp3d_apredator.data.terrain import procedural_terrain


def main():
    for split, seeds in (("train", range(2000, 2040)), ("test", range(3000, 3020))):
        folder = Path(sys.argv[1], split)
        folder.mkdir(parents=True)
        for seed in seeds:
            rng = np.random.default_rng(seed)
            site = choose_site(procedural_terrain(seed), rng, cells=(2.0, 3.0))
            line = fly(site.terrain, Sonar(ping_spacing=8.0), site.middle, site.heading, 60, rng)
            np.save(folder / f"{seed}.npy", line)


if __name__ == "__main__":
    main()
