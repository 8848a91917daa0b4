"""The search without each of its stages, and with each network's weights made random."""

from functools import cache, partial
from unittest.mock import patch

import torch

from kornia_sahomo import SAHomo, SAHomoConfig, estimate_homography

STAGES = {
    "the NCC sweep": "propose.ncc_sweep",
    "phase correlation": "propose.phase_correlation",
    "retrieval": "propose.Retrieval._propose",
    "the finer NCC": "propose._fine_grids",
    "the walk among repeats": "pipeline.walk_lattice",
}


def without(stage, template, search):
    with patch(f"kornia_sahomo.search.{stage}", return_value=[]):
        return estimate_homography(template, search)


@cache
def randomised(part):
    torch.manual_seed(0)
    model = SAHomo()
    setattr(model, part, getattr(SAHomo(SAHomoConfig()), part).eval())
    return model


def ablations():
    return {f"without {name}": partial(without, stage) for name, stage in STAGES.items()} | {
        f"random {part}": partial(estimate_homography, model=randomised(part.lower()))
        for part in ("SDBM", "IHERM", "descriptor")
    }
