"""Two bands of one ground, and known ways to bend one of them."""

from functools import cache

import cv2
import numpy as np
import rasterio

from tests.sahomo.scenes import photo


@cache
def band(name):
    """512 px of 16 bits. "infrared" has the contrast of "red" where dark, and the reverse where bright."""
    red, _, blue = np.float32(photo("immunohistochemistry")).transpose(2, 0, 1)
    return (1000 + 40 * (red if name == "red" else 255 - 1.5 * abs(blue - 120))).astype(np.uint16)


def wave(x, y):
    return 2 * np.sin(y / 60) + 7.3, 1.5 * np.cos(x / 70 + y / 150) - 4.6


def bent(image, shifts):
    """At each pixel, what `image` shows at that pixel plus `shifts(x, y)`."""
    y, x = np.indices(image.shape[:2], np.float32)
    right, down = shifts(x, y)
    return cv2.remap(
        image, np.float32(x + right), np.float32(y + down), cv2.INTER_LANCZOS4, None, cv2.BORDER_REFLECT
    )


def ramps(shape=(512, 512)):
    """Two bands that count x and y in hundredths, so that an output says where its values came from."""
    return (np.indices(shape)[::-1] * 100 + 1000).astype(np.uint16)


def errors(x, y):
    """For each pixel of two such bands that shows something, how far it is from its place."""
    return np.ma.hypot(*(np.ma.array([x, y], float) - ramps(x.shape)) / 100).compressed()


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read(masked=True)


def noise(seed, shape=(512, 512)):
    return np.random.default_rng(seed).normal(3000, 100, shape).astype(np.uint16)
