"""The paper's network, at its full size and with its own optimiser, learns two pairs by heart.

python -m tests.benchmarks.apredator.overfit
"""

import numpy as np
from torch_geometric.loader import DataLoader

from tp3d_apredator.data.terrain import procedural_terrain
from tp3d_apredator.training.learner import Learner
from tp3d_apredator.training.optimizer import make_optimizers, update
from tp3d_apredator.training.recipe import named_recipe
from tp3d_apredator.training.samples import Samples

STEPS = 240


def main():
    config, recipe = named_recipe("dotson")
    learner = Learner(config, recipe)
    optimizers = make_optimizers(learner, recipe.learning_rate, recipe.sgd)
    pairs, recent = Samples([procedural_terrain(0)], config, 0, range(2), by_protocol=True), []
    pairs = list(DataLoader(pairs))
    for step in range(1, STEPS + 1):
        losses, _ = learner(pairs[step % 2])
        losses["total"].backward()
        update(learner, optimizers, recipe.learning_rate)
        recent.append((losses["circle"].item(), losses["matched"].item()))
        if step == 2 or step % 10 == 0:
            circle, matched = np.mean(recent[-2:], axis=0)
            print(f"step {step}: circle loss {circle:.2f}, {matched:.0%} of matches right", flush=True)


if __name__ == "__main__":
    main()
