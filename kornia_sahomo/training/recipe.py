"""What a training run consists of."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.data.pairs import PairShape


def _near_scale(template: int, search: int) -> PairShape:
    """Pairs whose pixels differ in size by 1.45 at most: the image pyramid bridges the rest."""
    ratio = search / template
    return PairShape(
        template, search, (max(1.0, ratio / 1.45), ratio * 1.45), rotation=28.0, least_inside=0.4
    )


@dataclass(frozen=True)
class Recipe:
    """The defaults suit a CPU."""

    config: SAHomoConfig = field(default_factory=SAHomoConfig)
    steps: int = 18000
    batch_size: int = 16
    learning_rate: float = 4e-3
    muon: bool = True
    shapes: tuple[PairShape, ...] = (_near_scale(96, 128), _near_scale(64, 160), _near_scale(96, 160))
    finest_step: float = 0.35  # source pixels to a search pixel
    # Pairs of each batch on which IHERM starts from the truth plus an error, which spares a RANSAC
    # for each. With none, IHERM starts from SDBM's estimate on all of them, as in the paper.
    simulated_starts: int = 8
    seed: int = 0

    @property
    def wrong_starts(self) -> int:
        """How many of the simulated starts are at a wrong place, where IHERM must report no match."""
        return self.simulated_starts // 4

    @classmethod
    def long(cls) -> Recipe:
        """Twenty times the pairs, for a GPU."""
        shapes = _near_scale(128, 192), _near_scale(96, 224), _near_scale(64, 256), _near_scale(144, 176)
        return cls(SAHomoConfig.large(), 24_000, 256, shapes=shapes, finest_step=0.3, simulated_starts=128)

    @classmethod
    def paper(cls) -> Recipe:
        """The paper's network and schedule for MSCOCO."""
        return cls(SAHomoConfig.paper(), 120_000, 8, 2e-4, False, (PairShape(),), simulated_starts=0)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"config": self.config.to_dict()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Recipe:
        shapes = tuple(PairShape(**s | {"discrepancy": tuple(s["discrepancy"])}) for s in stored["shapes"])
        return replace(cls(**stored), config=SAHomoConfig.from_dict(stored["config"]), shapes=shapes)

    def rate_factor(self, step: int) -> float:
        """A short warm-up, a plateau, and a linear fall over the last 55 %."""
        return max(0.0, min((step + 1) / 100, 1.0, (self.steps - step) / (0.55 * self.steps)))
