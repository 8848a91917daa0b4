"""Score-guided sampling and nearest-descriptor matching."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tp3d_apredator.models.apredator import APredator, Description
from tp3d_apredator.nn.linear import linear

SAMPLES = 500  # A cloud. About a quarter of its points, which is the overlap of a hard pair.
_TURNED_SAMPLES = 176  # Of the source, when each is tried at many headings.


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
        pairs.append(np.stack([chosen, _nearest(own.descriptors[chosen], other.descriptors)[0]]))
    return _matches(source, target, *np.concatenate([pairs[0], pairs[1][::-1]], axis=1))


def match_turned(
    model: APredator, source: Description, target: Description, turns: np.ndarray, rng: np.random.Generator
) -> Matches:
    """Pair a sample of the source with the nearest descriptors that it has when steered by any turn."""
    chosen = sample_by_score(source, _TURNED_SAMPLES, rng)
    sample = source._replace(descriptors=source.descriptors[chosen])
    found = [_nearest(model.steer(sample, turn).descriptors, target.descriptors) for turn in turns]
    partners, similarities = map(np.array, zip(*found, strict=True))
    return _matches(source, target, chosen, partners[similarities.argmax(axis=0), np.arange(len(chosen))])


@torch.no_grad()
def _nearest(queries: Tensor, descriptors: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Each query's most similar descriptor, and how similar it is."""
    similarity = linear(queries, descriptors).cpu().numpy()
    nearest = similarity.argmax(axis=1)
    return nearest, similarity[np.arange(len(nearest)), nearest]


def _matches(
    source: Description, target: Description, in_source: np.ndarray, in_target: np.ndarray
) -> Matches:
    return Matches(source.points.cpu().numpy()[in_source], target.points.cpu().numpy()[in_target])
