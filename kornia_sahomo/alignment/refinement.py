"""IHERM on the region that two images share."""

from typing import NamedTuple

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.matches import Matches
from kornia_sahomo.alignment.placement import Placement, fit_measurements
from kornia_sahomo.alignment.views import Frame, as_numpy, frame_around, render
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid

_LEAST_SHARED = 0.04  # of the smaller footprint
_OPTIMISM = 6.0  # the fit takes overlapping cells for independent measurements


class Refinement(NamedTuple):
    placement: Placement
    sharpness: float  # mean log-likelihood ratio of the cells' flows against chance
    motion: float  # the typical step taken, in pixels of the view
    matches: Matches


def shared_frame(
    template: Pyramid, search: Pyramid, search_from_template: np.ndarray, side: float
) -> Frame | None:
    """A frame on the part of the template that the search image shows, if there is enough of it."""
    if not geometry.is_proper(search_from_template, template.size):
        return None
    outline = geometry.shared_outline(search_from_template, template.size, search.size)
    footprint = template.side * geometry.magnification(search_from_template, template.size)
    if len(outline) < 3 or abs(geometry.area(outline)) < _LEAST_SHARED * min(footprint, search.side) ** 2:
        return None
    return frame_around(geometry.transform(np.linalg.inv(search_from_template), outline), side)


def refine(
    network: Network, template: Pyramid, search: Pyramid, search_from_template: np.ndarray, side: float
) -> Refinement | None:
    """One pass of IHERM, with the shared region shown `side` px across."""
    frame = shared_frame(template, search, search_from_template, side)
    if frame is None:
        return None
    search_frame = frame.mapped(search_from_template)
    (pixels, own), (warped, valid) = render(network, template, frame), render(network, search, search_frame)
    _, before, field = network.refine(pixels, warped, own * valid)[-1]
    assert field is not None
    visible = as_numpy(field.logits[0]) > -20
    if visible.sum() < 16:
        return None
    points, flow, information, trust = (
        as_numpy(values)[visible]
        for values in (field.points, field.flow[0], field.information[0], field.logits[0].sigmoid())
    )
    update, residual = fit_measurements(points, flow, information * trust[:, None, None], _OPTIMISM)
    search_from_moved = search_frame.image_from_view @ as_numpy(before[0])
    placement = update.between(search_from_moved, np.linalg.inv(frame.image_from_view))
    if not geometry.is_proper(placement.homography, template.size):
        return None
    misfit = np.einsum("ni,nij,nj->n", residual, information, residual)
    density = np.sqrt(np.linalg.det(information).clip(0)) / (2 * np.pi) * (1 + misfit / 4) ** -3
    sharpness = np.log(1 - trust + trust * density * (2 * field.reach) ** 2 + 1e-2).mean()
    matches = Matches(points, points + flow, trust).mapped(frame.image_from_view, search_from_moved)
    motion = np.linalg.norm(flow - residual, axis=1).mean()
    return Refinement(placement, float(sharpness), float(motion), matches.where(trust > 0.5))
