"""``register``: two clouds of soundings in, a trustworthy rigid motion or a reason out."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import Any

import numpy as np

from tp3d_apredator.errors import InputError, TooSparse
from tp3d_apredator.geometry.cleaning import bulk, check_projected, drop_strays
from tp3d_apredator.geometry.scale import covers_an_area
from tp3d_apredator.geometry.transforms import move, yaw_of
from tp3d_apredator.io.points import Cloud, as_pair
from tp3d_apredator.models.apredator import APredator
from tp3d_apredator.pose.consensus import Window
from tp3d_apredator.pose.decide import AMBIGUOUS, Verdict
from tp3d_apredator.pose.matching import Matches
from tp3d_apredator.pose.polish import polish
from tp3d_apredator.pose.refine import FREE_AXES
from tp3d_apredator.pose.search import search
from tp3d_apredator.pose.views import CELL, View, mean_point, views, within_reach
from tp3d_apredator.threads import one_thread

RESULT_VERSION = 1
MIN_SOUNDINGS = 200
_REJECTED = 4  # Motions that a refusal passes on.
_YAW_SLACK, _SHIFT_SLACK = np.radians(0.5), CELL / 2  # A motion right on a bound is estimated either side.


@dataclass(frozen=True)
class Registration:
    """The answer of :func:`register`. A refusal has only ``reason`` and the last three fields."""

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
    chance: float | None = None  # That the answer is right, by the model's calibration.
    matches: Matches | None = field(default=None, repr=False)  # The network's, that agree with the answer.
    free_direction: np.ndarray | None = None  # A unit (x, y) along which nothing fixes the position.
    dropped: tuple[int, int] = (0, 0)  # Rows of the source and the target with NaN or a no-data marker.
    rejected: tuple[np.ndarray, ...] = field(default=(), repr=False)  # A refusal's likeliest transforms.

    def __bool__(self) -> bool:
        return self.success

    def to_dict(self) -> dict[str, Any]:
        """Everything but the matches and the rejected transforms, ready for JSON."""
        items = {f.name: np.asarray(getattr(self, f.name)).tolist() for f in fields(self) if f.repr}
        return {"version": RESULT_VERSION, **items}


@one_thread()
def register(
    source: Cloud,
    target: Cloud,
    max_shift: float | None = None,
    max_yaw: float | None = None,
    dof: int = 4,
    *,
    model: APredator | None = None,
    classes: Collection[int] | None = None,
) -> Registration:
    """Find the rigid motion that lays ``source`` on ``target``.

    Args:
        source: A point, raw sonar or grid file, or an (N, 3) array of x, y, z, all in one unit.
        target: Likewise, with z pointing the same way.
        max_shift: How far the middle of the source may move horizontally. None searches everywhere.
        max_yaw: How far it may turn, in degrees. None searches every heading.
        dof: 4 solves for x, y, z and yaw; 6 also for roll and pitch.
        model: A network to use instead of the shipped one.
        classes: The classes to take from LAS files. None takes all but noise.

    Raises:
        InputError: If a file, array or option is unusable. A pair with no answer is not an error.
    """
    if dof not in FREE_AXES:
        raise InputError(f"dof must be 4 or 6, not {dof}")
    for name, bound in (("max_shift", max_shift), ("max_yaw", max_yaw)):
        if bound is not None and not bound >= 0:
            raise InputError(f"{name} must be zero or more, not {bound}")
    source, target = as_pair(source, target, classes)
    (source, lost_source), (target, lost_target) = _soundings(source, "source"), _soundings(target, "target")
    solve = partial(_solve, max_shift=max_shift, max_yaw=max_yaw, dof=dof, model=model or _shipped_model())
    result = solve(source, target)
    if _may_be_upside_down(source, target, result):
        # On regular sand waves a crest fits a trough, so even an answer must beat the other reading.
        flipped = solve(source * (1, 1, -1), target)
        if (flipped.evidence or 0) > (result.evidence or 0):
            result = Registration(False, "one cloud holds depths and the other heights: negate z in one")
        elif not result.success:
            result = replace(
                result, reason=f"{result.reason}; z is positive in one cloud and negative in the other"
            )
    return replace(result, dropped=(lost_source, lost_target))


def _soundings(rows: np.ndarray, name: str) -> tuple[np.ndarray, int]:
    """The usable soundings, and how many rows were not."""
    points = drop_strays(rows)
    check_projected(points, f"the {name}")
    return points, len(rows) - len(points)


def _may_be_upside_down(source: np.ndarray, target: np.ndarray, result: Registration) -> bool:
    """Whether z has opposite signs in the two, and the seabed's own slope does not explain it."""
    (first, first_spans), (second, second_spans) = bulk(source), bulk(target)
    gap = abs(first[2] - second[2])
    if first[2] * second[2] >= 0 or gap < (first_spans[2] + second_spans[2]) / 2:
        return False
    return result.shift is None or abs(result.shift[2]) > gap / 2


