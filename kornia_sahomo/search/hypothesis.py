"""A place where a close-up may lie in a wide image, and what has been measured there."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.search.matches import Matches
from kornia_sahomo.search.views import Frame, frame_around

# Mismatches. They choose what is worth examining, and take no part in the decision.
EXACT = 0.002  # two copies of one picture stay below it
OUTCLASSED = 6.0  # times the best; a place beyond it is no rival
GOOD = 1.5  # the agreement of a block that is nine tenths explained

_LEAST_SHARED = 0.03  # of the smaller image's area


class Blocks(NamedTuple):
    """How the intensities agree, block by block."""

    matches: Matches
    agreement: np.ndarray  # (rows, columns): 0 if unrelated, 3 if the same, NaN if flat or not shown
    images_from_grid: tuple[np.ndarray, np.ndarray]  # the template's and the search image's pixels
    copied: int  # how many are good, and textured in both directions
    unlikeness: float  # the share of contrast left unexplained, where they agree best

    @property
    def alike(self) -> bool:
        """Whether a fair part is one picture, which intensities then align better than IHERM."""
        return self.unlikeness < 0.06 and float(np.mean(self.agreement > GOOD)) > 0.06


@dataclass(frozen=True, eq=False)
class Hypothesis:
    template: Pyramid  # the close-up
    search: Pyramid  # the wide image, or a window of it
    homography: np.ndarray  # search_from_template
    swapped: bool = False  # whether the close-up is the caller's search image
    mismatch: float = 1.0  # the share of the template's variance that one tone curve leaves unexplained
    blocks: Blocks | None = None
    cells: Matches | None = None  # IHERM's
    cells_side: float = 0.0  # px across the view that they were measured in
    sharpness: float = 0.0  # mean log-likelihood ratio of those against chance
    confirmed: float = 0.0  # the share of SDBM's matches that agree

    def at(self, homography: np.ndarray) -> Hypothesis:
        return replace(self, homography=homography)

    @cached_property
    def shared(self) -> np.ndarray:
        """The polygon of the template that the search image shows. It is empty if there is too little."""
        if geometry.is_proper(self.homography, self.template.size):
            outline = geometry.shared_outline(self.homography, self.template.size, self.search.outline)
            least = _LEAST_SHARED * min(self.template.side * self.zoom, self.search.side) ** 2
            if len(outline) > 2 and abs(geometry.area(outline)) > least:
                return geometry.transform(np.linalg.inv(self.homography), outline)
        return np.zeros((0, 2))

    def __bool__(self) -> bool:
        return len(self.shared) > 0

    @cached_property
    def zoom(self) -> float:
        """Search pixels to one of the template's."""
        return geometry.magnification(self.homography, self.template.size)

    @cached_property
    def shared_side(self) -> float:
        """Of a square as large as the shared region, in search pixels."""
        return abs(geometry.area(geometry.transform(self.homography, self.shared))) ** 0.5

    @property
    def overlap(self) -> float:
        """That side, as a share of the smaller image's."""
        return self.shared_side / min(self.template.side * self.zoom, self.search.side)

    def frames(self, side: float, margin: int = 0) -> tuple[Frame, Frame]:
        """On the shared region of both images, shown `side` px across, and `margin` px more of the search."""
        frame = frame_around(self.shared, side, standard=True)
        return frame, frame.mapped(self.homography).widened(margin)

    def between(self, frames: tuple[Frame, Frame], views: np.ndarray) -> Hypothesis:
        """At the place that a homography between those two views means."""
        return self.at(frames[1].image_from_view @ views @ np.linalg.inv(frames[0].image_from_view))

    @cached_property
    def _probes(self) -> tuple[np.ndarray, np.ndarray]:
        # Halfway to the middle, where a rough homography is at its best.
        points = (self.shared + self.shared.mean(axis=0)) / 2
        return points, geometry.transform(self.homography, points)

    def distance(self, homography: np.ndarray) -> float:
        """How far another `search_from_template` is, as a share of the shared region's side."""
        points, own = self._probes
        return float(np.hypot(*(geometry.transform(homography, points) - own).T).mean()) / self.shared_side

    def visible_distance(self, homography: np.ndarray) -> float:
        """The same, as far as the blocks can tell: sliding along an edge or over a blank does not count."""
        assert self.blocks
        points, information = self.blocks.matches.template.numpy(), self.blocks.matches.information.numpy()
        gaps = geometry.transform(homography, points) - geometry.transform(self.homography, points)
        square = np.einsum("ni,nij,nj->", gaps, information, gaps) / np.einsum("nii->", information)
        return float(np.sqrt(2 * square)) / self.shared_side

    def is_near(self, others: Iterable[Hypothesis], tolerance: float, visibly: bool = False) -> bool:
        distance = self.visible_distance if visibly else self.distance
        matrices = (
            x.homography if x.swapped == self.swapped else np.linalg.inv(x.homography) for x in others
        )
        return any(distance(matrix) < tolerance for matrix in matrices)


def distinct(
    ranked: Iterable[Hypothesis], tolerance: float, known: Iterable[Hypothesis] = (), most: int | None = None
) -> list[Hypothesis]:
    """The first of each place that is not yet known."""
    kept: list[Hypothesis] = []
    for hypothesis in ranked:
        if len(kept) == most:
            break
        if hypothesis and not hypothesis.is_near([*kept, *known], tolerance):
            kept.append(hypothesis)
    return kept
