"""A flight's frames, and the small copies that are matched."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.errors import InputError
from kornia_sahomo.geo.flight.store import Arrays, Store
from kornia_sahomo.geo.query import Metadata, QueryImage, draft_query, open_frame, read_metadata, read_query
from kornia_sahomo.grey import to_grey

_THUMBNAIL = 560  # px across a square of its area


@dataclass(frozen=True, eq=False)
class Frame:
    name: str | None  # as results call it
    source: Path | QueryImage
    metadata: Metadata
    bands: Sequence[int] | None = None
    key: str = ""  # changes with its file, and with the run's inputs and options
    store: Store = field(default_factory=Store)

    def query(self) -> QueryImage:
        if isinstance(self.source, Path):
            return read_query(open_frame(self.source, self.bands))
        return self.source

    def thumbnail(self) -> tuple[np.ndarray, np.ndarray]:
        """Grey over about [0, 1], with NaN in the gaps; and `thumbnail_from_frame`."""
        stored = self.store.remembered(f"{self.key}-thumbnail", None, self._thumbnail)
        return stored["grey"].astype(np.float32), stored["from_frame"]

    def _thumbnail(self) -> Arrays:
        plain = isinstance(self.source, Path) and self.bands is None
        query = (plain and draft_query(Path(str(self.source)), self.metadata, _THUMBNAIL)) or self.query()
        grey, shown = to_grey(*query.picture), query.picture.shown
        if shown is not None:
            grey[~shown] = np.nan
        small = resized(grey, _THUMBNAIL)
        resizing = geometry.resizing(geometry.size_of(grey), geometry.size_of(small))
        return {"grey": small.astype(np.float16), "from_frame": resizing @ query.picture_from_frame}


def resized(grey: np.ndarray, side: float) -> np.ndarray:
    """Shrunk to the area of a square, if it is larger."""
    scale = min(1.0, side / np.sqrt(grey.size))
    size = [max(1, round(scale * length)) for length in geometry.size_of(grey)]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)


def read_frame(
    name: str, path: Path, bands: Sequence[int] | None, key: str, store: Store, video: str = ""
) -> Frame | InputError:
    """The frames of a `video` share a lens, though no tag says so."""
    try:
        metadata = read_metadata(open_frame(path, bands, collar=False))
        if video:
            metadata = replace(metadata, tags=replace(metadata.tags, camera=video))
        frame = Frame(name, path, metadata, bands, key, store)
        frame.thumbnail()  # damage shows now
    except InputError as error:
        return error
    return frame
