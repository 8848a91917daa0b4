"""The benchmark's pairs. `images` holds `photos/`, `crossmodal/` and `photographed/`; see the docs."""

from itertools import islice

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.data.pairs import PairShape
from kornia_sahomo.data.sources import find_sources
from kornia_sahomo.evaluation.protocol import GROUPS, Pair, make_pairs
from kornia_sahomo.io.images import read_rgb

SETS = {"photos": "photos", "RGB-NIR": "crossmodal/epfl_rgb_nir", "thermal": "crossmodal/roadscene_thermal"}


def unanswerable(images, count):
    """Templates against other pictures (four in five), noise and blanks."""
    rng = np.random.default_rng(0)
    pairs = make_pairs(find_sources(images / "photos"), PairShape(), count + 1, seed=1)
    previous = next(pairs)
    for index, pair in enumerate(pairs):
        assert pair.name != previous.name
        spread = {0: 60, 5: 2}.get(index % 10)  # a blank frame still has its sensor's noise
        noise = spread and rng.normal(128, spread, pair.template.shape).clip(0, 255).astype(np.uint8)
        yield Pair(pair.name, noise if spread else previous.template, pair.search, np.full((3, 3), np.nan))
        previous = pair


def photographed(images):
    """Each published pair, with its first image as the template."""
    for truth in sorted((images / "photographed").glob("*/H1to*.txt")):
        number = truth.stem.removeprefix("H1to")
        template, search = (read_rgb(next(truth.parent.glob(f"img{index}.*"))) for index in (1, number))
        yield Pair(f"{truth.parent.name} 1-{number}", template, search, np.loadtxt(truth))


def overlap_error(pair, homography):
    """Published homographies are poor at far corners, so compare where the two images overlap."""
    size = geometry.size_of(pair.template)
    grid = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 40) for side in size)), axis=-1).reshape(-1, 2)
    truth = geometry.transform(pair.search_from_template, grid)
    seen = ((truth >= 0) & (truth < geometry.size_of(pair.search))).all(axis=1)
    return float(np.linalg.norm(geometry.transform(homography, grid[seen]) - truth[seen], axis=1).mean())


def cells(images, count):
    """(set, group, pairs) for every cell."""
    for name, folder in SETS.items():
        for group, discrepancy in GROUPS.items():
            yield (
                name,
                group,
                make_pairs(find_sources(images / folder), PairShape(discrepancy=discrepancy), count),
            )
    turned = PairShape(discrepancy=GROUPS["medium"], rotation=180.0)
    yield "any rotation", "medium", make_pairs(find_sources(images / "photos"), turned, count)
    yield "unanswerable", "any", unanswerable(images, count)
    yield "photographed", "any", islice(photographed(images), count)
