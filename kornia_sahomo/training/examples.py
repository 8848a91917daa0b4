"""Whole pairs for calibrating: easy and hard ones, and those that tempt the search to a wrong answer."""

from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.data.chance import Chance
from kornia_sahomo.data.clutter import add_parallax, cloud, panel
from kornia_sahomo.data.modalities import camera, degrade, invent_modality
from kornia_sahomo.data.pages import draw_page
from kornia_sahomo.data.pairs import PairShape, draw_homography, perturb_corners
from kornia_sahomo.evaluation.protocol import GROUPS, is_textured, photograph
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.training.batches import Batches, Scene

KINDS = {
    "plain": 0.03,
    "form": 0.05,
    "repeats": 0.18,
    "sensors": 0.22,
    "map": 0.08,
    "parallax": 0.04,
    "unrelated": 0.07,
    "lookalike": 0.08,
    "cloud": 0.07,
    "overlay": 0.05,
    "two motions": 0.08,
    "narrow": 0.05,
}
_TWO_MOTIONS = "overlay", "two motions"
RIVALLED = "repeats", "form", *_TWO_MOTIONS
_SHIFTED = "cloud", "narrow", *_TWO_MOTIONS
_TILE, _TILES = 256, 5  # px, and along each side of a map
_MISALIGNMENT = 0.004  # of the side, between an invented sensor and the camera


class Example(NamedTuple):
    kind: str
    template: Tensor  # (1, 1 or 3, H, W)
    search: Tensor
    # Each true `search_from_template`, and the area that follows it. Unrelated pairs have none.
    motions: list[tuple[np.ndarray, float]]
    tolerance: float  # of the shared region's side, within which a place is one of those


def _truth(rng: np.random.Generator, kind: str, shape: PairShape) -> np.ndarray:
    if kind not in _SHIFTED or (kind == "cloud" and rng.random() < 0.4):
        return draw_homography(rng, shape)
    shift = rng.uniform(-0.3, 0.3, 2)
    if kind == "narrow":
        shift = rng.permutation([rng.choice([-1, 1]) * rng.uniform(0.75, 0.92), shift[0] / 5])
    turn = geometry.turning(rng.normal(0, 1) * rng.choice([0, 0.5, 4]), (shape.search,) * 2)
    return geometry.translation(*shift * shape.search) @ turn


def _view(rng: np.random.Generator, source: Pyramid, source_from_view: np.ndarray, side: int) -> Tensor:
    """(1, 3, H, W), with a camera's noise."""
    rgb = source.view(source_from_view, (side, side), border="reflection").numpy()
    return torch.from_numpy(photograph(rng, rgb)).permute(2, 0, 1)[None] / 255


def _scene(rng: np.random.Generator, batches: Batches, kind: str) -> Scene:
    if kind == "repeats":
        return batches.drawings[rng.integers(len(batches.drawings))]
    if kind == "lookalike":  # a drawing's mirror image may really fit
        return batches.real_scene(rng)
    return batches.draw_scene(rng)


def _add_motion(rng: np.random.Generator, chance: Chance, batches: Batches, example: Example) -> Example:
    """A panel of another scene that moves on its own, or stays put, and may have more contrast."""
    ((truth, _),), side = example.motions, example.search.shape[-1]
    rival = np.eye(3)
    if example.kind == "two motions":
        rival = geometry.translation(*rng.normal(0, side * 0.02 * 6 ** rng.random(), 2)) @ truth

    def in_search(mask: Tensor, motion: np.ndarray) -> Tensor:
        return Pyramid(mask[0, 0]).view(np.linalg.inv(motion), (side, side), border="zeros")

    front, covered = batches.draw_scene(rng).visible, panel(chance, example.template)
    placed, fade = geometry.scaling(min(front.size) / side), rng.uniform(0.3, 1)
    moved = in_search(covered, rival)
    template = (fade * example.template).lerp(_view(rng, front, placed, side), covered)
    search = (fade * example.search).lerp(_view(rng, front, placed @ np.linalg.inv(rival), side), moved)
    behind = in_search(1 - covered, truth) * (1 - moved)
    motions = [(truth, float(behind.sum())), (rival, float(moved.sum()))]
    return example._replace(template=template, search=search, motions=motions)


