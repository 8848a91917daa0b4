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
from kornia_sahomo.data.clutter import add_parallax, occlude
from kornia_sahomo.data.facades import draw_facades
from kornia_sahomo.data.modalities import camera, degrade, invent_modality
from kornia_sahomo.data.pages import draw_cells, draw_page
from kornia_sahomo.data.pairs import PairShape, as_retrieved, draw_homography, perturb_corners
from kornia_sahomo.data.sources import Source
from kornia_sahomo.evaluation.protocol import make_pairs
from kornia_sahomo.grey import luma
from kornia_sahomo.io.raster import unwarned
from kornia_sahomo.models.descriptor import TURN_STEP, ZOOM_STEP
from kornia_sahomo.models.fitting import resample
from kornia_sahomo.pyramid import LONGEST_STEP, Pyramid
from kornia_sahomo.training.recipe import Recipe

_LONGEST_SOURCE = 1536  # px; bounds the memory of a folder of camera originals
_DRAWN_SHARE = 0.15  # of the pairs
_DRAWINGS_PER_PAIR = 8  # of a batch: runs with larger batches are longer, and need more variety
# Shares of pairs with an invented sensor on one side, and on both.
_INVENTED = {"photo": (0.75, 0.08), "aligned": (0.2, 0.02), "drawn": (0.3, 0.0)}
_OCCLUDED, _WITH_PARALLAX = 0.1, 0.15  # shares of the images, and of the pairs
_PARALLAX = 1.2  # px


class Views(NamedTuple):
    """One side of a batch, before its sensors."""

    rgb: Tensor  # (B, H, W, 3) uint8
    invented: Tensor  # indices of the images that get an invented sensor

    def planes(self) -> Tensor:
        return self.rgb.permute(0, 3, 1, 2).contiguous() / 255


def sensed(chance: Chance, rgb: Tensor, invented: Tensor) -> tuple[Tensor, Tensor]:
    """Grey images, and the opacity of what is in front of their scenes."""
    grey = camera(chance, rgb)
    if len(invented):
        grey[invented] = invent_modality(chance, rgb[invented])
    grey, opacity = occlude(chance, grey, _OCCLUDED)
    return degrade(chance, grey), opacity


class Images(NamedTuple):
    template: Tensor  # (B, 1, H, W) grey
    search: Tensor
    displacement: Tensor | None  # see `losses.true_positions`


class Batch(NamedTuple):
    template: Views
    search: Views
    search_from_template: Tensor
    starts: Tensor  # for IHERM, on the first pairs; the first `Recipe.wrong_starts` are at a wrong place
    seed: int | None  # of the sensors; None leaves the images as they are

    def images(self) -> Images:
        """Made on the batch's device."""
        template, search = self.template.planes(), self.search.planes()
        if self.seed is None:
            return Images(luma(template), luma(search), None)
        chance = Chance(self.seed, self.starts.device)
        template, displacement = add_parallax(chance, template, _WITH_PARALLAX, _PARALLAX)
        template, own = sensed(chance, template, self.template.invented)
        search, theirs = sensed(chance, search, self.search.invented)
        hidden = own.maximum(resample(theirs, self.search_from_template, own.shape[-2:])[0]) > 0.8
        return Images(template, search, displacement.masked_fill(hidden, torch.nan))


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
        with unwarned(), ThreadPoolExecutor(torch.get_num_threads()) as pool:
            self.scenes = list(pool.map(load_scene, sources))
            # Or thousands of small tiles in one folder would crowd out the photos.
            sides = np.array([scene.visible.side for scene in self.scenes])
            folders = [s.path.parent for s in sources]
            groups = np.unique(np.array(folders, str), return_inverse=True)[1]
            weights = sides / np.sqrt(np.bincount(groups, sides))[groups]
            self.cumulative = np.cumsum(weights) / weights.sum()
            self.drawings = list(pool.map(self._drawing, range(_DRAWINGS_PER_PAIR * recipe.batch_size)))

    def real_scene(self, rng: np.random.Generator) -> Scene:
        return self.scenes[np.searchsorted(self.cumulative, rng.random())]

    def draw_scene(self, rng: np.random.Generator) -> Scene:
        drawn = rng.random() < _DRAWN_SHARE
        return self.drawings[rng.integers(len(self.drawings))] if drawn else self.real_scene(rng)

    def _drawing(self, index: int) -> Scene:
        # The number of scenes keeps validation's drawings apart from training's.
        rng = np.random.default_rng([self.recipe.seed, index, len(self.scenes)])
        if index % 4 == 3:
            return Scene("drawn", Pyramid(draw_page(rng) if index % 16 < 15 else draw_cells(rng)))
        return Scene("drawn", Pyramid(draw_facades(rng, self.real_scene(rng).visible.pixels.numpy())))

    def __getitem__(self, step: int) -> Batch:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, step])
        shape = recipe.shapes[step % len(recipe.shapes)]
        truths = [_truth(rng, shape, index < recipe.retrieved) for index in range(recipe.batch_size)]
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
            scene = self.draw_scene(rng)
            # Enlarging a real pair would enlarge its misalignment.
            finest_step = self.recipe.finest_step * (2 if scene.other else 1)
            source_from_search = _place(rng, scene.visible, shape.search, finest_step)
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
            templates.append(Pyramid(template).view(template_from_view, close).numpy())
            searches.append(Pyramid(search).view(search_from_view, wide).numpy())
            truths.append(np.linalg.inv(search_from_view) @ truth @ template_from_view)
        first, second = (
            Views(torch.from_numpy(np.stack(side)), torch.zeros(0)) for side in (templates, searches)
        )
        return Batch(first, second, *_truths_and_starts(rng, recipe, truths, close[0]), None)


def batches_for(sources: list[Source], recipe: Recipe) -> torch.utils.data.Dataset[Batch]:
    return (Batches if recipe.augmented else PlainBatches)(sources, recipe)


def _truth(rng: np.random.Generator, shape: PairShape, retrieved: bool) -> np.ndarray:
    if not retrieved:
        return draw_homography(rng, shape)
    truth = draw_homography(
        rng, replace(shape, perturbation=shape.perturbation * min(1, rng.uniform(0.2, 1.4)))
    )
    return as_retrieved(rng, truth, shape.template, 0.55 * TURN_STEP, ZOOM_STEP**0.6)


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
    return source.view(source_from_view, (side, side), border="reflection").numpy()


def _wrong_place(rng: np.random.Generator, side: int) -> np.ndarray:
    angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(0.35, 0.6) * side
    turn = geometry.turning(180 * (rng.random() < 0.15), (side, side))
    return geometry.translation(distance * np.cos(angle), distance * np.sin(angle)) @ turn


def _small_error(rng: np.random.Generator, side: int) -> np.ndarray:
    """Errors like those of SDBM and of IHERM's own earlier passes."""
    spread = np.exp(rng.uniform(np.log(0.5), np.log(side / 10)))
    offsets = rng.normal(0, spread, (4, 2)) + rng.uniform(-1, 1, 2) * min(spread, 4)
    return perturb_corners((side, side), offsets.clip(-side / 5, side / 5))
