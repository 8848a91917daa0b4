"""SDBM over a pyramid: candidate homographies for a guess at the zoom and the turn."""

from bisect import insort
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.alignment.matches import Matches
from kornia_sahomo.alignment.refinement import shared_frame
from kornia_sahomo.alignment.views import Frame, as_numpy, frame_around, render
from kornia_sahomo.geometry import Size
from kornia_sahomo.models.attention import Prepared
from kornia_sahomo.models.fitting import ransac_homography
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid

AROUND = 32  # px of the search image that a guess at a known place sees beyond it

_INLIER_CELLS = 0.75
_MOST_STRETCH = 4.0  # between the two views' scales, in any direction at any corner


class Proposal(NamedTuple):
    search_from_template: np.ndarray
    strength: float  # the inliers' summed squared confidence, over the root of the keypoints' number


class Encoded(NamedTuple):
    frame: Frame
    tokens: Prepared
    valid: Tensor


def encode(network: Network, image: Pyramid, frame: Frame) -> Encoded:
    pixels, valid = render(network, image, frame)
    return Encoded(frame, network.sdbm.encode(pixels, valid), valid[0, 0])


class Encoder:
    """One image's tokens at each size and turn asked for, each computed once."""

    def __init__(self, network: Network, image: Pyramid) -> None:
        self.network, self.image = network, image
        self._encoded: dict[tuple[int, int], Encoded] = {}

    def __call__(self, side: int, degrees: int = 0) -> Encoded:
        if (side, degrees) not in self._encoded:
            frame = frame_around(geometry.corners(self.image.size), side, degrees)
            self._encoded[side, degrees] = encode(self.network, self.image, frame)
        return self._encoded[side, degrees]


class Guess:
    """SDBM's matches between two views. Most guesses are poor, so RANSAC waits until it is asked for."""

    def __init__(self, network: Network, template: Encoded, search: Encoded) -> None:
        heatmaps = network.sdbm.match(template.tokens, search.tokens).heatmaps
        column, row = heatmaps.keypoints.long().unbind(dim=-1)
        shown = template.valid[row, column] > 0
        positions, confidence = heatmaps.matches()
        self.matches = Matches(
            *(as_numpy(values[shown]) for values in (heatmaps.keypoints, positions[0], confidence[0]))
        )
        self.frames = template.frame, search.frame
        self.threshold = _INLIER_CELLS * heatmaps.stride
        self.promise = self._strength(self.matches.confidence)  # what it would have if all were inliers

    def _strength(self, confidence: np.ndarray) -> float:
        return float(np.square(confidence).sum() / np.sqrt(max(len(self.matches.confidence), 1)))

    @cached_property
    def proposal(self) -> Proposal | None:
        sources, targets, confidence = self.matches
        # Doubtful matches only slow RANSAC down; they still count as inliers afterwards.
        trusted = np.argsort(-confidence)[: max(16, int((confidence > 0.6 * confidence.max()).sum()))]
        pair = torch.from_numpy(sources[trusted]), torch.from_numpy(targets[trusted])
        homography, support = (value.numpy() for value in ransac_homography(*pair, self.threshold))
        if support.sum() <= 4:
            return None
        close, wide = self.frames
        if not _is_plausible(homography, close.size):
            # Matches in one corner say little about perspective, but may still be right.
            lifted = np.column_stack([sources, np.ones(len(sources))])[trusted[support]]
            homography = np.vstack([np.linalg.lstsq(lifted, targets[trusted[support]])[0].T, [0, 0, 1]])
            if not _is_plausible(homography, close.size):
                return None
        inlier = self.matches.gaps(homography) < self.threshold
        whole = wide.image_from_view @ homography @ np.linalg.inv(close.image_from_view)
        return Proposal(whole, self._strength(confidence[inlier]))


def guess_around(
    network: Network, template: Pyramid, search: Pyramid, search_from_template: np.ndarray, side: int
) -> Guess | None:
    """SDBM on the pair already aligned, if they share enough."""
    frame = shared_frame(template, search, search_from_template, side)
    if frame is None:
        return None
    around = frame.mapped(search_from_template).widened(AROUND)
    return Guess(network, encode(network, template, frame), encode(network, search, around))


def _is_plausible(homography: np.ndarray, size: Size) -> bool:
    """Whether a map between views is near a similarity. RANSAC also finds ones that collapse the points."""
    if not geometry.is_proper(homography, size):
        return False
    mapped = geometry.transform(homography, geometry.corners(size))
    jacobians = homography[:2, :2] - mapped[:, :, None] * homography[2, :2]
    stretches = np.linalg.svdvals(jacobians / geometry.depths(homography, size)[:, None, None])
    return bool(stretches.max() < _MOST_STRETCH and stretches.min() > 1 / _MOST_STRETCH)


def strongest_first(guesses: list[Guess], least_strength: float) -> Iterator[Proposal]:
    """The guesses' proposals, fitting each only when its promise could put it next."""
    waiting = sorted(
        (guess for guess in guesses if guess.promise > least_strength), key=lambda guess: guess.promise
    )
    fitted: list[Proposal] = []
    while waiting or fitted:
        if fitted and (not waiting or fitted[-1].strength >= waiting[-1].promise):
            yield fitted.pop()
        elif (proposal := waiting.pop().proposal) and proposal.strength > least_strength:
            insort(fitted, proposal, key=lambda proposal: proposal.strength)
