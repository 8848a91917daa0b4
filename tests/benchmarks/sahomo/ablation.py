"""The pipeline built up one addition at a time, and with either network's weights randomised."""

from functools import cache, partial

import torch

from kornia_sahomo import SAHomo, SAHomoConfig
from kornia_sahomo.alignment.candidates import Candidate, iterate_refiner
from kornia_sahomo.alignment.finish import finish
from kornia_sahomo.alignment.photometric import align_photometrically
from kornia_sahomo.alignment.pipeline import align
from kornia_sahomo.alignment.plan import MAIN, PLAN, Plan, Sweep
from kornia_sahomo.alignment.proposals import Encoder, Guess, strongest_first
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.images import Picture
from kornia_sahomo.models.precision import inference
from kornia_sahomo.pyramid import Pyramid
from tests.benchmarks.sahomo.peers import as_method


def strongest_proposal(model, levels, refiner_sides, finished, template, search):
    """It never refuses, so it shows what each stage finds."""
    images = Pyramid(to_grey(template)), Pyramid(to_grey(search))
    close, wide = (Encoder(model, image) for image in images)
    with inference(model):
        guesses = [Guess(model, close(close_side), wide(wide_side)) for close_side, wide_side in levels]
        proposal = next(strongest_first(guesses, 0.0), None)
        if proposal is None:
            return None
        homography, refinement = proposal.search_from_template, None
        for side in refiner_sides:
            if refinement := iterate_refiner(model, *images, homography, side, 4):
                homography = refinement.placement.homography
        if finished and refinement:
            fit = align_photometrically(*images, homography, 160, 3, 0.3)
            return finish(model, Candidate(*images, refinement, fit, 1.0))[0].homography
    return homography


def randomised(part):
    torch.manual_seed(0)
    model = SAHomo()
    setattr(model, part, getattr(SAHomo(SAHomoConfig()), part))
    return model


def up_to(model, levels, refiner_sides=(), finished=False):
    return as_method(partial(strongest_proposal, model, levels, refiner_sides, finished))


def following(model, plan):
    return lambda template, search: align(model, Picture(template, None), Picture(search, None), plan)


@cache
def stages():
    model = SAHomo()
    return {
        "1. SDBM at one size": up_to(model, ((128, 288),)),
        "2. on the pyramid": up_to(model, MAIN),
        "3. with IHERM": up_to(model, MAIN, (96, 160)),
        "4. with the finish": up_to(model, MAIN, (96, 160), finished=True),
        "5. with the second pass and refusal": following(model, Plan(PLAN.stages[:1], walks=0)),
        "6. with the walk among repeats": following(model, Plan(PLAN.stages[:1])),
        "7. with grown patches": following(model, Plan(PLAN.stages[:2])),
        "8. with turns": following(model, Plan(PLAN.stages)),
    }


@cache
def random_weights():
    sweeps = Plan(tuple(stage for stage in PLAN.stages if isinstance(stage, Sweep)))
    return {
        "random SDBM, step 8": following(randomised("sdbm"), Plan(PLAN.stages)),
        "random SDBM, step 8 without grown patches": following(randomised("sdbm"), sweeps),
        "random IHERM, step 8": following(randomised("iherm"), Plan(PLAN.stages)),
    }
