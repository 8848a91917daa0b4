"""Plane geometry on NumPy arrays. Pixel centres are integers, and sizes are (width, height)."""

from math import nan, prod
from typing import TYPE_CHECKING, Literal

import cv2
import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

type Size = tuple[int, int]
Motion = Literal["shift", "rigid", "similarity", "affine", "homography"]

_LARGEST_PIXEL = 1e8  # the area of one image's pixel in the other


def size_of(image: np.ndarray | Tensor) -> Size:
    return image.shape[1], image.shape[0]


def corners(size: Size) -> np.ndarray:
    """Centres of the four corner pixels, clockwise from the top left."""
    right, bottom = size[0] - 1, size[1] - 1
    return np.array([[0, 0], [right, 0], [right, bottom], [0, bottom]], dtype=np.float64)


def outer_corners(size: Size) -> np.ndarray:
    """The outer corners of those pixels."""
    return corners((size[0] + 1, size[1] + 1)) - 0.5


def transform(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map (N, 2) points."""
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[:, :2] / mapped[:, 2:]


def jacobians(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The (N, 2, 2) linear maps that a homography is near each of (N, 2) points."""
    divisors = points @ homography[2, :2] + homography[2, 2]
    return (homography[:2, :2] - transform(homography, points)[..., None] * homography[2, :2]) / divisors[
        :, None, None
    ]


def turn_at(homography: np.ndarray, point: np.ndarray) -> float:
    """The degrees of `turning` that undo a homography's turn at a point."""
    (a, b), (c, d) = jacobians(homography, point[None])[0]
    return float(np.degrees(np.arctan2(c - b, a + d)))


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], dtype=np.float64)


def scaling(x: float, y: float | None = None) -> np.ndarray:
    """Resized pixels from original pixels: x maps to (x + 0.5) s - 0.5."""
    y = x if y is None else y
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]], dtype=np.float64)


def resizing(original: Size, resized: Size) -> np.ndarray:
    return scaling(resized[0] / original[0], resized[1] / original[1])


def turning(degrees: float, size: Size) -> np.ndarray:
    """A rotation about the middle of an image, anticlockwise on screen."""
    middle = (size[0] - 1) / 2, (size[1] - 1) / 2
    return np.vstack([cv2.getRotationMatrix2D(middle, degrees, 1.0), [0, 0, 1]])


def area(polygon: np.ndarray) -> float:
    """Signed area: positive when the polygon runs clockwise on screen."""
    x, y = polygon.T
    return float(x[:-1] @ y[1:] - y[:-1] @ x[1:] + x[-1] * y[0] - y[-1] * x[0]) / 2


def _pixel_areas(homography: np.ndarray, size: Size) -> list[float]:
    """Of each corner pixel, in the destination. A change of sign puts the horizon inside the image."""
    (a, b, c), (d, e, f), (g, h, i) = homography.tolist()  # plain floats: this is called thousands of times
    determinant = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
    divisors = (g * x + h * y + i for x in (0, size[0] - 1) for y in (0, size[1] - 1))
    return [determinant / (w * w * w or nan) for w in divisors]


def is_proper(homography: np.ndarray, size: Size) -> bool:
    """Whether the whole image maps to a finite, unmirrored quadrilateral that has not collapsed."""
    return all(1 / _LARGEST_PIXEL < value < _LARGEST_PIXEL for value in _pixel_areas(homography, size))


def magnification(homography: np.ndarray, size: Size) -> float:
    """Typical length in the destination of one of the image's pixels."""
    return abs(prod(_pixel_areas(homography, size))) ** 0.125


def shared_outline(homography: np.ndarray, size: Size, destination: np.ndarray) -> np.ndarray:
    """The part of an upright rectangle, given by its corners, that the mapped image covers, if any."""
    # Sutherland-Hodgman. OpenCV's intersection goes wrong where two edges coincide.
    polygon = transform(homography, corners(size)).tolist()
    for limits, sign in zip(destination[::2].tolist(), (1, -1), strict=True):
        for axis, limit in enumerate(limits):
            clipped = []
            for start, end in zip(polygon, polygon[1:] + polygon[:1], strict=True):
                first, second = sign * (start[axis] - limit), sign * (end[axis] - limit)
                if first >= 0:
                    clipped.append(start)
                if first * second < 0:
                    clipped.append(
                        [a + first / (first - second) * (b - a) for a, b in zip(start, end, strict=True)]
                    )
            polygon = clipped
    return np.reshape(polygon, (-1, 2))


def nearest_motion(homography: np.ndarray, motion: Motion, points: np.ndarray) -> np.ndarray:
    """The matrix of exactly that form which moves (N, 2) points most nearly as the homography does."""
    if motion == "homography":
        return homography / homography[2, 2]
    mapped, linear = transform(homography, points), np.eye(2)
    before, after = (x - x.mean(axis=0) for x in (points, mapped))
    if motion == "affine":
        linear = np.linalg.lstsq(before, after)[0].T
    elif motion != "shift":
        turn = np.vdot(before @ [1, 1j], after @ [1, 1j])
        turn /= abs(turn) if motion == "rigid" else np.square(before).sum()
        linear = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])
    return np.vstack(
        [np.column_stack([linear, mapped.mean(axis=0) - linear @ points.mean(axis=0)]), [0, 0, 1]]
    )


def share_inside(homography: np.ndarray, size: Size, destination: Size) -> float:
    """The fraction of the mapped image's area that lies in the destination."""
    shared = shared_outline(homography, size, corners(destination))
    return abs(area(shared) / area(transform(homography, corners(size)))) if len(shared) > 2 else 0.0


def corner_distance(first: np.ndarray, second: np.ndarray, size: Size) -> float:
    """Mean distance between an image's corners under two homographies."""
    outline = corners(size)
    return float(np.linalg.norm(transform(first, outline) - transform(second, outline), axis=1).mean())
