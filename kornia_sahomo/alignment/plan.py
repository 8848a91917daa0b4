"""The order in which zooms, turns and directions are tried."""

from typing import NamedTuple

import numpy as np

# Sides, in px, at which the close-up and the wide image are shown. Their ratio is the zoom tried.
Levels = tuple[tuple[int, int], ...]
MAIN: Levels = ((128, 160), (128, 288), (96, 288), (96, 432), (64, 432))
_FINE: Levels = ((224, 288), (208, 448), (160, 544), (128, 672), (88, 672))  # for weak likeness
_DEEP: Levels = ((72, 900), (72, 1300))  # a small crop of a large image
_TURNS = (90, 270, 180, 45, 315, 135, 225)  # the network bridges the 22.5 degrees between them


class Sweep(NamedTuple):
    """SDBM at each level and turn."""

    levels: Levels
    turns: tuple[int, ...] = (0,)
    swapped: bool = False  # whether the search image is the close-up
    examined: int = 3  # how many of its weaker proposals
    refiner_sides: tuple[int, ...] = (96, 160)
    most_enlargement: float = 2.7  # of the wide image; beyond it a level has nothing to add


class Growth(NamedTuple):
    """Patches of each of these shares of the template's side, grown at each turn."""

    shares: tuple[float, ...]
    turns: tuple[int, ...] = (-14, 0, 14)


class Seed(NamedTuple):
    """SDBM around a place that is roughly known, shown at each of these sides."""

    search_from_template: np.ndarray
    sides: tuple[int, ...]
    least_strength: float  # of a proposal that is examined


Stage = Sweep | Growth | Seed


class Plan(NamedTuple):
    stages: tuple[Stage, ...]
    further: tuple[Stage, ...] = ()  # only if those leave a doubt
    walks: int = 3  # leaders in a row that are set against their look-alikes


PLAN = Plan(
    (Sweep(MAIN), Growth((0.5, 0.25, 1.0)), Sweep(MAIN, _TURNS, examined=4)),
    (
        Sweep(_FINE, refiner_sides=(160,)),
        Growth((0.125,)),
        Growth((0.5, 0.25), tuple(range(30, 345, 15))),
        Sweep(MAIN, swapped=True, examined=2),
        Sweep(MAIN, _TURNS, swapped=True, examined=2),
        Sweep(_FINE[:1], swapped=True, examined=1, refiner_sides=(160,)),
        Sweep(_DEEP, examined=2, most_enlargement=1.1),
    ),
)
