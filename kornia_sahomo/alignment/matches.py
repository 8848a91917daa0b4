"""Measured correspondences between two images."""

from typing import NamedTuple

import numpy as np

from kornia_sahomo import geometry

FEWEST = 60  # twice what Kornia's tracker wants
_AGREEING_PIXELS = 1.0


class Matches(NamedTuple):
    template: np.ndarray  # (N, 2) pixels
    search: np.ndarray
    confidence: np.ndarray  # (N,) in [0, 1]

    def mapped(self, template_side: np.ndarray, search_side: np.ndarray) -> Matches:
        """Each side moved by its own homography."""
        return Matches(
            geometry.transform(template_side, self.template),
            geometry.transform(search_side, self.search),
            self.confidence,
        )

    def swapped(self) -> Matches:
        return Matches(self.search, self.template, self.confidence)

    def where(self, kept: np.ndarray) -> Matches:
        return Matches(*(values[kept] for values in self))

    def joined(self, other: Matches) -> Matches:
        return Matches(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    def gaps(self, search_from_template: np.ndarray) -> np.ndarray:
        """How far each match is from a homography, in search pixels."""
        return np.linalg.norm(geometry.transform(search_from_template, self.template) - self.search, axis=1)

    def agreeing(self, search_from_template: np.ndarray) -> Matches:
        """Those within a pixel of a homography or, if they are too few, the nearest."""
        gaps = self.gaps(search_from_template)
        return self.where(gaps <= np.sort(gaps)[:FEWEST].max(initial=_AGREEING_PIXELS))
