"""Placing frames on one reference."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.linalg import block_diag

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo import RADIUS
from kornia_sahomo.geo.areas import Area, areas_for
from kornia_sahomo.geo.index import Index, Progress
from kornia_sahomo.geo.location import Location
from kornia_sahomo.geo.query import QueryImage, open_frame, query_from_array, read_query
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.io.images import ImageLike, Picture, read_picture
from kornia_sahomo.io.raster import Box, shrink_for
from kornia_sahomo.models.precision import evaluation
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.sahomo import SAHomo
from kornia_sahomo.search.decide import AMBIGUOUS, Verdict, doubt_about_image
from kornia_sahomo.search.hypothesis import Hypothesis
from kornia_sahomo.search.pipeline import HypothesisSearch
from kornia_sahomo.search.retrieval import Octave
from kornia_sahomo.search.shortlist import Retrieval, Round
from kornia_sahomo.threads import by_tasks

_LEAST_STRETCH = 1.08  # between the two images' pixels on the ground; the descriptor overlooks less
_SMALLEST_FOOTPRINT, _MOST_ZOOM = 48, 8  # px that the plain octaves reach down to; the zoom that is promised
_WINDOW_MARGIN, _LONGEST_FOOTPRINT = 0.3, 1100  # of the footprint's side; px, as no stage looks closer


class Locator:
    """Places frames on a georeferenced raster, each part of which it reads and encodes once.

    `bands` are the reference's bands to match, from 1. `progress` may wrap the list of blocks to encode.
    """

    def __init__(
        self,
        reference: str | os.PathLike[str] | Reference,
        *,
        bands: Sequence[int] | None = None,
        model: SAHomo | None = None,
        progress: Progress = iter,
    ) -> None:
        self.reference = reference if isinstance(reference, Reference) else Reference(Path(reference), bands)
        self.model = SAHomo() if model is None else model
        if self.model.descriptor is None:
            raise InputError("placing frames needs a network for any size, and the paper's takes one size")
        self.index = Index(self.reference, self.model.descriptor, progress)

    def __call__(
        self,
        frame: ImageLike | QueryImage,
        *,
        near: tuple[float, float] | None = None,
        radius: float = RADIUS,
        bands: Sequence[int] | None = None,
    ) -> Location:
        """Find one frame, a path or an array. `near` (longitude, latitude) confines it to `radius` metres."""
        if isinstance(frame, str | os.PathLike):
            location = self(read_query(open_frame(Path(frame), bands)), near=near, radius=radius)
            return replace(location, frame=str(frame))
        query = frame if isinstance(frame, QueryImage) else query_from_array(frame)
        (pixels, shown) = query.picture
        picture_from_frame = query.picture_from_frame
        shape = query.ground_from_picture
        if (np.linalg.det(shape) < 0) != self.reference.mirrored:
            pixels, shown, shape = pixels[::-1], None if shown is None else shown[::-1], shape * [1, -1]
            picture_from_frame = (
                np.array([[1, 0, 0], [0, -1, len(pixels) - 1], [0, 0, 1]]) @ picture_from_frame
            )
        with by_tasks(), torch.no_grad(), evaluation(self.model):
            pyramid = Pyramid.of(Picture(pixels, shown), next(self.model.parameters()))
            if doubt := doubt_about_image(pyramid, "frame"):
                return Location("refused", doubt)
            for area in areas_for(query, self.reference, near, radius):
                search = HypothesisSearch(self.model, self.model.calibration, float(np.prod(area.box.size)))
                if (verdict := search.run(self._rounds(pyramid, shape, area))).fitting:
                    return self._location(verdict, picture_from_frame, query.size)
        where = "of the reference" if near is None else f"within {radius:g} m of the position given"
        return Location("refused", f"no part {where} matches the frame well enough")

    def _rounds(self, frame: Pyramid, ground_from_frame: np.ndarray, area: Area) -> Iterator[Round]:
        # Pixels need not be square on the ground. A frame may also have been cut from a map like this one.
        middle = np.reshape(area.box, (2, 2)).mean(axis=0)
        stretch = np.linalg.inv(ground_from_frame) @ self.reference.metres_from_pixels(middle)
        shapes = [np.eye(3)]
        if np.isfinite(stretch).all() and np.linalg.cond(stretch) > _LEAST_STRETCH:
            shapes.append(block_diag(stretch / np.sqrt(np.linalg.det(stretch)), 1))
        retrieval = Retrieval(self.model, frame, partial(self._window, frame, area), shapes=tuple(shapes))

        def among(octaves: list[Octave], sizes: range, budget: int) -> Round:
            return retrieval.round(
                lambda: [x for x in map(area.part_of, octaves) if x.descriptors.size], sizes, budget
            )

        octaves = self.index.octaves(area.box)
        usual = [octave for octave in octaves if 64 * octave.search_from_octave[0, 0] <= 1.2 * frame.side]
        # Each octave costs four times the next, so the finest wait. So do frames coarser than the reference.
        yield among(usual[2:], range(3), 0)
        yield among(usual[1:2], range(3), 0)
        yield among(octaves[:1], range(-1, 3), 3)
        yield among(octaves[max(1, len(usual)) :], range(3), 1)
        if frame.side / _MOST_ZOOM < _SMALLEST_FOOTPRINT:
            yield among(self.index.enlarged(area.box), range(-1, 1), 2)
        # Unlike sensors may agree only in finer detail.
        yield among(octaves[1:], range(3, 6), 2)
        yield among(octaves[:1], range(3, 5), 2)

    def _window(self, frame: Pyramid, area: Area, start: np.ndarray) -> Hypothesis | None:
        """A place, with the part of the reference around it."""
        outline = geometry.transform(start, frame.outline)
        footprint = frame.side * geometry.magnification(start, frame.size)
        shrink = shrink_for(footprint, _LONGEST_FOOTPRINT)
        box = Box.around(outline, _WINDOW_MARGIN * footprint, self.reference.size, shrink)
        if not area.allows(outline) or min(box.size) < 8 * shrink:
            return None
        window = Pyramid.of(
            read_picture(self.index.read(box, shrink)), frame.pixels, box.image_from_view(shrink)
        )
        return Hypothesis(frame, window, start)

    def _location(self, verdict: Verdict, picture_from_frame: np.ndarray, size: geometry.Size) -> Location:
        reference, result = self.reference, verdict.result
        middles = np.concatenate(
            [
                geometry.transform(x.homography, x.template.outline.mean(axis=0, keepdims=True))
                for x in verdict.fitting
            ]
        )
        location = Location(
            "refused", fits=reference.on_earth(middles)[:, :2], probability=result.probability
        )
        if result.reason == AMBIGUOUS:
            reason = "the frame is ambiguous: it fits more than one place about equally well"
            return replace(location, status="ambiguous", reason=reason)
        if result.homography is None or result.corner_error is None:
            return replace(
                location, reason="the frame matches, but with too little detail to fix its corners"
            )
        homography = result.homography @ picture_from_frame
        metres = np.sqrt(abs(np.linalg.det(reference.metres_from_pixels(middles[0]))))
        return replace(
            location,
            status="placed",
            corners=geometry.transform(reference.map_from_pixels @ homography, geometry.outer_corners(size)),
            crs=reference.crs.to_string(),
            error_m=float(result.corner_error * metres),
            homography=homography / homography[2, 2],
        )