def _on_a_map(rng: np.random.Generator, chance: Chance, batches: Batches) -> Example:
    """A small part of one tile among many. All others are mirrored, so that no ground shows twice."""
    scenes, own = [batches.real_scene(rng) for _ in range(_TILES**2)], int(rng.integers(_TILES**2))
    shown, placed = rng.random() < 0.6, [geometry.scaling(min(x.visible.size) / _TILE) for x in scenes]
    tiles = [_view(rng, x.visible, matrix, _TILE).flip(-1) for x, matrix in zip(scenes, placed, strict=True)]
    tiles[own] = tiles[own].flip(-1) if shown else tiles[own]
    search = torch.cat([torch.cat(list(row), dim=-1) for row in batched(tiles, _TILES, strict=True)], dim=-2)
    truth = draw_homography(rng, PairShape(192, _TILE, (2.0, 4.0), 0.05, 180.0, least_inside=1.0))
    template = _view(rng, scenes[own].other or scenes[own].visible, placed[own] @ truth, 192)
    if not scenes[own].other:
        template = camera(chance, template).lerp(invent_modality(chance, template), rng.uniform(0.3, 1))
    corner = geometry.translation(own % _TILES * _TILE, own // _TILES * _TILE)
    return Example("map", template, search, [(corner @ truth, 1.0)] * shown, 0.15)


def _filled_in(rng: np.random.Generator, chance: Chance) -> Example:
    """A form and a shifted scan of it with entries. Little but its text tells one row from the next."""
    page, side = Pyramid(draw_page(rng, most_text=0.2)), 512
    truth = geometry.translation(*rng.normal(0, 30, 2)) @ geometry.turning(rng.normal(0, 1), (side, side))
    placed = geometry.scaling(page.side / side)
    template, search = (_view(rng, page, x, side) for x in (placed @ truth, placed))
    entries = chance.field(search, 48) > rng.uniform(0.8, 1.6)
    return Example("form", template, search.where(~entries, 1 - search.median()), [(truth, 1.0)], 0.015)


def make_example(batches: Batches, index: int) -> Example:
    rng, chance = np.random.default_rng([batches.recipe.seed, index, 1]), Chance(index, torch.device("cpu"))
    kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
    if kind == "map":
        return _on_a_map(rng, chance, batches)
    if kind == "form":
        return _filled_in(rng, chance)
    for _ in range(20):
        scene = _scene(rng, batches, kind)
        span = min(scene.visible.size) * rng.uniform(0.55, 0.7) * (0.5 if kind == "narrow" else 1)
        side = int(np.clip(span * rng.uniform(1, 2), 256, 512))
        close = side if kind in _SHIFTED else int(rng.choice([128, 192, side]))
        # A real pair's misalignment would swamp a small part of it.
        group = list(GROUPS.values())[rng.integers(2 if scene.other else 3)]
        perturbation, rotation = float(rng.choice([0.05, 0.25, 0.25])), float(rng.choice([0, 180]))
        truth = _truth(rng, kind, PairShape(close, side, group, perturbation, rotation))
        origin = (np.array(scene.visible.size) - span) * rng.uniform(0.35, 0.65, 2)
        source_from_search = geometry.translation(*origin) @ geometry.scaling(span / side)
        if is_textured(scene.visible.view(source_from_search @ truth, (close, close)).numpy()):
            break
    unlike = kind == "sensors" or rng.random() < (0 if kind == "plain" else 0.3)
    source = (scene.other if unlike else None) or scene.visible
    source_from_template = source_from_search @ truth
    motions = [] if kind in ("unrelated", "lookalike") else [(truth, 1.0)]
    invented = rng.uniform(0.3, 1.5) if unlike and source is scene.visible else 0.0  # how much of the image
    if invented:  # a second lens sees each part a little elsewhere
        offsets = rng.normal(0, _MISALIGNMENT * side * min(invented, 1) ** 2 * rng.lognormal(0, 0.5), (4, 2))
        source_from_template = source_from_search @ perturb_corners((side, side), offsets) @ truth
    if kind == "unrelated":
        while (other := batches.draw_scene(rng)) is scene and len(batches.scenes) > 1:
            pass
        source = other.visible
    elif kind == "lookalike":  # a mirror image has all the same things in it
        source_from_template = source_from_template @ [[-1, 0, close - 1], [0, 1, 0], [0, 0, 1]]
    template = _view(rng, source, source_from_template, close)
    search = _view(rng, scene.visible, source_from_search, side)
    if kind == "parallax" or (unlike and rng.random() < 0.4):
        template, displacement = add_parallax(chance, template, 1, close * rng.uniform(0.001, 0.008))
        at_corners = perturb_corners(
            (close, close), displacement[0, :, [0, 0, -1, -1], [0, -1, -1, 0]].T.numpy()
        )
        motions = [(motion @ at_corners, area) for motion, area in motions]
    if kind == "cloud":
        opacity = cloud(chance, template).maximum(cloud(chance, template) * (rng.random() < 0.5))
        template = (template * rng.uniform(0.3, 1)).lerp(torch.ones(1), opacity)
    elif invented and kind not in _TWO_MOTIONS:
        template = camera(chance, template).lerp(invent_modality(chance, template), min(invented, 1))
        template, search = degrade(chance, template), degrade(chance, camera(chance, search))
    # A right place that is poorly fixed teaches the predicted error. A drawing's next repeat may be as near.
    loose = 0.05 if scene.kind == "drawn" else 0.15
    example = Example(kind, template, search, motions, loose if unlike or kind == "parallax" else 0.015)
    return _add_motion(rng, chance, batches, example) if kind in _TWO_MOTIONS else example
