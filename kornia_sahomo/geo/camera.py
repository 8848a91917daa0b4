"""From the ground to a frame's pixels: a pinhole with its lens, or a polynomial for satellites and maps.

The ground is in metres east, north and up. Each model has `OWN` parameters, and `SHARED` ones of its lens.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Size

OWN, SHARED = 8, 6
MOST_LEAN = 8.0  # m along the ground for each metre down, which is 7 degrees below the horizon
_TRUNCATION = 0.02  # of the squared distortion: 2 px in the corners of a lens that bends them by 270
_POWERS = np.array([x for x in product(range(4), repeat=3) if sum(x) < 4])


class Rays(NamedTuple):
    foot: np.ndarray  # (N, 2) where each crosses height zero
    lean: np.ndarray  # (N, 2) how far it moves for each metre up
    top: float = np.inf  # the height that they come from

    def at(self, heights: np.ndarray | float) -> np.ndarray:
        heights = np.broadcast_to(heights, len(self.foot))[:, None]
        return np.hstack([self.foot + self.lean * heights, heights])


class Linearised(NamedTuple):
    pixels: np.ndarray  # (N, 2)
    by_point: np.ndarray  # (N, 2, 3)
    by_parameters: np.ndarray  # (N, 2, OWN + SHARED)


def inverted(matrices: np.ndarray) -> np.ndarray:
    """Of (N, 2, 2), several times as fast as LAPACK."""
    a, b, c, d = matrices.reshape(-1, 4).T
    return (np.array([d, -b, -c, a]) / (a * d - b * c)).T.reshape(-1, 2, 2)


def cross_matrix(vector: np.ndarray) -> np.ndarray:
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def _middle_and_radius(size: Size) -> tuple[np.ndarray, float]:
    return (np.array(size) - 1) / 2, float(np.hypot(*size)) / 2


@dataclass(frozen=True, eq=False)
class Lens:
    """Brown's model. Lengths are in half-diagonals, so that distortion is independent of the focal length."""

    size: Size
    values: np.ndarray  # log focal length, principal point from the middle (2), radial terms (3)
    tangential: np.ndarray = field(default_factory=lambda: np.zeros(2))  # along x and y

    @classmethod
    def of(cls, size: Size, focal: float, centre: tuple = (0, 0), distortion: tuple = (0,) * 5) -> Lens:
        """From pixels, with the principal point from the middle, and OpenCV's k1, k2, p1, p2 and k3."""
        radius, (k1, k2, p1, p2, k3) = _middle_and_radius(size)[1], distortion
        scale = focal / radius
        values = np.log(scale), *np.divide(centre, radius), k1 / scale**2, k2 / scale**4, k3 / scale**6
        return cls(size, np.array(values), np.array([p2, p1]) / scale)

    @property
    def focal(self) -> float:
        return float(np.exp(self.values[0])) * _middle_and_radius(self.size)[1]

    def in_opencv_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The camera matrix and the five coefficients."""
        (middle, radius), scale = _middle_and_radius(self.size), np.exp(self.values[0])
        k1, k2, k3 = self.values[3:] * scale ** np.array([2, 4, 6])
        matrix = geometry.translation(*middle + radius * self.values[1:3]) @ np.diag([*[self.focal] * 2, 1])
        return matrix, np.array([k1, k2, *self.tangential[::-1] * scale, k3])

    @cached_property
    def _widest(self) -> float:
        """The squared radius beyond which the polynomial would fold back, and is held constant."""
        squares = np.linspace(0, 4, 81)
        folds = np.polyval([*(self.values[3:] * [3, 5, 7])[::-1], 1], squares) < 0.2
        return float(squares[folds.argmax() - 1] if folds.any() else 4)

    def distort(self, ideal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points; their (N, 2, 2) derivative but for the slight tangential part; their squared radii."""
        (k1, k2, k3), (x, y) = self.values[3:], ideal.T
        square = np.minimum(x * x + y * y, self._widest)
        factor = 1 + square * (k1 + square * (k2 + square * k3))
        slope = 2 * (k1 + square * (2 * k2 + square * 3 * k3)) * (square < self._widest)
        mixed = slope * x * y
        jacobian = np.array([factor + slope * x * x, mixed, mixed, factor + slope * y * y]).T.reshape(
            -1, 2, 2
        )
        moved = ideal * (factor + 2 * ideal @ self.tangential)[:, None] + square[:, None] * self.tangential
        return moved, jacobian, square

    def undistort(self, moved: np.ndarray) -> np.ndarray:
        ideal = moved
        for _ in range(20):
            found, jacobian, _ = self.distort(ideal)
            if not np.nanmax(np.abs(moved - found), initial=0) > 1e-9:
                break
            ideal = ideal + np.matvec(inverted(jacobian), moved - found)
        return ideal


