"""Examining a proposal: refine it, and weigh the evidence that it is right."""

from dataclasses import dataclass, replace

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.mismatch import NEARLY_EXACT, Mismatch
from kornia_sahomo.alignment.photometric import PhotometricFit, align_photometrically
from kornia_sahomo.alignment.placement import Placement
from kornia_sahomo.alignment.proposals import AROUND, guess_around
from kornia_sahomo.alignment.refinement import Refinement, refine
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid

# Limits on IHERM's sharpness, which runs from 0 (chance) to about 7 (the same picture).
_HOPELESS, _DOUBTFUL, _CLEAR = 1.5, 2.3, 5.2
# Limits on support, which adds SDBM's second opinion and runs to about 10.
CREDIBLE, LIKELY = 4.3, 6.0
_CONFIRMATION_WEIGHT = 3.3  # from a logistic fit to right and wrong candidates of validation pairs

_SAME_PICTURE = 0.96  # share explained
_SETTLED = 0.6  # px of IHERM's view
_SECOND_PASS_SIDE = 128


@dataclass(frozen=True)
class Candidate:
    """A refined placement of a close-up (`template`) in a wide image (`search`), with its evidence."""

    template: Pyramid
    search: Pyramid
    refinement: Refinement
    photometric: PhotometricFit | None
    mismatch: float
    confirmed: float = 1.0  # the share of SDBM's matches that agree

    @property
    def explained(self) -> float:
        return self.photometric.explained if self.photometric else 0.0

    @property
    def same_picture(self) -> bool:
        """Whether the two images agree nearly down to their noise."""
        return self.explained > _SAME_PICTURE and self.refinement.sharpness > _CLEAR

    @property
    def placement(self) -> Placement:
        return (
            self.photometric.placement
            if self.photometric and self.same_picture
            else self.refinement.placement
        )

    @property
    def footprint(self) -> float:
        """The close-up's side, in pixels of the wide image."""
        return self.template.side * geometry.magnification(self.placement.homography, self.template.size)

    @property
    def support(self) -> float:
        """What the networks make of it, which holds across sensors."""
        return self.refinement.sharpness + _CONFIRMATION_WEIGHT * self.confirmed

    @property
    def evidence(self) -> float:
        """For ranking: the support, and how well the intensities agree, locally and overall."""
        return self.support - float(0.5 * np.log(1.001 - self.explained) + np.log(self.mismatch))


def second_pass(network: Network, candidate: Candidate) -> float:
    """The share of SDBM's matches that stay put when it is shown the pair already aligned.

    IHERM has been moved to wherever it agrees best, so it flatters chance alignments; SDBM has not.
    """
    template, search, homography = candidate.template, candidate.search, candidate.placement.homography
    guess = guess_around(network, template, search, homography, _SECOND_PASS_SIDE)
    if guess is None:
        return 0.0
    sources, targets, _ = guess.matches
    shown = search.coverage(*guess.frames[0].mapped(homography))[tuple(sources.astype(int).T[::-1])] > 0
    stayed = np.linalg.norm(targets - AROUND - sources, axis=1) < guess.threshold
    return float(stayed[shown].sum() / max(shown.sum(), 1))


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


def examine(
    network: Network, mismatch: Mismatch, start: np.ndarray, sides: tuple[int, ...]
) -> Candidate | None:
    """Refine at each resolution in turn, until one settles the matter."""
    template, search, candidate = mismatch.template, mismatch.search, None
    # Between two copies of one picture, ECC spares IHERM a pass at a tenth of its cost.
    nudged = mismatch.nudge(start, steps=8)
    if 1 - nudged.correlation**2 < NEARLY_EXACT:
        start = nudged.homography
    for side in sides:
        refinement = iterate_refiner(network, template, search, start, side, 2 if candidate else 4)
        if refinement is None:
            return None
        start = refinement.placement.homography
        fit = align_photometrically(template, search, start, max(side, 160), 3, 0.3)
        candidate = Candidate(
            template, search, refinement, fit, mismatch(fit.placement.homography if fit else start)
        )
        if candidate.same_picture:
            return candidate
        if refinement.sharpness < _DOUBTFUL:
            return None
    return candidate and replace(candidate, confirmed=second_pass(network, candidate))
