"""Lines from sonars that the shipped weights never saw.

python -m tests.benchmarks.apredator.new_sensor OUT   # writes OUT/<sensor>/train and OUT/<sensor>/test
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tp3d_apredator.data.pairs import choose_site
from tp3d_apredator.data.simulator import Sonar, fly
from tp3d_apredator.data.terrain import procedural_terrain

SPLITS = {"train": range(2000, 2040), "test": range(3000, 3020)}


def fast(site, rng):
    """A fast vessel, whose pings lie 8 m apart."""
    return fly(site.terrain, Sonar(ping_spacing=8.0), site.middle, site.heading, 60, rng)


def striped(site, rng):
    """An uncalibrated array: each beam has a depth bias of its own, which draws furrows along the track."""
    line = fly(site.terrain, Sonar(), site.middle, site.heading, 300, rng)
    biases = gaussian_filter1d(np.random.default_rng(0).normal(size=Sonar.beams), 4)
    return line + np.outer(biases / biases.std(), (0, 0, 3))


def heaving(site, rng):
    """A boat in a swell with no heave sensor, which draws ridges across the track."""
    line = fly(site.terrain, Sonar(), site.middle, site.heading, 300, rng)
    heave = np.sin(2 * np.pi * (np.arange(len(line)) / rng.uniform(18, 26) + rng.random()))
    return line + np.outer(heave, (0, 0, 3))[:, None]


def main():
    for sensor, split in product((fast, striped, heaving), SPLITS):
        folder = Path(sys.argv[1], sensor.__name__, split)
        folder.mkdir(parents=True)
        for seed in SPLITS[split]:
            rng = np.random.default_rng(seed)
            site = choose_site(procedural_terrain(seed), rng, cells=(2.0, 3.0))
            np.save(folder / f"{seed}.npy", sensor(site, rng))


if __name__ == "__main__":
    main()
