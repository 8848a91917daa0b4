"""What an alignment returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class HomographyResult:
    """A homography, or the reason why there is none. It is true when it is a success."""

    success: bool
    reason: str = ""  # empty on success
    homography: np.ndarray | None = None  # (3, 3) float64, template pixels to search pixels
    corner_error: float | None = None  # predicted mean error of the template's corners, in search pixels
    # Matches, each measured on its own, that agree with the homography.
    keypoints0: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)), repr=False)
    keypoints1: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)), repr=False)
    confidence: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)

    probability: float = 0.0  # the chance that the best place found is right, refused or not

    def __bool__(self) -> bool:
        return self.success

    def to_dict(self) -> dict[str, Any]:
        """The form that the command line prints and stores."""
        return {
            "format_version": FORMAT_VERSION,
            "success": self.success,
            "reason": self.reason,
            "homography": None if self.homography is None else self.homography.tolist(),
            "corner_error": self.corner_error,
            "probability": self.probability,
            "matches": len(self.confidence),
        }
