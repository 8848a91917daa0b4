"""When to refuse. Each function gives the reason, or an empty string. Limits were set on validation pairs."""

from __future__ import annotations

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import CREDIBLE, Candidate
from kornia_sahomo.alignment.mismatch import EXACT
from kornia_sahomo.alignment.placement import Placement

_LEAST_LEAD = 0.5  # of the best candidate's evidence over the next one's
_MOST_ERROR = 0.009  # of the wide image's side: 7 px at 768 px
_ALWAYS_ALLOWED = 2.5  # px


def _lead_needed(best: Candidate, rival: Candidate) -> float:
    """Where there is one look-alike there may be more, and the true place among those not found."""
    if rival.support < CREDIBLE:
        return _LEAST_LEAD
    return _LEAST_LEAD * (2 if best.mismatch < EXACT else 4)


def doubt_about_match(candidates: list[Candidate]) -> str:
    if not candidates or candidates[0].support < CREDIBLE:
        return "no part of the search image matches the template well enough"
    best, *rivals = candidates
    if any(best.evidence - rival.evidence < _lead_needed(best, rival) for rival in rivals):
        return "the template fits more than one place about equally well"
    return ""


def doubt_about_precision(candidate: Candidate, placement: Placement) -> str:
    limit = max(_MOST_ERROR * candidate.search.side, _ALWAYS_ALLOWED)
    size = candidate.template.size
    if geometry.is_proper(placement.homography, size) and placement.corner_spread(size) <= limit:
        return ""
    return f"the images match, but share too little detail to fix the corners within {limit:.0f} px"
