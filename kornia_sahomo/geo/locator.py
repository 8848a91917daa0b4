"""Placing frames on one reference."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag

from kornia_sahomo import geometry
from kornia_sahomo.alignment import verdict
from kornia_sahomo.alignment.pipeline import conclude
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo import RADIUS
from kornia_sahomo.geo.areas import Area, areas_for
from kornia_sahomo.geo.index import Index, Progress
from kornia_sahomo.geo.inquiry import LEAST_SUPPORT, Found, Inquiry
from kornia_sahomo.geo.location import Location
from kornia_sahomo.geo.query import QueryImage, open_frame, query_from_array, read_query
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.images import ImageLike
from kornia_sahomo.models.precision import inference
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.sahomo import SAHomo
from kornia_sahomo.threads import by_tasks

_LEAST_STRETCH = 1.08  # of the reference's pixels on the ground; the scout overlooks less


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
        grey, shown = to_grey(*query.picture), query.picture.shown
        if doubt := verdict.doubt_about_image(grey, "frame"):
            return Location("refused", doubt)
        picture_from_frame = query.picture_from_frame
        shape = query.ground_from_picture
        if (np.linalg.det(shape) < 0) != self.reference.mirrored:
            shape = shape * [1, -1]
            grey, shown = grey[::-1].copy(), None if shown is None else shown[::-1]
            picture_from_frame = np.array([[1, 0, 0], [0, -1, len(grey) - 1], [0, 0, 1]]) @ picture_from_frame
        pyramid = Pyramid(grey, shown)
        with by_tasks(), inference(self.model):
            for area in areas_for(query, self.reference, near, radius):
                location = self._conclude(
                    self._search(pyramid, shape, area), pyramid, picture_from_frame, query.size
                )
                if location.fits is not None:
                    return location
        where = "of the reference" if near is None else f"within {radius:g} m of the position given"
        return Location("refused", f"no part {where} matches the frame well enough")

    def _search(self, frame: Pyramid, ground_from_frame: np.ndarray, area: Area) -> list[Found]:
        # Pixels need not be square on the ground. A frame may also have been cut from a map like this one.
        middle = np.reshape(area.box, (2, 2)).mean(axis=0)
        stretch = np.linalg.inv(ground_from_frame) @ self.reference.metres_from_pixels(middle)
        shapes = [np.eye(3)]
        if np.isfinite(stretch).all() and np.linalg.cond(stretch) > _LEAST_STRETCH:
            axes, lengths, _ = np.linalg.svd(stretch)
            shapes.append(block_diag(axes * lengths @ axes.T / np.sqrt(lengths.prod()), 1))
        return Inquiry(self.model, self.index, frame, shapes, area).run()

    def _conclude(
        self, found: list[Found], frame: Pyramid, picture_from_frame: np.ndarray, size: geometry.Size
    ) -> Location:
        reference, outline = self.reference, geometry.outer_corners(size)
        if not found or found[0].candidate.support < LEAST_SUPPORT:
            return Location("refused")
        result = conclude(self.model, [place.candidate for place in found], frame)
        if result.reason == verdict.NO_MATCH:
            return Location("refused")
        best, *rivals = found
        fitting = [best, *(r for r in rivals if not verdict.is_clearly_ahead(best.candidate, r.candidate))]
        middle = geometry.corners(frame.size).mean(axis=0, keepdims=True)
        middles = np.concatenate([geometry.transform(x.reference_from_frame, middle) for x in fitting])
        fits = reference.on_earth(middles)[:, :2]
        if result.reason == verdict.AMBIGUOUS:
            reason = "the frame is ambiguous: it fits more than one place about equally well"
            return Location("ambiguous", reason, fits=fits)
        if result.homography is None or result.corner_error is None:
            reason = "the frame matches, but with too little detail to fix its corners"
            return Location("refused", reason, fits=fits)
        homography = best.reference_from_window @ result.homography @ picture_from_frame
        metres = np.sqrt(abs(np.linalg.det(reference.metres_from_pixels(middles[0]))))
        return Location(
            "placed",
            corners=geometry.transform(reference.map_from_pixels @ homography, outline),
            crs=reference.crs.to_string(),
            error_m=float(result.corner_error * best.reference_from_window[0, 0] * metres),
            homography=homography / homography[2, 2],
            fits=fits,
        )
