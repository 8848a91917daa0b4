"""``register``: two clouds of soundings in, a trustworthy rigid motion or a reason out."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.cleaning import bulk, drop_strays
from tp3d_apredator.geometry.transforms import move, yaw_of
from tp3d_apredator.io.points import Cloud, as_points
from tp3d_apredator.models.apredator import APredator
from tp3d_apredator.pose.consensus import Window
from tp3d_apredator.pose.matching import Matches
from tp3d_apredator.pose.refine import FREE_AXES
from tp3d_apredator.pose.search import search
from tp3d_apredator.pose.verify import AMBIGUOUS, Candidate
from tp3d_apredator.pose.views import CELL, View, mean_point, views, within_reach

RESULT_VERSION = 1
MIN_SOUNDINGS = 200
_MAX_STEEPNESS = 5.0  # No seabed's depths span this many times its width.
_YAW_SLACK, _SHIFT_SLACK = np.radians(0.5), CELL / 2  # A motion right on a bound is estimated either side.


@dataclass(frozen=True)
class Registration:
    """The answer of :func:`register`. When it is a refusal, only ``reason`` says anything."""

    success: bool
    reason: str = ""
    transform: np.ndarray | None = None  # (4, 4), source to target, in the caller's coordinates.
    covariance: np.ndarray | None = None  # Of x, y, z, (roll, pitch,) yaw at ``middle``; metres and radians.
    overlap: float = 0.0  # Share of the source's area that lies on the target.
    middle: np.ndarray | None = None  # The mean of the source's soundings.
    shift: np.ndarray | None = None  # How far the middle moves.
    yaw: float | None = None  # Degrees, anticlockwise.
    misfit: float | None = None  # Root mean square depth difference in the overlap, on the grid.
    cell: float | None = None  # That grid's spacing.
    evidence: float | None = None  # Log likelihood ratio of one seabed against two.
    matches: Matches | None = field(default=None, repr=False)  # The network's, that agree with the answer.

    def to_dict(self) -> dict[str, Any]:
        """Everything but the matches, ready for JSON."""
        items = {name: np.asarray(value).tolist() for name, value in vars(self).items() if name != "matches"}
        return {"version": RESULT_VERSION, **items}


def register(
    source: Cloud,
    target: Cloud,
    max_shift: float | None = None,
    max_yaw: float | None = None,
    dof: int = 4,
    *,
    model: APredator | None = None,
) -> Registration:
    """Find the rigid motion that lays ``source`` on ``target``.

    Args:
        source: A point file or an (N, 3) array of x, y, z, all in one unit. Rows with NaN are skipped.
        target: Likewise, with z pointing the same way.
        max_shift: How far the middle of the source may move horizontally. None searches everywhere.
        max_yaw: How far it may turn, in degrees. None searches every heading.
        dof: 4 solves for x, y, z and yaw; 6 also for roll and pitch.
        model: A network to use instead of the shipped one.

    Raises:
        InputError: If a file, array or option is unusable. A pair with no answer is not an error.
    """
    if dof not in FREE_AXES:
        raise InputError(f"dof must be 4 or 6, not {dof}")
    for name, bound in (("max_shift", max_shift), ("max_yaw", max_yaw)):
        if bound is not None and not bound >= 0:
            raise InputError(f"{name} must be zero or more, not {bound}")
    clouds = [_soundings(source, "source"), _soundings(target, "target")]
    for name, cloud in zip(("source", "target"), clouds, strict=True):
        if len(cloud) < MIN_SOUNDINGS or not np.ptp(cloud[:, 0]) + np.ptp(cloud[:, 1]):
            return Registration(
                False, f"the {name} needs at least {MIN_SOUNDINGS} soundings spread over an area"
            )
    reach = np.inf if max_shift is None else float(max_shift)
    turn = np.pi if max_yaw is None else min(np.radians(max_yaw) + _YAW_SLACK, np.pi)
    middle, whole_source = mean_point(clouds[0]), len(clouds[0])
    clouds = within_reach(clouds, middle, reach, turn)
    if min(map(len, clouds)) < MIN_SOUNDINGS:
        return Registration(False, "the clouds are too far apart to overlap within max_shift")

    reasons = []
    for view in views(clouds, middle, dof):
        verdict = search(model or _shipped_model(), view.clouds, _window(view, middle, reach, turn), dof)
        if not isinstance(verdict, str):
            return _answer(verdict, view, middle, len(clouds[0]) / whole_source, dof)
        if verdict == AMBIGUOUS:  # Another view might only overlook the rival.
            return Registration(False, verdict)
        reasons.append(verdict)
    if not reasons:
        return Registration(False, "a cloud is too narrow or too sparse to show a surface")
    (source_centre, _), (target_centre, spans) = map(bulk, clouds)
    if source_centre[2] * target_centre[2] < 0 and abs(source_centre[2] - target_centre[2]) > 2 * spans[2]:
        return Registration(False, f"{reasons[0]}; z is positive in one cloud and negative in the other")
    return Registration(False, reasons[0])


def _soundings(cloud: Cloud, name: str) -> np.ndarray:
    points = as_points(cloud, name)
    spans = bulk(points)[1]
    if 0 < _MAX_STEEPNESS * spans[:2].max() < spans[2]:
        raise InputError(
            f"the {name} is far taller than wide; if x and y are degrees, project them to metres"
        )
    return drop_strays(points)


@cache
def _shipped_model() -> APredator:
    return APredator()


def _window(view: View, middle: np.ndarray, reach: float, turn: float) -> Window:
    x, y, _ = move(middle, np.linalg.inv(view.world_from_target)) / view.unit
    return Window(0.0, float(turn), (x, y), reach / view.unit + _SHIFT_SLACK)


def _answer(
    chosen: Candidate, view: View, middle: np.ndarray, share_in_view: float, dof: int
) -> Registration:
    """The chosen candidate in the caller's coordinates."""
    pose, agreement, inliers = chosen
    agree = (
        np.linalg.norm((move(inliers.source, pose.target_from_source) - inliers.target)[:, :2], axis=1)
        < 2 * CELL
    )
    motion = pose.target_from_source.copy()
    motion[:3, 3] *= view.unit
    transform = view.world_from_target @ motion @ np.linalg.inv(view.world_from_source)
    to_world = np.kron(np.diag([view.unit, 1.0]), view.world_from_target[:3, :3])
    to_world = to_world[np.ix_(FREE_AXES[dof], FREE_AXES[dof])]
    covariance = to_world @ pose.covariance @ to_world.T
    return Registration(
        success=True,
        transform=transform,
        covariance=(covariance + covariance.T) / 2,
        overlap=agreement.overlap * share_in_view,
        middle=middle,
        shift=move(middle, transform) - middle,
        yaw=float(np.degrees(yaw_of(transform))),
        misfit=agreement.misfit * view.unit,
        cell=CELL * view.unit,
        evidence=agreement.evidence,
        matches=Matches(
            move(inliers.source[agree] * view.unit, view.world_from_source),
            move(inliers.target[agree] * view.unit, view.world_from_target),
        ),
    )
