"""A loop closure: a first tie for a pair of submaps, from ``register``."""

from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.survey.frontend.bending import unbend
from tp3d_apredator.survey.frontend.clouds import Clouds, Measured, overlap_middle, rigid_tie, within
from tp3d_apredator.survey.frontend.submaps import thinned
from tp3d_apredator.survey.line import Layer
from tp3d_apredator.survey.track import Piece

if TYPE_CHECKING:
    from tp3d_apredator.models.apredator import APredator

_MAX_YAW = 10.0  # Degrees, between two passes.
COLUMN = 0.009  # In swath widths. Finer soundings only slow the search; the patches use them all.
_BENDING = 0.3  # In cells: the error that drift within the submaps adds to a rigid fit.
_GUESS_ERROR = 0.01  # Of a refused motion, as a share of the submap's size.


def register_pair(source: Piece, targets: list[Piece], reach: float, weights: Path | None) -> Measured:
    """One tie, in the middle of the overlap. Trees and roofs are tried before the ground under them."""
    answers = []
    for layer in (Layer.COVER, Layer.BED):
        if clouds := within(source, targets, reach, layer):
            column = COLUMN * min(source.width, targets[0].width)
            own, other = (thinned(cloud, column, columns=True) for cloud in clouds)
            answers.append(_whole_or_half(own, other, reach, weights, bool(source.corrections.any())))
            for tie in answers[-1].ties if layer == Layer.COVER else ():
                tie[-1] = np.nan  # The height of trees depends on the season and the angle.
            if not answers[-1].reason:
                return answers[-1]
    return max(
        answers, key=lambda a: len(a.ties), default=Measured([], "the submaps share too little seabed")
    )


def _whole_or_half(
    own: np.ndarray, other: np.ndarray, reach: float, weights: Path | None, drifts: bool
) -> Measured:
    whole = _register((own, other), reach, weights)
    if not whole.reason or not drifts:
        return whole
    # Other ties show that this line can be tied and does drift, and drift bends half a submap less.
    is_early = own[:, 3] < np.median(own[:, 3])
    halves = (_register((own[rows], other), reach, weights) for rows in (is_early, ~is_early) if rows.any())
    return next((half for half in halves if not half.reason), whole)


def _register(clouds: Clouds, reach: float, weights: Path | None) -> Measured:
    from tp3d_apredator.registration import register

    own, other = (cloud[:, :3] for cloud in clouds)
    attempt = partial(register, target=other, max_shift=reach, max_yaw=_MAX_YAW, model=_model(weights))
    straight = own
    try:
        result = attempt(own)
        # Drift bends a submap, and among dunes or on a gentle seabed only an exact fit is believed.
        if result.rejected and (unbent := unbend(own, other, result.rejected)) is not None:
            result, straight = attempt(unbent), unbent
    except InputError as error:
        return Measured([], str(error))
    reason = result.reason.split("; the source can")[0]
    transform = next(iter(result.rejected), result.transform)
    if transform is None:
        return Measured([], reason)
    middle = overlap_middle((straight, other), transform)
    if result.covariance is None or result.cell is None:
        covariance = (_GUESS_ERROR * np.ptp(own[:, :2], axis=0).max()) ** 2 * np.eye(3)
    else:
        east, north, _ = middle - result.middle
        jacobian = np.column_stack([np.eye(3), (-north, east, 0)])  # By x, y, z and yaw.
        covariance = jacobian @ result.covariance @ jacobian.T
        covariance[:2, :2] += (_BENDING * result.cell) ** 2 * np.eye(2)
    row = np.hypot(*(straight - middle)[:, :2].T).argmin()
    ties = rigid_tie(clouds, middle + own[row] - straight[row], move(middle, transform), covariance)
    return Measured(ties, reason, result.evidence or 0.0)


@cache
def _model(weights: Path | None) -> APredator | None:
    from tp3d_apredator.models.apredator import APredator

    return APredator.from_pretrained(weights) if weights else None
