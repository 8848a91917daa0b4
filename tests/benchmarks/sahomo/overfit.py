"""The paper's networks, at their full size, learn a few pairs by heart.

python -m tests.benchmarks.sahomo.overfit PHOTOS paper-768
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from kornia_sahomo.data.sources import find_sources
from kornia_sahomo.models.fitting import project
from kornia_sahomo.training.batches import batches_for
from kornia_sahomo.training.loop import Training
from kornia_sahomo.training.recipe import named_recipe


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("recipe", type=named_recipe)
    parser.add_argument("--pairs", type=int, default=2)
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    recipe = replace(options.recipe, batch_size=options.pairs)
    training = Training(recipe, batches_for(find_sources(options.photos), recipe))
    training.to("cuda" if torch.cuda.is_available() else "cpu")
    batch = training.transfer_batch_to_device(training.batches[0], training.device, 0)
    optimizer = training.configure_optimizers()
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    for step in range(options.steps + 1):
        stages, losses = training(batch)
        if step % 10 == 0:
            truth = project(batch.search_from_template, stages.corners)
            errors = [
                (project(h, stages.corners) - truth).norm(dim=-1).mean()
                for h in (stages.initial, stages.homography())
            ]
            print(
                f"step {step}: MACE {errors[0]:.2f} px after SDBM, {errors[1]:.2f} px after IHERM", flush=True
            )
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()
        decay.step()


if __name__ == "__main__":
    main()
