"""When to refuse. Each function gives the reason, or an empty string. Limits were set on validation pairs."""

from __future__ import annotations

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import Candidate
from kornia_sahomo.alignment.placement import Placement

_LEAST_SHARPNESS = 3.0  # chance alignments stay below it
_LEAST_LEAD = 0.5  # of the best candidate's evidence over the next one's
_MOST_ERROR = 0.007  # of the wide image's side: 5 px at 768 px
_ALWAYS_ALLOWED = 2.5  # px


def doubt_about_match(candidates: list[Candidate]) -> str:
    if not candidates or candidates[0].refinement.sharpness < _LEAST_SHARPNESS:
        return "no part of the search image matches the template well enough"
    if len(candidates) > 1 and candidates[0].evidence - candidates[1].evidence < _LEAST_LEAD:
        return "the template fits more than one place about equally well"
    return ""


def doubt_about_precision(candidate: Candidate, placement: Placement) -> str:
    limit = max(_MOST_ERROR * candidate.search.side, _ALWAYS_ALLOWED)
    size = candidate.template.size
    if geometry.is_proper(placement.homography, size) and placement.corner_spread(size) <= limit:
        return ""
    return f"the images match, but share too little detail to fix the corners within {limit:.0f} px"
