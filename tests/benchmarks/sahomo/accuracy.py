"""Ours and the peer on the same pairs, on one thread, saving a row for each pair and method.

python -m tests.benchmarks.sahomo.accuracy IMAGES
"""

import argparse
import re
import time
from pathlib import Path

import cv2
import pandas as pd
import torch

from kornia_sahomo import estimate_homography
from kornia_sahomo.evaluation.scoring import score_pair
from tests.benchmarks.sahomo.ablation import ablations
from tests.benchmarks.sahomo.cells import ROWS, cells, overlap_error
from tests.benchmarks.sahomo.peers import as_method, sift_ecc

ABLATED = ("photos", "medium"), ("RGB-NIR", "medium"), ("any rotation", "medium"), ("clutter", "none")


def run_cell(name, group, pairs, options):
    for index, pair in enumerate(pairs):
        methods = {"ours": estimate_homography, "SIFT+ECC": as_method(sift_ecc)}
        if (name, group) in ABLATED and index < options.ablated:
            methods |= ablations()
        for label in filter(re.compile(options.only).match, methods):
            started = time.process_time()
            row, result = score_pair(methods[label], pair)
            row["seconds"] = time.process_time() - started
            if name in ("photographed", "turned sensors", "clutter") and result.success:
                row["error"] = overlap_error(pair, result.homography)
            yield {
                "set": name,
                "group": group,
                "pair": index,
                "method": label,
                "reason": result.reason,
                "probability": result.probability,
                **row,
            }


def save(rows, path):
    """Add the rows to those saved, in place of any of the same cell and method."""
    table, keys = pd.DataFrame(rows), ["set", "group", "method"]
    if path.exists():
        saved = pd.read_csv(path)
        renewed = saved.set_index(keys).index.isin(table.set_index(keys).index)
        table = pd.concat([saved[~renewed], table])
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False, float_format="%.4g")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--ablated", type=int, default=25, help="pairs in each of four cells")
    parser.add_argument("--only", default="", help="a pattern for the methods to run")
    parser.add_argument("--sets", default="", help="a pattern for the sets to run")
    parser.add_argument("--rows", type=Path, default=ROWS / "accuracy.csv")
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    estimate_homography(torch.rand(99, 99), torch.rand(99, 99))  # loads the weights outside the timing
    for name, group, pairs in cells(options.images, options.pairs):
        if re.match(options.sets, name) and (rows := list(run_cell(name, group, pairs, options))):
            save(rows, options.rows)


if __name__ == "__main__":
    main()
