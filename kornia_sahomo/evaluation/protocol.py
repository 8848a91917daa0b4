"""Evaluation pairs: the paper's pipeline at 768 px, with no pixel shared between the two sides."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.data.pairs import PairShape, draw_homography
from kornia_sahomo.data.sources import Source
from kornia_sahomo.errors import InputError

GROUPS = {"small": (1.0, 1.5), "medium": (1.5, 4.0), "large": (4.0, 8.0)}  # of scale discrepancy
_LEAST_TEXTURE = 2.0  # mean gradient, in grey levels a pixel, of the template shrunk to 96 px
_DRAWS_PER_SOURCE = 200


class Pair(NamedTuple):
    name: str
    template: np.ndarray
    search: np.ndarray
    search_from_template: np.ndarray


def is_textured(rgb: np.ndarray) -> bool:
    grey = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (96, 96), interpolation=cv2.INTER_AREA)
    return float(np.hypot(*np.gradient(grey.astype(np.float32))).mean()) >= _LEAST_TEXTURE


def photograph(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """A gamma of 0.8-1.25, noise of sigma 2 and a JPEG pass at quality 90."""
    curve = 255 * np.linspace(0, 1, 256, dtype=np.float32) ** np.float32(1.25 ** rng.uniform(-1, 1))
    noisy = (cv2.LUT(rgb, curve) + 2 * rng.standard_normal(rgb.shape, np.float32) + 0.5).clip(0, 255)
    _, encoded = cv2.imencode(".jpg", noisy[..., ::-1].astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 90])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def make_pair(
    rng: np.random.Generator, visible: np.ndarray, other: np.ndarray, shape: PairShape, name: str = ""
) -> Pair | None:
    """A search image from `visible` and a template from the aligned `other`; None if no crop has texture."""
    margin = round(shape.perturbation * shape.search)
    zoom = (shape.search + 2 * margin) / min(visible.shape[:2])
    size = round(visible.shape[1] * zoom), round(visible.shape[0] * zoom)
    interpolation = cv2.INTER_CUBIC if zoom > 1 else cv2.INTER_AREA
    visible, other = (cv2.resize(image, size, interpolation=interpolation) for image in (visible, other))
    square = (shape.template,) * 2
    for _ in range(_DRAWS_PER_SOURCE):
        left, top = (int(rng.integers(margin, side - shape.search - margin + 1)) for side in size)
        truth = draw_homography(rng, shape)
        source_from_template = geometry.translation(left, top) @ truth
        if geometry.share_inside(source_from_template, square, size) < 0.9999:
            continue
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        template = cv2.warpPerspective(other, source_from_template, square, flags=flags)
        if is_textured(template):
            search = visible[top : top + shape.search, left : left + shape.search]
            if shape.most_zoom:
                return Pair(name, template, search, truth)
            return Pair(name, photograph(rng, template), photograph(rng, search), truth)
    return None


def _pair_from(rng: np.random.Generator, source: Source, shape: PairShape) -> Pair | None:
    if source.truth:
        return Pair(f"{source.path.parent.name}/{source.path.name}", *source.read_given())
    visible, other = source.read()
    return make_pair(rng, visible, visible if other is None else other, shape, source.path.name)


def make_pairs(sources: list[Source], shape: PairShape, count: int, seed: int = 0) -> Iterator[Pair]:
    """`count` pairs, spread evenly over the sources. A longer run begins with a shorter one.

    A source that comes with its homography gives its own pair, whatever the shape.
    """
    rng = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    made = 0
    while True:
        made_before = made
        for index in rng.permutation(len(sources)):
            if made == count:
                return
            if pair := _pair_from(rng, sources[index], shape):
                made += 1
                yield pair
        if made == made_before:
            raise InputError("no image has enough texture to make a pair from")
