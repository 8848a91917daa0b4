"""Each neighbourhood's affine frame (equations 6 and 7), in closed form.

``torch.linalg.eigh`` is slow on many small matrices, waits for the host, and is missing on Apple's GPUs.
This is plain arithmetic with no branch on the data, so the one text serves twice: torch runs it on tensors
with a value for each target, and Numba compiles it for one target's floats.
"""

from typing import Literal

from numba.extending import register_jitable
from torch import Tensor

Frames = Literal["pca", "stretch"]
Signs = Literal["neighbourhood", "world"]
Vector = tuple[Tensor, Tensor, Tensor]
Matrix = tuple[Vector, Vector, Vector]

_shared = register_jitable(fastmath=True, error_model="numpy", forceinline=True)


@_shared
def affine_frame(moments: Tensor, stretch: bool, world_signs: bool, precise: bool) -> Matrix:
    """The columns of the matrix that places the kernel.

    ``moments`` are the means of x, y, z, xx, xy, ... zzz over the neighbours' offsets, in radii.
    ``precise`` says that they are float64.
    """
    # The paper's epsilon is an area at its radius. In radii, the unit of length does not matter.
    epsilon = 5e-6 / 4.25**2
    # Gaps and skews below this share of the spread are rounding noise, which would make the frame depend on
    # the order of the edges. The world's axes settle such ties.
    tie = 1e-6 if precise else 3e-5
    x, y, z = moments[0], moments[1], moments[2]
    xy, xz, yz = moments[4] - x * y, moments[5] - x * z, moments[7] - y * z
    covariance = (
        (moments[3] - x * x, xy, xz),
        (xy, moments[6] - y * y, yz),
        (xz, yz, moments[8] - z * z),
    )  # (6)
    variances, e1, e2 = _principal_axes(covariance, tie)
    first, second, third = variances
    if stretch:
        # R diag(s1, s2, 1) R^T, where s2 is one by definition. Epsilon on both sides keeps it continuous.
        longer = 2 - _positive(3 - ((first + epsilon) / (second + epsilon)) ** 0.5)
        outer = _scaled(e1, longer * e1[0]), _scaled(e1, longer * e1[1]), _scaled(e1, longer * e1[2])
        return _shifted(outer, 0 * longer - 1)
    # East, north and up are slightly oblique, so that no axis of a regular grid is perpendicular to them.
    east = e1[0] + 0.0137 * e1[1] + 0.0071 * e1[2]
    if world_signs:
        e1 = _scaled(e1, _sign(east))
        e3 = _cross(e1, e2)
        e2 = _scaled(e2, _sign(0.0071 * e3[0] + 0.0113 * e3[1] + e3[2]))
    else:
        e1 = _along_skew(e1, moments, tie * first * first**0.5, east)
        e2 = _along_skew(e2, moments, tie * second * second**0.5, e2[1] - 0.0137 * e2[0] + 0.0113 * e2[2])
    return (
        _scaled(e1, (first / (second + epsilon)) ** 0.5),
        _scaled(e2, (second / (second + epsilon)) ** 0.5),
        _scaled(_cross(e1, e2), (third / (second + epsilon)) ** 0.5),
    )


