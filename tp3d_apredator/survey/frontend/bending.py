"""Taking out the stretch and shear that drift puts into a submap."""

import numpy as np

from tp3d_apredator.geometry.scale import choose_cells
from tp3d_apredator.geometry.surface import HEIGHT, SLOPE_X, SLOPE_Y, Surface, fit_surface, planes_at
from tp3d_apredator.geometry.transforms import move

_USUAL_STRAIN, _MOST_STRAIN = 0.03, 0.2
_ITERATIONS, _FEWEST_NODES = 12, 50
_LEAST_GAIN = 1.5  # A bend must lower the misfit by this factor to be worth a second registration.


def unbend(source: np.ndarray, target: np.ndarray, transforms: tuple[np.ndarray, ...]) -> np.ndarray | None:
    """The source, strained about its middle to fit the target near one of the transforms, if that helps."""
    middle = source.mean(axis=0)
    clouds = [source - middle, target - middle]
    if not (cells := choose_cells(clouds)):
        return None
    nodes, surface = fit_surface(clouds[0], cells[0]).nodes(), fit_surface(clouds[1], cells[0])
    fits = [_fit(nodes, move(nodes + middle, transform) - middle, surface) for transform in transforms]
    rigid_misfit = min(before for before, _, _ in fits)
    (_, misfit, strain), transform = min(zip(fits, transforms, strict=True), key=lambda fit: fit[0][1])
    if not _LEAST_GAIN * misfit < rigid_misfit or np.abs(strain).max() > _MOST_STRAIN:
        return None
    straight = source.copy()
    straight[:, :2] += clouds[0][:, :2] @ strain @ transform[:2, :2]
    return straight


def _fit(nodes: np.ndarray, placed: np.ndarray, surface: Surface) -> tuple[float, float, np.ndarray]:
    """The mean misfit before and after, and the (2, 2) strain that adds ``nodes @ strain`` to ``placed``."""
    arms = np.column_stack([nodes[:, :2], np.ones(len(nodes))])
    prior = np.diag(
        [_USUAL_STRAIN**-2] * 2 + [surface.cell**-2] + [_USUAL_STRAIN**-2] * 2 + [surface.cell**-2] * 2
    )
    values, misfits = np.zeros(7), []
    for _ in range(_ITERATIONS):
        moved = placed + np.column_stack([arms @ values[:3], arms @ values[3:6], arms[:, 2] * values[6]])
        under = planes_at(surface, moved)
        shared = ~np.isnan(under[:, HEIGHT])
        if shared.sum() < _FEWEST_NODES:
            return np.inf, np.inf, np.zeros((2, 2))
        under, gaps = under[shared], moved[shared, 2] - under[shared, HEIGHT]
        misfits.append(float(np.abs(gaps).mean()) + 1e-9 * surface.cell)
        jacobian = np.column_stack(
            [-under[:, [axis]] * arms[shared] for axis in (SLOPE_X, SLOPE_Y)] + [arms[shared, 2]]
        )
        weighted = jacobian.T / (9 * misfits[-1] ** 2 + gaps**2)
        values -= np.linalg.solve(weighted @ jacobian + prior, weighted @ gaps + prior @ values)
    return misfits[0], misfits[-1], values[:6].reshape(2, 3).T[:2]
