"""What placing a frame returns."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kornia_sahomo.errors import InputError

if TYPE_CHECKING:
    from kornia_sahomo.geo.projection import Projection

FORMAT_VERSION = 1


class Pose(NamedTuple):
    """Where the camera was, and its lens."""

    position: np.ndarray  # x and y in the reference's CRS, and the height in metres
    angles: np.ndarray  # yaw, pitch and roll in degrees; zero when it looks down with true north at the top
    rotation: np.ndarray  # (3, 3) from east, north and up to the frame's right, down and forward
    camera_matrix: np.ndarray  # (3, 3), as in OpenCV
    distortion: np.ndarray  # k1, k2, p1, p2 and k3, as in OpenCV
    position_error_m: np.ndarray  # horizontal and vertical


def _plain(value: Any) -> Any:
    if isinstance(value, Pose):
        return {name: x.tolist() for name, x in value._asdict().items()}
    return np.asarray(value).tolist() if isinstance(value, np.ndarray | tuple) else value


@dataclass(frozen=True, eq=False)
class Location:
    """A frame's place on the reference, or the reason why it has none. It is true when it is a success."""

    status: str  # placed, refused, ambiguous or unreadable
    reason: str = ""  # empty when placed
    frame: str | None = None  # its path, as given
    corners: np.ndarray | None = None  # (4, 2) outer corners, clockwise from the top left, in `crs`
    crs: str | None = None  # the reference's
    error_m: float | None = None  # predicted mean error of the corners, in metres on the ground
    homography: np.ndarray | None = None  # (3, 3), frame pixels to reference pixels, as nearly as one can
    fits: np.ndarray | None = None  # (N, 2) longitude and latitude of its middle, at each place that fits
    probability: float | None = None  # the chance that the best place found is right
    placed_by: str | None = None  # "map", or "neighbours" if it was placed only through them
    neighbours: tuple[str, ...] = ()  # the frames that it is linked to
    relief_m: float | None = None  # the part of `error_m` from unknown heights; zero if under a pixel
    pose: Pose | None = field(default=None, repr=False)
    projection: dict[str, Any] | None = field(default=None, repr=False)  # what `to_map` needs

    @property
    def success(self) -> bool:
        return self.status == "placed"

    def __bool__(self) -> bool:
        return self.success

    def to_map(self, pixels: ArrayLike) -> np.ndarray:
        """(N, 2) pixels of the frame, as (N, 2) in `crs`; or as (N, 3), with heights, if there was a DEM."""
        points = np.asarray(pixels, float)
        if points.ndim != 2 or points.shape[1] != 2:
            raise InputError(f"the pixels must be (N, 2), not {points.shape}")
        return self._projection.to_map(points)

    @cached_property
    def _projection(self) -> Projection:
        from kornia_sahomo.geo.projection import projection_from  # a finished run is spared SciPy

        if self.projection is None:
            why = "its record is from an earlier release; place it again" if self else self.reason
            raise InputError(f"the frame's pixels cannot be put on the map: {why}")
        return projection_from(self.projection)

    def __getstate__(self) -> dict[str, Any]:
        return {x.name: getattr(self, x.name) for x in fields(self)}  # without an open DEM

    def to_dict(self) -> dict[str, Any]:
        """The form that the command line prints and stores."""
        values = {name: _plain(x) for name, x in self.__getstate__().items()}
        return {"format_version": FORMAT_VERSION, "success": self.success, **values}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Location:
        values: dict[str, Any] = {field.name: stored.get(field.name) for field in fields(cls)}
        values["neighbours"] = tuple(values["neighbours"] or ())
        values["pose"] = values["pose"] and Pose(*(np.array(values["pose"][x]) for x in Pose._fields))
        values |= {name: np.array(x) for name, x in values.items() if isinstance(x, list)}
        return cls(**values)
