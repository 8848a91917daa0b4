"""A smooth map between two images, and reading one of them through it, by windows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.earth import affine_between
from kornia_sahomo.io.raster import Box, Raster, shrink_for, shrunk

type PointMap = Callable[[np.ndarray], np.ndarray]  # (N, 2) pixels of one image to those of another

HELD_SIDE = 4096  # px of the finest octave that is kept in memory


def tiles(box: Box, side: int) -> Iterator[Box]:
    for top in range(box.top, box.bottom, side):
        for left in range(box.left, box.right, side):
            yield Box(left, top, min(left + side, box.right), min(top + side, box.bottom))


def on_multiples(box: Box, step: int) -> Box:
    return Box(*(edge // step * step for edge in box))


def _spline_weights(positions: np.ndarray, count: int) -> tuple[np.ndarray, slice]:
    """Of a Catmull-Rom spline that runs on straight past its ends, and the nodes that they are for."""
    within = positions.clip(0, count - 1)
    used = slice(max(0, int(within.min()) - 2), min(count, int(within.max()) + 3))
    index = np.minimum(within.astype(int), count - 2)
    t, beyond = within - index, positions - within
    rise, values = t * t * (3 - 2 * t), np.eye(used.stop - used.start)
    on_values, on_slopes = np.zeros((2, len(t), len(values)))
    at = np.arange(len(t)), index - used.start + [[0], [1]]
    on_values[at], on_slopes[at] = (
        (1 - rise, rise),
        ((1 - t) * (t * (1 - t) + beyond), t * (t * (t - 1) + beyond)),
    )
    return on_values + on_slopes @ np.gradient(values, axis=0), used


class Grid(NamedTuple):
    """Square cells of `spacing` pixels that cover a box, at least two each way."""

    box: Box
    spacing: int

    @classmethod
    def coarse(cls, box: Box) -> Grid:
        """Fine enough for a lens or a map projection."""
        return cls(box, max(1, max(box.size) // 16))

    @property
    def axes(self) -> list[np.ndarray]:
        """The x and the y of the cells' middles."""
        return [
            start + (np.arange(max(2, -(-length // self.spacing))) + 0.5) * self.spacing - 0.5
            for start, length in zip(self.box[:2], self.box.size, strict=True)
        ]

    @property
    def nodes(self) -> np.ndarray:
        return np.array(np.meshgrid(*self.axes))

    def mapped(self, function: PointMap) -> Warp:
        nodes = self.nodes
        return Warp(self, function(nodes.reshape(2, -1).T).T.reshape(nodes.shape))


class Warp(NamedTuple):
    """For each of a grid's nodes, where it lies in the moving image."""

    grid: Grid
    places: np.ndarray  # (2, rows, columns)

    def _factors(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (across, columns), (down, rows) = (
            _spline_weights((wanted - axis[0]) / self.grid.spacing, len(axis))
            for wanted, axis in zip((x, y), self.grid.axes, strict=True)
        )
        return down @ self.places[:, rows, columns], across.T

    def at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(2, len(y), len(x))."""
        return np.matmul(*self._factors(x, y))

    def on(self, grid: Grid) -> Warp:
        return Warp(grid, self.at(*grid.axes))

    @property
    def affine(self) -> np.ndarray:
        """The nearest (3, 3) `moving_from_fixed`."""
        return affine_between(*(x.reshape(2, -1).T for x in (self.grid.nodes, self.places)))

    @property
    def jacobian(self) -> np.ndarray:
        """The mean (2, 2) map from steps in the fixed image to steps in the moving one."""
        rows, columns = self.places.shape[1:]
        across = (self.places[:, :, -1] - self.places[:, :, 0]).mean(axis=1) / (columns - 1)
        down = (self.places[:, -1] - self.places[:, 0]).mean(axis=1) / (rows - 1)
        return np.column_stack([across, down]) / self.grid.spacing

    def window(self, box: Box, step: float, size: geometry.Size, shrink: int = 1) -> tuple[Box, np.ndarray]:
        """For points `step` apart in `box`: the part of the moving image that they need, and where in it they
        lie once it is shrunk. The part may be empty."""
        x, y = (
            start + (np.arange(round(length / step)) + 0.5) * step - 0.5
            for start, length in zip(box[:2], box.size, strict=True)
        )
        stride = max(1, int(self.grid.spacing / step / 2))
        rows, across = self._factors(x, y)
        sparse = rows @ across[:, np.r_[: len(x) : stride, -1]]
        part = Box.around(
            np.array([sparse.min(axis=(1, 2)), sparse.max(axis=(1, 2))]), 6 * shrink, size, shrink
        )
        rows = (rows - np.reshape(part[:2], (2, 1, 1)) + 0.5) / shrink - 0.5
        return part, rows.astype(np.float32) @ across.astype(np.float32)


type Start = Callable[[Grid], Warp]


def projective(moving_from_fixed: np.ndarray) -> Start:
    return lambda grid: grid.mapped(lambda points: geometry.transform(moving_from_fixed, points))


class Octaves:
    """The grey of a raster, or of `box` in it, at any power of two. The largest are read anew each time."""

    def __init__(self, raster: Raster, box: Box | None = None) -> None:
        self.raster, self.size, box = raster, raster.size, box or raster.whole
        finest = shrink_for(np.sqrt(np.prod(box.size)), HELD_SIDE)
        self._corner = np.array(box[:2]) // 512 * 512  # so that every octave in use starts on a whole pixel
        left, top = self._corner.tolist()
        self._held = {finest: raster.read(Box(left, top, *box[2:]), finest)}
        while min(self._held[finest].shape) > 1:
            self._held[2 * finest] = shrunk(self._held[finest], 2)
            finest *= 2

    def read(self, box: Box, shrink: int) -> np.ndarray:
        """`box` starts on a multiple of `shrink`. What is not in the image is NaN."""
        out = np.full((box.size[1] // shrink, box.size[0] // shrink), np.nan, np.float32)
        if shrink in self._held:
            corner, pixels = self._corner, self._held[shrink]
        else:
            part = Box.around(np.reshape(box, (2, 2)), 0, self.size)
            if min(part.size) < shrink:
                return out
            corner, pixels = np.array(part[:2]), self.raster.read(part, shrink)
        x, y = (corner - box[:2]) // shrink
        pixels = pixels[max(0, -y) : max(0, len(out) - y), max(0, -x) : max(0, out.shape[1] - x)]
        out[max(0, y) :, max(0, x) :][: len(pixels), : pixels.shape[1]] = pixels
        return out

    def overview(self, box: Box, side: int) -> tuple[np.ndarray, np.ndarray]:
        """A part, no more than about `side` px across, and `image_from_overview`."""
        shrink = min(shrink_for(np.sqrt(np.prod(box.size)), side), shrink_for(min(box.size), 2))
        box = on_multiples(box, shrink)
        return self.read(box, shrink), box.image_from_view(shrink)

    def through(self, warp: Warp, box: Box, step: int) -> np.ndarray:
        """As it lies in `box` of the fixed image, at every `step` of that one's pixels."""
        shrink = shrink_for(step * np.sqrt(abs(np.linalg.det(warp.jacobian))), 1.5)
        part, places = warp.window(box, step, self.size, shrink)
        if min(part.size) < shrink:
            return np.full(places.shape[1:], np.nan, np.float32)
        x, y = places
        return cv2.remap(self.read(part, shrink), x, y, cv2.INTER_CUBIC, None, cv2.BORDER_CONSTANT, (np.nan,))
