"""Aligned pairs of a kind that the shipped weights never saw: shaded relief against contour maps.

python -m tests.benchmarks.sahomo.new_sensor TERRAIN OUT [MODEL...]

TERRAIN holds `.npz` grids of heights `z`. Every third goes to OUT/val, and the rest to OUT/train.
Each MODEL, a folder or `shipped`, is then scored on OUT/val.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from matplotlib.colors import LightSource

from kornia_sahomo import SAHomo
from kornia_sahomo.data.sources import find_sources
from kornia_sahomo.evaluation.scoring import evaluate_model, summarise

SIDE, PAIRS = 384, 30


def shaded_and_contoured(heights):
    heights = heights / np.hypot(*np.gradient(heights)).mean()  # a mean slope of one
    bands = cv2.GaussianBlur(heights, (0, 0), 1.0) / 14
    return LightSource().hillshade(heights, vert_exag=0.4), np.abs(np.sin(np.pi * bands)) ** 0.7


def main():
    terrain, out, models = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]
    for number, path in enumerate(sorted(terrain.glob("*.npz"))):
        grid = np.load(path)["z"]
        for row, column in np.ndindex(*(min(length // SIDE, 2) for length in grid.shape)):
            heights = grid[row * SIDE :, column * SIDE :][:SIDE, :SIDE]
            if np.isfinite(heights).all():
                for side, image in zip("ab", shaded_and_contoured(heights), strict=True):
                    folder = out / ("val" if number % 3 == 0 else "train") / side
                    folder.mkdir(parents=True, exist_ok=True)
                    cv2.imwrite(str(folder / f"{number}_{row}{column}.png"), np.uint8(255 * image))
    for model in models:
        weights = SAHomo() if model == "shipped" else SAHomo.from_pretrained(model)
        rows = evaluate_model(weights, find_sources(out, "evaluate"), PAIRS)
        print(model, summarise(rows, ["group"]).to_string(index=False), sep="\n")
        ratios = (rows["error"] / rows["predicted_error"])[rows["accepted"]]
        print(f"error / predicted: median {ratios.median():.2f}, within three {(ratios <= 3).mean():.0%}")


if __name__ == "__main__":
    main()
