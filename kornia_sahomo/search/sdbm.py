"""SDBM on two views, and Kornia's RANSAC on its matches."""

from collections import defaultdict
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.models.fitting import ransac_homography
from kornia_sahomo.models.network import Network
from kornia_sahomo.models.precision import fastest_precision
from kornia_sahomo.search.hypothesis import Hypothesis
from kornia_sahomo.search.matches import moved
from kornia_sahomo.search.views import Frame, on_host, render
from kornia_sahomo.threads import in_parallel

type Views = tuple[Hypothesis, tuple[Frame, Frame]]

AROUND = 12  # px of the search image that are shown beyond a place
_INLIER_CELLS = 0.75
_MOST_STRETCH = 4.0  # between the two views' scales, in any direction at any corner
# Of the places examined together, how many are fitted, and the strength that is worth refining: at all, and
# as a share of the best. Confidences are probabilities, so these mean the same for any weights.
_FITTED, _LEAST_STRENGTH, _LEAST_SHARE = 3, 0.8, 0.5


class CoarseMatches(NamedTuple):
    """In the views' pixels."""

    hypothesis: Hypothesis
    frames: tuple[Frame, Frame]
    template: Tensor
    search: Tensor
    confidence: Tensor
    threshold: float

    def stayed(self, hypothesis: Hypothesis) -> Tensor:
        """Which of them agree with a place."""
        views = (
            np.linalg.inv(self.frames[1].image_from_view)
            @ hypothesis.homography
            @ self.frames[0].image_from_view
        )
        return (moved(torch.from_numpy(views), self.template) - self.search).norm(dim=1) < self.threshold

    def strength(self, hypothesis: Hypothesis | None = None) -> float:
        """Of those that agree with a place. That of all of them is the most that a fit can reach."""
        confidence = self.confidence if hypothesis is None else self.confidence[self.stayed(hypothesis)]
        return float(confidence.square().sum() / max(len(self.confidence), 1) ** 0.5)

    def fitted(self) -> Hypothesis | None:
        # Doubtful matches only slow RANSAC down.
        count = max(16, int((self.confidence > 0.6 * self.confidence.max()).sum()))
        trusted = self.confidence.argsort(descending=True, stable=True)[:count]
        homography, inliers = ransac_homography(
            self.template[trusted], self.search[trusted], self.threshold, 256
        )
        if inliers.sum() <= 4:
            return None
        # Matches in one corner say little about perspective, but may still be right.
        found, points = homography.numpy(), self.template[trusted][inliers].numpy()
        options = (
            x for x in (found, geometry.nearest_motion(found, "affine", points)) if self._is_plausible(x)
        )
        return next((self.hypothesis.between(self.frames, x) for x in options), None)

    def _is_plausible(self, homography: np.ndarray) -> bool:
        """Whether it is near a similarity. RANSAC also finds maps that collapse the points."""
        if not geometry.is_proper(homography, size := self.frames[0].size):
            return False
        stretches = np.linalg.svdvals(geometry.jacobians(homography, geometry.corners(size)))
        return bool(np.abs(np.log(stretches)).max() < np.log(_MOST_STRETCH))


def match(network: Network, views: list[Views]) -> list[CoarseMatches]:
    """Pairs of views of the same two sizes, in one batch."""
    rendered = [(*render(x.template, frames[0]), *render(x.search, frames[1])) for x, frames in views]
    templates, shown, *searches = map(torch.cat, zip(*rendered, strict=True))
    with fastest_precision(network):
        heatmaps = network.sdbm.match(network.sdbm.encode(templates, shown), network.sdbm.encode(*searches))[
            1
        ]
    keypoints, positions, confidences = map(on_host, (heatmaps.keypoints, *heatmaps.matches()))
    column, row = heatmaps.keypoints.long().unbind(dim=-1)
    threshold = _INLIER_CELLS * heatmaps.stride
    return [
        CoarseMatches(*view, keypoints[kept], positions[index, kept], confidences[index, kept], threshold)
        for index, (view, kept) in enumerate(zip(views, shown[:, 0, row, column].cpu() > 0, strict=True))
    ]


def fit_best(network: Network, views: list[Views]) -> list[Hypothesis]:
    """Match each pair of views, and fit those whose matches are the most confident."""
    batches = defaultdict(list)
    for view in views:
        batches[tuple(frame.size for frame in view[1])].append(view)
    found_in_batches = in_parallel(partial(match, network), list(batches.values()))
    matched = sorted(chain(*found_in_batches), key=lambda found: -found.strength())
    fitted: list[tuple[float, Hypothesis]] = []
    least = _LEAST_STRENGTH
    for found in matched[:_FITTED]:
        if found.strength() > least + _LEAST_STRENGTH and (hypothesis := found.fitted()):
            fitted.append((found.strength(hypothesis), hypothesis))
            least = max(least, _LEAST_SHARE * fitted[-1][0])
    return [hypothesis for strength, hypothesis in sorted(fitted, key=lambda x: -x[0]) if strength > least]


def confirmed(network: Network, hypothesis: Hypothesis) -> float:
    """The share of SDBM's matches that stay put when it is shown the pair already aligned.

    IHERM has been moved to wherever it agrees best, so it flatters chance alignments; SDBM has not.
    """
    if side := network.config.image_size:
        frames = square_frames(hypothesis, side)
    else:
        frames = hypothesis.frames(104, AROUND)
    (found,) = match(network, [(hypothesis, frames)])
    column, row = found.template.long().unbind(dim=-1)
    shown = hypothesis.search.coverage(*frames[0].mapped(hypothesis.homography)).cpu()[row, column] > 0
    return float(found.stayed(hypothesis)[shown].sum() / shown.sum().clamp_min(1))


def square_frames(pair: Hypothesis, side: int) -> tuple[Frame, Frame]:
    """The paper's network takes both images whole, resized to its square."""
    first, second = (
        Frame(geometry.resizing((side, side), x.size), (side, side)) for x in (pair.template, pair.search)
    )
    return first, second
