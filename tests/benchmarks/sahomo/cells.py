"""The benchmark's pairs. `images` holds `photos/`, `crossmodal/` and `photographed/`; see the docs."""

import re
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from kornia_sahomo import geometry
from kornia_sahomo.data.pairs import PairShape
from kornia_sahomo.data.sources import find_sources
from kornia_sahomo.evaluation.protocol import GROUPS, Pair, is_textured, make_pairs, photograph
from kornia_sahomo.io.images import read_rgb

ROWS = Path("runs/benchmarks/sahomo")
SETS = {"photos": "photos", "RGB-NIR": "crossmodal/epfl_rgb_nir", "thermal": "crossmodal/roadscene_thermal"}


def unanswerable(images, count):
    """Templates against other pictures (four in five), noise and blanks."""
    rng = np.random.default_rng(0)
    pairs = make_pairs(find_sources(images / "photos"), PairShape(), count + 1, seed=1)
    previous = next(pairs)
    for index, pair in enumerate(pairs):
        assert pair.name != previous.name
        spread = {0: 60, 5: 2}.get(index % 10)  # a blank frame still has its sensor's noise
        noise = spread and rng.normal(128, spread, pair.template.shape).clip(0, 255).astype(np.uint8)
        yield Pair(pair.name, noise if spread else previous.template, pair.search, np.full((3, 3), np.nan))
        previous = pair


def photographed(images):
    """Each published pair, with its first image as the template."""
    for truth in sorted((images / "photographed").glob("*/H1to*.txt")):
        number = truth.stem.removeprefix("H1to")
        template, search = (read_rgb(next(truth.parent.glob(f"img{index}.*"))) for index in (1, number))
        yield Pair(f"{truth.parent.name} 1-{number}", template, search, np.loadtxt(truth))


def overlap_error(pair, homography):
    """Published homographies are poor at far corners, so compare where the two images overlap."""
    size = geometry.size_of(pair.template)
    grid = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 40) for side in size)), axis=-1).reshape(-1, 2)
    truth = geometry.transform(pair.search_from_template, grid)
    seen = ((truth >= 0) & (truth < geometry.size_of(pair.search))).all(axis=1)
    return float(np.linalg.norm(geometry.transform(homography, grid[seen]) - truth[seen], axis=1).mean())


def turned_sensors(images, count):
    """The photographed pairs of unlike sensors, with a part of the first image turned and zoomed."""
    rng = np.random.default_rng(0)
    pairs = [pair for pair in photographed(images) if re.match("mm_(sar|map|depth|infrared|day)", pair.name)]
    for name, image, search, truth in islice(cycle(pairs), count):
        size, side = geometry.size_of(image), min(image.shape[:2])
        middle = (np.array(size) - side) / 2
        about = geometry.translation(*[(side - 1) / 2] * 2)
        zoom = about @ np.diag([*[1 / rng.uniform(1, 2)] * 2, 1]) @ np.linalg.inv(about)
        image_from_view = (
            geometry.translation(*middle) @ zoom @ geometry.turning(rng.uniform(0, 360), (side, side))
        )
        view = cv2.warpPerspective(
            image, image_from_view, (side, side), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        )
        yield Pair(name, view, search, truth @ image_from_view)


def clutter(images, count):
    """Shifted 512 px pairs: under 45 % cloud, under a text panel fixed in the frame, or at 10 % overlap."""
    rng, sources, made = np.random.default_rng(0), find_sources(images / "photos"), 0
    while made < count:
        kind, source = ("cloud", "panel", "narrow")[made % 3], sources[rng.integers(len(sources))]
        scene = cv2.resize(
            photo := source.read()[0], None, fx=700 / min(photo.shape[:2]), fy=700 / min(photo.shape[:2])
        )
        scene = scene if scene.shape[1] >= scene.shape[0] else scene.transpose(1, 0, 2)
        x, y = (461, rng.integers(20)) if kind == "narrow" else rng.integers(10, 120, 2)
        template, search = scene[y : y + 512, x : x + 512].copy(), scene[:512, :512].copy()
        if template.shape != search.shape or not is_textured(template[:, : 512 - x]):
            continue
        if kind == "cloud":
            field = gaussian_filter(rng.normal(size=(512, 512)), 20)
            opacity = ((field - np.quantile(field, 0.55)) / field.std() * 3).clip(0, 1)[..., None]
            template = np.uint8(template * (1 - opacity) + 255 * opacity)
        for image in (template, search) if kind == "panel" else ():
            image[:110] = 0
            for row in range(3):
                cv2.putText(
                    image, f"CAM 0{row} 12:4{row}:07 ALT 118.2 m", (12, 30 + 34 * row), 0, 0.9, (255,) * 3, 2
                )
        made += 1
        yield Pair(
            f"{kind} {source.path.name}",
            photograph(rng, template),
            photograph(rng, search),
            geometry.translation(x, y),
        )


def cells(images, count):
    """(set, group, pairs) for every cell."""
    for name, folder in SETS.items():
        for group, discrepancy in GROUPS.items():
            yield (
                name,
                group,
                make_pairs(find_sources(images / folder), PairShape(discrepancy=discrepancy), count),
            )
    turned = PairShape(discrepancy=GROUPS["medium"], rotation=180.0)
    yield "any rotation", "medium", make_pairs(find_sources(images / "photos"), turned, count)
    yield "clutter", "none", clutter(images, count)
    yield "turned sensors", "any", turned_sensors(images, count)
    yield "unanswerable", "any", unanswerable(images, count)
    yield "photographed", "any", islice(photographed(images), count)
