"""Poses from the network's matches and nothing else: no bounds, depth test, refinement or refusal.

python -m tests.benchmarks.apredator.network_alone SONAR_FOLDER [WEIGHTS]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from tp3d_apredator import APredator, APredatorConfig
from tp3d_apredator.evaluation.cases import terrain_cases
from tp3d_apredator.evaluation.published import INLIER_VOXELS
from tp3d_apredator.evaluation.scoring import papers_pose, registration_method, score, summarise
from tp3d_apredator.pose.consensus import Window, find_consensus
from tp3d_apredator.pose.matching import match


@torch.inference_mode()
def two_point_pose(model, source, target, **_bounds):
    """The matching and the two-point consensus that ``register`` starts with."""
    rng, reach = np.random.default_rng(0), INLIER_VOXELS * model.config.voxel
    found = find_consensus(match(*model(source, target), rng), Window(), reach, np.inf, rng, 1)
    return found[0].target_from_source if found else None


def measure(groups, model):
    torch.manual_seed(0)
    untrained = APredator(APredatorConfig())
    alone = {"paper's RANSAC": partial(papers_pose, model), "two-point": partial(two_point_pose, model)}
    others = {
        "register": registration_method(model),
        "random weights, two-point": partial(two_point_pose, untrained),
        "random weights, register": registration_method(untrained),
    }
    for kind, methods in (("10%", alone | others), ("20%", alone)):
        for group, terrains in groups.items():
            for case in terrain_cases(terrains, kind, 300 if group == "real terrain" else 100):
                for name, method in methods.items():
                    yield {"group": group, "method": name, **score(method, case)}


if __name__ == "__main__":
    from tests.benchmarks.apredator.recall import print_table, seabed_groups

    torch.set_num_threads(1)
    model = APredator.from_pretrained(sys.argv[2]) if sys.argv[2:] else APredator()
    rows = pd.DataFrame(measure(seabed_groups(Path(sys.argv[1])), model))
    Path("runs/benchmarks").mkdir(parents=True, exist_ok=True)
    rows.to_csv("runs/benchmarks/apredator-network-alone.csv", index=False)
    print_table(summarise(rows, ["kind", "method"]))
    print_table(summarise(rows[rows.method == "paper's RANSAC"], ["kind", "group"]))
