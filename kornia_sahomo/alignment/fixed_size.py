"""Inference for the paper's network, whose heads take one size and so cannot use the pyramid."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import Candidate
from kornia_sahomo.alignment.matches import Matches
from kornia_sahomo.alignment.photometric import align_photometrically
from kornia_sahomo.alignment.refinement import Refinement, shared_frame
from kornia_sahomo.alignment.views import Frame, as_numpy, render
from kornia_sahomo.models.network import Network, Stages
from kornia_sahomo.pyramid import Pyramid

_FULL_SHARPNESS = 7.0


class ResizedPass(NamedTuple):
    stages: Stages
    close: Frame
    wide: Frame

    def in_images(self, between_views: Tensor) -> np.ndarray:
        """One of the stages' homographies, in the images' own pixels."""
        return (
            self.wide.image_from_view @ as_numpy(between_views[0]) @ np.linalg.inv(self.close.image_from_view)
        )


def resized_pass(network: Network, template: Pyramid, search: Pyramid) -> ResizedPass:
    """The paper's inference: both stages once, on the images resized to the network's square."""
    assert network.config.image_size is not None
    square = (network.config.image_size,) * 2
    close, wide = (Frame(geometry.resizing(square, image.size), square) for image in (template, search))
    return ResizedPass(
        network.stages(render(network, template, close)[0], render(network, search, wide)[0]), close, wide
    )


def single_pass(network: Network, template: Pyramid, search: Pyramid) -> list[Candidate]:
    """The paper's inference as a candidate to finish or refuse.

    The paper's decoder has no confidence, so the evidence is how many of SDBM's matches the result keeps.
    """
    stages, close, wide = resized = resized_pass(network, template, search)
    homography = resized.in_images(stages.homography())
    if shared_frame(template, search, homography, close.size[0]) is None:
        return []
    photometric = align_photometrically(template, search, homography, 160, 4, 0.3)
    if photometric is None:
        return []
    heatmaps = stages.coarse.heatmaps
    positions, confidence = (as_numpy(values[0]) for values in heatmaps.matches())
    matches = Matches(as_numpy(heatmaps.keypoints), positions, confidence)
    views = close.image_from_view, wide.image_from_view
    kept = (
        matches.gaps(np.linalg.inv(views[1]) @ photometric.placement.homography @ views[0]) < heatmaps.stride
    )
    # Keeping every match is ranked with IHERM's sharpest agreement, so the same verdict serves both.
    refinement = Refinement(
        photometric.placement, _FULL_SHARPNESS * float(kept.mean()), 0.0, matches.where(kept).mapped(*views)
    )
    return [Candidate(template, search, refinement, photometric, mismatch=1.0, confirmed=float(kept.mean()))]
