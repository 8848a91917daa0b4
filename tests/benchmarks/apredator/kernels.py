"""The paper's claim: A-KPConv against rigid KPConv, trained alike from the same seeds on the same pairs.

python -m tests.benchmarks.apredator.kernels [SONAR_FOLDER]   # without it, the table of the saved rows
"""

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks.apredator.network_alone import two_point_pose
from tests.benchmarks.apredator.recall import print_table, saved_rows, seabed_groups
from tp3d_apredator import APredator, APredatorConfig
from tp3d_apredator.data.terrain import load_terrains
from tp3d_apredator.evaluation.cases import terrain_cases
from tp3d_apredator.evaluation.scoring import inlier_ratio, score
from tp3d_apredator.training.loop import train
from tp3d_apredator.training.recipe import Recipe

ROWS = Path(__file__).with_name("kernels.csv")
GRIDDED = APredatorConfig(harmonics=())
# The paper's inputs and kernel, at a size that one core can train.
POINTS = replace(
    APredatorConfig.paper(),
    voxel=2.0,
    radius=6.0,
    sigma=2.8,
    first_width=32,
    decoder_widths=(64, 64),
    attention_width=64,
)
NETWORKS = {"gridded slopes": (GRIDDED, 1200), "points, as in the paper": (POINTS, 900)}
LAYERS = {"A-KPConv": {}, "A-KPConv, world signs": {"signs": "world"}, "KPConv": {"anisotropic_blocks": 0}}
SEEDS = (0, 1)


def measure(folder):
    terrains = load_terrains(folder / "terrain/train")
    cases = list(terrain_cases(seabed_groups(folder)["real terrain"], "20%", 100))
    for (inputs, (config, steps)), seed, layer in product(NETWORKS.items(), SEEDS, LAYERS):
        config = replace(config, **LAYERS[layer])
        with TemporaryDirectory() as out:
            train(terrains, Path(out), config, Recipe(steps, validation_pairs=1, seed=seed))
            model = APredator.from_pretrained(out)
        for case in cases:
            row = score(partial(two_point_pose, model), case)
            yield {
                "inputs": inputs,
                "layer": layer,
                "seed": seed,
                **row,
                "right": round(inlier_ratio(model, case.pair), 3),
            }


if __name__ == "__main__":
    rows = saved_rows(ROWS, measure)
    rows = rows.assign(recall=rows.outcome == "recalled")
    means = 100 * rows.groupby(["inputs", "layer", "seed"])[["right", "recall"]].mean()
    print_table(
        means.groupby(["inputs", "layer"])
        .agg(lambda seeds: ", ".join(map("{:.1f}".format, seeds)))
        .reset_index()
    )
