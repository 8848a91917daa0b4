"""Each neighbourhood's affine frame T_A = R_A S_A (equations 6 and 7), in closed form."""

from typing import Literal

import numpy as np
from numba import njit

from tp3d_apredator.geometry.neighbours import Neighbours

Signs = Literal["neighbourhood", "world"]
Vector = tuple[float, float, float]
Symmetric = tuple[Vector, Vector, Vector]

# Gaps and skews below this share of the spread are rounding noise, which would make the frame depend on
# the order of the edges. The world's axes settle such ties.
_TIE = 1e-6
# Slightly oblique, so that no axis of a regular grid is perpendicular to them.
_EAST, _NORTH, _UP = (1.0, 0.0137, 0.0071), (-0.0137, 1.0, 0.0113), (0.0071, 0.0113, 1.0)


@njit(cache=True)
def affine_frames(
    sources: np.ndarray, targets: np.ndarray, graph: Neighbours, epsilon: float, world_signs: bool
) -> np.ndarray:
    """(targets, 3, 3) float32 frames whose columns are s_j e_j.

    Either e_1 and e_2 point along the neighbours' skew, which turns with the cloud, or (``world_signs``)
    e_1 points east and e_3 up. The remaining axis makes the determinant positive.
    """
    frames = np.zeros((len(targets), 3, 3), np.float32)
    if len(targets) == 0:
        return frames
    offsets = np.empty((np.diff(graph.starts).max(), 3))
    for target in range(len(targets)):
        first = graph.starts[target]
        count = graph.starts[target + 1] - first
        if count < 2:
            continue
        for j in range(count):
            for axis in range(3):
                offsets[j, axis] = sources[graph.sources[first + j], axis] - targets[target, axis]
        variances, e1, e2 = _principal_axes(_covariance(offsets, count))
        if world_signs:
            e1, e3 = _towards(e1, _EAST), _towards(_cross(e1, e2), _UP)
            e2 = _cross(e3, e1)
        else:
            e1, e2 = _along_skew(e1, offsets, count, _EAST), _along_skew(e2, offsets, count, _NORTH)
            e3 = _cross(e1, e2)
        for column, direction in enumerate((e1, e2, e3)):
            stretch = np.sqrt(max(variances[column], 0.0) / (max(variances[1], 0.0) + epsilon))
            for axis in range(3):
                frames[target, axis, column] = stretch * direction[axis]
    return frames


@njit(cache=True, inline="always")
def _covariance(offsets: np.ndarray, count: int) -> Symmetric:
    mx = my = mz = xx = xy = xz = yy = yz = zz = 0.0
    for j in range(count):
        x, y, z = offsets[j, 0], offsets[j, 1], offsets[j, 2]
        mx, my, mz = mx + x, my + y, mz + z
        xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
    mean = _scaled((mx, my, mz), 1 / count)
    return (
        _blend((xx, xy, xz), 1 / count, mean, -mean[0]),
        _blend((xy, yy, yz), 1 / count, mean, -mean[1]),
        _blend((xz, yz, zz), 1 / count, mean, -mean[2]),
    )


@njit(cache=True)
def _principal_axes(matrix: Symmetric) -> tuple[Vector, Vector, Vector]:
    """Descending eigenvalues and the first two eigenvectors.

    The cubic is well conditioned only for the eigenvalue that stands apart, so the other two come from
    one rotation in the plane perpendicular to its vector.
    """
    mean = (matrix[0][0] + matrix[1][1] + matrix[2][2]) / 3
    a, b, c = _shifted(matrix, mean)
    spread = np.sqrt((_dot(a, a) + _dot(b, b) + _dot(c, c)) / 6)
    if spread <= _TIE * mean or spread < 1e-50:
        return (mean, mean, mean), (1.0, 0.0, 0.0), (0.0, 1.0, 0.0)
    cosine = _dot(a, _cross(b, c)) / (2 * spread**3)
    apart = np.copysign(2 * spread * np.cos(np.arccos(min(abs(cosine), 1.0)) / 3), cosine)
    a, b, c = _shifted(matrix, mean + apart)
    lone = _cross(a, b)
    for other in (_cross(a, c), _cross(b, c)):
        if _dot(other, other) > _dot(lone, lone):
            lone = other
    lone = _unit(lone)
    guide = (1.0, 0.0, 0.0) if abs(lone[0]) < 0.83 else (0.0, 1.0, 0.0)
    u = _unit(_blend(guide, 1.0, lone, -_dot(guide, lone)))
    v = _cross(lone, u)
    uu, uv, vv = _form(matrix, u, u), _form(matrix, u, v), _form(matrix, v, v)
    half_gap = np.sqrt(((uu - vv) / 2) ** 2 + uv * uv)
    if half_gap > _TIE * mean:
        lead = abs(uu - vv) / 2 + half_gap
        u = _unit(_blend(u, lead, v, uv) if uu >= vv else _blend(u, uv, v, lead))
    larger, smaller = (uu + vv) / 2 + half_gap, (uu + vv) / 2 - half_gap
    if apart > 0:
        return (mean + apart, larger, smaller), lone, u
    return (larger, smaller, mean + apart), u, _cross(lone, u)


@njit(cache=True, inline="always")
def _along_skew(direction: Vector, offsets: np.ndarray, count: int, fallback: Vector) -> Vector:
    skew = size = 0.0
    for j in range(count):
        cube = _dot(direction, (offsets[j, 0], offsets[j, 1], offsets[j, 2])) ** 3
        skew, size = skew + cube, size + abs(cube)
    if abs(skew) <= _TIE * size:
        return _towards(direction, fallback)
    return _scaled(direction, np.sign(skew))


@njit(cache=True)
def _towards(direction: Vector, guide: Vector) -> Vector:
    return _scaled(direction, np.copysign(1.0, _dot(direction, guide)))


@njit(cache=True)
def _shifted(matrix: Symmetric, by: float) -> Symmetric:
    a, b, c = matrix
    return (a[0] - by, a[1], a[2]), (b[0], b[1] - by, b[2]), (c[0], c[1], c[2] - by)


@njit(cache=True)
def _form(matrix: Symmetric, a: Vector, b: Vector) -> float:
    return _dot(a, (_dot(matrix[0], b), _dot(matrix[1], b), _dot(matrix[2], b)))


@njit(cache=True)
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@njit(cache=True)
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@njit(cache=True)
def _scaled(a: Vector, by: float) -> Vector:
    return a[0] * by, a[1] * by, a[2] * by


@njit(cache=True)
def _blend(a: Vector, of_a: float, b: Vector, of_b: float) -> Vector:
    return a[0] * of_a + b[0] * of_b, a[1] * of_a + b[1] * of_b, a[2] * of_a + b[2] * of_b


@njit(cache=True)
def _unit(a: Vector) -> Vector:
    return _scaled(a, 1 / np.sqrt(_dot(a, a)))
