"""Corner error, MACE and success rates."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import binomtest

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Size

TRUNCATION = 1000.0


def corner_error(estimate: np.ndarray | None, truth: np.ndarray, template: Size) -> float:
    """Mean distance of the template's corners, in search pixels. A refusal is infinitely far off."""
    if estimate is None:
        return float("inf")
    with np.errstate(all="ignore"):
        distance = geometry.corner_distance(estimate, truth, template)
    return distance if np.isfinite(distance) else float("inf")


def mace(errors: Sequence[float]) -> float:
    """Equation 20, from each pair's corner error."""
    return float(np.minimum(errors, TRUNCATION).mean())


def share_with_interval(hits: int, count: int) -> str:
    """A percentage and its 95 % Wilson interval."""
    low, high = binomtest(hits, count).proportion_ci(method="wilson")
    return f"{100 * hits / count:.0f} ({100 * low:.0f}-{100 * high:.0f})"
