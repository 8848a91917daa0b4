"""The pairs on which limits and plans are chosen. They come from the images that training holds out."""

import cv2
import numpy as np
import torch

from kornia_sahomo.data import modalities
from kornia_sahomo.data.chance import Chance
from kornia_sahomo.data.facades import draw_facades
from kornia_sahomo.data.pairs import PairShape
from kornia_sahomo.data.sources import find_sources, split_sources
from kornia_sahomo.evaluation.protocol import GROUPS, make_pairs


class Derived:
    """A source whose two images are made anew from a photo at each reading."""

    truth = None

    def __init__(self, source, derive, rng):
        self.path, self.read = source.path, lambda: derive(rng, source.read()[0])


def facades(rng, photo):
    return draw_facades(rng, photo), None


def sensed(sensor, side, misalignment):
    """Another sensor at `side` px, which sees each part `misalignment` px from where the camera does."""

    def derive(rng, photo):
        visible = cv2.resize(photo, (side, side), interpolation=cv2.INTER_AREA)
        chance = Chance(int(rng.integers(1 << 62)), torch.device("cpu"))
        grey = sensor(chance, torch.from_numpy(visible).permute(2, 0, 1)[None] / 255)[0, 0].numpy()
        grey = cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.4, 1.6)) + rng.normal(0, 0.008, grey.shape)
        drift = cv2.resize(rng.normal(0, misalignment * rng.lognormal(0, 0.6), (5, 5, 2)), (side, side))
        where = np.float32(np.dstack(np.meshgrid(range(side), range(side))) + drift)
        grey = cv2.remap(grey, where, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        return visible, np.dstack([np.uint8(255 * grey.clip(0, 1))] * 3)

    return derive


def infrared(chance, rgb):
    """Mostly the camera's picture, with some regions much brighter or darker."""
    return (modalities.camera(chance, rgb) + modalities.invent_modality(chance, rgb)) / 2


def cells(images, count):
    """(set, group, pairs) for every cell; `images` is the training folder."""
    held_out, rng = split_sources(find_sources(images))[1], np.random.default_rng(0)
    photos = [source for source in held_out if source.other is None]
    sets = {"photos": photos, "RGB-NIR": [source for source in held_out if source.other]}
    for name, derive in (
        ("facades", facades),
        ("invented infrared", sensed(infrared, 600, 0.3)),
        ("invented thermal", sensed(modalities.invent_modality, 340, 0.8)),
    ):
        sets[name] = [Derived(source, derive, rng) for source in photos]
    for name, sources in sets.items():
        for group, discrepancy in GROUPS.items():
            yield name, group, make_pairs(sources, PairShape(discrepancy=discrepancy), count)
    turned = PairShape(discrepancy=GROUPS["medium"], rotation=180.0)
    for name in ("photos", "facades"):
        yield name, "any rotation", make_pairs(sets[name], turned, count)
