"""Examining a proposal: refine it, and weigh the evidence that it is right."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kornia_sahomo.alignment.photometric import PhotometricFit, align_photometrically
from kornia_sahomo.alignment.placement import Placement
from kornia_sahomo.alignment.refinement import Refinement, refine
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid

_HOPELESS, CLEAR = 1.5, 5.2  # sharpness
_SAME_PICTURE = 0.96  # share explained
_SETTLED = 0.6  # px of IHERM's view


@dataclass(frozen=True)
class Candidate:
    template: Pyramid
    search: Pyramid
    refinement: Refinement
    photometric: PhotometricFit | None

    @property
    def explained(self) -> float:
        return self.photometric.explained if self.photometric else 0.0

    @property
    def same_picture(self) -> bool:
        """Whether the two images agree nearly down to their noise."""
        return self.explained > _SAME_PICTURE and self.refinement.sharpness > CLEAR

    @property
    def placement(self) -> Placement:
        return (
            self.photometric.placement
            if self.photometric and self.same_picture
            else self.refinement.placement
        )

    @property
    def evidence(self) -> float:
        return self.refinement.sharpness - 0.5 * float(np.log(1.001 - self.explained))


def iterate_refiner(
    network: Network, template: Pyramid, search: Pyramid, start: np.ndarray, side: float, passes: int
) -> Refinement | None:
    """IHERM until it settles. None if it loses the template or sees nothing in common."""
    refinement = None
    for _ in range(passes):
        refinement = refine(network, template, search, start, side)
        if refinement is None or refinement.sharpness < _HOPELESS:
            return None
        if refinement.motion < _SETTLED:
            break
        start = refinement.placement.homography
    return refinement


def examine(network: Network, template: Pyramid, search: Pyramid, start: np.ndarray) -> Candidate | None:
    """Refine at a low resolution, and again at a higher one unless that already settles the matter."""
    for side, passes in ((96, 4), (160, 2)):
        refinement = iterate_refiner(network, template, search, start, side, passes)
        if refinement is None:
            return None
        start = refinement.placement.homography
        candidate = Candidate(
            template, search, refinement, align_photometrically(template, search, start, 160, 3, 0.3)
        )
        if candidate.same_picture:
            break
    return candidate
