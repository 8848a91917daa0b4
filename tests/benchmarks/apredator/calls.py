"""``register`` and the command, on small and large clouds, beside the misfit search. One thread.

python -m tests.benchmarks.apredator.calls
"""

import os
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


# A child's own figure would start from its parent's size, so a small go-between runs the command.
PEAK_SCRIPT = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""
COMMAND = ("-m", "tp3d_apredator.cli", "register")


def processor_seconds(*arguments, cache=None):
    """Of a new Python process. An empty ``cache`` makes Numba compile, as on a new machine."""
    environment, before = os.environ | ({"NUMBA_CACHE_DIR": cache} if cache else {}), os.times()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, env=environment)
    return round(sum(os.times()[2:4]) - sum(before[2:4]), 1)


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    torch.set_num_threads(1)
    grid = hills(*np.mgrid[:150.0, :221.0])
    for count in (7_000, 5_000_000):
        clouds = [
            survey(lambda *xy: map_coordinates(grid, xy), west, count, size=(88, 220)) for west in (0, 55)
        ]
        repeats = 5 if count < 10**6 else 0
        for bounds in ({"max_shift": 70, "max_yaw": 12}, {}):
            calls = (partial(method, *clouds, **bounds) for method in (register, misfit_search))
            print(
                count,
                "points",
                bounds,
                milliseconds(*calls, repeats=repeats).round(),
                "ms, ours and the peer",
            )
        with TemporaryDirectory() as folder:
            files = [Path(folder, name) for name in ("source.xyz", "target.xyz")]
            for file, cloud in zip(files, clouds, strict=True):
                np.savetxt(file, cloud, "%.3f")
            commands = (*COMMAND, *files), ("-c", PEER_SCRIPT, *files), ("-c", "import torch")
            seconds = [processor_seconds(*command) for command in commands]
            print(count, "points, seconds of the command on .xyz, the peer and importing torch:", seconds)
            print(count, "points, the first command:", processor_seconds(*commands[0], cache=folder), "s")
            peak = run("-c", PEAK_SCRIPT, *COMMAND, *files, "--max-shift", "70", "--out", folder)
            print(count, "points, command with --max-shift and --out:", peak.strip(), "MB at most")
