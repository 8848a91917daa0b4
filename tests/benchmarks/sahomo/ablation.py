"""The pipeline built up stage by stage, and with either network's weights randomised.

The partial pipelines never refuse, so they show what each stage finds.
"""

from functools import cache, partial

import torch

from kornia_sahomo import SAHomo, SAHomoConfig, estimate_homography
from kornia_sahomo.alignment.candidates import iterate_refiner
from kornia_sahomo.alignment.plan import MAIN
from kornia_sahomo.alignment.proposals import Encoder, Guess, strongest_first
from kornia_sahomo.grey import to_grey
from kornia_sahomo.models.precision import inference
from kornia_sahomo.pyramid import Pyramid
from tests.benchmarks.sahomo.peers import as_method

PYRAMID = MAIN[:4]


def partial_pipeline(model, levels, refiner_sides, template, search):
    images = Pyramid(to_grey(template)), Pyramid(to_grey(search))
    close, wide = (Encoder(model, image) for image in images)
    with inference(model):
        guesses = [Guess(model, close(close_side), wide(wide_side)) for close_side, wide_side in levels]
        proposal = next(strongest_first(guesses, 0.0), None)
        if proposal is None:
            return None
        homography = proposal.search_from_template
        for side in refiner_sides:
            if refinement := iterate_refiner(model, *images, homography, side, 4):
                homography = refinement.placement.homography
    return homography


def randomised(part):
    torch.manual_seed(0)
    model = SAHomo()
    setattr(model, part, getattr(SAHomo(SAHomoConfig()), part))
    return model


def up_to(model, levels, refiner_sides=()):
    return as_method(partial(partial_pipeline, model, levels, refiner_sides))


@cache
def stages():
    model = SAHomo()
    return {
        "SDBM at one size": up_to(model, ((128, 288),)),
        "SDBM on the pyramid": up_to(model, PYRAMID),
        "SDBM and IHERM": up_to(model, PYRAMID, (96, 160)),
    }


@cache
def random_weights():
    return {
        "SDBM on the pyramid, random weights": up_to(randomised("sdbm"), PYRAMID),
        "ours, random SDBM": partial(estimate_homography, model=randomised("sdbm")),
        "ours, random IHERM": partial(estimate_homography, model=randomised("iherm")),
    }
