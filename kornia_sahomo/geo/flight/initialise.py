"""First cameras: from metadata, from the search's homography, or from a neighbour's link."""

from dataclasses import replace

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.camera import Camera, Lens, Pinhole, Polynomial, pixel_grid, rotation_from_angles
from kornia_sahomo.geo.earth import Ground, affine_between
from kornia_sahomo.geo.flight.site import Site
from kornia_sahomo.geo.query import Metadata, rpc_positions


def camera_from_metadata(frame: Metadata, site: Site) -> tuple[Camera, Ground] | None:
    """Where the frame says that it was taken, if it tells enough."""
    reference, tags = site.reference, frame.tags
    if not (frame.rpcs or (tags.camera and tags.rotation is not None and not frame.georeferenced)):
        return None
    if not frame.hint or not np.isfinite(own := reference.pixels_at(*frame.hint)).all():
        return None
    if not (np.abs(own.mean(axis=0) / reference.size - 0.5) < 2).all():
        return None
    ground = reference.ground_at(own.mean(axis=0))
    if frame.rpcs:
        return _from_rpcs(frame, ground, site.dem is not None), ground
    assert tags.rotation is not None
    level = float(site.dem.around(np.zeros((1, 2)), ground).heights(np.zeros((1, 2)))[0]) if site.dem else 0
    # The ground under a flight may be far from where it took off, but datums differ by tens of metres.
    above = tags.altitude - level if site.dem else np.nan
    height = tags.height if tags.height > 0 and not (above > 0 and abs(above - tags.height) > 50) else above
    if not height > 0:
        return None
    centre = np.array([0, 0, level + height])
    return Pinhole.at(tags.lens, centre, tags.rotation, -height / tags.rotation[2, 2]), ground


def _from_rpcs(frame: Metadata, ground: Ground, absolute: bool) -> Polynomial:
    """Unless heights are `absolute`, they count from the middle of the range that the RPCs were made for."""
    assert frame.rpcs
    grid = pixel_grid(frame.size, 7)
    pixels, offsets = np.tile(grid, (5, 1)), np.linspace(-1, 1, 5).repeat(len(grid)) * frame.rpcs.height_scale
    heights = frame.rpcs.height_off + offsets
    lonlat = rpc_positions(frame.rpcs, geometry.transform(frame.stored_from_frame, pixels), heights)
    points = np.column_stack([ground.from_earth(lonlat), heights if absolute else offsets])
    return Polynomial.through(frame.size, pixels, points)


def camera_through(
    frame: Metadata, lens: Lens, site: Site, ground: Ground, pixels: np.ndarray, points: np.ndarray
) -> Camera | None:
    """One that shows (N, 3) points at about these pixels, from above."""
    if not frame.georeferenced:
        return _resected(frame, lens, pixels, points)
    if frame.rpcs:
        camera = _from_rpcs(frame, ground, site.dem is not None)
    else:
        grid = pixel_grid(frame.size, 5)
        level = geometry.transform(affine_between(pixels, points[:, :2]), grid)
        camera = Polynomial.through(frame.size, grid, np.column_stack([level, np.zeros(len(grid))]))
    found, _, by = camera.linearise(points)
    shift = np.median(pixels - found, axis=0) / by[0, 0, 0]
    return camera.moved(np.pad(shift, (0, 6)))


def _resected(frame: Metadata, lens: Lens, pixels: np.ndarray, points: np.ndarray) -> Pinhole | None:
    """Over trees a free pose tilts to explain their height, so it must fit far better than a level one."""
    middle, told = np.median(points, axis=0), frame.tags.rotation
    rotations = [rotation_from_angles(0, 0, 0), *([] if told is None else [told])]
    cameras = [_turned_onto(Pinhole(lens, np.zeros(3), x, 1.0), pixels, points) for x in rotations[::-1]]
    directions = Pinhole(lens, middle, np.eye(3), 1.0).directions(pixels)[:, :2].copy()
    try:
        _, turn, shift = cv2.solvePnP(points - middle, directions, np.eye(3), None, flags=cv2.SOLVEPNP_SQPNP)
        rotation = cv2.Rodrigues(turn)[0]
        centre = middle - rotation.T @ shift.ravel()
        if rotation[2, 2] < -0.3 and centre[2] > middle[2]:
            cameras.append(Pinhole.at(lens, centre, rotation, (middle[2] - centre[2]) / rotation[2, 2]))
    except cv2.error:  # the points lie on a line
        pass
    misfits = [
        np.median(np.hypot(*(x.project(points) - pixels).T)) * 1.4**rank if x else np.inf
        for rank, x in enumerate(cameras)
    ]
    return cameras[int(np.argmin(misfits))]


def _turned_onto(camera: Pinhole, pixels: np.ndarray, points: np.ndarray) -> Pinhole | None:
    """With its tilt kept, and the heading, position and height that fit best."""
    own, wanted, level = camera.rays(pixels).foot @ [1, 1j], points[:, :2] @ [1, 1j], np.median(points[:, 2])
    weights = np.ones(len(own))
    for _ in range(4):
        first, second = (np.average(x, weights=weights) for x in (own, wanted))
        turn = np.vdot(weights * (own - first), wanted - second) / (
            weights @ np.abs(own - first) ** 2 + 1e-12
        )
        gaps = np.abs((own - first) * turn + second - wanted)
        weights = 1 / (np.median(gaps) + 1e-9 + gaps) ** 2
    if not abs(turn) > 0:
        return None
    pivot, heading = second - first * turn, cv2.Rodrigues(np.array([0, 0, -np.angle(turn)]))[0]
    return replace(
        camera,
        pivot=np.array([pivot.real, pivot.imag, level]),
        rotation=camera.rotation @ heading,
        pitch=abs(turn),
    )
