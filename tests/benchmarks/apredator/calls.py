"""``register`` and the command, on small and large clouds, beside the misfit search. One thread.

python -m tests.benchmarks.apredator.calls
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from scipy.ndimage import map_coordinates

from tests.apredator.seabeds import hills, survey
from tests.benchmarks.apredator.peers import misfit_search
from tests.benchmarks.apredator.speed import milliseconds
from tp3d_apredator import register

PEER_SCRIPT = """
import sys, numpy
from tests.benchmarks.apredator.peers import misfit_search
misfit_search(*map(numpy.loadtxt, sys.argv[1:]))
"""


def run(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    torch.set_num_threads(1)
    grid = hills(*np.mgrid[:150.0, :221.0])
    for count in (7_000, 1_000_000):
        clouds = [
            survey(lambda *xy: map_coordinates(grid, xy), west, count, size=(88, 220)) for west in (0, 55)
        ]
        for bounds in ({"max_shift": 70, "max_yaw": 12}, {}):
            calls = (partial(method, *clouds, **bounds) for method in (register, misfit_search))
            print(count, "points", bounds, milliseconds(*calls, repeats=3).round(), "ms, ours and the peer")
        with TemporaryDirectory() as folder:
            files = [Path(folder, name) for name in ("source.xyz", "target.xyz")]
            for file, cloud in zip(files, clouds, strict=True):
                np.savetxt(file, cloud, "%.3f")
            calls = (
                partial(run, "-m", "tp3d_apredator.cli", "register", *files),
                partial(run, "-c", PEER_SCRIPT, *files),
            )
            print(count, "points, command on .xyz", milliseconds(*calls, repeats=3).round(), "ms")
