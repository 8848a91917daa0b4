"""What the workers do: register one pair of submaps, or measure its offset patch by patch."""

from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.scale import choose_cells, covers_an_area
from tp3d_apredator.geometry.surface import HEIGHT, fit_surface, planes_at
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.geometry.voxels import voxel_means
from tp3d_apredator.pose.refine import refine
from tp3d_apredator.pose.seabed import Overlay, Seabed
from tp3d_apredator.pose.views import CELL
from tp3d_apredator.survey.bending import unbend
from tp3d_apredator.survey.ripples import without_ripples
from tp3d_apredator.survey.track import Piece

if TYPE_CHECKING:
    from tp3d_apredator.models.apredator import APredator

MAX_YAW = 10.0  # Degrees, between two passes.
_FEWEST_SOUNDINGS = 200
COLUMN = 0.009  # In swath widths. Finer soundings only slow the search; the patches use them all.
_RIPPLE = 0.2  # In swath widths along the track.
_BENDING = 0.3  # In cells: the error that drift within the submaps adds to a rigid fit.
_GUESS_ERROR = 0.01  # Of a refused motion, as a share of the submap's size.
_PATCH_WIDTH, _PATCH_CELLS = 0.2, (10, 18)  # A share of the swath, but within these many cells.
_PATCH_DOUBT, _PATCH_SHIFT = 0.7, 2.0  # In cells. A patch that is looser, or moves further, gives no tie.


class Measured(NamedTuple):
    """Plain values, so that the journal can keep them as JSON."""

    ties: list[list[Any]]  # Source ping, target ping, place, offset, covariance and sigma z.
    reason: str = ""  # Of a refusal. Its tie, if any, is only the likeliest guess.
    evidence: float = 0.0


class Cloud(NamedTuple):
    """The same soundings as recorded, and as corrected so far with their pings."""

    recorded: np.ndarray
    moved: np.ndarray

    def take(self, rows: np.ndarray) -> "Cloud":
        return Cloud(self.recorded[rows], self.moved[rows])

    def thinned(self, size: float) -> "Cloud":
        means, column = voxel_means(self.moved, size, columns=True)
        sample = np.empty(len(means), int)
        sample[column] = np.arange(len(column))
        recorded, moved = self.take(sample)
        return Cloud(recorded[:, :3] + means - moved[:, :3], np.column_stack([means, moved[:, 3]]))

    def trace(self, point: np.ndarray) -> tuple[int, np.ndarray]:
        """The ping that saw a corrected point, and where it recorded it."""
        row = np.argmin((self.moved[:, 0] - point[0]) ** 2 + (self.moved[:, 1] - point[1]) ** 2)
        return int(self.moved[row, 3]), point + self.recorded[row, :3] - self.moved[row, :3]


def register_pair(source: Piece, targets: list[Piece], reach: float, weights: Path | None) -> Measured:
    """One tie, in the middle of the overlap."""
    if not (clouds := within(source, targets, reach)):
        return Measured([], "the submaps share too little seabed")
    own, other = (cloud.thinned(COLUMN * source.width) for cloud in clouds)
    whole = _register((own, other), reach, weights)
    if not whole.reason or not source.corrections.any():
        return whole
    # Other ties show that this line can be tied and does drift, and drift bends half a submap less.
    is_early = own.moved[:, 3] < np.median(own.moved[:, 3])
    halves = (
        _register((own.take(rows), other), reach, weights) for rows in (is_early, ~is_early) if rows.any()
    )
    return next((half for half in halves if not half.reason), whole)


def _register(clouds: tuple[Cloud, Cloud], reach: float, weights: Path | None) -> Measured:
    from tp3d_apredator.registration import register

    own, other = (cloud.moved[:, :3] for cloud in clouds)
    attempt = partial(register, target=other, max_shift=reach, max_yaw=MAX_YAW, model=_model(weights))
    try:
        result = attempt(own)
        # Drift bends a submap, and among dunes or on a gentle seabed only an exact fit is believed.
        if result.rejected and (straight := unbend(own, other, result.rejected)) is not None:
            result = attempt(straight)
            clouds = Cloud(clouds[0].recorded, np.column_stack([straight, clouds[0].moved[:, 3]])), clouds[1]
    except InputError as error:
        return Measured([], str(error))
    reason = result.reason.split("; the source can")[0]
    transform = next(iter(result.rejected), result.transform)
    if transform is None:
        return Measured([], reason)
    middle = overlap_middle(clouds, transform)
    if result.covariance is None or result.cell is None:
        covariance = (_GUESS_ERROR * np.ptp(own[:, :2], axis=0).max()) ** 2 * np.eye(3)
    else:
        covariance = carried(result.covariance, middle - result.middle)
        covariance[:2, :2] += (_BENDING * result.cell) ** 2 * np.eye(2)
    return Measured(
        [tie(clouds, middle, move(middle, transform), covariance)], reason, result.evidence or 0.0
    )


