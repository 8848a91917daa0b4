"""Training batches, each a function of the seed and the step alone."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.data.chance import Chance
from kornia_sahomo.data.facades import draw_facades
from kornia_sahomo.data.modalities import camera, degrade, invent_modality
from kornia_sahomo.data.pairs import PairShape, draw_homography, perturb_corners
from kornia_sahomo.data.sources import Source
from kornia_sahomo.evaluation.protocol import make_pairs
from kornia_sahomo.grey import LUMA
from kornia_sahomo.pyramid import LONGEST_STEP, Pyramid
from kornia_sahomo.training.recipe import Recipe

_LONGEST_SOURCE = 1536  # px; bounds the memory of a folder of camera originals
_DRAWN_SHARE = 0.2  # of the pairs
_DRAWINGS_PER_PAIR = 4  # of a batch: runs with larger batches are longer, and need more variety
# Shares of pairs with an invented sensor on one side, and on both.
_INVENTED = {"photo": (0.7, 0.08), "aligned": (0.3, 0.02), "drawn": (0.35, 0.0)}


class Views(NamedTuple):
    """One side of a batch, before its sensors."""

    rgb: Tensor  # (B, H, W, 3) uint8
    invented: Tensor  # indices of the images that get an invented sensor

    def sensed(self, chance: Chance | None) -> Tensor:
        if chance is None:
            return (self.rgb / 255 @ torch.from_numpy(LUMA).to(self.rgb.device))[:, None]
        rgb = self.rgb.permute(0, 3, 1, 2).contiguous() / 255
        grey = camera(chance, rgb)
        if len(self.invented):
            grey[self.invented] = invent_modality(chance, rgb[self.invented])
        return degrade(chance, grey)


class Batch(NamedTuple):
    template: Views
    search: Views
    search_from_template: Tensor
    starts: Tensor  # for IHERM, on the first pairs; the first `Recipe.wrong_starts` are at a wrong place
    seed: int | None  # of the sensors; None leaves the images as they are

    def images(self) -> tuple[Tensor, Tensor]:
        """Grey (B, 1, H, W) templates and search images, made on the batch's device."""
        chance = None if self.seed is None else Chance(self.seed, self.starts.device)
        return self.template.sensed(chance), self.search.sensed(chance)


class Scene(NamedTuple):
    kind: str
    visible: Pyramid
    other: Pyramid | None = None


def load_scene(source: Source) -> Scene:
    def shrunk(image: np.ndarray) -> Pyramid:
        return Pyramid(Pyramid(image).octave(max(image.shape) / _LONGEST_SOURCE * LONGEST_STEP)[0])

    visible, other = source.read()
    return (
        Scene("photo", shrunk(visible)) if other is None else Scene("aligned", shrunk(visible), shrunk(other))
    )


class Batches(torch.utils.data.Dataset[Batch]):
    """Item `i` is the batch of step `i`."""

    def __init__(self, sources: list[Source], recipe: Recipe) -> None:
        self.recipe = recipe
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            self.scenes = list(pool.map(load_scene, sources))
            # By side and not by file, or hundreds of small tiles would crowd out the photos.
            weights = np.array([scene.visible.side / (2 if scene.other else 1) for scene in self.scenes])
            self.cumulative = np.cumsum(weights) / weights.sum()
            self.drawings = list(pool.map(self._drawing, range(_DRAWINGS_PER_PAIR * recipe.batch_size)))

    def _real_scene(self, rng: np.random.Generator) -> Scene:
        return self.scenes[np.searchsorted(self.cumulative, rng.random())]

    def _drawing(self, index: int) -> Scene:
        # The number of scenes keeps validation's drawings apart from training's.
        rng = np.random.default_rng([self.recipe.seed, index, len(self.scenes)])
        return Scene("drawn", Pyramid(draw_facades(rng, self._real_scene(rng).visible.octave(1)[0])))

    def __getitem__(self, step: int) -> Batch:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, step])
        shape = recipe.shapes[step % len(recipe.shapes)]
        truths = [
            draw_homography(rng, shape if rng.random() < 0.5 else replace(shape, rotation=0.0))
            for _ in range(recipe.batch_size)
        ]
        colours, invented = zip(*(self._pair(rng, shape, truth) for truth in truths), strict=True)
        template, search = (
            Views(torch.from_numpy(np.stack(images)), torch.from_numpy(np.flatnonzero(marks)))
            for images, marks in zip(zip(*colours, strict=True), np.transpose(invented), strict=True)
        )
        matrices = _truths_and_starts(rng, recipe, truths, shape.template)
        return Batch(template, search, *matrices, int(rng.integers(1 << 62)))

    def _pair(
        self, rng: np.random.Generator, shape: PairShape, truth: np.ndarray
    ) -> tuple[list[np.ndarray], list[bool]]:
        """The template and the search image, and whether each gets an invented sensor."""
        for _ in range(4):
            drawn = rng.random() < _DRAWN_SHARE
            scene = self.drawings[rng.integers(len(self.drawings))] if drawn else self._real_scene(rng)
            source_from_search = _place(rng, scene.visible, shape.search, self.recipe.finest_step)
            views = [(source_from_search @ truth, shape.template), (source_from_search, shape.search)]
            colours = [_render(scene.visible, *views[0])]
            if cv2.meanStdDev(colours[0])[1].max() > 8:
                break
        colours.append(_render(scene.visible, *views[1]))
        foreign, luck = int(rng.integers(2)), rng.random()
        if scene.other and rng.random() < 0.85:
            colours[foreign] = _render(scene.other, *views[foreign])
        return colours, [luck < _INVENTED[scene.kind][side != foreign] for side in range(2)]


