"""Aligned pairs of a kind that the shipped weights never saw: shaded relief against contour maps.

python -m tests.benchmarks.sahomo.new_sensor TERRAIN OUT [MODEL...]

TERRAIN holds `.npz` grids of heights `z`. Every third goes to OUT/val, and the rest to OUT/train.
The shipped networks, and those of each MODEL folder, are then scored on OUT/val.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from matplotlib.colors import LightSource

from kornia_sahomo.data.sources import find_sources
from kornia_sahomo.io.weights import SHIPPED, load_weights
from kornia_sahomo.training.batches import batches_for
from kornia_sahomo.training.loop import Training
from kornia_sahomo.training.recipe import Recipe

SIDE = 384


def shaded_and_contoured(heights):
    heights = heights / np.hypot(*np.gradient(heights)).mean()  # a mean slope of one
    bands = cv2.GaussianBlur(heights, (0, 0), 1.0) / 14
    return LightSource().hillshade(heights, vert_exag=0.4), np.abs(np.sin(np.pi * bands)) ** 0.7


def main():
    terrain, out, *models = map(Path, sys.argv[1:])
    for number, path in enumerate(sorted(terrain.glob("*.npz"))):
        grid = np.load(path)["z"]
        for row, column in np.ndindex(*(min(length // SIDE, 2) for length in grid.shape)):
            heights = grid[row * SIDE :, column * SIDE :][:SIDE, :SIDE]
            if np.isfinite(heights).all():
                for side, image in zip("ab", shaded_and_contoured(heights), strict=True):
                    folder = out / ("val" if number % 3 == 0 else "train") / side
                    folder.mkdir(parents=True, exist_ok=True)
                    cv2.imwrite(str(folder / f"{number}_{row}{column}.png"), np.uint8(255 * image))
    recipe = Recipe(augmented=False)
    training = Training(recipe, batches_for(find_sources(out, "evaluate"), recipe))
    batches = [training.batches[index] for index in range(30)]
    for model in (SHIPPED, *models):
        load_weights(training.network, model)
        print(model, training.validate(batches))


if __name__ == "__main__":
    main()
