"""What co-registering a scene returns."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

FORMAT_VERSION = 1
_NO_POINTS = partial(np.zeros, (0, 2))


@dataclass(frozen=True, eq=False)
class Coregistration:
    """A scene's correction, or the reason why it has none. It is true when it is a success."""

    image: str  # its path, as given
    status: str  # aligned, refused or unreadable
    reason: str = ""  # empty when aligned
    model: str | None = None  # none, shift, affine or field
    # The median length of `shifts` and of `residuals`, in the reference's pixels.
    error_before: float | None = None  # None if the file had no georeferencing of any use
    error_after: float | None = None
    pixel_m: float | None = None  # the side of such a pixel on the ground
    coverage: float | None = None  # the share of the overlap that gave tie points
    out: str | None = None  # the GeoTIFF that was written
    # (N, 2) each: tie points in the reference's CRS; how many pixels right of and below them the image put
    # their ground; and what the model leaves of that, when it is fitted without the point.
    points: np.ndarray = field(default_factory=_NO_POINTS, repr=False)
    shifts: np.ndarray = field(default_factory=_NO_POINTS, repr=False)
    residuals: np.ndarray = field(default_factory=_NO_POINTS, repr=False)

    @property
    def success(self) -> bool:
        return self.status == "aligned"

    def __bool__(self) -> bool:
        return self.success

    def to_dict(self) -> dict[str, Any]:
        """The form that the command line prints and stores."""
        values = {name: x for name, x in vars(self).items() if not isinstance(x, np.ndarray)}
        return {"format_version": FORMAT_VERSION, "success": self.success, **values, "ties": len(self.points)}