def _solve(
    source: np.ndarray,
    target: np.ndarray,
    max_shift: float | None,
    max_yaw: float | None,
    dof: int,
    model: APredator,
) -> Registration:
    for name, cloud in (("source", source), ("target", target)):
        if len(cloud) < MIN_SOUNDINGS:
            return Registration(
                False, f"the {name} has {len(cloud)} soundings, and needs at least {MIN_SOUNDINGS}"
            )
        if not covers_an_area(cloud):
            return Registration(False, f"the {name}'s soundings lie on a line, and must cover an area")
    refusals = []
    try:
        for view, verdict in attempts(model, source, target, max_shift, max_yaw, dof):
            if not verdict.reason:
                return _answer(model, view, verdict, len(source), dof)
            refusals.append(_refusal(view, verdict))
            if verdict.reason == AMBIGUOUS:  # Another view might only overlook the rival.
                return refusals[-1]
    except TooFarApart:
        return Registration(False, "the clouds are too far apart to overlap within max_shift")
    return next(iter(refusals), Registration(False, "a cloud is too narrow or too sparse to show a surface"))


class TooFarApart(Exception):
    """The bounds let no part of one cloud reach the other."""


def attempts(
    model: APredator,
    source: np.ndarray,
    target: np.ndarray,
    max_shift: float | None = None,
    max_yaw: float | None = None,
    dof: int = 4,
) -> Iterator[tuple[View, Verdict]]:
    """The search in each view of the pair, the likeliest to succeed first."""
    reach = np.inf if max_shift is None else float(max_shift)
    turn = np.pi if max_yaw is None else min(np.radians(max_yaw) + _YAW_SLACK, np.pi)
    middle = mean_point(source)
    clouds = within_reach([source, target], middle, reach, turn)
    if min(map(len, clouds)) < MIN_SOUNDINGS:
        raise TooFarApart
    for view in views(clouds, middle, dof):
        with suppress(TooSparse):
            yield view, search(model, view.clouds, _window(view, middle, reach, turn), dof)


def _refusal(view: View, verdict: Verdict) -> Registration:
    likeliest = [place for place in verdict.places if place.evidence > 0][:_REJECTED]
    refusal = Registration(False, verdict.reason, rejected=tuple(view.in_world(p.motion) for p in likeliest))
    if verdict.free_direction is None:
        return refusal
    bearing = np.arctan2(*view.world_from_target[:2, :2] @ verdict.free_direction) % np.pi
    degrees = round(np.degrees(bearing)) % 180
    line = f"{degrees:03}-{degrees + 180}"
    return replace(
        refusal,
        reason=f"{verdict.reason}; the source can slide along the bearing {line} degrees",
        free_direction=np.array([np.sin(bearing), np.cos(bearing)]),
    )


@cache
def _shipped_model() -> APredator:
    return APredator()


def _window(view: View, middle: np.ndarray, reach: float, turn: float) -> Window:
    x, y, _ = move(middle, np.linalg.inv(view.world_from_target)) / view.unit
    return Window(0.0, float(turn), (x, y), reach / view.unit + _SHIFT_SLACK)


def _answer(model: APredator, view: View, verdict: Verdict, soundings: int, dof: int) -> Registration:
    """The accepted hypothesis, polished and in the caller's coordinates."""
    _, agreement, inliers = verdict.places[0]
    motion, errors, _ = polish(verdict.places[0], verdict.pair, view)
    agree = np.linalg.norm((move(inliers.source, motion) - inliers.target)[:, :2], axis=1) < 2 * CELL
    transform, middle = view.in_world(motion), view.world_from_source[:3, 3]
    to_world = np.kron(np.diag([view.unit, 1.0]), view.world_from_target[:3, :3])[FREE_AXES[dof]]
    return Registration(
        success=True,
        transform=transform,
        covariance=to_world @ model.calibration.covariance(errors) @ to_world.T,
        overlap=agreement.overlap * len(view.soundings[0]) / soundings,
        middle=middle,
        shift=move(middle, transform) - middle,
        yaw=float(np.degrees(yaw_of(transform))),
        misfit=agreement.misfit * view.unit,
        cell=CELL * view.unit,
        evidence=agreement.evidence,
        chance=verdict.chance,
        matches=Matches(
            move(inliers.source[agree] * view.unit, view.world_from_source),
            move(inliers.target[agree] * view.unit, view.world_from_target),
        ),
    )
