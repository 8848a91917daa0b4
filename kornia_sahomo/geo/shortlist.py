"""Likely places for a frame: its patches, at each turn and size, against all of the reference's."""

from functools import cache
from itertools import chain, product
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.geo.index import LEAST_SHOWN, SPACING, UNIT, Index, Octave, quantised, shown_shares
from kornia_sahomo.models.descriptor import PATCH, STRIDE, TURN_STEP, PatchDescriptor
from kornia_sahomo.models.precision import fastest_type, inference
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.threads import in_parallel

_TURNS = np.arange(0, 360, TURN_STEP)
_SQUARES = 4  # of patches in each view, that are set against the whole reference
_HITS = 16  # of each view, that are checked against all of its patches
_KEPT = 24  # of those, over all the turns
_DISCOUNT = 0.85  # with it, the best wrong place scores about 0.6 whatever its number of patches
_CHUNK, _BAND = (
    2048,
    1 << 16,
)  # of the reference's patches: scores that fit the cache, and that are held at once


class Place(NamedTuple):
    score: float
    reference_from_frame: np.ndarray
    octave: Octave


class Shortlister:
    """`shapes` are the stretches that may lie between the frame and the reference."""

    def __init__(self, index: Index, frame: Pyramid, shapes: list[np.ndarray]) -> None:
        self._turned = cache(lambda side: [Turned(index.scout, frame, side, x) for x in shapes])
        frame.complete()

    def __call__(self, octaves: list[Octave], sides: list[float]) -> list[Place]:
        """The frame is shown `sides` px across."""
        views = chain.from_iterable(in_parallel(self._turned, sides))
        pairs = product([octave for octave in octaves if octave.descriptors.size], views)
        return list(chain.from_iterable(in_parallel(lambda pair: pair[1].places(pair[0]), pairs)))


