import os
import shutil
import subprocess
import sys
from pathlib import Path

import tp3d_apredator


def test_loops_compile_where_neither_the_install_nor_home_can_hold_a_cache(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "weights")
    package = shutil.copytree(
        Path(tp3d_apredator.__file__).parent, tmp_path / "tp3d_apredator", ignore=ignored
    )
    # A file in a folder's place stops even root, whom permissions do not.
    for blocked in (package / "__pycache__", package / "geometry/__pycache__", tmp_path / "home"):
        blocked.touch()
    (tmp_path / "tmp").mkdir()
    code = "import numpy as np; from tp3d_apredator.geometry.voxels import voxel_means as m\n"
    code += "print(m(np.ones((2, 3)), 1.0)[0])"
    env = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp"), "PATH": os.defpath}
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("[[1. 1. 1.]]\n", "")
    assert not list((tmp_path / "tmp").iterdir())
