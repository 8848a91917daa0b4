"""The search for one frame on the reference, as one homography."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.areas import Area
from kornia_sahomo.geo.index import Index, Progress
from kornia_sahomo.geo.query import QueryImage
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.io.images import Picture, read_picture
from kornia_sahomo.io.raster import Box, shrink_for
from kornia_sahomo.models.precision import evaluation
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.result import HomographyResult
from kornia_sahomo.sahomo import SAHomo
from kornia_sahomo.search.decide import Verdict, doubt_about_image
from kornia_sahomo.search.hypothesis import Hypothesis
from kornia_sahomo.search.pipeline import HypothesisSearch
from kornia_sahomo.search.propose import pair_rounds
from kornia_sahomo.search.retrieval import Octave
from kornia_sahomo.search.shortlist import Retrieval, Round
from kornia_sahomo.threads import by_tasks

_LEAST_STRETCH = 1.08  # between the two images' pixels on the ground; the descriptor overlooks less
_SMALLEST_FOOTPRINT, _MOST_ZOOM = 48, 8  # px that the plain octaves reach down to; the zoom that is promised
_WINDOW_MARGIN, _LONGEST_FOOTPRINT = 0.3, 1100  # of the footprint's side; px, as no stage looks closer


class MapSearch:
    def __init__(self, reference: Reference, model: SAHomo | None = None, progress: Progress = iter) -> None:
        self.reference, self.model = reference, SAHomo() if model is None else model
        if self.model.descriptor is None:
            raise InputError("placing frames needs a network for any size, and the paper's takes one size")
        self.index = Index(reference, self.model.descriptor, progress)

    @contextmanager
    def inference(self) -> Iterator[None]:
        with by_tasks(), torch.no_grad(), evaluation(self.model):
            yield

    def pyramid(self, picture: Picture, image_from_pixels: np.ndarray | None = None) -> Pyramid:
        return Pyramid.of(picture, next(self.model.parameters()), image_from_pixels)

    def find(self, query: QueryImage, areas: list[Area], guess: np.ndarray | None = None) -> Found:
        """Tries a rough `reference_from_frame`, and then each area, until something fits."""
        (pixels, shown), shape, flip = query.picture, query.ground_from_picture, np.eye(3)
        if (np.linalg.det(shape) < 0) != self.reference.mirrored:
            pixels, shown, shape = pixels[::-1], None if shown is None else shown[::-1], shape * [1, -1]
            flip = np.array([[1, 0, 0], [0, -1, len(pixels) - 1], [0, 0, 1]])
        picture_from_frame = flip @ query.picture_from_frame
        verdict = Verdict(HomographyResult(False))
        with self.inference():
            frame = self.pyramid(Picture(pixels, shown))
            if doubt := doubt_about_image(frame, "frame"):
                return Found(Verdict(HomographyResult(False, doubt)), picture_from_frame, hopeless=True)
            search = partial(HypothesisSearch, self.model, self.model.calibration)
            if guess is not None and (near := self.window(frame, guess @ np.linalg.inv(picture_from_frame))):
                rounds = pair_rounds(self.model, frame, near.search, "homography", near.homography)
                verdict = search(near.search.side**2).run(x._replace(thorough=True) for x in rounds)
            for area in areas:
                if verdict.fitting:
                    break
                rounds = self._rounds(frame, np.sqrt(np.prod(query.size)), self._shapes(shape, area), area)
                verdict = search(float(np.prod(area.box.size))).run(rounds)
        return Found(verdict, picture_from_frame)

    def window(
        self, frame: Pyramid, start: np.ndarray, longest: float = _LONGEST_FOOTPRINT
    ) -> Hypothesis | None:
        """A place, with the part of the reference around it."""
        if not geometry.is_proper(start, frame.size):
            return None
        footprint = frame.side * geometry.magnification(start, frame.size)
        shrink, outline = shrink_for(footprint, longest), geometry.transform(start, frame.outline)
        # A frame that is tilted far up would otherwise take in the whole reference.
        middle = geometry.transform(start, frame.outline.mean(axis=0, keepdims=True))
        outline = outline.clip(middle - 3 * footprint, middle + 3 * footprint)
        box = Box.around(outline, _WINDOW_MARGIN * footprint, self.reference.size, shrink)
        if min(box.size) < 8 * shrink:
            return None
        window = self.pyramid(read_picture(self.index.read(box, shrink)), box.image_from_view(shrink))
        return Hypothesis(frame, window, start)

    def _shapes(self, ground_from_picture: np.ndarray, area: Area) -> tuple[np.ndarray, ...]:
        """Pixels need not be square on the ground. A frame may also be cut from a map like this one."""
        middle = np.reshape(area.box, (2, 2)).mean(axis=0)
        stretch = np.linalg.inv(ground_from_picture) @ self.reference.metres_from_pixels(middle)
        shapes = [np.eye(3)]
        if np.isfinite(stretch).all() and np.linalg.cond(stretch) > _LEAST_STRETCH:
            shapes.append(block_diag(stretch / np.sqrt(np.linalg.det(stretch)), 1))
        return tuple(shapes)

    def _rounds(
        self, frame: Pyramid, side: float, shapes: tuple[np.ndarray, ...], area: Area
    ) -> Iterator[Round]:
        """`side` is the frame's, before any shrinking."""

        def place(start: np.ndarray) -> Hypothesis | None:
            return (
                self.window(frame, start) if area.allows(geometry.transform(start, frame.outline)) else None
            )

        retrieval = Retrieval(self.model, frame, place, shapes=shapes)

        def among(octaves: list[Octave], sizes: range, budget: int) -> Round:
            return retrieval.round(
                lambda: [x for x in map(area.part_of, octaves) if x.descriptors.size], sizes, budget
            )

        octaves = self.index.octaves(area.box)
        usual = [octave for octave in octaves if 64 * octave.search_from_octave[0, 0] <= 1.2 * side]
        # Each octave costs four times the next, so the finest wait. So do frames coarser than the reference.
        yield among(usual[2:], range(3), 0)
        yield among(usual[1:2], range(3), 0)
        yield among(octaves[:1], range(-1, 3), 3)
        yield among(octaves[max(1, len(usual)) :], range(3), 1)
        if side / _MOST_ZOOM < _SMALLEST_FOOTPRINT:
            yield among(self.index.enlarged(area.box), range(-1, 1), 2)
        # Unlike sensors may agree only in finer detail.
        yield among(octaves[1:], range(3, 6), 2)
        yield among(octaves[:1], range(3, 5), 2)


class Found(NamedTuple):
    verdict: Verdict
    picture_from_frame: np.ndarray
    hopeless: bool = False  # whether the frame itself is at fault, so that no wider search can help
