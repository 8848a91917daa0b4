"""Plane geometry on NumPy arrays. Pixel centres are integers, and sizes are (width, height)."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Size = tuple[int, int]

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


def depths(homography: np.ndarray, size: Size) -> np.ndarray:
    """The homogeneous divisor at each corner. A change of sign puts the horizon inside the image."""
    return corners(size) @ homography[2, :2] + homography[2, 2]


def is_proper(homography: np.ndarray, size: Size) -> bool:
    """Whether the whole image maps to a finite, unmirrored quadrilateral that has not collapsed."""
    with np.errstate(all="ignore"):
        pixel_areas = (np.linalg.det(homography) / depths(homography, size) ** 3).tolist()
    return all(1 / _LARGEST_PIXEL < value < _LARGEST_PIXEL for value in pixel_areas)


def magnification(homography: np.ndarray, size: Size) -> float:
    """Mean length in the destination of one of the image's pixels."""
    outline = corners(size)
    return float(np.sqrt(abs(area(transform(homography, outline))) / area(outline)))


def shared_outline(homography: np.ndarray, size: Size, destination: Size) -> np.ndarray:
    """The polygon, in the destination, that the mapped image covers. It may be empty."""
    outline = transform(homography, corners(size)).astype(np.float32)
    _, shared = cv2.intersectConvexConvex(outline, corners(destination).astype(np.float32))
    return np.zeros((0, 2)) if shared is None else shared.reshape(-1, 2).astype(np.float64)


def share_inside(homography: np.ndarray, size: Size, destination: Size) -> float:
    """The fraction of the mapped image's area that lies in the destination."""
    shared = shared_outline(homography, size, destination)
    return abs(area(shared) / area(transform(homography, corners(size)))) if len(shared) > 2 else 0.0


def corner_distance(first: np.ndarray, second: np.ndarray, size: Size) -> float:
    """Mean distance between an image's corners under two homographies."""
    outline = corners(size)
    return float(np.linalg.norm(transform(first, outline) - transform(second, outline), axis=1).mean())
