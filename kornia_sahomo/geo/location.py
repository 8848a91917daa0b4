"""What placing a frame returns."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Location:
    """A frame's place on the reference, or the reason why it has none. It is true when it is a success."""

    status: str  # placed, refused, ambiguous or unreadable
    reason: str = ""  # empty when placed
    frame: str | None = None  # its path, as given
    corners: np.ndarray | None = None  # (4, 2) outer corners, clockwise from the top left, in `crs`
    crs: str | None = None  # the reference's
    error_m: float | None = None  # predicted mean error of the corners, in metres on the ground
    homography: np.ndarray | None = None  # (3, 3), frame pixels to reference pixels
    fits: np.ndarray | None = None  # (N, 2) longitude and latitude of its middle, at each place that fits
    probability: float | None = None  # the chance that the best place found is right

    @property
    def success(self) -> bool:
        return self.status == "placed"

    def __bool__(self) -> bool:
        return self.success

    def to_dict(self) -> dict[str, Any]:
        """The form that the command line prints and stores."""
        values = {name: x.tolist() if isinstance(x, np.ndarray) else x for name, x in vars(self).items()}
        return {"format_version": FORMAT_VERSION, "success": self.success, **values}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Location:
        values: dict[str, Any] = {field.name: stored.get(field.name) for field in fields(cls)}
        values |= {name: np.array(x) for name, x in values.items() if isinstance(x, list)}
        return cls(**values)
