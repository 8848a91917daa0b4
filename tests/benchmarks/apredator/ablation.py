"""The shipped network against the same one freshly initialised, from its matches to the final answer.

python -m tests.benchmarks.apredator.ablation SONAR_FOLDER   # holds terrain/evaluate
python -m tests.benchmarks.apredator.ablation                # the table of the saved rows
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from tests.benchmarks.apredator.recall import PAIRS, print_table
from tp3d_apredator import APredator, APredatorConfig
from tp3d_apredator.evaluation.cases import find_cases
from tp3d_apredator.evaluation.metrics import is_recalled, pose_errors
from tp3d_apredator.evaluation.scoring import INLIER_METRES, inlier_ratio, registration_method, score
from tp3d_apredator.pose.consensus import Window, find_consensus
from tp3d_apredator.pose.matching import match

ROWS = Path(__file__).with_name("ablation.csv")


@torch.inference_mode()
def own_pose_is_recalled(model, pair):
    """Plain RANSAC on the matches, as in the paper: no bounds, depth test or refinement."""
    rng = np.random.default_rng(0)
    found = find_consensus(
        match(*model(pair.source, pair.target), rng), Window(), INLIER_METRES, np.inf, rng, 1
    )
    return bool(found) and is_recalled(*pose_errors(found[0].target_from_source, pair.target_from_source))


def measure(folder):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    models = {"trained": APredator(), "random": APredator(APredatorConfig())}
    for case in find_cases(folder / "terrain/evaluate", ["10%", "20%"], PAIRS["20%"]):
        for name, model in models.items():
            yield {
                "kind": case.kind,
                "weights": name,
                "right matches": round(inlier_ratio(model, case.pair), 3),
                "recall by RANSAC alone": own_pose_is_recalled(model, case.pair),
                "recall by register": score(registration_method(model), case)["outcome"] == "recalled",
            }


if __name__ == "__main__":
    if sys.argv[1:]:
        pd.DataFrame(measure(Path(sys.argv[1]))).to_csv(ROWS, index=False)
    print_table(
        (100 * pd.read_csv(ROWS).groupby(["kind", "weights"], sort=False).mean()).round(1).reset_index()
    )
