"""A frame as a perfect lens would show it if the ground were level, which is how the reference shows it."""

from dataclasses import dataclass

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.camera import Camera, pixel_grid
from kornia_sahomo.geo.earth import homography_between
from kornia_sahomo.geo.flight.frames import Frame, resized
from kornia_sahomo.geo.projection import mesh_for, remapping
from kornia_sahomo.geo.terrain import Surface
from kornia_sahomo.io.images import Picture, read_picture

_STEEPEST = 3.0, 1.8  # leans beyond which the ground is too foreshortened: to match, and to look down on


@dataclass(frozen=True)
class LevelView:
    camera: Camera
    surface: Surface
    ground_from_view: np.ndarray
    size: geometry.Size
    probes: np.ndarray  # (N, 4) some of the frame's pixels, and where they lie on the ground

    @classmethod
    def of(
        cls, camera: Camera, surface: Surface, side: float, overhead: bool, mirrored: bool = False
    ) -> LevelView | None:
        """About `side` px across. It keeps the frame's perspective, unless it is seen from `overhead`."""
        pixels = pixel_grid(camera.size, 7)
        rays = camera.rays(pixels)
        if (near := np.hypot(*rays.lean.T) < _STEEPEST[overhead]).sum() < 15:
            return None
        pixels, points = pixels[near], surface.hit(rays)[near, :2]
        view = pixels
        if overhead:
            own, level = (pixels - pixels.mean(axis=0)) @ [1, 1j], (points - points.mean(axis=0)) @ [1, -1j]
            turned = level * np.vdot(level, own)
            view = np.column_stack([turned.real, turned.imag])
        view = (view - view.min(axis=0)) * side / np.sqrt(np.ptp(view, axis=0).prod()) + 0.02 * side
        width, height = (view.max(axis=0) + 0.02 * side).astype(int).tolist()
        ground_from_view = homography_between(view, points)
        if (np.linalg.det(geometry.jacobians(ground_from_view, view[:1])[0]) > 0) != mirrored:
            ground_from_view = ground_from_view @ [[1, 0, 0], [0, -1, height - 1], [0, 0, 1]]
        return cls(camera, surface, ground_from_view, (width, height), np.hstack([pixels, points]))

    def to_frame(self, view: np.ndarray) -> np.ndarray:
        return self.camera.project(self.surface.lifted(geometry.transform(self.ground_from_view, view)))

    def render(self, frame: Frame) -> Picture:
        grey, thumbnail_from_frame = frame.thumbnail()
        small = resized(grey, 1.25 * np.sqrt(np.prod(self.size)))
        small_from_frame = (
            geometry.resizing(geometry.size_of(grey), geometry.size_of(small)) @ thumbnail_from_frame
        )
        mesh = mesh_for(
            self.surface,
            geometry.magnification(
                geometry.translation(*-self.probes[0, 2:]) @ self.ground_from_view, self.size
            ),
        )
        sources = remapping(lambda x: geometry.transform(small_from_frame, self.to_frame(x)), self.size, mesh)
        return read_picture(
            cv2.remap(small, sources, None, cv2.INTER_LINEAR, None, cv2.BORDER_CONSTANT, np.nan)
        )
