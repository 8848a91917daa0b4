"""Training batches, each a function of the seed and the step alone."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.data.modalities import camera, degrade, invent_modality
from kornia_sahomo.data.pairs import PairShape, draw_homography, perturb_corners
from kornia_sahomo.data.sources import Source
from kornia_sahomo.pyramid import LONGEST_STEP, Pyramid
from kornia_sahomo.training.recipe import Recipe

_LONGEST_SOURCE = 1536  # px; bounds the memory of a folder of camera originals


class Batch(NamedTuple):
    template: Tensor
    search: Tensor
    search_from_template: Tensor
    initial: Tensor | None  # where IHERM starts; None for SDBM's own estimate


def _load(source: Source) -> tuple[Pyramid, Pyramid | None]:
    def shrunk(image: np.ndarray) -> Pyramid:
        return Pyramid(Pyramid(image).octave(max(image.shape) / _LONGEST_SOURCE * LONGEST_STEP)[0])

    visible, other = source.read()
    return shrunk(visible), None if other is None else shrunk(other)


class Batches(torch.utils.data.Dataset[Batch]):
    """Item `i` is the batch of step `i`."""

    def __init__(self, sources: list[Source], recipe: Recipe) -> None:
        self.recipe = recipe
        self.images = [_load(source) for source in sources]
        # By side and not by file, or hundreds of small tiles would crowd out the photos.
        sides = np.array([image.side for image, _ in self.images])
        paired = np.array([other is not None for _, other in self.images])
        weights = sides * np.where(paired, 0.5, 1.0)
        self.cumulative = np.cumsum(weights) / weights.sum()

    def __getitem__(self, step: int) -> Batch:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, step])
        shape = recipe.shapes[step % len(recipe.shapes)]
        templates, searches, truths = zip(
            *(self._pair(rng, shape) for _ in range(recipe.batch_size)), strict=True
        )
        starts = [truth @ _start_error(rng, shape.template) for truth in truths[: recipe.simulated_starts]]

        def stacked(arrays: object) -> Tensor:
            return torch.from_numpy(np.array(arrays, dtype=np.float32))

        initial = stacked(starts) if starts else None
        return Batch(stacked(templates)[:, None], stacked(searches)[:, None], stacked(truths), initial)

    def _pair(self, rng: np.random.Generator, shape: PairShape) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        truth = draw_homography(rng, shape if rng.random() < 0.5 else replace(shape, rotation=0.0))
        for _ in range(4):
            visible, other = self.images[np.searchsorted(self.cumulative, rng.random())]
            source_from_search = _place(rng, visible, shape.search, self.recipe.finest_step)
            views = [(source_from_search @ truth, shape.template), (source_from_search, shape.search)]
            colours = [_render(visible, *views[0])]
            if cv2.meanStdDev(colours[0])[1].max() > 0.04:
                break
        colours.append(_render(visible, *views[1]))
        foreign, kind = int(rng.integers(2)), rng.random()
        sensors = [camera, camera]
        if other is not None and kind < 0.85:
            colours[foreign] = _render(other, *views[foreign])
        if kind > (0.25 if other is None else 0.6):
            sensors[foreign] = invent_modality
        template, search = (
            degrade(rng, sensor(rng, rgb)) for sensor, rgb in zip(sensors, colours, strict=True)
        )
        return template, search, truth


def _place(rng: np.random.Generator, source: Pyramid, side: int, finest_step: float) -> np.ndarray:
    """A random `source_from_search`, from an enlarged detail to the whole picture, mostly upright."""
    widest = min(source.size) / side
    step = widest * min(finest_step / widest, 1.0) ** (rng.random() ** 1.4)
    origin = rng.uniform(0, np.maximum(np.array(source.size) - step * side, 0))
    turn = geometry.turning(90 * rng.choice(4, p=[0.7, 0.1, 0.1, 0.1]), (side, side))
    mirror = np.array([[-1, 0, side - 1], [0, 1, 0], [0, 0, 1]]) if rng.random() < 0.5 else np.eye(3)
    return geometry.translation(*origin) @ geometry.scaling(step) @ turn @ mirror


def _render(source: Pyramid, source_from_view: np.ndarray, side: int) -> np.ndarray:
    view = source.view(source_from_view, (side, side), border=cv2.BORDER_REFLECT)
    return view.astype(np.float32) * np.float32(1 / 255)


def _start_error(rng: np.random.Generator, side: int) -> np.ndarray:
    """Errors like SDBM's: mostly a few pixels, and now and then the wrong place altogether."""
    if rng.random() < 0.14:
        angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(0.3, 0.6) * side
        return geometry.translation(distance * np.cos(angle), distance * np.sin(angle))
    spread = np.exp(rng.uniform(np.log(1.0), np.log(side / 12)))
    offsets = rng.normal(0, spread, (4, 2)) + rng.uniform(-2, 2, 2)
    return perturb_corners((side, side), offsets.clip(-side / 5, side / 5))
