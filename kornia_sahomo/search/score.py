"""The named measurements that a hypothesis is judged by. For each, more is better."""

from collections.abc import Iterable

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.search.hypothesis import Hypothesis

# Agreements: a difference that leaves half as much unexplained, and one above which aliasing decides.
_CLEARLY, _AMPLY = 0.7, 2.2
_UNOPPOSED = 1.0  # a modest lead, since the true place may be one that was not found


def _wins(ours: np.ndarray, theirs: np.ndarray | float) -> float:
    return float(np.nansum((ours.clip(max=_AMPLY) - theirs - _CLEARLY).clip(0, 1)))


def _block_area(hypothesis: Hypothesis, image: int) -> float:
    assert hypothesis.blocks
    grid = hypothesis.blocks.images_from_grid[image ^ hypothesis.swapped]
    return geometry.magnification(grid, geometry.size_of(hypothesis.blocks.agreement)) ** 2


def _wins_over(first: Hypothesis, second: Hypothesis, image: int) -> float:
    """How many blocks the first explains better, in the caller's template (0) or search image (1)."""
    assert first.blocks and second.blocks
    own = first.blocks.images_from_grid[image ^ first.swapped]
    other = second.blocks.images_from_grid[image ^ second.swapped]
    ours, theirs = first.blocks.agreement, second.blocks.agreement
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    # Where the second shows nothing it is taken to do as well as elsewhere, or a wider overlap would win.
    usual = float(np.sort(theirs[theirs >= 0])[int(0.8 * (theirs >= 0).sum())])
    filled, other_from_own = np.nan_to_num(theirs, nan=usual), np.linalg.inv(other) @ own
    theirs = cv2.warpPerspective(filled, other_from_own, ours.shape[::-1], flags=flags, borderValue=(usual,))
    # In the larger of their blocks.
    return _wins(ours, theirs) * min(1.0, _block_area(first, image) / _block_area(second, image))


def lead(first: Hypothesis, second: Hypothesis) -> float:
    """Marks in one image alone, such as a form's entries, cancel only there, so the clearer side counts."""
    leads = [np.log((_wins_over(first, second, x) + 2) / (_wins_over(second, first, x) + 2)) for x in (0, 1)]
    return float(max(leads, key=abs))


def _strength(hypothesis: Hypothesis) -> float:
    """Sharpness, or its equivalent in copied blocks, which faint or partly hidden scenes keep."""
    assert hypothesis.blocks
    return max(hypothesis.sharpness, 1.3 * float(np.log1p(hypothesis.blocks.copied)))


def score(
    hypothesis: Hypothesis, rivals: list[Hypothesis], likely: Iterable[Hypothesis] = ()
) -> dict[str, float]:
    """`likely` are the rivals that resemble the template by more than chance."""
    blocks = hypothesis.blocks
    assert blocks and hypothesis.cells
    weakest, strongest = np.linalg.eigvalsh(hypothesis.cells.information.sum(dim=0))
    stretches = np.linalg.svdvals(geometry.jacobians(hypothesis.homography, hypothesis.shared))
    leads = [lead(hypothesis, rival) for rival in likely] or [_UNOPPOSED]
    closest = max(map(_strength, rivals), default=0.0)
    return {
        "sharpness": hypothesis.sharpness,
        "confirmed": hypothesis.confirmed,
        "copied": np.log1p(blocks.copied),
        "likeness": -np.log(blocks.unlikeness),
        "exactness": -np.log(hypothesis.mismatch),
        # The log of the area that it explains better than a rival does, over the reverse, for the closest.
        "lead": min(np.log(_wins(blocks.agreement, 0) / 2 + 1), *leads),
        # Where there is one look-alike there may be more, and the true place among those not found.
        "uniqueness": -min(closest, _strength(hypothesis)),
        "margin": _strength(hypothesis) - closest,
        "overlap": hypothesis.overlap,
        "pixels": np.log2(hypothesis.shared_side / max(hypothesis.zoom, hypothesis.search.pitch)),
        # Along parallel lines, any place fits as well as the next.
        "isotropy": np.log((weakest + 1e-12) / (strongest + 1e-12)),
        "regularity": np.log(stretches.min() / stretches.max()),
    }
