"""Taking the chosen candidate to full precision, with a calibrated uncertainty."""

import numpy as np

from kornia_sahomo.alignment.candidates import Candidate
from kornia_sahomo.alignment.matches import FEWEST, Matches
from kornia_sahomo.alignment.photometric import PhotometricFit, align_photometrically
from kornia_sahomo.alignment.placement import Placement
from kornia_sahomo.alignment.refinement import refine
from kornia_sahomo.models.network import Network

# True error over the fit's own estimate, on validation pairs. No fit sees a bias that is a homography.
_REFINER_OPTIMISM = 1.3
_EXPLAINED, _PHOTOMETRIC_OPTIMISM = (0.85, 0.99), (1.7, 0.75)
_LEVELS = (320, 0.25), (800, 0.03)  # sides, and steps small enough to stop at, in px


def _photometric(candidate: Candidate) -> PhotometricFit | None:
    """Gauss-Newton up the octaves, to the coarser image's own pixels or about a megapixel."""
    template, search, fit = candidate.template, candidate.search, candidate.photometric
    if fit is None:
        return None
    footprint = min(template.side, candidate.footprint)
    for side, settled in _LEVELS if footprint > 450 else _LEVELS[1:]:
        fit = align_photometrically(template, search, fit.placement.homography, side, 4, settled) or fit
    optimism = float(np.interp(fit.explained, _EXPLAINED, _PHOTOMETRIC_OPTIMISM))
    return fit._replace(placement=fit.placement.widened(optimism))


def finish(network: Network, candidate: Candidate) -> tuple[Placement, Matches]:
    """Intensities alone where the images agree down to their noise; across sensors, IHERM's opinion too."""
    photometric, refinement = _photometric(candidate), candidate.refinement
    if photometric and (candidate.same_picture or network.config.image_size):
        blocks = photometric.matches  # more precise than IHERM's cells, but fewer
        return photometric.placement, blocks if len(blocks.confidence) >= FEWEST else blocks.joined(
            refinement.matches
        )
    refinement = (
        refine(network, candidate.template, candidate.search, refinement.placement.homography, 256)
        or refinement
    )
    learned = refinement.placement.widened(_REFINER_OPTIMISM)
    fused = learned.fused(photometric.placement, candidate.template.size) if photometric else learned
    return fused, refinement.matches