class PlainBatches(torch.utils.data.Dataset[Batch]):
    """The paper's pairs. Images are read as they are needed, so a data set may be of any size."""

    def __init__(self, sources: list[Source], recipe: Recipe) -> None:
        self.sources, self.recipe = sources, recipe

    def __getitem__(self, step: int) -> Batch:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, step])
        shape = recipe.shapes[step % len(recipe.shapes)]
        close, wide = ((recipe.config.image_size or side,) * 2 for side in (shape.template, shape.search))
        templates, searches, truths = [], [], []
        for _, template, search, truth in make_pairs(
            self.sources, shape, recipe.batch_size, int(rng.integers(1 << 62))
        ):
            template_from_view = geometry.resizing(close, geometry.size_of(template))
            search_from_view = geometry.resizing(wide, geometry.size_of(search))
            templates.append(Pyramid(template).view(template_from_view, close))
            searches.append(Pyramid(search).view(search_from_view, wide))
            truths.append(np.linalg.inv(search_from_view) @ truth @ template_from_view)
        first, second = (
            Views(torch.from_numpy(np.stack(side)), torch.zeros(0)) for side in (templates, searches)
        )
        return Batch(first, second, *_truths_and_starts(rng, recipe, truths, close[0]), None)


def batches_for(sources: list[Source], recipe: Recipe) -> torch.utils.data.Dataset[Batch]:
    return (Batches if recipe.augmented else PlainBatches)(sources, recipe)


def _truths_and_starts(
    rng: np.random.Generator, recipe: Recipe, truths: list[np.ndarray], side: int
) -> tuple[Tensor, Tensor]:
    starts = [
        truth @ (_wrong_place if index < recipe.wrong_starts else _small_error)(rng, side)
        for index, truth in enumerate(truths[: recipe.simulated_starts])
    ]
    first, second = (torch.from_numpy(np.array(h, np.float32)).view(-1, 3, 3) for h in (truths, starts))
    return first, second


def _place(rng: np.random.Generator, source: Pyramid, side: int, finest_step: float) -> np.ndarray:
    """A random `source_from_search`, from an enlarged detail to the whole picture, mostly upright."""
    widest = min(source.size) / side
    step = widest * min(finest_step / widest, 1.0) ** (rng.random() ** 1.4)
    origin = rng.uniform(0, np.maximum(np.array(source.size) - step * side, 0))
    turn = geometry.turning(90 * rng.choice(4, p=[0.7, 0.1, 0.1, 0.1]), (side, side))
    mirror = np.array([[-1, 0, side - 1], [0, 1, 0], [0, 0, 1]]) if rng.random() < 0.5 else np.eye(3)
    return geometry.translation(*origin) @ geometry.scaling(step) @ turn @ mirror


def _render(source: Pyramid, source_from_view: np.ndarray, side: int) -> np.ndarray:
    return source.view(source_from_view, (side, side), border=cv2.BORDER_REFLECT)


def _wrong_place(rng: np.random.Generator, side: int) -> np.ndarray:
    angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(0.35, 0.6) * side
    turn = geometry.turning(180 * (rng.random() < 0.15), (side, side))
    return geometry.translation(distance * np.cos(angle), distance * np.sin(angle)) @ turn


def _small_error(rng: np.random.Generator, side: int) -> np.ndarray:
    """Errors like those of SDBM and of IHERM's own earlier passes."""
    spread = np.exp(rng.uniform(np.log(0.5), np.log(side / 10)))
    offsets = rng.normal(0, spread, (4, 2)) + rng.uniform(-1, 1, 2) * min(spread, 4)
    return perturb_corners((side, side), offsets.clip(-side / 5, side / 5))
