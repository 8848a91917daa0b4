"""Placing frames on one reference, one by one."""

import os
from collections.abc import Sequence
from pathlib import Path

from kornia_sahomo.geo import RADIUS
from kornia_sahomo.geo.flight.frames import Frame
from kornia_sahomo.geo.flight.pipeline import Flight
from kornia_sahomo.geo.flight.site import Site
from kornia_sahomo.geo.index import Progress
from kornia_sahomo.geo.location import Location
from kornia_sahomo.geo.query import QueryImage, open_frame, query_from_array, read_query
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.geo.terrain import open_dem
from kornia_sahomo.io.images import ImageLike
from kornia_sahomo.io.remote import path_or_url
from kornia_sahomo.sahomo import SAHomo


class Locator:
    """Places frames on a georeferenced raster, each part of which it reads and encodes once.

    `bands` are the reference's bands to match, from 1. `progress` may wrap the list of blocks to encode.
    Each frame stands alone here; `locate` lets those of a flight help each other.
    """

    def __init__(
        self,
        reference: str | os.PathLike[str] | Reference,
        *,
        dem: str | os.PathLike[str] | None = None,
        bands: Sequence[int] | None = None,
        model: SAHomo | None = None,
        progress: Progress = iter,
    ) -> None:
        self.reference = (
            reference if isinstance(reference, Reference) else Reference(path_or_url(reference), bands)
        )
        self._site = Site(self.reference, open_dem(dem, self.reference), model, progress=progress)
        self.model, self.index = self._site.search.model, self._site.search.index

    def __call__(
        self,
        frame: ImageLike | QueryImage,
        *,
        near: tuple[float, float] | None = None,
        radius: float = RADIUS,
        bands: Sequence[int] | None = None,
    ) -> Location:
        """Find one frame, a path or an array. `near` (longitude, latitude) confines it to `radius` metres."""
        name = None
        if isinstance(frame, str | os.PathLike):
            name, frame = str(frame), read_query(open_frame(Path(frame), bands))
        query = frame if isinstance(frame, QueryImage) else query_from_array(frame)
        return next(Flight(self._site.confined(near, radius), [Frame(name, query, query)]).place())
