"""What a training run consists of."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.data.pairs import PairShape
from kornia_sahomo.errors import InputError

_FIXED = "config", "shapes", "image_size", "extractor", "refiner_extractor"


def _near_scale(template: int, search: int) -> PairShape:
    """Pairs whose pixels differ in size by 1.45 at most: retrieval bridges the rest."""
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
    shapes: tuple[PairShape, ...] = (_near_scale(96, 112), _near_scale(80, 104), _near_scale(64, 112))
    finest_step: float = 0.35  # source pixels to a search pixel
    # Pairs of each batch on which IHERM starts from the truth plus an error, which spares a RANSAC
    # for each. With none, IHERM starts from SDBM's estimate on all of them, as in the paper.
    simulated_starts: int = 12
    # Any zoom of the source, drawn facades and invented sensors. Without, pairs are as the paper makes them.
    augmented: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.steps, self.batch_size, self.learning_rate, self.finest_step) <= 0:
            raise InputError("steps, batch_size, learning_rate and finest_step must be positive")
        if min(self.simulated_starts, self.seed) < 0:
            raise InputError("simulated_starts and seed cannot be negative")

    @property
    def wrong_starts(self) -> int:
        """How many of the simulated starts are at a wrong place, where IHERM must report no match."""
        return min(self.simulated_starts, self.batch_size) // 4

    @property
    def retrieved(self) -> int:
        """How many pairs of a batch are as near in turn and zoom as retrieval leaves them. They train it."""
        return 0 if self.config.image_size else max(1, 3 * self.batch_size // 4)

    @classmethod
    def long(cls) -> Recipe:
        """Twenty times the pairs, for a GPU."""
        shapes = _near_scale(128, 192), _near_scale(96, 224), _near_scale(64, 256), _near_scale(144, 176)
        return cls(SAHomoConfig.large(), 24_000, 256, shapes=shapes, finest_step=0.3, simulated_starts=128)

    @classmethod
    def paper(cls) -> Recipe:
        """The paper's network and schedule for MSCOCO, on augmented pairs."""
        return cls(SAHomoConfig.paper(), 120_000, 8, 2e-4, False, (PairShape(),), simulated_starts=0)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"config": self.config.to_dict()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Recipe:
        shapes = tuple(PairShape(**s | {"discrepancy": tuple(s["discrepancy"])}) for s in stored["shapes"])
        return replace(cls(**stored), config=SAHomoConfig.from_dict(stored["config"]), shapes=shapes)

    def changed(self, setting: str) -> Recipe:
        """With one `name=value` of the recipe or of its config."""
        from pydantic import TypeAdapter, ValidationError

        name, _, text = setting.partition("=")
        owner = self.config if hasattr(self.config, name) else self
        kinds: dict[str, Any] = {x.name: x.type for x in fields(owner) if x.name not in _FIXED}
        if name not in kinds:
            raise InputError(f"{name} is not a setting that can be changed")
        items = text.strip("()[]").replace(",", " ").split()
        try:
            value = TypeAdapter(kinds[name]).validate_python(
                items if kinds[name] == tuple[int, ...] else text
            )
        except ValidationError as error:
            raise InputError(f"{name} cannot be {text}: {error.errors()[0]['msg'].lower()}") from error
        if owner is self:
            return replace(self, **{name: value})
        return replace(self, config=replace(self.config, **{name: value}))

    def rate_factor(self, step: int) -> float:
        """A short warm-up, a plateau, and a linear fall over the last 55 %."""
        return max(0.0, min((step + 1) / 100, 1.0, (self.steps - step) / (0.55 * self.steps)))


def _as_published(side: int, most_zoom: float, steps: int = 500_000) -> Recipe:
    config = SAHomoConfig.paper_128() if side == 128 else SAHomoConfig.paper()
    shape = PairShape(side, side, most_zoom=most_zoom)
    return replace(Recipe.paper(), config=config, steps=steps, shapes=(shape,), augmented=False)


RECIPES = {
    "compact": Recipe(),
    "shipped": replace(Recipe.long(), config=SAHomoConfig(), steps=1500),
    "long": Recipe.long(),
    "paper": Recipe.paper(),
    "paper-coco": _as_published(768, 4.0, 120_000),
    "paper-768": _as_published(768, 4.0),
    "paper-768-similar": _as_published(768, 1.0),
    "paper-448": _as_published(448, 1.0),
    "paper-128": _as_published(128, 1.0),
}


def named_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"there is no recipe {name}; choose from {', '.join(RECIPES)}")
    return RECIPES[name]
