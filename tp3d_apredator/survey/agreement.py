"""Cross-line statistics of the check soundings, by beam angle and against the orders of IHO S-44."""

from dataclasses import dataclass

import numpy as np

from tp3d_apredator.survey.backend.acceptance import Gaps
from tp3d_apredator.survey.corrections import Pose
from tp3d_apredator.survey.track import Track

# Each order allows a vertical uncertainty of hypot(a, b * depth) metres, at 95 % confidence.
ORDERS = {
    "Exclusive": (0.15, 0.0075),
    "Special": (0.25, 0.0075),
    "1a/1b": (0.5, 0.013),
    "2": (1.0, 0.023),
}
_ANGLE_STEP = 10
_FEWEST = 30


@dataclass(frozen=True)
class Differences:
    """Of soundings' z from another pass's surface."""

    bias: float  # Their median.
    median: float  # Like the next, of their sizes.
    p95: float
    within: dict[str, float]  # The share that each order allows.
    order: str | None  # The strictest that allows 95 %.


@dataclass(frozen=True)
class Agreement:
    passes: str  # ``all`` that overlap, or those ``crossing`` at over 30 degrees.
    angle: int | None  # The middle of ten degrees of beams, positive to starboard. None for all beams.
    soundings: int
    before: Differences
    after: Differences


def measure_agreement(track: Track, gaps: Gaps, metres: float) -> list[Agreement]:
    """For all overlaps, for crossings, and by angle for the crossings if there are any."""
    gaps = gaps.on_bed()
    # A height above the datum has no depth, and gets the tightest allowance.
    is_afloat = track.poses[gaps.ping, Pose.SENSOR_Z] == 0
    depths = metres * np.where(is_afloat, np.abs(gaps.z), np.maximum(-gaps.z, 0))
    groups: dict[tuple[str, int | None], np.ndarray] = {
        ("all", None): gaps.is_bed,
        ("crossing", None): gaps.is_crossing,
    }
    passes = "crossing" if gaps.is_crossing.sum() >= _FEWEST else "all"
    bins = (gaps.angle // _ANGLE_STEP * _ANGLE_STEP + _ANGLE_STEP // 2).astype(int)
    for angle in np.unique(bins).tolist():
        groups[passes, angle] = groups[passes, None] & (bins == angle) & track.is_swath[gaps.ping]
    return [
        Agreement(
            *key,
            int(rows.sum()),
            *(_differences(g[rows], depths[rows], metres) for g in (gaps.before, gaps.after)),
        )
        for key, rows in groups.items()
        if rows.sum() >= _FEWEST
    ]


def _differences(gaps: np.ndarray, depths: np.ndarray, metres: float) -> Differences:
    sizes = np.abs(gaps)
    within = {
        name: float(np.mean(metres * sizes <= np.hypot(a, b * depths))) for name, (a, b) in ORDERS.items()
    }
    order = next((name for name, share in within.items() if share >= 0.95), None)
    return Differences(
        float(np.median(gaps)), float(np.median(sizes)), float(np.quantile(sizes, 0.95)), within, order
    )
