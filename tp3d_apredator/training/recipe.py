"""How the shipped weights are trained."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tp3d_apredator.config import APredatorConfig
from tp3d_apredator.data.recorded import Submaps
from tp3d_apredator.data.seabeds import Seabed
from tp3d_apredator.data.terrain import HARD_SEABEDS, Terrain, procedural_terrain
from tp3d_apredator.errors import InputError


@dataclass(frozen=True)
class Recipe:
    steps: int = 30_000
    learning_rate: float = 3e-3
    contrastive_weight: float = 1.0
    procedural_terrains: int = 12
    validation_pairs: int = 60
    save_seconds: float = 60.0
    seed: int = 0
    sgd: bool = False  # The paper's optimiser, in place of Muon.
    balanced: bool = False  # The paper's losses for the two scores, in place of plain cross-entropy.
    batch_size: int = 1  # Pairs in a step, in each process.
    calibration_share: float = 0.08  # Pairs that a finished run is calibrated on, for each of its steps.

    def __post_init__(self) -> None:
        if min(vars(self).values()) < 0 or not min(self.steps, self.validation_pairs, self.batch_size):
            raise InputError("no setting can be negative, nor steps, validation_pairs or batch_size zero")

    def learning_rate_at(self, step: int) -> float:
        """A short warm-up, a plateau, and a straight fall over the last 60 %."""
        return self.learning_rate * min((step + 1) / 50, 1.0, (1 - step / self.steps) / 0.6)


RECIPES = {
    "compact": (APredatorConfig(), Recipe()),
    "paper": (APredatorConfig.paper(), Recipe(balanced=True)),
    # Ten times Dotson-east's 36,300 training pairs. The paper gives neither a length nor a rate.
    "dotson": (
        APredatorConfig.paper(),
        Recipe(363_000, 5e-3, 0.0, procedural_terrains=0, save_seconds=600.0, sgd=True, balanced=True),
    ),
}


def named_recipe(name: str) -> tuple[APredatorConfig, Recipe]:
    if name not in RECIPES:
        raise InputError(f"there is no recipe {name}; choose from {', '.join(RECIPES)}")
    return RECIPES[name]


def changed(config: APredatorConfig, recipe: Recipe, setting: str) -> tuple[APredatorConfig, Recipe]:
    """With one ``name=value`` of either."""
    name, _, text = setting.partition("=")
    kinds: dict[str, Any] = {field.name: field.type for owner in (config, recipe) for field in fields(owner)}
    if name not in kinds:
        raise InputError(f"{name} is not a setting that can be changed")
    try:
        items = text.strip("()[]").replace(",", " ").split()
        change = {
            name: TypeAdapter(kinds[name]).validate_python(items if kinds[name] == tuple[int, ...] else text)
        }
    except ValidationError as error:
        raise InputError(f"{name} cannot be {text}: {error.errors()[0]['msg'].lower()}") from error
    return (
        (config, replace(recipe, **change)) if hasattr(recipe, name) else (replace(config, **change), recipe)
    )


def split_terrains(seabeds: Sequence[Seabed]) -> tuple[list[Seabed], list[Seabed]]:
    """The split: Dotson-east's own or, given five or more, the first of every five held out."""
    if seabeds and isinstance(seabeds[0], Submaps):
        return [seabeds[0]], [seabeds[1]]
    if len(seabeds) < 5:
        return list(seabeds), []
    return [seabed for i, seabed in enumerate(seabeds) if i % 5], list(seabeds[::5])


def training_seabeds(seabeds: Sequence[Seabed], recipe: Recipe) -> tuple[list[Seabed], list[Seabed]]:
    """The split, with generated terrain added. Real soundings are repeated to make up about half."""
    training, held_out = split_terrains(seabeds)
    count = recipe.procedural_terrains
    generated = [procedural_terrain(seed) for seed in range(count)]
    generated += [make(seed) for make in HARD_SEABEDS.values() for seed in range(count // 2)]
    if training and not isinstance(training[0], Terrain):
        training *= max(1, round(len(generated) / len(training)))
    if not [*training, *generated]:
        raise InputError("this recipe generates no terrain, so it needs a data folder")
    return [*training, *generated], held_out or [procedural_terrain(count)]
