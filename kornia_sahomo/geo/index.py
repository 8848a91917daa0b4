"""A reference's patch descriptors, at every octave. Each part is read and encoded once."""

import threading
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import product

import cv2
import numpy as np
import torch

from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.io.images import read_picture
from kornia_sahomo.io.raster import Box, shrunk
from kornia_sahomo.models.descriptor import PATCH, WIDTH, PatchDescriptor
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.search.retrieval import SPACING, Octave, describe
from kornia_sahomo.threads import in_parallel

_BLOCK = 2048, 576  # px; a row of blocks fits GDAL's cache, so strips are decoded once
_OVERVIEW = 4  # times smaller. It is kept, and the coarser octaves come from it.
_ENLARGEMENT, _MOST_ENLARGED = 1.6, 1 << 26  # px, which then take 1 GB
_FINE = 1, 2  # the shrinks that come from the blocks
_MARGIN = _FINE[-1] * (PATCH - SPACING)

Progress = Callable[[list], Iterable]


def _cells(length: int) -> int:
    return max(0, (length - PATCH) // SPACING + 1)


class Index:
    def __init__(self, raster: Reference, descriptor: PatchDescriptor, progress: Progress = iter) -> None:
        self.raster, self.descriptor, self.progress = raster, descriptor, progress
        width, height = raster.size
        # Untouched zeros take no memory, so a narrow search of a large reference stays small.
        self._fine = {s: np.zeros((_cells(height // s), _cells(width // s), WIDTH), np.int8) for s in _FINE}
        self._overview = np.zeros((height // _OVERVIEW, width // _OVERVIEW), np.float32)
        self._encoded: set[tuple[int, int]] = set()
        self._kept = {method.__name__: lru_cache(2)(method) for method in (self._octaves, self._enlarged)}
        self._lock = threading.Lock()  # threads that want the same part wait for one to encode it

    def octaves(self, box: Box) -> list[Octave]:
        """Those that hold a patch within `box`, the finest first."""
        with self._lock:
            return self._kept["_octaves"](box)

    def enlarged(self, box: Box) -> list[Octave]:
        """An octave finer than the pixels, for frames that cover less than a patch, if `box` is not huge."""
        with self._lock:
            return self._kept["_enlarged"](box)

    def _octaves(self, box: Box) -> list[Octave]:
        grid = SPACING * _FINE[-1]
        box = box._replace(left=box.left // grid * grid, top=box.top // grid * grid)
        if missing := self._missing(box):
            in_parallel(self._encode_block, map(self._read_block, self.progress(missing)))
        octaves, shrink, grey = [], 1, self._overview_of(box)
        while min(box.size) // shrink >= PATCH:
            if shrink in _FINE:
                top, left = box.top // shrink // SPACING, box.left // shrink // SPACING
                columns, rows = (_cells(length // shrink) for length in box.size)
                descriptors = self._fine[shrink][top : top + rows, left : left + columns]
            else:
                descriptors, grey = self._describe_in_blocks(grey), shrunk(grey, 2)
            octaves.append(Octave(descriptors, box.image_from_view(shrink)))
            shrink *= 2
        return octaves

    def _enlarged(self, box: Box) -> list[Octave]:
        if min(box.size) < PATCH or np.prod(box.size) > _MOST_ENLARGED:
            return []
        grey = cv2.resize(self.raster.read(box), None, fx=_ENLARGEMENT, fy=_ENLARGEMENT)
        return [Octave(self._describe_in_blocks(grey), box.image_from_view(1 / _ENLARGEMENT))]

    def read(self, box: Box, shrink: int) -> np.ndarray:
        """As `Raster.read`, from memory where it can. `box` starts on a multiple of `shrink`."""
        if shrink < _OVERVIEW or self._missing(box):
            return self.raster.window(box, shrink)
        return shrunk(self._overview_of(box), shrink // _OVERVIEW)

    def _overview_of(self, box: Box) -> np.ndarray:
        left, top, right, bottom = (edge // _OVERVIEW for edge in box)
        return self._overview[top:bottom, left:right]

    def _missing(self, box: Box) -> list[tuple[int, int]]:
        width, height = _BLOCK
        tops = range(box.top // height * height, box.bottom, height)
        lefts = range(box.left // width * width, box.right, width)
        return [corner for corner in product(tops, lefts) if corner not in self._encoded]

    def _read_block(self, corner: tuple[int, int]) -> tuple[Box, np.ndarray]:
        top, left = corner
        right, bottom = np.minimum(np.add((left, top), _BLOCK) + _MARGIN, self.raster.size).tolist()
        box = Box(left, top, right, bottom)
        return box, self.raster.read(box)

    def _encode_block(self, block: tuple[Box, np.ndarray]) -> None:
        box, grey = block
        left, top = box[:2]
        for shrink in _FINE:
            self._describe(grey, self._fine[shrink], left // shrink, top // shrink, shrink)
            grey = shrunk(grey, 2)
        self._overview_of(box)[:] = grey
        self._encoded.add((top, left))

    def _describe_in_blocks(self, grey: np.ndarray) -> np.ndarray:
        descriptors = np.zeros((*map(_cells, grey.shape), WIDTH), np.int8)
        corners = product(range(0, grey.shape[1], _BLOCK[0]), range(0, grey.shape[0], _BLOCK[1]))
        in_parallel(lambda at: self._describe(grey[at[1] :, at[0] :], descriptors, *at), corners)
        return descriptors

    def _describe(self, grey: np.ndarray, out: np.ndarray, left: int, top: int, shrink: int = 1) -> None:
        """Fill in the block whose corner is `grey`'s, and lies at (`left`, `top`) of its octave."""
        width, height = (length // shrink + PATCH - SPACING for length in _BLOCK)
        grey = grey[:height, :width]
        if min(grey.shape) < PATCH or not (shown := np.isfinite(grey)).any():
            return
        pixels = Pyramid.of(read_picture(grey), next(self.descriptor.parameters())).pixels
        values = describe(self.descriptor, pixels, torch.from_numpy(shown).to(pixels))
        out[top // SPACING :, left // SPACING :][: len(values), : values.shape[1]] = values
