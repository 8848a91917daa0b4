"""A survey flight over hills, as files, with its truth."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import rasterio
from affine import Affine
from PIL import ExifTags, Image

from kornia_sahomo import geometry
from kornia_sahomo.geo.camera import Lens, Pinhole, angles_of, rotation_from_angles
from kornia_sahomo.geo.earth import LONLAT, reprojected
from kornia_sahomo.geo.projection import OnTerrain, remapping
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.geo.terrain import Dem

CRS, CORNER = "EPSG:32614", (500_000, 5_200_000)
_START = datetime(2027, 1, 5, 10)
_GEOID, _BASE = 30.0, 400.0  # m: between the GPS's heights and the DEM's; the ground's mean height


class Simulation(NamedTuple):
    frames: list[Path]
    reference: Path
    dem: Path
    truths: list[OnTerrain]  # each has `to_map`, as a location does


@dataclass(frozen=True)
class Plan:
    """Lengths are in metres, and angles in degrees."""

    strips: int = 2
    each: int = 4  # frames in a strip
    overlap: tuple[float, float] = 0.7, 0.5  # along the strips, and between them
    size: geometry.Size = 640, 480
    pitch: float = 0.25  # of a frame's pixels on the ground
    focal: float = 480.0  # px
    k1: float = -0.08  # the lens's distortion, which no tag tells
    tilt: float = 0.0  # forwards
    wobble: float = 2.0
    relief: float = 8.0  # the hills' standard deviation
    gps_error: float = 2.0
    tags: tuple[str, ...] = "lens", "gps", "gimbal"  # those that the frames carry

    @property
    def steps(self) -> np.ndarray:
        """East along a strip, and south between strips."""
        return self.pitch * np.array(self.size[::-1]) * (1 - np.array(self.overlap))

    @property
    def extent(self) -> np.ndarray:
        """Of ground that holds every footprint."""
        margin = self.pitch * max(self.size) * (1.4 + 3 * np.tan(np.radians(self.tilt)) ** 2)
        return self.steps * [self.each - 1, self.strips - 1] + margin


def _noise(random: np.random.Generator, size: geometry.Size, grain: float) -> np.ndarray:
    coarse = random.standard_normal([int(length / grain) + 3 for length in size[::-1]], np.float32)
    return cv2.resize(coarse, None, None, grain, grain, cv2.INTER_CUBIC)[: size[1], : size[0]]


def countryside(random: np.random.Generator, size: geometry.Size) -> np.ndarray:
    """RGB: fields, tracks and bushes that repeat nowhere."""
    image = np.full((size[1], size[0], 3), (110, 125, 80), np.uint8)
    for length, width, area in ((90, 50, 5000), (120, 2, 9000), (9, 6, 900)):
        for _ in range(size[0] * size[1] // area):
            sides = random.uniform(0.5, 1.5, 2) * (length, width)
            outline = cv2.boxPoints(
                ((random.random(2) * size).tolist(), sides.tolist(), random.uniform(0, 180))
            )
            colour = random.uniform(0.4, 1.6) * (random.normal(0, 10, 3) + np.array([120, 125, 90]))
            cv2.fillConvexPoly(image, (16 * outline).astype(np.int32), colour.tolist(), cv2.LINE_AA, 4)
    shade = 1 + sum(0.06 * _noise(random, size, grain) for grain in (2, 5, 14))
    return cv2.multiply(image, cv2.merge([np.asarray(shade)] * 3), dtype=cv2.CV_8U)


def _write_raster(path: Path, values: np.ndarray, extent: np.ndarray) -> Path:
    bands = np.atleast_3d(values).transpose(2, 0, 1)
    across, down = extent / geometry.size_of(values)
    grid = Affine(across, 0, CORNER[0], 0, -down, CORNER[1])
    with rasterio.open(
        path, "w", "GTiff", *geometry.size_of(values), len(bands), CRS, grid, bands.dtype, tiled=True
    ) as out:
        out.write(bands)
    return path


def simulate(
    folder: Path,
    plan: Plan | None = None,
    seed: int = 0,
    ground: np.ndarray | None = None,
    mapped: np.ndarray | None = None,
) -> Simulation:
    """`ground` is the RGB that the frames see and `mapped` the reference's, both over the plan's extent."""
    plan, random = plan or Plan(), np.random.default_rng(seed)
    if ground is None:
        ground = countryside(random, tuple((plan.extent / plan.pitch / 1.5).astype(int).tolist()))
    if mapped is None:
        mapped = cv2.resize(ground, (ground.shape[1] // 2, len(ground) // 2), interpolation=cv2.INTER_AREA)
    cells = tuple((plan.extent / plan.pitch / 8).astype(int).tolist())
    hills = sum(weight * _noise(random, cells, grain) for weight, grain in ((1, 48), (0.3, 16), (0.06, 5)))
    folder.mkdir(parents=True, exist_ok=True)
    reference = Reference(_write_raster(folder / "reference.tif", mapped, plan.extent))
    dem = Dem(
        _write_raster(folder / "dem.tif", np.asarray(_BASE + plan.relief * hills, np.float32), plan.extent)
    )
    local, frames, truths = reference.ground_at(np.array([-0.5, -0.5])), [], []
    texture_from_map = geometry.resizing(reference.size, geometry.size_of(ground)) @ np.linalg.inv(
        reference.map_from_pixels
    )
    lens = Lens.of(plan.size, plan.focal, distortion=(plan.k1, 0, 0, 0, 0))
    first = (plan.extent - plan.steps * [plan.each - 1, plan.strips - 1]) / 2
    for number in range(plan.strips * plan.each):
        strip, along = divmod(number, plan.each)
        east, south = first + plan.steps * [plan.each - 1 - along if strip % 2 else along, strip]
        angles = random.normal([90 + 180 * strip, plan.tilt, 0], plan.wobble)
        rotation = rotation_from_angles(*angles)
        # It aims at its station, so that a tilted frame stays over the same ground.
        camera = Pinhole(
            lens,
            np.array([east, -south, _BASE]),
            rotation,
            plan.pitch / -rotation[2, 2] * np.cos(np.radians(plan.tilt)),
        )
        truths.append(truth := OnTerrain(camera, local, dem))
        sources = remapping(partial(_texels, truth, texture_from_map), plan.size, 8)
        pixels = cv2.remap(ground, sources, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
        exposed = pixels * random.uniform(0.85, 1.1) + 2 * random.standard_normal(pixels.shape, np.float32)
        frames.append(folder / f"frame{number:04}.jpg")
        exif, xmp = _tags(plan, truth, number, random)
        Image.fromarray(exposed.clip(0, 255).astype(np.uint8)).save(
            frames[-1], quality=90, exif=exif, xmp=xmp
        )
    return Simulation(frames, folder / "reference.tif", folder / "dem.tif", truths)


def _texels(truth: OnTerrain, texture_from_map: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return geometry.transform(texture_from_map, truth.to_map(pixels)[:, :2])


def _tags(plan: Plan, truth: OnTerrain, number: int, random: np.random.Generator) -> tuple[Image.Exif, bytes]:
    assert isinstance(truth.camera, Pinhole)
    exif, told, centre = (
        Image.Exif(),
        {},
        truth.camera.centre + random.normal(0, plan.gps_error * np.array([1, 1, 0.5])),
    )
    if "lens" in plan.tags:
        exif[ExifTags.IFD.Exif] = {
            ExifTags.Base.FocalLengthIn35mmFilm: round(36 * plan.focal / max(plan.size)),
            ExifTags.Base.DateTimeOriginal: f"{_START + timedelta(seconds=number):%Y:%m:%d %H:%M:%S}",
        }
    if "gps" in plan.tags:
        longitude, latitude, _ = reprojected(truth.ground.on_map(centre[None]), truth.ground.crs, LONLAT)[0]
        west, north = ((x // 1, x % 1 * 60 // 1, x * 60 % 1 * 60) for x in (-longitude, latitude))
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: north, 3: "W", 4: west, 6: centre[2] + _GEOID}
    if "gimbal" in plan.tags:
        yaw, pitch, _ = random.normal(angles_of(truth.camera.rotation), [3, 0.5, 0])
        told = {"GimbalYawDegree": yaw, "GimbalPitchDegree": pitch - 90, "GimbalRollDegree": 0}
        told["RelativeAltitude"] = centre[2] - _BASE
    values = "".join(f' drone-dji:{name}="{value:+.2f}"' for name, value in told.items())
    return exif, f"<rdf:Description{values}/>".encode()
