"""``register``: two clouds of soundings in, a trustworthy rigid motion or a reason out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.cleaning import bulk, drop_spikes, drop_strays
from tp3d_apredator.geometry.scale import choose_cells, footprint, sample_rows
from tp3d_apredator.geometry.transforms import move, rigid, yaw_of
from tp3d_apredator.geometry.voxels import voxel_means
from tp3d_apredator.io.points import Cloud, as_points
from tp3d_apredator.models.apredator import APredator
from tp3d_apredator.pose.consensus import Window
from tp3d_apredator.pose.matching import Matches
from tp3d_apredator.pose.refine import FREE_AXES
from tp3d_apredator.pose.seabed import model_seabed
from tp3d_apredator.pose.search import examine, propose
from tp3d_apredator.pose.verify import Candidate, judge

RESULT_VERSION = 1
CELL = 3.0  # Clouds are rescaled until their cell has this size, the one the networks are trained at.
MIN_SOUNDINGS = 200

_BLOCKS = 600  # A cloud is cut down in about this many.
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
    middle, whole_source = _mean(clouds[0]), len(clouds[0])
    clouds = _within_reach(clouds, middle, reach, turn)
    if min(map(len, clouds)) < MIN_SOUNDINGS:
        return Registration(False, "the clouds are too far apart to overlap within max_shift")

    reasons = []
    for view in _views(clouds, middle, dof):
        window = view.window(middle, reach, turn)
        verdict = _attempt(_shipped_model() if model is None else model, view.clouds, window, dof)
        if isinstance(verdict, str):
            reasons.append(verdict)
        else:
            return view.answer(verdict, middle, len(clouds[0]) / whole_source, dof)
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


def _attempt(model: APredator, clouds: list[np.ndarray], window: Window, dof: int) -> Candidate | str:
    seabeds = [model_seabed(cloud, CELL) for cloud in clouds]
    proposals = propose(model, clouds, seabeds[1], window, dof)
    return judge(examine(proposals, seabeds, window, dof), seabeds[0], seabeds[1])


@dataclass(frozen=True)
class _View:
    """The pair as the search sees it: each cloud centred, perhaps levelled, rescaled, thinned and cleaned."""

    clouds: list[np.ndarray]
    world_from_source: np.ndarray
    world_from_target: np.ndarray
    unit: float  # The caller's length of one unit here.

    def window(self, middle: np.ndarray, reach: float, turn: float) -> Window:
        x, y, _ = move(middle, np.linalg.inv(self.world_from_target)) / self.unit
        return Window(0.0, float(turn), (x, y), reach / self.unit + _SHIFT_SLACK)

    def answer(self, chosen: Candidate, middle: np.ndarray, share_in_view: float, dof: int) -> Registration:
        pose, agreement, inliers = chosen
        motion = pose.target_from_source.copy()
        motion[:3, 3] *= self.unit
        transform = self.world_from_target @ motion @ np.linalg.inv(self.world_from_source)
        to_world = np.kron(np.diag([self.unit, 1.0]), self.world_from_target[:3, :3])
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
            misfit=agreement.misfit * self.unit,
            cell=CELL * self.unit,
            evidence=agreement.evidence,
            matches=Matches(
                move(inliers.source * self.unit, self.world_from_source),
                move(inliers.target * self.unit, self.world_from_target),
            ),
        )


def _views(clouds: list[np.ndarray], middle: np.ndarray, dof: int) -> Iterator[_View]:
    """The pair as given, then finer; with six degrees of freedom, then again with each cloud levelled."""
    for levelled in (False, True)[: 1 + (dof == 6)]:
        frames = [rigid(shift=middle), rigid(shift=_mean(clouds[1]))]
        if levelled:
            for frame, cloud in zip(frames, clouds, strict=True):
                normal = np.linalg.eigh(np.cov(cloud.T))[1][:, 0]
                frame[:3, :3] = Rotation.align_vectors(normal * np.copysign(1, normal[2]), [0, 0, 1])[
                    0
                ].as_matrix()
        local = [(cloud - frame[:3, 3]) @ frame[:3, :3] for cloud, frame in zip(clouds, frames, strict=True)]
        for cell in choose_cells(local):
            unit = float(cell / CELL)
            thinned = [voxel_means(cloud / unit, CELL / 4)[0] for cloud in local]
            yield _View([drop_spikes(cloud, CELL) for cloud in thinned], frames[0], frames[1], unit)


def _within_reach(
    clouds: list[np.ndarray], middle: np.ndarray, reach: float, turn: float
) -> list[np.ndarray]:
    """Cut long lines down to where the bounds let them meet, so that the grid is spent there."""
    if reach == np.inf:
        return clouds
    cell = np.sqrt(max(footprint(sample_rows(cloud, _BLOCKS * 10)) for cloud in clouds) / _BLOCKS)
    (source, in_source), (target, in_target) = (voxel_means(c - middle, cell, columns=True) for c in clouds)
    kept = []
    for own, other, block in ((source, target, in_source), (target, source, in_target)):
        # Turning moves a point in proportion to its distance from the middle.
        travel = reach + 2 * np.sin(turn / 2) * (np.hypot(own[:, 0], own[:, 1]) + reach) + 3 * cell
        kept.append((cKDTree(other[:, :2]).query(own[:, :2])[0] <= travel)[block])
    return [cloud[near] if near.mean() < 0.5 else cloud for cloud, near in zip(clouds, kept, strict=True)]


def _mean(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij->j", points) / len(points)
