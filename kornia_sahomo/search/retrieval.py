"""Likely places for a template: its patches, at each turn and size, against all of a wide image's."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.models.descriptor import PATCH, STRIDE, PatchDescriptor
from kornia_sahomo.models.precision import fastest_precision, fastest_type
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.threads import in_parallel

SPACING = 2 * STRIDE  # px between the wide image's patches; a template's lie twice as close
UNIT = 300  # a descriptor's length in 8-bit steps

_LEAST_SHOWN = 0.7  # of a patch
_STRIP = 192  # rows that are described at once
_SQUARES = 4  # of patches in each view, that are set against the whole octave
_HITS = 16  # of each view, that are checked against all of its patches
_KEPT = 24  # of those, over all the turns
_DISCOUNT = 0.85  # with it, the best wrong place scores about 0.6 whatever its number of patches
_CHUNK = 2048  # of an octave's patches, whose scores fit the cache


class Octave(NamedTuple):
    descriptors: np.ndarray  # (rows, columns, WIDTH) int8, zero in the gaps
    search_from_octave: np.ndarray


class Hit(NamedTuple):
    score: float
    search_from_template: np.ndarray


def _quantised(descriptors: Tensor) -> Tensor:
    return (descriptors * UNIT).round_().clamp_(-127, 127).to(torch.int8)


def _shown_shares(shown: Tensor, stride: int) -> Tensor:
    """How much of each patch of (N, H, W) masks lies outside the gaps."""
    return F.avg_pool2d(F.avg_pool2d(shown, STRIDE), PATCH // STRIDE, stride // STRIDE)


def describe(descriptor: PatchDescriptor, grey: Tensor, shown: Tensor) -> np.ndarray:
    """An octave's descriptors, from (H, W) pixels and their mask."""

    def strip(top: int) -> np.ndarray:
        rows = slice(top, top + _STRIP + PATCH - SPACING)
        with fastest_precision(descriptor):
            described = descriptor(grey[None, None, rows], SPACING)
        usable = _shown_shares(shown[None, rows], SPACING) >= _LEAST_SHOWN
        return (_quantised(described) * usable[..., None])[0].numpy(force=True)

    return np.concatenate(in_parallel(strip, list(range(0, len(grey) - PATCH + 1, _STRIP))))


