"""Score-guided sampling and nearest-descriptor matching."""

from typing import NamedTuple

import numpy as np

from tp3d_apredator.models.apredator import Description

SAMPLES = 500  # A cloud. About a quarter of its points, which is the overlap of a hard pair.


class Matches(NamedTuple):
    source: np.ndarray
    target: np.ndarray


def sample_by_score(description: Description, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices drawn without replacement, in proportion to overlap times matchability."""
    scores = (description.overlap * description.matchability).detach().cpu().numpy()
    return np.argsort(-scores / rng.exponential(size=len(scores)))[:count]


def match(
    source: Description, target: Description, rng: np.random.Generator, count: int = SAMPLES
) -> Matches:
    """Pair a sample of each cloud with the nearest descriptors in the whole of the other."""
    pairs = []
    for own, other in ((source, target), (target, source)):
        chosen = sample_by_score(own, count, rng)
        similarity = (own.descriptors[chosen] @ other.descriptors.T).detach().cpu().numpy()
        pairs.append(np.stack([chosen, similarity.argmax(axis=1)]))
    in_source, in_target = np.concatenate([pairs[0], pairs[1][::-1]], axis=1)
    return Matches(source.points.cpu().numpy()[in_source], target.points.cpu().numpy()[in_target])
