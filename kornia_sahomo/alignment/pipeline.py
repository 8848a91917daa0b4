"""From two images to a result."""

from kornia_sahomo.alignment.candidates import Candidate
from kornia_sahomo.alignment.exploration import Exploration
from kornia_sahomo.alignment.finish import finish
from kornia_sahomo.alignment.fixed_size import single_pass
from kornia_sahomo.alignment.plan import PLAN, Plan
from kornia_sahomo.alignment.verdict import doubt_about_image, doubt_about_match, doubt_about_precision
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.images import Picture
from kornia_sahomo.models.network import Network
from kornia_sahomo.models.precision import inference
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.result import HomographyResult
from kornia_sahomo.threads import by_tasks


def align(network: Network, template: Picture, search: Picture, plan: Plan = PLAN) -> HomographyResult:
    """Propose with SDBM, refine with IHERM, choose, finish, and refuse if in doubt."""
    images = []
    for name, (image, shown) in (("template", template), ("search image", search)):
        grey = to_grey(image, shown)
        if doubt := doubt_about_image(grey, name):
            return HomographyResult(False, doubt)
        images.append(Pyramid(grey, shown))
    with by_tasks(), inference(network):
        candidates = (
            single_pass(network, *images)
            if network.config.image_size
            else Exploration(network, images[0], images[1], plan).run()
        )
        return conclude(network, candidates, images[0])


def conclude(network: Network, candidates: list[Candidate], template: Pyramid) -> HomographyResult:
    """Finish the first of the ranked candidates, unless it is in doubt."""
    if doubt := doubt_about_match(candidates):
        return HomographyResult(False, doubt)
    best = candidates[0]
    placement, matches = finish(network, best)
    if doubt := doubt_about_precision(best, placement):
        return HomographyResult(False, doubt)

    matches = matches.agreeing(placement.homography)
    if best.template is not template:
        placement, matches = placement.inverse(), matches.swapped()
    return HomographyResult(True, "", placement.homography, placement.corner_spread(template.size), *matches)
