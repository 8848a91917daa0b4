"""From an adjusted camera to a location, with its predicted error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.areas import Area
from kornia_sahomo.geo.camera import (
    MOST_LEAN,
    Camera,
    Pinhole,
    Rays,
    angles_of,
    inverted,
    pixel_grid,
    side_of,
)
from kornia_sahomo.geo.earth import LONLAT, Ground, homography_between
from kornia_sahomo.geo.flight.block import SAMPLES, Block, Posterior
from kornia_sahomo.geo.flight.match_map import Fix
from kornia_sahomo.geo.flight.site import Site
from kornia_sahomo.geo.location import Location, Pose
from kornia_sahomo.geo.projection import OnTerrain, Planar, Projection
from kornia_sahomo.geo.terrain import Grid, Surface, plane_through

LOOSE = "the frame matches, but with too little detail to fix its corners"
_LOOSEST = 0.06  # of the footprint's side: how uncertain a camera may leave the middle half of its frame


class Estimate(NamedTuple):
    """One frame's part of a block."""

    camera: Camera
    ground: Ground
    posterior: Posterior
    relief: Grid
    relief_samples: np.ndarray  # (rows, columns, SAMPLES)
    datum: float  # what turns its heights into the GPS's

    @classmethod
    def of(cls, block: Block, frame: int) -> Estimate:
        assert block.relief
        camera = block.cameras[frame]
        grid, samples = block.relief.grid_under(camera), block.relief.cut_out(camera, block.relief_samples)
        return cls(camera, block.ground, block.posteriors[frame], grid, samples, block.gps_offset[2])


def from_fix(site: Site, fix: Fix, size: geometry.Size) -> Location:
    """What the search alone says."""
    reference, found = site.reference, len(fix.fits) > 0
    if not fix:
        where = "of the reference" if site.near is None else f"within {site.radius:g} m of the position given"
        reason = fix.reason or f"no part {where} matches the frame well enough"
        fits = reference.on_earth(fix.fits)[:, :2] if found else None
        return Location(fix.status, reason, fits=fits, probability=fix.probability if found else None)
    metres = np.sqrt(abs(np.linalg.det(reference.metres_from_pixels(fix.fits[0]))))
    location = _placed(site, Planar(reference.map_from_pixels @ fix.homography), size, fix.homography)
    return replace(location, error_m=float(fix.flat_error * metres), relief_m=0.0) if location else location


def from_estimate(site: Site, estimate: Estimate) -> Location:
    camera, ground = estimate.camera, estimate.ground
    terrain = site.surface_under(camera, ground)
    pixels, corners = pixel_grid(camera.size, 9), geometry.outer_corners(camera.size)
    if np.hypot(*camera.rays(corners).lean.T).max() > 0.999 * MOST_LEAN:
        return Location("refused", "the frame reaches the horizon, so its footprint has no end")
    likeliest = terrain.plus(estimate.relief).hit(camera.rays(pixels))
    projection = OnTerrain(camera, ground, site.dem or plane_through(likeliest))
    reported = projection.surface.hit(camera.rays(np.vstack([corners, pixels])))[:, :2]
    homography = site.reference.pixels_from(ground) @ homography_between(pixels, reported[4:])

    inner = (corners + corners.mean(axis=0)) / 2
    level, full = _possible_places(estimate, terrain, np.vstack([corners, inner]))
    if _distance(level[:, 4:], level[:, 4:].mean(axis=0)) > _LOOSEST * side_of(camera):
        return Location("refused", LOOSE)
    error, own = _distance(full[:, :4], reported[:4]), _distance(level[:, :4], level[:, :4].mean(axis=0))
    location = _placed(site, projection, camera.size, homography / homography[2, 2])
    if not location:
        return location
    pose = _pose(camera, estimate, site.dem is None) if isinstance(camera, Pinhole) else None
    relief, pixel = max(0.0, error**2 - own**2) ** 0.5, max(camera.pitch, 1 / site.reference.pixels_in(1))
    return replace(location, error_m=error, relief_m=relief * (relief > pixel), pose=pose)


