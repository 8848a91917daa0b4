"""Drawn buildings. Photo collections have few, and their repeats are where matching goes wrong."""

import cv2
import numpy as np

from kornia_sahomo.data.pairs import perturb_corners

_CANVAS, _SIDE = 960, 640  # drawn large and then shrunk, so that fine grids do not alias


def _colour(rng: np.random.Generator) -> tuple[float, ...]:
    return tuple((rng.uniform(10, 245) + rng.normal(0, 18, 3)).clip(0, 255).tolist())


def _bay(rng: np.random.Generator) -> np.ndarray:
    """One period of a wall, as RGB and a fourth band that marks the glass."""
    size = (np.exp(rng.uniform(np.log(14), np.log(220)) + rng.normal(0, 0.35, 2))).astype(int).clip(8)
    bay = np.full((*size[::-1], 4), (*_colour(rng), 255 * rng.integers(2)), np.uint8)
    for _ in range(rng.integers(2, 8)):
        paint, kind = (*_colour(rng), 255.0 * rng.integers(2)), rng.random()
        low, high = np.sort((rng.random((2, 2)) * size).astype(int), axis=0)
        thickness = int(rng.integers(1, 2 + size.min() // 8))
        if kind < 0.4:  # a ledge or a pillar
            axis = rng.integers(2)
            low[axis], high[axis], high[1 - axis] = 0, size[axis], low[1 - axis] + thickness
        if kind < 0.85:
            cv2.rectangle(bay, low.tolist(), high.tolist(), paint, -1 if kind < 0.7 else thickness)
        elif kind < 0.93:
            cv2.line(bay, (0, 0), size.tolist(), paint, thickness, cv2.LINE_AA)
        else:
            cv2.ellipse(bay, ((low + high) // 2).tolist(), (high - low).tolist(), 0, 0, 360, paint, -1)
    return bay


def _wall(rng: np.random.Generator, reflection: np.ndarray) -> np.ndarray:
    """Bays that differ only in their glass's shade, in what it reflects, and in the light."""
    bay = _bay(rng)
    counts = _CANVAS // bay.shape[0] + 1, _CANVAS // bay.shape[1] + 1
    tiled = np.tile(bay, (*counts, 1))[:_CANVAS, :_CANVAS]
    shades = rng.normal(128, np.exp(rng.uniform(0, 3.5)), counts).clip(0, 255).astype(np.uint8)
    panes = shades.repeat(bay.shape[0], axis=0).repeat(bay.shape[1], axis=1)[:_CANVAS, :_CANVAS]
    gloss, dirt = np.exp(rng.uniform(-2.6, -0.2)), np.exp(rng.uniform(-3.2, -1.2))
    wall = cv2.cvtColor(tiled, cv2.COLOR_RGBA2RGB)
    glass = cv2.addWeighted(wall, 1, cv2.cvtColor(panes, cv2.COLOR_GRAY2RGB), 1, -128)
    cv2.copyTo(cv2.addWeighted(glass, 1 - gloss / 2, reflection, gloss, -64 * gloss), tiled[..., 3], wall)
    return cv2.addWeighted(wall, 1, cv2.flip(reflection, 0), dirt, -128 * dirt)


def _curved(rng: np.random.Generator, wall: np.ndarray) -> np.ndarray:
    """A wall wrapped about a point, as in a dome or an atrium, or one that ripples."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, _CANVAS // 8)] * 2)
    if rng.random() < 0.5:
        around = x + rng.uniform(1.05, 2.5) + 1j * (y + rng.uniform(-1, 1))
        x, y = rng.uniform(1, 2) * np.abs(around) ** rng.uniform(0.5, 1), rng.uniform(1, 2) * np.angle(around)
    else:
        x, y = (
            a + rng.uniform(0, 0.25) * np.sin(rng.normal(0, 1.5) * b + rng.normal(0, 1) * a)
            for a, b in ((x, y), (y, x))
        )
    where = np.dstack([x - x.mean() + 1, y - y.mean() + 1]).astype(np.float32) * (_CANVAS / 2)
    return cv2.remap(
        wall, cv2.resize(where, wall.shape[:2]), None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    )


def draw_facades(rng: np.random.Generator, photo: np.ndarray) -> np.ndarray:
    """Up to three walls in perspective, in front of an RGB photo that they also reflect."""
    square = (_CANVAS, _CANVAS)
    reflection = cv2.resize(photo, square)
    scene = reflection.copy()
    for index in range(rng.integers(1, 4)):
        outward = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * rng.uniform(-0.15, 0.5, (4, 2))
        shift = rng.uniform(-0.8, 0.8, 2) if index else rng.uniform(-0.1, 0.1, 2)
        scene_from_wall = perturb_corners(square, _CANVAS * (outward + shift))
        wall = _wall(rng, reflection)
        wall = _curved(rng, wall) if rng.random() < 0.4 else wall
        cv2.warpPerspective(wall, scene_from_wall, square, scene, borderMode=cv2.BORDER_TRANSPARENT)
    for _ in range(rng.poisson(1)):  # poles and wires
        start, end = rng.integers(0, _CANVAS, (2, 2)).tolist()
        cv2.line(scene, start, end, _colour(rng), int(rng.integers(1, 9)), cv2.LINE_AA)
    return cv2.resize(cv2.GaussianBlur(scene, (5, 5), 0.7), (_SIDE, _SIDE))
