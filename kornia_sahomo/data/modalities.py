"""Invented sensors: what a colour image might look like through something other than a camera."""

from __future__ import annotations

import cv2
import numpy as np

from kornia_sahomo.io.images import LUMA


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _standardise(image: np.ndarray, floor: float = 0.01) -> np.ndarray:
    mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(image))
    return (image - mean) / (deviation + floor)


def _smooth_field(rng: np.random.Generator, like: np.ndarray, knots: int) -> np.ndarray:
    coarse = rng.standard_normal((knots, knots), np.float32)
    return cv2.resize(coarse, like.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def _mix(rgb: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return cv2.transform(rgb, weights[None].astype(np.float32))


def _band(rng: np.random.Generator, rgb: np.ndarray, colourfulness: float) -> np.ndarray:
    """Brightness plus a random colour difference, as when leaves glow in near infrared."""
    difference = rng.normal(0, colourfulness, 3)
    return _mix(rgb, LUMA + difference - difference.mean())


def _regions(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """A soft mask whose border follows the outlines of things in the picture."""
    level = _standardise(_blur(_band(rng, rgb, 2.5), rng.uniform(0.6, 2.0)))
    level += rng.uniform(0, 0.5) * _smooth_field(rng, level, 4) + rng.normal(0, 0.6)
    return np.clip(level * rng.uniform(1.5, 6) + 0.5, 0, 1)


def _emissive(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Each region has its own level and its own texture, perhaps inverted, as in a thermal image."""

    def material() -> np.ndarray:
        gain = float(rng.choice([-1, 1], p=[0.4, 0.6])) * rng.uniform(0.05, 1)
        return gain * _standardise(_band(rng, rgb, 1.2)) + rng.normal(0, 0.8)

    image = material()
    for _ in range(rng.integers(1, 4)):
        image += _regions(rng, rgb) * (material() - image)
    return image + rng.uniform(0, 0.5) * _smooth_field(rng, image, int(rng.integers(3, 9)))


def _folded(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """A tone curve that rises and falls, and drifts across the image."""
    level = _standardise(_band(rng, rgb, 1.0)) * rng.uniform(0.5, 1.6)
    return np.sin(level + rng.uniform(0, 2 * np.pi) + rng.uniform(0, 1) * _smooth_field(rng, level, 3))


def _with_clutter(rng: np.random.Generator, image: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """Add structure that the other sensor does not see, such as shadows, paint or warm spots."""
    elsewhere = cv2.flip(rgb, int(rng.integers(-1, 2)))
    clutter = _regions(rng, elsewhere) * 2 if rng.random() < 0.5 else _standardise(_mix(elsewhere, LUMA))
    where = np.clip(_smooth_field(rng, image, 4) + 0.3, 0, 1)
    return _standardise(image) + rng.normal(0, 0.6) * clutter * where


def invent_modality(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Float RGB in [0, 1] to the grey image of a random sensor."""
    kind = rng.random()
    if kind < 0.25:
        image = _band(rng, rgb, 1.5)
    elif kind < 0.8:
        image = _emissive(rng, rgb)
    else:
        image = _folded(rng, rgb)
    if rng.random() < 0.5:
        image = _with_clutter(rng, image, rgb)
    return np.clip(0.5 + rng.uniform(0.08, 0.28) * _standardise(image, 0.03), 0, 1)


def camera(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Float RGB in [0, 1] to grey, through slightly varying colour filters."""
    return np.clip(_band(rng, rgb, 0.15), 0, 1)


def degrade(rng: np.random.Generator, grey: np.ndarray) -> np.ndarray:
    """Random exposure, blur, noise and speckle."""
    if rng.random() < 0.3:
        grey = _blur(grey, rng.uniform(0.4, 1.5))
    grey = cv2.pow(grey, float(np.exp(rng.normal(0, 0.25))))
    if rng.random() < 0.15:
        grey = np.minimum(grey * rng.uniform(1, 1.8), 1)
    noise = rng.standard_normal(grey.shape, np.float32)
    if rng.random() < 0.06:
        return np.clip(grey * (1 + rng.uniform(0.05, 0.3) * noise), 0, 1)
    return grey * rng.uniform(0.6, 1) + float(np.exp(rng.uniform(np.log(0.001), np.log(0.02)))) * noise
