"""When to refuse. Each function gives the reason, or an empty string. Limits were set on validation pairs."""

from __future__ import annotations

from kornia_sahomo import geometry
from kornia_sahomo.alignment.candidates import CREDIBLE, Candidate
from kornia_sahomo.alignment.mismatch import EXACT
from kornia_sahomo.alignment.placement import Placement

_LEAST_CONFIRMED = 0.3  # a fine grid can please IHERM anywhere, but not SDBM as well
_LEAST_LEAD, _LEAST_LEAD_OVER_LOOK_ALIKE = 0.5, 2.0  # in evidence
_LEAST_MISMATCH_RATIO = 3.0
_MOST_ERROR = 0.009  # of the wide image's side: 7 px at 768 px
_ALWAYS_ALLOWED = 2.5  # px


def _is_clearly_ahead(best: Candidate, rival: Candidate) -> bool:
    if rival.support < CREDIBLE:
        return best.evidence - rival.evidence > _LEAST_LEAD
    if best.mismatch < EXACT:
        return rival.mismatch > _LEAST_MISMATCH_RATIO * best.mismatch
    # Where there is one look-alike there may be more, and the true place among those not found.
    return best.evidence - rival.evidence > _LEAST_LEAD_OVER_LOOK_ALIKE


def doubt_about_match(candidates: list[Candidate]) -> str:
    if not candidates or candidates[0].support < CREDIBLE or candidates[0].confirmed < _LEAST_CONFIRMED:
        return "no part of the search image matches the template well enough"
    if not all(_is_clearly_ahead(candidates[0], rival) for rival in candidates[1:]):
        return "the template fits more than one place about equally well"
    return ""


def doubt_about_precision(candidate: Candidate, placement: Placement) -> str:
    limit = max(_MOST_ERROR * candidate.search.side, _ALWAYS_ALLOWED)
    size = candidate.template.size
    if geometry.is_proper(placement.homography, size) and placement.corner_spread(size) <= limit:
        return ""
    return f"the images match, but share too little detail to fix the corners within {limit:.0f} px"
