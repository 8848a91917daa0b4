"""Time through each interface, beside SIFT+ECC on the same threads, and peak memory at 24 megapixels.

python -m tests.benchmarks.sahomo.speed IMAGES
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch

from kornia_sahomo import SAHomo, estimate_homography, geometry
from kornia_sahomo.data.pairs import PairShape
from kornia_sahomo.data.sources import find_sources
from kornia_sahomo.evaluation.protocol import GROUPS, Pair, make_pairs, photograph
from kornia_sahomo.evaluation.scoring import score_pair
from kornia_sahomo.result import HomographyResult
from tests.benchmarks.sahomo.peers import as_method, sift_ecc

PEER_COMMAND = (
    "import sys, cv2; from tests.benchmarks.sahomo.peers import sift_ecc;"
    "print(sift_ecc(*(cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in sys.argv[1:])))"
)


def enlarged(pair, size=(6000, 4000)):
    rng, resizing = np.random.default_rng(0), geometry.resizing((768, 768), size)
    images = (photograph(rng, cv2.resize(image, size, interpolation=cv2.INTER_CUBIC)) for image in pair[1:3])
    return Pair(pair.name, *images, resizing @ pair.search_from_template @ np.linalg.inv(resizing))


def through_module(model):
    def method(*images):
        batches = (torch.from_numpy(image).permute(2, 0, 1)[None] / 255 for image in images)
        out = model(dict(zip(("image0", "image1"), batches, strict=True)))
        return HomographyResult(bool(out["success"]), homography=out["homography"][0].double().numpy())

    return method


def time_command(command):
    """Wall seconds, and the peak resident megabytes that the kernel last showed for it."""
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(status.split("VmHWM:")[1].split()[0]) if "VmHWM:" in status else peak
            time.sleep(0.01)
    assert process.returncode == 0
    return {"seconds": time.perf_counter() - started, "megabytes": peak / 1024}


def command_rows(size, pair):
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{name}.jpg" for name in ("template", "search")]
        for path, image in zip(paths, pair[1:3], strict=True):
            cv2.imwrite(path, image[..., ::-1])
        commands = {
            "sahomo align": [Path(sys.executable).with_name("sahomo"), "align", *paths],
            "SIFT+ECC script": [sys.executable, "-c", PEER_COMMAND, *paths],
        }
        return [{"size": size, "method": name, **time_command(command)} for name, command in commands.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--pairs", type=int, default=20, help="in each group of scale discrepancy")
    options = parser.parse_args()
    print(
        f"{torch.get_num_threads()} torch and {cv2.getNumThreads()} OpenCV threads on {os.cpu_count()} cores"
    )
    sources = find_sources(options.images / "photos")

    def pairs_at(side):
        shapes = [PairShape(side, side, group) for group in GROUPS.values()]
        return [pair for shape in shapes for pair in make_pairs(sources, shape, options.pairs, seed=2)]

    sizes = {"256 px": pairs_at(256), "768 px": pairs_at(768)}
    sizes["24 MP"] = [enlarged(pair) for pair in sizes["768 px"][:: options.pairs]]
    methods = {
        "estimate_homography": estimate_homography,
        "SAHomo": through_module(SAHomo()),
        "SIFT+ECC": as_method(sift_ecc),
    }
    rows = []
    for name, method in methods.items():
        method(*sizes["768 px"][0][1:3])
        rows += [
            {"size": size, "method": name, **score_pair(method, pair)[0]}
            for size in sizes
            for pair in sizes[size]
        ]
    rows += command_rows("768 px", sizes["768 px"][0]) + command_rows("24 MP", sizes["24 MP"][0])
    table = pd.DataFrame(rows)
    table.to_csv(Path(__file__).with_name("speed.csv"), index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
