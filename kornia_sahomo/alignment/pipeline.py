"""From two images to a result."""

from __future__ import annotations

from kornia_sahomo.alignment.exploration import Exploration
from kornia_sahomo.alignment.finish import finish
from kornia_sahomo.alignment.fixed_size import single_pass
from kornia_sahomo.alignment.plan import PLAN, Plan
from kornia_sahomo.alignment.verdict import doubt_about_match, doubt_about_precision
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.images import Picture
from kornia_sahomo.models.network import Network
from kornia_sahomo.models.precision import inference
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.result import HomographyResult

SMALLEST_SIDE = 24


def align(network: Network, template: Picture, search: Picture, plan: Plan = PLAN) -> HomographyResult:
    """Propose with SDBM, refine with IHERM, choose, finish, and refuse if in doubt."""
    images = []
    for name, (image, shown) in (("template", template), ("search image", search)):
        if min(image.shape[:2]) < SMALLEST_SIDE:
            return HomographyResult(
                False, f"the {name} is too small: each side needs {SMALLEST_SIDE} px or more"
            )
        grey = to_grey(image, shown)
        if not grey.any():
            return HomographyResult(False, f"the {name} is blank")
        images.append(Pyramid(grey, shown))
    with inference(network):
        candidates = (
            single_pass(network, *images)
            if network.config.image_size
            else Exploration(network, images[0], images[1], plan).run()
        )
        if doubt := doubt_about_match(candidates):
            return HomographyResult(False, doubt)
        best = candidates[0]
        placement, matches = finish(network, best)
    if doubt := doubt_about_precision(best, placement):
        return HomographyResult(False, doubt)

    matches = matches.agreeing(placement.homography)
    if best.template is not images[0]:
        placement, matches = placement.inverse(), matches.swapped()
    return HomographyResult(True, "", placement.homography, placement.corner_spread(images[0].size), *matches)
