"""Training the scout: each patch must pick its partner, through another sensor, from a whole batch."""

from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
import typer
from rich.console import Console
from rich.progress import track
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.data.chance import Chance
from kornia_sahomo.data.sources import Source, find_sources, split_sources
from kornia_sahomo.errors import InputError
from kornia_sahomo.grey import LUMA
from kornia_sahomo.io.weights import save_weights
from kornia_sahomo.models.precision import fastest_precision, inference
from kornia_sahomo.models.scout import PATCH, STRIDE, TURN_STEP, ZOOM_STEP, Scout
from kornia_sahomo.training.batches import Scene, Views, load_scene
from kornia_sahomo.training.optimizer import MuonAdamW
from kornia_sahomo.training.recipe import Recipe

STEPS = 4000
_CROPS, _CROP = 56, 112  # of a batch; px. Nine patches share each crop and its sensors.
_SPACING = 26  # px between them
_STEPS_IN_SOURCE = 0.7, 4.0  # source pixels to one of a crop's
_INVENTED = {"photo": 0.55, "aligned": 0.15}
_LEAST_DEVIATION = 3.0  # grey levels; flatter patches have nothing to teach
_TEMPERATURE = 0.05
_VALIDATION_BATCHES = 12


class PatchPairs:
    """Item `i` is two (N, 1, PATCH, PATCH) batches: patches of maps, and the same ground in frames."""

    def __init__(self, sources: list[Source]) -> None:
        self.scenes = [load_scene(source) for source in sources]
        areas, kinds = (
            np.array(x) for x in zip(*((s.visible.side**2, s.kind) for s in self.scenes), strict=True)
        )
        # Real pairs of sensors are few, and get half of the draws.
        weights = areas / np.array([areas[kinds == kind].sum() for kind in kinds])
        self.chances = weights / weights.sum()

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng(step)
        scenes = [self.scenes[index] for index in rng.choice(len(self.scenes), _CROPS, p=self.chances)]
        maps, frames = (
            torch.from_numpy(np.stack(x)) for x in zip(*(_crops(rng, s) for s in scenes), strict=True)
        )
        invented = torch.from_numpy(np.flatnonzero([rng.random() < _INVENTED[s.kind] for s in scenes]))
        chance = Chance(step, maps.device)
        luma = (maps.float() @ torch.from_numpy(LUMA))[:, None]
        textured = _cut(luma).flatten(1).std(dim=1) > _LEAST_DEVIATION
        in_maps = _cut(Views(maps, invented[:0]).sensed(chance))
        in_frames = _cut_askew(rng, Views(frames, invented).sensed(chance))
        # A fixed size, or oneDNN would compile its kernels again at each step.
        kept = torch.argsort(~textured, stable=True)[: 8 * _CROPS]
        return in_maps[kept], in_frames[kept]


def _crops(rng: np.random.Generator, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    size = np.array(scene.visible.size)
    low, high = np.minimum(_STEPS_IN_SOURCE, size.min() / _CROP)
    step = low * (high / low) ** rng.random()
    turn = geometry.turning(90 * rng.integers(4) + rng.uniform(0, 90) * rng.integers(2), (_CROP, _CROP))
    mirror = np.array([[-1, 0, _CROP - 1], [0, 1, 0], [0, 0, 1]]) if rng.integers(2) else np.eye(3)
    origin = rng.random(2) * (size - step * _CROP)
    source_from_crop = geometry.translation(*origin) @ geometry.scaling(step) @ turn @ mirror
    other = scene.other if scene.other and rng.random() < 0.85 else scene.visible
    first, second = (
        image.view(source_from_crop, (_CROP, _CROP), border=cv2.BORDER_REFLECT)
        for image in (scene.visible, other)
    )
    return first, second


def _cut(crops: Tensor) -> Tensor:
    margin = (_CROP - PATCH) // 2 - _SPACING
    inner = crops[..., margin:-margin, margin:-margin]
    return inner.unfold(2, PATCH, _SPACING).unfold(3, PATCH, _SPACING).reshape(-1, 1, PATCH, PATCH)


def _cut_askew(rng: np.random.Generator, crops: Tensor) -> Tensor:
    """The patches of `_cut`, each as far out in place, turn, zoom and tilt as a search may leave it."""
    count = 9 * len(crops)
    turn = np.radians(rng.uniform(-0.55, 0.55, count) * TURN_STEP)
    zoom = ZOOM_STEP ** rng.uniform(-0.55, 0.55, count)
    linear = zoom * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    linear = linear.transpose(2, 0, 1) + rng.normal(0, 0.04, (count, 2, 2))
    grid_places = _SPACING * (np.indices((3, 3))[::-1].reshape(2, 9).T - 1)
    middles = np.tile(grid_places, (len(crops), 1)) + rng.uniform(-0.5, 0.5, (count, 2)) * STRIDE
    affine = np.concatenate([linear * PATCH, 2 * middles[..., None]], axis=-1) / _CROP
    grid = F.affine_grid(torch.from_numpy(affine).float(), [count, 1, PATCH, PATCH], align_corners=False)
    cut = F.grid_sample(crops, grid.view(len(crops), -1, PATCH, 2), "bilinear", "reflection", False)
    return cut.view(count, 1, PATCH, PATCH)


def _describe(scout: Scout, batch: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
    return scout(torch.cat(batch)).flatten(1).chunk(2)


def validate(scout: Scout, batches: list[tuple[Tensor, Tensor]]) -> float:
    """The share of frames' patches whose nearest, among all the batches' maps, is the right one."""
    with inference(scout):
        maps, frames = map(torch.cat, zip(*(_describe(scout, batch) for batch in batches), strict=True))
    return ((frames @ maps.T).argmax(dim=1) == torch.arange(len(maps))).float().mean().item()


def train_scout(data: Path, out: Path, steps: int = STEPS) -> float:
    """Train on the images below `data`, save the weights at `out`, and return their validation score."""
    pairs, held_out = map(PatchPairs, split_sources(find_sources(data, "train")))
    validation = [held_out[index] for index in range(_VALIDATION_BATCHES)]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        scout = Scout()
    recipe = Recipe(steps=steps, learning_rate=8e-3)
    optimizer = MuonAdamW(scout, recipe.learning_rate)
    for step in track(range(steps), "training", console=Console(stderr=True)):
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * recipe.rate_factor(step)
        batch = pairs[step]
        with fastest_precision(scout):
            maps, frames = _describe(scout, batch)
        logits, partners = frames @ maps.T / _TEMPERATURE, torch.arange(len(maps))
        optimizer.zero_grad()
        (F.cross_entropy(logits, partners) + F.cross_entropy(logits.T, partners)).backward()
        optimizer.step()
    save_weights(scout, out)
    return validate(scout, validation)


def main(data: Path, out: Path, steps: int = STEPS) -> None:
    """Train the scout on the images below DATA, and write its weights to the new file OUT."""
    if out.exists():
        raise typer.BadParameter(f"{out} exists already")
    try:
        print(f"validation: {train_scout(data, out, steps):.1%}")
    except InputError as error:
        raise typer.BadParameter(str(error)) from error


if __name__ == "__main__":
    typer.run(main)