def _distance(samples: np.ndarray, points: np.ndarray) -> float:
    """The mean of each point's RMS, which heeds the few draws that slip off a roof or a ridge."""
    return float(np.sqrt(np.square(samples - points).sum(axis=-1).mean(axis=0)).mean())


def _possible_places(
    estimate: Estimate, terrain: Surface, pixels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(SAMPLES, N, 2) draws of where pixels truly lie: were the relief's shape known, and as it is."""
    camera, (samples, excess, roughness, *_), relief = estimate.camera, estimate.posterior, estimate.relief
    surface, rays = terrain.plus(relief), camera.rays(pixels)
    points = surface.hit(rays)
    _, by_point, by_parameters = camera.linearise(points)
    noise = np.random.default_rng(0).standard_normal((SAMPLES, len(pixels), 7))
    misfit = camera.misfit(pixels)[:, None] if isinstance(camera, Pinhole) else 0
    slips = (by_parameters @ samples).transpose(2, 0, 1) + misfit * noise[..., 5:]
    shifts = excess * noise[..., :2] - np.matvec(inverted(by_point[..., :2]), slips)
    rises = np.array(
        [relief._replace(values=x).at(points) for x in estimate.relief_samples.transpose(2, 0, 1)]
    )
    # The camera may rise or tilt with the ground under it, and neither moves the footprint.
    plane = np.column_stack([points[:, :2] - points[:, :2].mean(axis=0), np.ones(len(points))])
    level = points[:, :2] + shifts + rays.lean * (rises @ (plane @ np.linalg.pinv(plane)))[..., None]
    rises += np.hypot(roughness, terrain.doubt(points, side_of(camera))) * noise[..., 2]
    feet, leans = rays.foot + shifts + rays.lean * rises[..., None], np.tile(rays.lean, (SAMPLES, 1))

    def hit(jitter: np.ndarray | float) -> np.ndarray:
        return surface.hit(Rays((feet + jitter).reshape(-1, 2), leans, rays.top))[:, :2].reshape(feet.shape)

    if not terrain.layers:
        return level, hit(0)
    # A DEM does not tell where within a cell a wall stands, so a ray that grazes one may land far beyond.
    # On an even slope, steps to either side cancel.
    jitter = noise[..., 3:5] * terrain.cell / 3
    return level, hit(jitter) + hit(-jitter) - hit(0)


def _placed(site: Site, projection: Projection, size: geometry.Size, homography: np.ndarray) -> Location:
    reference, corners = site.reference, geometry.outer_corners(size)
    on_map = projection.to_map(np.vstack([corners, corners.mean(axis=0)]))[:, :2]
    pixels = geometry.transform(np.linalg.inv(reference.map_from_pixels), on_map)
    if not reference.is_on_earth(pixels):
        return Location("unreadable", f"a frame's footprint is impossible in the CRS of {reference.path}")
    if site.near is not None:
        middle = reference.pixels_at(np.array([site.near], float), LONLAT)[0]
        # The search allowed it by a rougher outline, so there is some slack.
        reach = reference.pixels_in(site.radius) + 0.1 * np.ptp(pixels, axis=0).max()
        if not Area(middle, reach, reference.whole).allows(pixels[:4]):
            return from_fix(site, Fix(), size)
    return Location(
        "placed",
        corners=on_map[:4],
        crs=reference.crs.to_string(),
        homography=homography,
        fits=reference.on_earth(pixels[4:])[:, :2],
        projection=projection.to_dict(),
    )


def _pose(camera: Pinhole, estimate: Estimate, as_gps: bool) -> Pose:
    east, north, up = (camera.centre_by_parameters() @ estimate.posterior.samples).std(axis=1)
    position = [*estimate.ground.on_map(camera.centre[None])[0], camera.centre[2] + as_gps * estimate.datum]
    angles, errors = angles_of(camera.rotation), np.array([np.hypot(east, north), up])
    return Pose(np.array(position), angles, camera.rotation, *camera.lens.in_opencv_terms(), errors)