def measure_patches(source: Piece, targets: list[Piece], margin: float) -> Measured:
    """A tie for each patch of a pair that already lies together. They see the drift within a submap."""
    clouds = within(source, targets, margin)
    if not clouds:
        return Measured([])
    origin = clouds[0].moved[:, :3].mean(axis=0)
    local = [cloud.moved[:, :3] - origin for cloud in clouds]
    if not (cells := choose_cells(local)):
        return Measured([])
    for side in range(2):
        other = fit_surface(local[1 - side], cells[-1])
        local[side] = without_ripples(local[side], clouds[side].moved[:, 3], other, _RIPPLE * source.width)
    unit = cells[-1] / CELL
    overlay = Overlay([points / unit for points in local])
    nodes = overlay.narrow[0].nodes
    shared = np.flatnonzero(~np.isnan(planes_at(overlay.narrow[1].surface, nodes)[:, HEIGHT]))
    ties = []
    side = np.clip(_PATCH_WIDTH * source.width / cells[-1], *_PATCH_CELLS)
    for rows in _patches(nodes, shared, side**2):
        poses = (
            refine(Seabed(own.surface, nodes[rows], own.planes[rows]), other, np.eye(4), 4)
            for own, other in (overlay.narrow, overlay.wide)
        )
        pose = min(filter(None, poses), key=lambda pose: pose.doubt, default=None)
        if pose is None or pose.doubt > _PATCH_DOUBT * CELL:
            continue
        here = nodes[rows].mean(axis=0)
        there = move(here, pose.target_from_source)
        if np.hypot(*(there - here)[:2]) < _PATCH_SHIFT * CELL:
            axes = pose.axes[[0, 1, 2, 5]]
            covariance = unit**2 * carried(axes @ axes.T, here)
            ties.append(tie(clouds, origin + unit * here, origin + unit * there, covariance))
    return Measured(ties)


def within(source: Piece, targets: list[Piece], reach: float) -> tuple[Cloud, Cloud] | None:
    """The parts of the two sides that are within reach of each other, if they amount to anything."""
    own, other = _load([source]), _load(targets)
    step = max(np.ptp(own.moved[:, 0]), np.ptp(own.moved[:, 1])) / 60
    (own_blocks, in_own), (other_blocks, in_other) = (voxel_means(c.moved, step, True) for c in (own, other))
    near = [
        cKDTree(b[:, :2]).query(a[:, :2], distance_upper_bound=reach + step)[0] < np.inf
        for a, b in ((own_blocks, other_blocks), (other_blocks, own_blocks))
    ]
    clouds = own.take(near[0][in_own]), other.take(near[1][in_other])
    return (
        clouds if all(len(c.moved) > _FEWEST_SOUNDINGS and covers_an_area(c.moved) for c in clouds) else None
    )


def overlap_middle(clouds: tuple[Cloud, Cloud], transform: np.ndarray) -> np.ndarray:
    source, target = (cloud.moved[:: len(cloud.moved) // 2000 + 1, :3] for cloud in clouds)
    tree = cKDTree(target[:, :2])
    gaps = tree.query(move(source, transform)[:, :2])[0]
    usual = np.mean(tree.query(target[::20, :2], 4)[0][:, -1])
    middle: np.ndarray = source[gaps <= max(usual, gaps.min())].mean(axis=0)
    return middle


def carried(covariance: np.ndarray, arm: np.ndarray) -> np.ndarray:
    """The covariance of a point's x, y and z, from that of x, y, z and yaw at ``arm`` before it."""
    jacobian = np.column_stack([np.eye(3), (-arm[1], arm[0], 0)])
    result: np.ndarray = jacobian @ covariance @ jacobian.T
    return result


def tie(
    clouds: tuple[Cloud, Cloud], here: np.ndarray, there: np.ndarray, covariance: np.ndarray
) -> list[Any]:
    (source, place), (target, other_place) = clouds[0].trace(here), clouds[1].trace(there)
    values = place[:2], other_place - place, covariance[:2, :2], np.sqrt(covariance[2, 2])
    return [source, target, *(value.tolist() for value in values)]


def _load(pieces: list[Piece]) -> Cloud:
    recorded = [piece.submap.load() for piece in pieces]
    moved = [piece.moved(points) for piece, points in zip(pieces, recorded, strict=True)]
    return Cloud(np.concatenate(recorded), np.concatenate(moved))


def _patches(nodes: np.ndarray, rows: np.ndarray, count: float) -> list[np.ndarray]:
    """Halve along the longest direction until the parts have about ``count`` nodes."""
    if len(rows) < 1.4 * count:
        return [rows] if len(rows) else []
    along = nodes[rows, :2] @ np.linalg.eigh(np.cov(nodes[rows, :2].T))[1][:, 1]
    return [
        patch for half in np.array_split(rows[np.argsort(along)], 2) for patch in _patches(nodes, half, count)
    ]


@cache
def _model(weights: Path | None) -> "APredator | None":
    from tp3d_apredator.models.apredator import APredator

    return APredator.from_pretrained(weights) if weights else None
