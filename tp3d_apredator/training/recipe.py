"""How the shipped weights are trained."""

from dataclasses import dataclass

from tp3d_apredator.data.terrain import Terrain


@dataclass(frozen=True)
class Recipe:
    steps: int = 30_000
    learning_rate: float = 3e-3
    contrastive_weight: float = 1.0
    procedural_terrains: int = 12
    validation_pairs: int = 60
    save_seconds: float = 60.0
    seed: int = 0

    def learning_rate_at(self, step: int) -> float:
        """A short warm-up, a plateau, and a straight fall over the last 60 %."""
        return self.learning_rate * min((step + 1) / 50, 1.0, (1 - step / self.steps) / 0.6)


def split_terrains(terrains: list[Terrain]) -> tuple[list[Terrain], list[Terrain]]:
    """Training and validation terrain. Given five or more, the first of every five is held out."""
    if len(terrains) < 5:
        return list(terrains), []
    return [terrain for i, terrain in enumerate(terrains) if i % 5], terrains[::5]
