"""Inference for the paper's network, whose heads take one size and so cannot use the pyramid."""

from __future__ import annotations

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import Candidate
from kornia_sahomo.alignment.photometric import align_photometrically
from kornia_sahomo.alignment.refinement import Refinement, shared_frame
from kornia_sahomo.alignment.views import Frame, as_numpy, render
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid

_FULL_SHARPNESS = 7.0


def single_pass(network: Network, template: Pyramid, search: Pyramid) -> list[Candidate]:
    """Both stages once, on the images resized to the network's square.

    The paper's decoder has no confidence, so the evidence is how many of SDBM's matches the result keeps.
    """
    assert network.config.image_size is not None
    square = (network.config.image_size,) * 2
    close, wide = (Frame(geometry.resizing(square, image.size), square) for image in (template, search))
    stages = network.stages(render(network, template, close)[0], render(network, search, wide)[0])
    homography = (
        wide.image_from_view @ as_numpy(stages.homography()[0]) @ np.linalg.inv(close.image_from_view)
    )
    if shared_frame(template, search, homography, square[0]) is None:
        return []
    photometric = align_photometrically(template, search, homography, 160, 4, 0.3)
    if photometric is None:
        return []
    heatmaps = stages.coarse.heatmaps
    positions, confidence = (as_numpy(values[0]) for values in heatmaps.matches())
    sources = geometry.transform(close.image_from_view, as_numpy(heatmaps.keypoints))
    expected = geometry.transform(
        np.linalg.inv(wide.image_from_view) @ photometric.placement.homography, sources
    )
    kept = np.linalg.norm(expected - positions, axis=1) < heatmaps.stride
    # Keeping every match is ranked with IHERM's sharpest agreement, so the same verdict serves both.
    refinement = Refinement(
        photometric.placement, _FULL_SHARPNESS * float(kept.mean()), 0.0, sources[kept], confidence[kept]
    )
    return [Candidate(template, search, refinement, photometric, mismatch=1.0, confirmed=float(kept.mean()))]
