"""The paper's claim: its frame, the stretch and the rigid kernel, trained alike on the same raw soundings.

python -m tests.benchmarks.apredator.kernels [SONAR_FOLDER]   # without it, the table of the saved rows
"""

import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, islice, product

import numpy as np
from torch_geometric.loader import DataLoader

from tests.benchmarks.apredator.network_alone import two_point_pose
from tests.benchmarks.apredator.rows import print_table, saved_rows
from tp3d_apredator import APredatorConfig
from tp3d_apredator.data.pairs import SUBMAP_PINGS, GroundedError, Protocol, choose_site, make_pair
from tp3d_apredator.data.simulator import Sonar, fly
from tp3d_apredator.data.terrain import load_terrains
from tp3d_apredator.evaluation.cases import Case, has_relief
from tp3d_apredator.evaluation.scoring import inlier_ratio, score
from tp3d_apredator.training.learner import Learner
from tp3d_apredator.training.optimizer import make_optimizers, update
from tp3d_apredator.training.recipe import Recipe
from tp3d_apredator.training.samples import labelled

# The paper's inputs and kernel, at a size that one core can train.
NETWORK = replace(
    APredatorConfig.paper(),
    voxel=2.0,
    radius=6.0,
    sigma=2.8,
    first_width=32,
    decoder_widths=(64, 64),
    attention_width=64,
)
PING_SPACINGS = {"regular": (0.88, 0.88), "striped": (4.0, 8.0)}
KERNELS = {"paper's frame": {}, "stretch": {"frames": "stretch"}, "rigid": {"anisotropic_blocks": 0}}
SEEDS, STEPS, PAIRS = (0, 1, 2), 500, 100


def pairs(terrains, spacings, seed):
    """Pairs by the protocol at 30 % overlap, of a third of its width, with pings a drawn distance apart."""
    rng = np.random.default_rng(seed)
    for index in count():
        site = choose_site(terrains[index % len(terrains)], rng)
        sonar = replace(Sonar.random(rng, beams=125), swath_width=100.0, ping_spacing=rng.uniform(*spacings))
        pings = round(SUBMAP_PINGS * Sonar.ping_spacing / sonar.ping_spacing)
        line = fly(site.terrain, sonar, site.middle, site.heading, round(1.4 * pings), rng)
        with suppress(GroundedError):
            yield make_pair([line[:pings], line[-pings:]], Protocol(points=2200), rng, site.heading)


def measure(folder):
    training = load_terrains(folder / "terrain/train")
    unseen = list(filter(has_relief, load_terrains(folder / "terrain/evaluate")))
    for seed, (sampling, spacings) in product(SEEDS, PING_SPACINGS.items()):
        tests = list(islice(pairs(unseen, spacings, 1000), PAIRS))
        rng, recipe = np.random.default_rng(seed), Recipe(STEPS, seed=seed, balanced=True)
        samples = (labelled(pair, NETWORK, rng) for pair in pairs(training, spacings, seed))
        usable = (sample for sample in samples if len(sample.labels.truths[0].anchors) >= 16)
        batches = list(DataLoader(list(islice(usable, STEPS))))
        for kernel, settings in KERNELS.items():
            learner = Learner(replace(NETWORK, **settings), recipe)
            optimizers = make_optimizers(learner, recipe.learning_rate)
            for step, batch in enumerate(batches):
                learner(batch)[0]["total"].backward()
                update(learner, optimizers, recipe.learning_rate_at(step))
            for index, pair in enumerate(tests):
                row = score(partial(two_point_pose, learner.model), Case(sampling, "30%", index, pair))
                yield {"kernel": kernel, "seed": seed, **row, "right": inlier_ratio(learner.model, pair)}
            print(sampling, kernel, seed, file=sys.stderr)


if __name__ == "__main__":
    rows = saved_rows("kernels", measure).rename(columns={"seabed": "sampling"})
    rows = rows.assign(recall=rows.outcome == "recalled")
    means = 100 * rows.groupby(["sampling", "kernel", "seed"])[["right", "recall"]].mean()
    by_seed = means.groupby(["sampling", "kernel"]).agg(lambda seeds: ", ".join(map("{:.1f}".format, seeds)))
    print_table(by_seed.reset_index())
