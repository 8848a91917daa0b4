"""A first tie for a pair of submaps, from ``register``."""

from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tp3d_apredator.errors import InputError
from tp3d_apredator.geometry.transforms import move
from tp3d_apredator.survey.bending import unbend
from tp3d_apredator.survey.clouds import Cloud, Measured, carried, overlap_middle, tie, within
from tp3d_apredator.survey.track import Piece

if TYPE_CHECKING:
    from tp3d_apredator.models.apredator import APredator

_MAX_YAW = 10.0  # Degrees, between two passes.
COLUMN = 0.009  # In swath widths. Finer soundings only slow the search; the patches use them all.
_BENDING = 0.3  # In cells: the error that drift within the submaps adds to a rigid fit.
_GUESS_ERROR = 0.01  # Of a refused motion, as a share of the submap's size.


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
    attempt = partial(register, target=other, max_shift=reach, max_yaw=_MAX_YAW, model=_model(weights))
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


@cache
def _model(weights: Path | None) -> APredator | None:
    from tp3d_apredator.models.apredator import APredator

    return APredator.from_pretrained(weights) if weights else None
