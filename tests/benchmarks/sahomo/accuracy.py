"""Ours and the peers on the same pairs, one thread each, saving a row for each pair and method.

python -m tests.benchmarks.sahomo.accuracy IMAGES
"""

import argparse
import re
from multiprocessing import get_context
from pathlib import Path

import cv2
import pandas as pd
import torch

from kornia_sahomo import estimate_homography
from kornia_sahomo.evaluation.scoring import score_pair
from tests.benchmarks.sahomo.ablation import random_weights, stages
from tests.benchmarks.sahomo.cells import cells, overlap_error
from tests.benchmarks.sahomo.peers import PEERS, as_method

ROWS = Path(__file__).with_name("accuracy.csv")


def methods_for(name, group, index, options):
    methods = {"ours": estimate_homography} | {peer: as_method(PEERS[peer]) for peer in ("SIFT", "SIFT+ECC")}
    if index < options.asift_pairs:
        methods["ASIFT"] = as_method(PEERS["ASIFT"])
    if name in ("photos", "RGB-NIR", "any rotation") and group == "medium":
        methods |= stages()
    if (name, group) == ("photos", "medium"):
        methods |= random_weights()
    return {label: method for label, method in methods.items() if re.match(options.only, label)}


def run_cell(task):
    position, options = task
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    name, group, pairs = list(cells(options.images, options.pairs))[position]
    rows = []
    for index, pair in enumerate(pairs if methods_for(name, group, 0, options) else ()):
        if index == 0:
            estimate_homography(pair.template, pair.search)  # loads the weights outside the timing
        for label, method in methods_for(name, group, index, options).items():
            row, result = score_pair(method, pair)
            if name == "photographed" and result.success:
                row["overlap_error"] = overlap_error(pair, result.homography)
            rows.append({"set": name, "group": group, "pair": index, "method": label, **row})
    print(name, group, "done", flush=True)
    return rows


def save(rows, path):
    """Add the rows to those saved, in place of any of the same cell and method."""
    table, keys = pd.DataFrame(rows), ["set", "group", "method"]
    if path.exists():
        saved = pd.read_csv(path)
        renewed = saved.set_index(keys).index.isin(table.set_index(keys).index)
        table = pd.concat([saved[~renewed], table])
    table.to_csv(path, index=False, float_format="%.4g")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--asift-pairs", type=int, default=0, help="in each cell; ASIFT takes seconds a pair")
    parser.add_argument("--only", default="", help="a pattern for the methods to run")
    parser.add_argument("--sets", default="", help="a pattern for the sets to run")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--rows", type=Path, default=ROWS)
    options = parser.parse_args()
    names = [name for name, _, _ in cells(options.images, options.pairs)]
    tasks = [(position, options) for position, name in enumerate(names) if re.match(options.sets, name)]
    with get_context("spawn").Pool(options.processes) as pool:
        for rows in filter(None, pool.imap(run_cell, tasks)):
            save(rows, options.rows)


if __name__ == "__main__":
    main()