@_shared
def _principal_axes(matrix: Matrix, tie: float) -> Matrix:
    """Descending eigenvalues, and the first two eigenvectors (7).

    The cubic is well conditioned only for the eigenvalue that stands apart, so the other two come from
    one rotation in the plane perpendicular to its vector.
    """
    mean = (matrix[0][0] + matrix[1][1] + matrix[2][2]) / 3
    noise = tie * abs(mean) + 1e-15
    a, b, c = _shifted(matrix, mean)
    spread = ((_dot(a, a) + _dot(b, b) + _dot(c, c)) / 6) ** 0.5
    # A ball has no axes of its own, and is taken to be long in x.
    ball, shrink = 1.0 * (spread <= noise), (spread > noise) / (spread + 1e-30)
    a, b, c = _scaled(a, shrink), _scaled(b, shrink), _scaled(c, shrink)
    a, b, c = _shifted(((a[0] + 3 * ball, a[1], a[2]), b, c), ball)
    determinant = _dot(a, _cross(b, c))
    apart = 1.7321 + 0.134 * abs(determinant)
    for _ in range(3):  # Newton's method on t^3 - 3 t = |determinant|, whose root is in [sqrt(3), 2].
        apart = (2 * apart * apart * apart + abs(determinant)) / (3 * apart * apart - 3)
    apart = apart * _sign(determinant)
    a, b, c = _shifted((a, b, c), apart)
    lone = _unit(_joined(_joined(_cross(a, b), _cross(a, c)), _cross(b, c)))
    near_x = 1.0 * (abs(lone[0]) >= 0.83) + 0 * mean
    guide = 1 - near_x, near_x, 0 * near_x
    u = _unit(_sum(guide, _scaled(lone, -_dot(guide, lone))))
    v = _cross(lone, u)
    of_u = _dot(matrix[0], u), _dot(matrix[1], u), _dot(matrix[2], u)
    middle = mean - apart * spread / 2  # Of the other two eigenvalues.
    excess, shear = _dot(of_u, u) - middle, _dot(of_u, v)
    half_gap = (excess * excess + shear * shear) ** 0.5
    lead, tied = abs(excess) + half_gap, half_gap <= noise
    along = _pick(tied, noise, _pick(excess >= 0, lead, shear))
    across = _pick(tied, 0 * noise, _pick(excess >= 0, shear, lead))
    u = _unit(_sum(_scaled(u, along), _scaled(v, across)))
    own, larger, smaller = (
        _positive(mean + apart * spread),
        _positive(middle + half_gap),
        _positive(middle - half_gap),
    )
    return (
        _pick_vector(apart > 0, (own, larger, smaller), (larger, smaller, own)),
        _pick_vector(apart > 0, lone, u),
        _pick_vector(apart > 0, u, _cross(lone, u)),
    )


@_shared
def _along_skew(axis: Vector, moments: Tensor, noise: Tensor, fallback: Tensor) -> Vector:
    """Point ``axis`` to the side where the offsets' mean cube is positive, which turns with the cloud."""
    x, y, z = axis
    skew = (
        x * x * (x * moments[9] + 3 * (y * moments[10] + z * moments[11]))
        + y * y * (y * moments[15] + 3 * (x * moments[12] + z * moments[16]))
        + z * z * (z * moments[18] + 3 * (x * moments[14] + y * moments[17]))
        + 6 * x * y * z * moments[13]
    )
    # On a disc the mean absolute cube is 1.4 deviations cubed.
    return _scaled(axis, _sign(_pick(abs(skew) > 1.4 * noise, skew, fallback)))


@_shared
def _joined(a: Vector, b: Vector) -> Vector:
    """The sum of two parallel vectors, either of which may vanish, turned so as not to cancel."""
    return _sum(a, _scaled(b, _sign(_dot(a, b))))


@_shared
def _shifted(matrix: Matrix, by: Tensor) -> Matrix:
    a, b, c = matrix
    return (a[0] - by, a[1], a[2]), (b[0], b[1] - by, b[2]), (c[0], c[1], c[2] - by)


@_shared
def _pick(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return condition * a + ~condition * b


@_shared
def _pick_vector(condition: Tensor, a: Vector, b: Vector) -> Vector:
    return _pick(condition, a[0], b[0]), _pick(condition, a[1], b[1]), _pick(condition, a[2], b[2])


@_shared
def _positive(a: Tensor) -> Tensor:
    return (a + abs(a)) / 2


@_shared
def _sign(a: Tensor) -> Tensor:
    return 2.0 * (a >= 0) - 1


@_shared
def _dot(a: Vector, b: Vector) -> Tensor:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_shared
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@_shared
def _sum(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@_shared
def _scaled(a: Vector, by: Tensor) -> Vector:
    return a[0] * by, a[1] * by, a[2] * by


@_shared
def _unit(a: Vector) -> Vector:
    return _scaled(a, 1 / _dot(a, a) ** 0.5)
