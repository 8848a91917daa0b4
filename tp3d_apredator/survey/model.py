"""The sizes of a survey's drift, and the search for those that its ties bear out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tp3d_apredator.survey.drift import SMOOTHNESSES

_SHORTEST = 0.5  # Of the lengths. Anything quicker is the vessel's roll, and no drift.
_AFRESH = 1e5
# The drift may start afresh on each leg, pause between legs, or go on through the turns.
_GAPS = [(gap, False) for gap in (_AFRESH, 0.003, 0.5, 1.0, 1.6, 2.5)] + [(1.0, True), (1.6, True)]
_WORTHWHILE = 0.3  # The least gain in log evidence for which a model is changed.


@dataclass(frozen=True)
class Model:
    """Lengths are in swath widths, and a turn counts as the shift that it gives the swath's edge."""

    shift: float  # The deviation of the drift.
    shift_length: float = 4.0  # The distance over which it changes.
    turn: float = 0.002
    turn_length: float = 4.0
    slack: float = 0.0003  # The ties' error beyond their covariances.
    smoothness: int = 2
    gap: float = _AFRESH  # How far the drift goes on between one leg and the next,
    by_turn: bool = False  # or that distance as a multiple of each turn's own.


# Few ties say little of the model, so each size is drawn towards a usual one: its median and log deviation.
_USUAL = {"shift": (0.02, 4.0), "shift_length": (5.0, 1.5), "turn": (0.001, 2.0), "turn_length": (5.0, 1.0)}
_USUAL |= {"slack": (0.0003, 2.0)}


class Search:
    """A pattern search for the model under which the ties are likeliest."""

    def __init__(self, evidence: Callable[[Model], float], has_turn: bool) -> None:
        self.evidence = evidence
        self.names = [name for name in _USUAL if has_turn or "turn" not in name]
        self.scores: dict[Model, float] = {}

    def likeliest(self, model: Model, steps: tuple[float, ...]) -> Model:
        for step in steps:
            for name in self.names:
                model = self.climb(model, **{name: step})
            # The ties fix how rough the drift is far better than its size or its length alone.
            for name in (name for name in self.names if f"{name}_length" in self.names):
                longer = step ** (1 / (model.smoothness + 0.5))
                model = self.climb(model, **{name: step, f"{name}_length": longer})
            if step == steps[0]:
                model = max([model, *(replace(model, gap=g, by_turn=t) for g, t in _GAPS)], key=self.score)
            if model.gap < _AFRESH:
                model = self.climb(model, gap=step**0.25)
            others = [s for s in (model.smoothness - 1, model.smoothness + 1) if s in SMOOTHNESSES]
            rivals = [self.climb(replace(model, smoothness=s), shift_length=1.7) for s in others]
            model = max([model, *rivals], key=self.score)
        return model

    def climb(self, model: Model, **factors: float) -> Model:
        """Multiply some sizes by these factors, or divide them, for as long as that helps."""
        for power in (1, -1):
            start = model
            while self.score(trial := _scaled(model, factors, power)) > self.score(model) + _WORTHWHILE:
                model = trial
            if model is not start:
                break
        return model

    def score(self, model: Model) -> float:
        if model not in self.scores:
            oddness = (np.log(getattr(model, n) / _USUAL[n][0]) / _USUAL[n][1] for n in self.names)
            self.scores[model] = self.evidence(model) - sum(o**2 for o in oddness) / 2
        return self.scores[model]


def _scaled(model: Model, factors: dict[str, float], power: int) -> Model:
    sizes = {name: getattr(model, name) * factor**power for name, factor in factors.items()}
    sizes = {
        name: min(max(size, _SHORTEST if "length" in name else 1e-6), 1e3) for name, size in sizes.items()
    }
    return replace(model, **sizes)
