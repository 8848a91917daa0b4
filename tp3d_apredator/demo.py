"""Two simulated submaps of the elevation grid that Matplotlib ships, which no network here trained on."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image

from tp3d_apredator.data.pairs import Pair, Protocol, choose_site, consecutive_submaps, make_pair, ping_step
from tp3d_apredator.data.simulator import Sonar
from tp3d_apredator.data.terrain import Terrain
from tp3d_apredator.evaluation.metrics import pose_errors
from tp3d_apredator.io.folder import OutputFolder
from tp3d_apredator.plotting import draw_registration
from tp3d_apredator.registration import Registration, register

PICTURE = "apredator-demo.png"


def demo_folder(path: Path) -> OutputFolder:
    return OutputFolder(path, "demo", [PICTURE], vouched=_earlier_picture)


def _earlier_picture(folder: Path) -> list[str]:
    """It has no record beside it, so its size and its maker vouch for it."""
    with suppress(OSError), Image.open(folder / PICTURE) as picture:
        if picture.size == (1000, 800) and "Matplotlib" in picture.info.get("Software", ""):
            return [PICTURE]
    return []


def demo_pair(seed: int = 0) -> Pair:
    """A pair at 20 % overlap, with the source at any heading."""
    rng = np.random.default_rng(seed)
    elevation = get_sample_data("jacksboro_fault_dem.npz")["elevation"]  # type: ignore[index]
    site = choose_site(Terrain("jacksboro", elevation.astype(np.float32)), rng)
    submaps = consecutive_submaps(site, Sonar(), ping_step(0.2), rng)
    return make_pair(submaps, Protocol(max_yaw=360.0), rng)


def run_demo(picture: Path) -> tuple[Registration, tuple[float, float]]:
    """Register the pair with no bounds and draw it. Returns the result, and its RRE and RTE."""
    pair = demo_pair()
    result = register(pair.source, pair.target)
    draw_registration(pair.source, pair.target, result, picture)
    if result.transform is None:
        return result, (np.nan, np.nan)
    return result, pose_errors(result.transform, pair.target_from_source)