@dataclass(frozen=True, eq=False)
class Pinhole:
    """It turns about a point on the ground and keeps its scale there, so that fits are nearly linear."""

    lens: Lens
    pivot: np.ndarray  # (3,) on the optical axis
    rotation: np.ndarray  # camera_from_ground, to x right, y down and z forward
    pitch: float  # m to a pixel at the pivot
    # A stretch and a shear: a rolling shutter's, or what completes a homography for a frame that was warped.
    affinity: np.ndarray = field(default_factory=lambda: np.zeros(2))

    @classmethod
    def at(cls, lens: Lens, centre: np.ndarray, rotation: np.ndarray, distance: float) -> Pinhole:
        return cls(lens, centre + distance * rotation[2], rotation, distance / lens.focal)

    @property
    def size(self) -> Size:
        return self.lens.size

    @property
    def distance(self) -> float:
        return self.pitch * self.lens.focal

    @property
    def centre(self) -> np.ndarray:
        return self.pivot - self.distance * self.rotation[2]

    @cached_property
    def _pixels_from_lens(self) -> tuple[np.ndarray, np.ndarray]:
        (middle, radius), (stretch, shear) = _middle_and_radius(self.size), self.affinity
        linear = radius * np.array([[1 + stretch, shear], [shear, 1 - stretch]])
        return linear, middle + radius * self.lens.values[1:3]

    def _ideal(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        turned = (points - self.pivot) @ self.rotation.T
        depth = np.maximum(turned[:, 2:] + self.distance, 1e-3 * self.distance)
        return turned[:, :2] * (np.exp(self.lens.values[0]) / depth), turned, depth

    def project(self, points: np.ndarray) -> np.ndarray:
        linear, centre = self._pixels_from_lens
        return self.lens.distort(self._ideal(points)[0])[0] @ linear + centre

    def linearise(self, points: np.ndarray) -> Linearised:
        """By a turn (3), a shift in pixels (2), log `pitch`, `affinity` (2) and the lens's `values`."""
        (linear, centre), radius = self._pixels_from_lens, _middle_and_radius(self.size)[1]
        ideal, turned, depth = self._ideal(points)
        moved, by_ideal, square = self.lens.distort(ideal)
        by_ideal = linear @ by_ideal
        outward = np.matvec(by_ideal, ideal)
        by_turned = np.dstack([by_ideal * np.exp(self.lens.values[0]), -outward]) / depth[..., None]
        by = np.empty((len(points), 2, OWN + SHARED))
        by[..., :3] = np.cross(turned[:, None], by_turned)
        by[..., 3:5] = by_turned[..., :2] * self.pitch
        by[..., 5] = by_turned[..., 2] * self.distance
        by[..., 6], by[..., 7] = radius * moved * [1, -1], radius * moved[:, ::-1]
        by[..., 8], by[..., 9:11] = outward + by[..., 5], radius * np.eye(2)
        by[..., 11:] = (ideal @ linear)[..., None] * np.vander(square, 4, True)[:, None, 1:]
        return Linearised(moved @ linear + centre, by_turned @ self.rotation, by)

    def moved(self, step: np.ndarray, lens: Lens) -> Pinhole:
        rotation = cv2.Rodrigues(step[:3])[0] @ self.rotation
        pivot = self.pivot - self.pitch * step[3:5] @ rotation[:2]
        return Pinhole(lens, pivot, rotation, self.pitch * float(np.exp(step[5])), self.affinity + step[6:8])

    def centre_by_parameters(self) -> np.ndarray:
        """(3, OWN + SHARED)."""
        by = np.zeros((3, OWN + SHARED))
        by[:, :3], by[:2, 3:5] = self.distance * cross_matrix(np.array([0, 0, 1])), self.pitch * np.eye(2)
        by[2, [5, 8]] = self.distance
        return -self.rotation.T @ by

    def directions(self, pixels: np.ndarray) -> np.ndarray:
        """(N, 3) in the camera's axes, with z = 1."""
        linear, centre = self._pixels_from_lens
        ideal = self.lens.undistort((pixels - centre) @ np.linalg.inv(linear)) / np.exp(self.lens.values[0])
        return np.column_stack([ideal, np.ones(len(pixels))])

    def misfit(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels by which a real lens may depart from the model, whose omitted terms grow with the rest."""
        bent = self.directions(pixels)[:, :2] * self.lens.focal - (pixels - self._pixels_from_lens[1])
        return _TRUNCATION * np.vecdot(bent, bent) / _middle_and_radius(self.size)[1]

    def rays(self, pixels: np.ndarray) -> Rays:
        """Those near or above the horizon are bent down to `MOST_LEAN`."""
        along, centre = self.directions(pixels) @ self.rotation, self.centre
        lean = along[:, :2] / np.minimum(along[:, 2], -np.hypot(*along[:, :2].T) / MOST_LEAN)[:, None]
        return Rays(centre[:2] - lean * centre[2], lean, centre[2] - 0.02 * self.distance)


def _monomials(unit: np.ndarray) -> np.ndarray:
    x, y, z = (np.vander(values, 4, True) for values in unit.T)
    return x[:, _POWERS[:, 0]] * y[:, _POWERS[:, 1]] * z[:, _POWERS[:, 2]]


@dataclass(frozen=True, eq=False)
class Polynomial:
    """A cubic fitted to RPCs or to a map's own grid, then a correction in the image, as of a homography."""

    size: Size
    pivot: np.ndarray  # (3,) under the middle
    pitch: float
    coefficients: np.ndarray  # (20, 2), between half-diagonals from the pivot and from the middle
    correction: np.ndarray = field(default_factory=lambda: np.zeros(OWN))

    @classmethod
    def through(cls, size: Size, pixels: np.ndarray, points: np.ndarray) -> Polynomial:
        (middle, radius), pivot = _middle_and_radius(size), points.mean(axis=0)
        pitch = float(np.sqrt(points[:, :2].var(axis=0).sum() / pixels.var(axis=0).sum()))
        terms = _monomials((points - pivot) / (pitch * radius))
        return cls(size, pivot, pitch, np.linalg.lstsq(terms, (pixels - middle) / radius, 1e-9)[0])

    def _evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        middle, radius = _middle_and_radius(self.size)
        unit = _monomials((points - self.pivot) / (self.pitch * radius)) @ self.coefficients
        by = np.zeros((len(points), 2, OWN + SHARED))
        by[..., :2], by[:, 0, 2:4], by[:, 1, 4:6] = np.eye(2), unit, unit
        by[..., 6:8] = unit[..., None] * unit[:, None]
        return middle + radius * (unit + by[..., :OWN] @ self.correction), radius * by

    def project(self, points: np.ndarray) -> np.ndarray:
        return self._evaluate(points)[0]

    def linearise(self, points: np.ndarray) -> Linearised:
        pixels, by = self._evaluate(points)
        beside = self.project((points[:, None] + self.pitch * np.eye(3)).reshape(-1, 3)).reshape(-1, 3, 2)
        return Linearised(pixels, (beside - pixels[:, None]).mT / self.pitch, by)

    def moved(self, step: np.ndarray, lens: object = None) -> Polynomial:
        return replace(self, correction=self.correction + step)

    def rays(self, pixels: np.ndarray) -> Rays:
        points = np.tile(self.pivot, (len(pixels), 1))
        for _ in range(6):
            found, by_point, _ = self.linearise(points)
            points[:, :2] += np.matvec(inverse := inverted(by_point[..., :2]), pixels - found)
        lean = -np.matvec(inverse, by_point[..., 2])
        return Rays(points[:, :2] - lean * self.pivot[2], lean)


type Camera = Pinhole | Polynomial


def side_of(camera: Camera) -> float:
    """Metres across a square as large as its footprint, roughly."""
    return camera.pitch * float(np.sqrt(np.prod(camera.size)))


# The camera's axes in an aircraft's (forward, right, down) when it looks down with its top forward. The
# same matrix takes east, north and up to north, east and down, but for the signs.
_BODY_FROM_CAMERA = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
_NED_FROM_GROUND = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])


def rotation_from_angles(yaw: float, pitch: float, roll: float) -> np.ndarray:
    """Degrees as OpenDroneMap has them: all are zero looking straight down, with north at the top."""
    ned_from_body = Rotation.from_euler("ZYX", [yaw, pitch, roll], degrees=True).as_matrix()
    return (ned_from_body @ _BODY_FROM_CAMERA).T @ _NED_FROM_GROUND


def angles_of(rotation: np.ndarray) -> np.ndarray:
    ned_from_body = _NED_FROM_GROUND @ rotation.T @ _BODY_FROM_CAMERA.T
    return Rotation.from_matrix(ned_from_body).as_euler("ZYX", degrees=True)


def pixel_grid(size: Size, count: int) -> np.ndarray:
    """`count` x `count` pixels, row by row, from one outer corner to the other."""
    return np.indices((count, count)).reshape(2, -1).T[:, ::-1] / (count - 1) * size - 0.5
