"""Time through each interface, beside SIFT+ECC on the same threads.

python -m tests.benchmarks.sahomo.speed IMAGES
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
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
from tests.benchmarks.sahomo.cells import ROWS, SETS, unanswerable
from tests.benchmarks.sahomo.peers import as_method, sift_ecc
from tests.sahomo.scenes import as_batch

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


def timed(call):
    started = time.perf_counter()
    call()
    return {"seconds": time.perf_counter() - started}


def command_rows(name, pair):
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{side}.jpg" for side in ("template", "search")]
        for path, image in zip(paths, pair[1:3], strict=True):
            cv2.imwrite(path, image[..., ::-1])
        commands = {
            "ours": [Path(sys.executable).with_name("sahomo"), "align", *paths],
            "SIFT+ECC": [sys.executable, "-c", PEER_COMMAND, *paths],
        }
        for method, command in commands.items():
            run = partial(subprocess.run, command, capture_output=True, check=True)
            yield {"pairs": f"{name}, the command", "method": method, **timed(run)}


def batch_rows(model, pairs):
    data = {f"image{side}": as_batch(*(pair[1 + side] for pair in pairs)) for side in (0, 1)}
    singles = [{name: images[index, None] for name, images in data.items()} for index in range(len(pairs))]
    for _ in range(3):
        yield {"pairs": "eight in turn", "method": "`SAHomo`", **timed(lambda: list(map(model, singles)))}
        yield {"pairs": "eight in a batch", "method": "`SAHomo`", **timed(lambda: model(data))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--pairs", type=int, default=10, help="in each group of scale discrepancy")
    options = parser.parse_args()
    images, count, model = options.images, options.pairs, SAHomo()

    def pairs_of(folder, side=768, rotation=0.0):
        shapes = [PairShape(side, side, group, rotation=rotation) for group in GROUPS.values()]
        return [
            pair
            for shape in shapes
            for pair in make_pairs(find_sources(images / folder), shape, count, seed=2)
        ]

    sets = {f"photos, {side} px": pairs_of("photos", side) for side in (128, 256, 768)}
    photos = sets["photos, 768 px"]
    sets["photos, 24 megapixels"] = [enlarged(photos[count])]
    sets["any rotation"], sets["near infrared"] = (
        pairs_of("photos", rotation=180.0),
        pairs_of(SETS["RGB-NIR"]),
    )
    sets["unanswerable"] = list(unanswerable(images, count))
    methods = {
        "ours": estimate_homography,
        "SIFT+ECC": as_method(sift_ecc),
        "`SAHomo`": through_module(model),
    }
    for method in methods.values():
        method(*photos[0][1:3])
    rows = [
        {"pairs": name, "method": label, **score_pair(method, pair)[0]}
        for name, pairs in sets.items()
        for pair in pairs
        for label, method in methods.items()
        if label != "`SAHomo`" or name.startswith("photos")
    ]
    rows += [*batch_rows(model, photos[::3][:8]), *command_rows("768 px", photos[0])]
    rows += command_rows("24 megapixels", sets["photos, 24 megapixels"][0])
    ROWS.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(ROWS / "speed.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
