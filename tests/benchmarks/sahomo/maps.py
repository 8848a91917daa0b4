"""Large references with known frames. No public raster at hand is large, so they are mosaics."""

from typing import NamedTuple

import cv2
import numpy as np
import rasterio
from affine import Affine

from kornia_sahomo import geometry
from kornia_sahomo.data.pairs import perturb_corners
from kornia_sahomo.evaluation.protocol import is_textured, photograph

GEOTRANSFORM = Affine(0.5, 0, 500_000, 0, -0.5, 5_200_000)
TILT = 0.05  # of the frame's side, by which each corner moves


class Tile(NamedTuple):
    name: str
    rgb: np.ndarray
    others: dict  # images on the same pixels, by the name of their set of frames


class Case(NamedTuple):
    name: str
    frame: np.ndarray
    reference_from_frame: np.ndarray | None  # None for a frame from elsewhere
    zoom: float


def mosaic(tiles, filler, side):
    """Tiles in rows over a bed of filler images, and each tile's corner."""
    canvas = np.zeros((side, side, 3), np.uint8)
    for images in (filler, [tile.rgb for tile in tiles]):
        corners, left, top, height = [], 0, 0, side
        for image in images:
            if left >= side or (images is not filler and left + image.shape[1] > side):
                left, top, height = 0, top + height, side if images is filler else 0
            if top >= side:
                break
            height = min(height, len(image)) if images is filler else max(height % side, len(image))
            target = canvas[top : top + len(image), left : left + image.shape[1]]
            target[:] = image[: len(target), : target.shape[1]]
            corners.append((left, top))
            left += image.shape[1]
        assert images is not filler or top >= side, "too little filler"
    assert len(corners) == len(tiles) and top + height <= side, "too many tiles"
    return canvas, corners


def create_reference(path, side):
    options = {"tiled": True, "compress": "deflate", "zlevel": 1, "predictor": 2, "bigtiff": "if_safer"}
    return rasterio.open(path, "w", "GTiff", side, side, 3, "EPSG:32614", GEOTRANSFORM, "uint8", **options)


def draw_frame(rng, image, side):
    """A textured frame within `image`, at any heading and 1-8x zoom; `image_from_frame`; and the zoom."""
    size, bounds = (side, side), geometry.size_of(image)
    for _ in range(2000):
        zoom = 8 ** rng.random()
        image_from_frame = (
            geometry.translation(*rng.random(2) * bounds)
            @ np.diag([1 / zoom, 1 / zoom, 1])
            @ geometry.translation(-side / 2, -side / 2)
            @ geometry.turning(rng.uniform(0, 360), size)
            @ perturb_corners(size, rng.uniform(-TILT, TILT, (4, 2)) * side)
        )
        if geometry.share_inside(image_from_frame, size, bounds) > 0.9999:
            flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
            frame = cv2.warpPerspective(image, image_from_frame, size, None, flags, cv2.BORDER_REPLICATE)
            if is_textured(frame) and (frame.max(axis=-1) == 0).mean() < 0.02:
                return photograph(rng, frame), image_from_frame, zoom
    return None


def make_cases(sources, count, side, seed):
    """`count` frames, taken in turn from (name, image, its corner in the reference or None)."""
    rng, made = np.random.default_rng(seed), []
    while len(made) < count:
        for name, image, corner in (sources[index] for index in rng.permutation(len(sources))):
            if len(made) < count and (drawn := draw_frame(rng, image, side)):
                frame, image_from_frame, zoom = drawn
                truth = None if corner is None else geometry.translation(*corner) @ image_from_frame
                made.append(Case(name, frame, truth, zoom))
    return made