class Turned:
    """A frame at each turn, shown `side` px across, and stretched by `shape` as the reference is."""

    def __init__(self, scout: PatchDescriptor, frame: Pyramid, side: float, shape: np.ndarray) -> None:
        self.scout = scout
        short = min(frame.size)
        side *= max(short / frame.side, 0.5)  # of the short side
        reach = side * min(max(frame.size) / short, 1.3)
        self.cells = max(1, round((reach - PATCH + STRIDE) / SPACING + 0.3))
        size = (PATCH + SPACING * self.cells - STRIDE,) * 2
        middle, step = geometry.corners(frame.size).mean(axis=0), short / side
        self.frame_from_views = np.array(
            [
                geometry.translation(*middle)
                @ geometry.turning(degrees, (1, 1))
                @ np.diag([step, step, 1])
                @ shape
                @ geometry.translation(*-geometry.corners(size).mean(axis=0))
                for degrees in _TURNS
            ]
        )
        views = [frame.view(m, size, step=step, border=cv2.BORDER_REFLECT) for m in self.frame_from_views]
        shown = [shown_shares(frame.coverage(m, size, step=step), STRIDE) for m in self.frame_from_views]
        pixels = torch.from_numpy(np.array(views)).to(scout.filters.device)[:, None]
        shares = torch.from_numpy(np.array(shown)).to(pixels.device)
        self.usable = (shares >= min(LEAST_SHOWN, 0.9 * shares.max().item())) & (shares > 0)
        with inference(scout):
            self.descriptors = scout(pixels) * self.usable[..., None]  # (turns, 2 cells, 2 cells, C)
        self.probes = self._most_textured(pixels)
        self.queries = self.descriptors.flatten(1, 2).take_along_dim(self.probes[..., None], dim=1)
        flat = self.queries.flatten(0, 1)
        # With VNNI, integers take half the time of bfloat16. Without, they take longer than float32.
        integers = flat.is_cpu and torch.cpu._is_vnni_supported()
        self._quick_queries = quantised(flat) if integers else flat.to(fastest_type(scout.filters))

    def _most_textured(self, pixels: Tensor) -> Tensor:
        """Indices of patches, in squares of four. One of each square lines up with the reference's."""
        slopes = pixels.diff(dim=2)[..., 1:].abs() + pixels.diff(dim=3)[..., 1:, :].abs()
        texture = F.avg_pool2d(F.avg_pool2d(F.pad(slopes, (0, 1, 0, 1)), STRIDE).sqrt(), PATCH // STRIDE, 1)
        squares = F.avg_pool2d(texture * self.usable[:, None], 2).flatten(1)
        chosen = squares.topk(min(_SQUARES, self.cells**2)).indices
        across = 2 * self.cells
        corners = 2 * (chosen // self.cells * across + chosen % self.cells)
        return (corners[..., None] + corners.new_tensor([0, 1, across, across + 1])).flatten(1)

    def places(self, octave: Octave) -> list[Place]:
        origins = self._hits(octave.descriptors)
        scores = self._scores(octave.descriptors, origins)
        places = []
        for index in np.argsort(-scores.ravel(), kind="stable")[:_KEPT]:
            turn, hit = np.unravel_index(index, scores.shape)
            octave_from_view = geometry.translation(*STRIDE * origins[turn, hit, ::-1])
            view_from_frame = np.linalg.inv(self.frame_from_views[turn])
            reference_from_frame = octave.reference_from_octave @ octave_from_view @ view_from_frame
            places.append(Place(float(scores[turn, hit]), reference_from_frame, octave))
        return places

    def _hits(self, descriptors: np.ndarray) -> np.ndarray:
        """(turns, hits, 2): the row and column, in strides, at which each view may begin."""
        height, width = descriptors.shape[:2]
        rows = max(1, _BAND // width)
        tops = range(0, height, rows)
        # Made beforehand: small arrays left between the bands' large ones keep those from being reused.
        scores = torch.full((len(_TURNS), len(tops), _HITS), -torch.inf)
        indices = torch.zeros(scores.shape, dtype=torch.long)
        for number, top in enumerate(tops):
            band = torch.from_numpy(descriptors[top : top + rows]).flatten(0, 1)
            count = min(_HITS, len(band))
            scores[:, number, :count], indices[:, number, :count] = self._best_of_each_turn(band).topk(count)
            indices[:, number] += top * width
        chosen = scores.flatten(1).topk(min(_HITS, height * width)).indices
        found = indices.flatten(1).gather(1, chosen).numpy()
        cells = np.stack(np.divmod(found, width), axis=-1)
        theirs = torch.from_numpy(descriptors[cells[..., 0], cells[..., 1]]).to(self.queries)
        probes = self.probes.gather(1, (theirs @ self.queries.mT).argmax(dim=-1)).cpu().numpy()
        return 2 * cells - np.stack(np.divmod(probes, 2 * self.cells), axis=-1)

    def _best_of_each_turn(self, band: Tensor) -> Tensor:
        ours = self._quick_queries
        integers = ours.dtype == torch.int8
        # One buffer for every chunk: fresh pages would cost more than the products.
        buffer = ours.new_empty(len(ours) * _CHUNK, dtype=torch.int32 if integers else ours.dtype)
        best = buffer.new_empty(len(_TURNS), len(band))
        for theirs, out in zip(band.split(_CHUNK), best.split(_CHUNK, dim=1), strict=True):
            products = buffer[: len(ours) * len(theirs)].view(len(ours), -1)
            (torch._int_mm if integers else torch.mm)(ours, theirs.to(ours).T, out=products)
            torch.amax(products.view(len(_TURNS), -1, len(theirs)), dim=1, out=out)
        return best

    def _scores(self, descriptors: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """How well all of the reference's patches under each view agree with it, give or take a stride."""
        across = 2 * self.cells
        cells = (origins[:, :, None] + 1) // 2 + np.indices((self.cells,) * 2).reshape(2, -1).T
        inside = cells.clip(0, np.array(descriptors.shape[:2]) - 1)
        theirs = descriptors[inside[..., 0], inside[..., 1]] * (inside == cells).all(axis=-1, keepdims=True)
        ours = self.descriptors.flatten(1, 2)
        likeness = (torch.from_numpy(theirs).to(ours).flatten(1, 2) @ ours.mT).float().cpu().numpy() / UNIT
        own = (2 * cells - origins[:, :, None]).reshape(len(_TURNS), -1, 1, 2)
        nearby = (own + np.indices((3, 3)).reshape(2, -1).T - 1).clip(0, across - 1) @ [across, 1]
        agreement = np.take_along_axis(likeness, nearby, axis=-1).max(axis=-1)
        counted = np.take_along_axis(self.usable.flatten(1).cpu().numpy(), nearby[..., 4], axis=1)
        counted &= theirs.any(axis=-1).reshape(counted.shape)
        total, count = (x.reshape(cells.shape[:3]).sum(axis=-1) for x in (agreement * counted, counted))
        return total / np.maximum(count, 1) ** _DISCOUNT
