"""The sizes of a survey's drift, and the search for those that its ties bear out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tp3d_apredator.survey.backend.matern import SMOOTHNESSES

_SHORTEST = 0.25  # Of the lengths. Anything quicker is the vessel's roll, and no drift.
_AFRESH = 1e5
# The drift may start afresh on each leg, pause between legs, or go on through the turns.
_GAPS = [(gap, False) for gap in (_AFRESH, 0.003, 0.5, 1.0, 1.6, 2.5)] + [(1.0, True), (1.6, True)]
_WORTHWHILE = 0.3  # The least gain in log evidence for which a prior is changed.


@dataclass(frozen=True)
class DriftPrior:
    """Lengths are in swath widths, and a turn counts as the shift that it gives the swath's edge."""

    shift: float  # The deviation of the drift.
    shift_length: float = 4.0  # The distance over which it changes.
    turn: float = 0.002
    turn_length: float = 4.0
    offset: float = 0.0003  # The deviation of an error that a leg has throughout, as from a lever arm.
    common: float = 1.0  # The deviation of the offset that all legs share from a reference.
    slack: float = 0.0003  # The ties' error beyond their covariances.
    smoothness: int = 2
    gap: float = _AFRESH  # How far the drift goes on between one leg and the next,
    by_turn: bool = False  # or that distance as a multiple of each turn's own.


# Few ties say little of the prior, so each size is drawn towards a usual one: its median and log deviation.
_USUAL = {"shift": (0.02, 4.0), "shift_length": (5.0, 1.5), "turn": (0.001, 2.0), "turn_length": (5.0, 1.0)}
_USUAL |= {"offset": (0.0001, 3.0), "slack": (0.0003, 2.0)}
_USUAL_IN_DEPTH = _USUAL | {"turn": (0.0001, 2.0), "slack": (0.00003, 1.5)}
del _USUAL_IN_DEPTH["turn_length"]


def first_prior(shift: float, is_horizontal: bool) -> DriftPrior:
    """In depth, the turn is the roll that the swell leaves, which a tide would otherwise chase."""
    return DriftPrior(shift) if is_horizontal else DriftPrior(shift, 4.0, 0.0001, _SHORTEST, slack=0.00003)


class PriorSearch:
    """A pattern search for the prior under which the ties are likeliest."""

    def __init__(self, evidence: Callable[[DriftPrior], float], is_horizontal: bool) -> None:
        self.evidence = evidence
        self.usual = _USUAL if is_horizontal else _USUAL_IN_DEPTH
        self.names = list(self.usual)
        self.scores: dict[DriftPrior, float] = {}

    def likeliest(self, prior: DriftPrior, steps: tuple[float, ...]) -> DriftPrior:
        for step in steps:
            for name in self.names:
                prior = self.climb(prior, **{name: step})
            # The ties fix how rough the drift is far better than its size or its length alone.
            for name in (name for name in self.names if f"{name}_length" in self.names):
                longer = step ** (1 / (prior.smoothness + 0.5))
                prior = self.climb(prior, **{name: step, f"{name}_length": longer})
            if step == steps[0]:
                prior = max([prior, *(replace(prior, gap=g, by_turn=t) for g, t in _GAPS)], key=self.score)
            if prior.gap < _AFRESH:
                prior = self.climb(prior, gap=step**0.25)
            others = [s for s in (prior.smoothness - 1, prior.smoothness + 1) if s in SMOOTHNESSES]
            rivals = [self.climb(replace(prior, smoothness=s), shift_length=1.7) for s in others]
            prior = max([prior, *rivals], key=self.score)
        return prior

    def climb(self, prior: DriftPrior, **factors: float) -> DriftPrior:
        """Multiply some sizes by these factors, or divide them, for as long as that helps."""
        for power in (1, -1):
            start = prior
            while self.score(trial := _scaled(prior, factors, power)) > self.score(prior) + _WORTHWHILE:
                prior = trial
            if prior is not start:
                break
        return prior

    def score(self, prior: DriftPrior) -> float:
        if prior not in self.scores:
            oddness = (
                np.log(getattr(prior, n) / median) / sigma for n, (median, sigma) in self.usual.items()
            )
            self.scores[prior] = self.evidence(prior) - sum(o**2 for o in oddness) / 2
        return self.scores[prior]


def _scaled(prior: DriftPrior, factors: dict[str, float], power: int) -> DriftPrior:
    sizes = {name: getattr(prior, name) * factor**power for name, factor in factors.items()}
    sizes = {
        name: min(max(size, _SHORTEST if "length" in name else 1e-6), 1e3) for name, size in sizes.items()
    }
    return replace(prior, **sizes)
