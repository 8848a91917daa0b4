"""Taking the chosen candidate to full precision, and predicting its error."""

from __future__ import annotations

from kornia_sahomo.alignment.candidates import Candidate
from kornia_sahomo.alignment.photometric import align_photometrically
from kornia_sahomo.alignment.placement import Placement
from kornia_sahomo.models.network import Network


def finish(network: Network, candidate: Candidate) -> Placement:
    placement = candidate.placement
    for side in (320, 800):
        fit = align_photometrically(candidate.template, candidate.search, placement.homography, side, 3, 0.25)
        if fit is None:
            break
        placement = fit.placement
    return placement
