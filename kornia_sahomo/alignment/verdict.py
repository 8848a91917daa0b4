"""When to refuse. Each function gives the reason, or an empty string. Limits were set on validation pairs."""

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import CREDIBLE, Candidate
from kornia_sahomo.alignment.mismatch import EXACT
from kornia_sahomo.alignment.placement import Placement
from kornia_sahomo.geometry import Size

NO_MATCH = "no part of the search image matches the template well enough"
AMBIGUOUS = "the template fits more than one place about equally well"

_SMALLEST_SIDE = 24
_LEAST_CONFIRMED = 0.3  # a fine grid can please IHERM anywhere, but not SDBM as well
_LEAST_LEAD, _LEAST_LEAD_OVER_LOOK_ALIKE = 0.5, 2.0  # in evidence
_LEAST_MISMATCH_RATIO = 3.0
# Of the wide image's side, by IHERM's sharpness: unlike sensors never agree to the pixel.
_SHARPNESS, _MOST_ERROR = (4.0, 5.5), (0.014, 0.007)
_ALWAYS_ALLOWED = 2.5  # px


def doubt_about_image(grey: np.ndarray, name: str) -> str:
    if min(grey.shape) < _SMALLEST_SIDE:
        return f"the {name} is too small: each side needs {_SMALLEST_SIDE} px or more"
    return "" if grey.any() else f"the {name} is blank"


def is_clearly_ahead(best: Candidate, rival: Candidate) -> bool:
    if rival.support < CREDIBLE:
        return best.evidence - rival.evidence > _LEAST_LEAD
    if best.mismatch < EXACT:
        return rival.mismatch > _LEAST_MISMATCH_RATIO * best.mismatch
    # Where there is one look-alike there may be more, and the true place among those not found.
    return best.evidence - rival.evidence > _LEAST_LEAD_OVER_LOOK_ALIKE


def doubt_about_match(candidates: list[Candidate]) -> str:
    if not candidates or candidates[0].support < CREDIBLE or candidates[0].confirmed < _LEAST_CONFIRMED:
        return NO_MATCH
    if not all(is_clearly_ahead(candidates[0], rival) for rival in candidates[1:]):
        return AMBIGUOUS
    return ""


def _corners_near(shared: np.ndarray, homography: np.ndarray, size: Size) -> np.ndarray:
    """The template's corners, drawn in if it mostly lies outside, as a panorama's neighbour does."""
    outline = geometry.transform(np.linalg.inv(homography), shared)
    margin = np.ptp(outline, axis=0) / 2
    return geometry.corners(size).clip(outline.min(axis=0) - margin, outline.max(axis=0) + margin)


def doubt_about_precision(candidate: Candidate, placement: Placement) -> str:
    share = float(np.interp(candidate.refinement.sharpness, _SHARPNESS, _MOST_ERROR))
    limit = max(share * candidate.search.side, _ALWAYS_ALLOWED)
    homography, size = placement.homography, candidate.template.size
    if geometry.is_proper(homography, size):
        shared = geometry.shared_outline(homography, size, candidate.search.size)
        if len(shared) > 2 and placement.spread(_corners_near(shared, homography, size)) <= limit:
            return ""
    return f"the images match, but share too little detail to fix the corners within {limit:.0f} px"