class TurnedViews:
    """A template at each turn, shown `side` px across, and stretched by `shape` as the wide image is."""

    def __init__(
        self,
        descriptor: PatchDescriptor,
        template: Pyramid,
        side: float,
        turns: tuple[float, ...],
        shape: np.ndarray,
    ) -> None:
        short = min(template.size)
        side *= max(short / template.side, 0.5)  # of the short side
        reach = side * min(max(template.size) / short, 1.3)
        self.cells = max(1, round((reach - PATCH + STRIDE) / SPACING + 0.3))
        size, step = (PATCH + SPACING * self.cells - STRIDE,) * 2, short / side
        middle = geometry.translation(*template.outline.mean(axis=0))
        centred = np.diag([step, step, 1]) @ geometry.translation(*-geometry.corners(size).mean(axis=0))
        self.template_from_views = [middle @ shape @ geometry.turning(x, (1, 1)) @ centred for x in turns]
        pixels = torch.stack(
            [template.view(m, size, step=step, border="reflection") for m in self.template_from_views]
        )[:, None]
        shares = _shown_shares(
            torch.stack([template.coverage(m, size, step=step) for m in self.template_from_views]), STRIDE
        )
        self.usable = (shares >= min(_LEAST_SHOWN, 0.9 * shares.max().item())) & (shares > 0)
        with fastest_precision(descriptor):
            self.descriptors = descriptor(pixels) * self.usable[..., None]  # (turns, 2 cells, 2 cells, C)
        self.probes = self._most_textured(pixels)
        self.queries = self.descriptors.flatten(1, 2).take_along_dim(self.probes[..., None], dim=1)
        flat = self.queries.flatten(0, 1)
        # With VNNI, integers take half the time of bfloat16. Without, they take longer than float32.
        integers = flat.is_cpu and torch.cpu.get_capabilities().get("avx512_vnni")
        self._quick_queries = _quantised(flat) if integers else flat.to(fastest_type(flat))

    def _most_textured(self, pixels: Tensor) -> Tensor:
        """Indices of patches, in squares of four. One of each square lines up with the octave's."""
        slopes = pixels.diff(dim=2)[..., 1:].abs() + pixels.diff(dim=3)[..., 1:, :].abs()
        texture = F.avg_pool2d(F.avg_pool2d(F.pad(slopes, (0, 1, 0, 1)), STRIDE).sqrt(), PATCH // STRIDE, 1)
        squares = F.avg_pool2d(texture * self.usable[:, None], 2).flatten(1)
        chosen = squares.topk(min(_SQUARES, self.cells**2)).indices
        across = 2 * self.cells
        corners = 2 * (chosen // self.cells * across + chosen % self.cells)
        return (corners[..., None] + corners.new_tensor([0, 1, across, across + 1])).flatten(1)

    def hits(self, octave: Octave) -> list[Hit]:
        origins = self._origins(octave.descriptors)
        scores, hits = self._scores(octave.descriptors, origins), []
        for flat in np.argsort(-scores.ravel(), kind="stable")[:_KEPT]:
            turn, hit = divmod(flat, scores.shape[1])
            placed = octave.search_from_octave @ geometry.translation(*STRIDE * origins[turn, hit, ::-1])
            hits.append(Hit(float(scores[turn, hit]), placed @ np.linalg.inv(self.template_from_views[turn])))
        return hits

    def _origins(self, descriptors: np.ndarray) -> np.ndarray:
        """(turns, hits, 2): the row and column, in strides, at which each view may begin."""
        ours, turns, width = self._quick_queries, len(self.queries), descriptors.shape[1]
        rows, integers = max(1, _CHUNK // width), ours.dtype == torch.int8
        # One buffer for every chunk: fresh pages would cost more than the products.
        buffer = ours.new_empty(len(ours) * rows * width, dtype=torch.int32 if integers else ours.dtype)
        scores, found = buffer.new_empty(turns, 0), ours.new_empty(turns, 0, dtype=torch.long)
        for top in range(0, len(descriptors), rows):
            chunk = torch.from_numpy(descriptors[top : top + rows]).flatten(0, 1).to(ours)
            products = buffer[: len(ours) * len(chunk)].view(turns, -1, len(chunk))
            (torch._int_mm if integers else torch.mm)(ours, chunk.T, out=products.flatten(0, 1))
            indices = top * width + torch.arange(len(chunk), device=ours.device).expand(turns, -1)
            scores, found = torch.cat([scores, products.amax(dim=1)], 1), torch.cat([found, indices], 1)
            scores, kept = scores.topk(min(_HITS, scores.shape[1]))
            found = found.gather(1, kept)
        cells = np.stack(np.divmod(found.cpu().numpy(), width), axis=-1)
        theirs = torch.from_numpy(descriptors[cells[..., 0], cells[..., 1]]).to(self.queries)
        probes = self.probes.gather(1, (theirs @ self.queries.mT).argmax(dim=-1)).cpu().numpy()
        return 2 * cells - np.stack(np.divmod(probes, 2 * self.cells), axis=-1)

    def _scores(self, descriptors: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """How well all of the octave's patches under each view agree with it, give or take a stride."""
        across = 2 * self.cells
        cells = (origins[:, :, None] + 1) // 2 + np.indices((self.cells,) * 2).reshape(2, -1).T
        inside = cells.clip(0, np.array(descriptors.shape[:2]) - 1)
        theirs = descriptors[inside[..., 0], inside[..., 1]] * (inside == cells).all(axis=-1, keepdims=True)
        ours = self.descriptors.flatten(1, 2)
        likeness = (torch.from_numpy(theirs).to(ours).flatten(1, 2) @ ours.mT).float().cpu().numpy() / UNIT
        own = (2 * cells - origins[:, :, None]).reshape(len(self.queries), -1, 1, 2)
        nearby = (own + np.indices((3, 3)).reshape(2, -1).T - 1).clip(0, across - 1) @ [across, 1]
        agreement = np.take_along_axis(likeness, nearby, axis=-1).max(axis=-1)
        counted = np.take_along_axis(self.usable.flatten(1).cpu().numpy(), nearby[..., 4], axis=1)
        counted &= theirs.any(axis=-1).reshape(counted.shape)
        total, count = (x.reshape(cells.shape[:3]).sum(axis=-1) for x in (agreement * counted, counted))
        return total / np.maximum(count, 1) ** _DISCOUNT
