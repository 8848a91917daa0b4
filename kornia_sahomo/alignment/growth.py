"""Proposals for scenes that repeat too finely for SDBM, when both images are from one kind of sensor.

A small patch is correlated with the search image at every zoom, and the best hits are grown by ECC
until they hold the whole template. On a grid this finds some bay, from which `repeats` finds the right one.
"""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from kornia_sahomo import geometry
from kornia_sahomo.alignment.mismatch import Mismatch, blurred
from kornia_sahomo.alignment.views import Frame
from kornia_sahomo.pyramid import Pyramid

ZOOMS = tuple(np.geomspace(1, 8, 11))

_PATCH, _WINDOW = 12, 18  # px that are correlated, and px across the first window that is fitted
_BLUR = 0.9
_LARGEST_SEARCH = 600  # px
_HITS = 8  # at each zoom
_STRETCH = 1.25
# For each growing window: px across it, and how many places go on to the next.
_WINDOWS = (24, 20), (36, 8), (56, 4), (80, 3)
_LEAST_CORRELATION = 0.6


@cache
def _distortions(turns: tuple[int, ...]) -> np.ndarray:
    """Each turn alone, and with a stretch along each of four directions."""
    stretch = np.diag([_STRETCH**0.5, _STRETCH**-0.5, 1])
    axes = [geometry.turning(degrees, (1, 1)) for degrees in (0, 45, 90, 135)]
    shapes = [np.eye(3), *(axis @ stretch @ axis.T for axis in axes)]
    return np.array([geometry.turning(degrees, (1, 1)) @ shape for degrees in turns for shape in shapes])


def _hits(
    template: Pyramid, search: Pyramid, share: float, turns: tuple[int, ...], zooms: Sequence[float]
) -> list[np.ndarray]:
    """`search_from_template` at the peaks of the normalised correlation."""
    pitch, half = share * template.side / _WINDOW, (_PATCH - 1) / 2
    middle = geometry.translation(*geometry.corners(template.size).mean(axis=0)) @ np.diag([pitch, pitch, 1])
    template_from_patches = middle @ _distortions(turns) @ geometry.translation(-half, -half)
    frames = (Frame(matrix, (_PATCH, _PATCH)).widened(2) for matrix in template_from_patches)
    patches = torch.from_numpy(np.array([blurred(template, frame, _BLUR)[2:-2, 2:-2] for frame in frames]))
    centred = (patches - patches.mean(dim=(1, 2), keepdim=True)).flatten(1)
    filters = F.normalize(centred).view(-1, 1, _PATCH, _PATCH)
    hits = []
    for zoom in zooms:
        size = np.round(np.array(search.size) / search.side * _WINDOW * zoom / share).astype(int).tolist()
        if min(size) < _PATCH or size[0] * size[1] > _LARGEST_SEARCH**2:
            continue
        frame = Frame(geometry.resizing(size, search.size), tuple(size))
        view = blurred(search, frame, _BLUR) - 0.5
        with torch.autocast("cpu", enabled=False):
            planes = torch.from_numpy(view)[None, None]
            products = F.conv2d(planes, filters.to(memory_format=torch.channels_last))[0].permute(1, 2, 0)
        best = products.amax(dim=-1).numpy()
        mean, square = (cv2.blur(x, (_PATCH, _PATCH), anchor=(0, 0)) for x in (view, view * view))
        likeness = best / np.sqrt((square - mean * mean).clip(1e-5))[: len(best), : best.shape[1]]
        rows, columns = np.nonzero(likeness == cv2.dilate(likeness, np.ones((5, 5), np.uint8)))
        for index in np.argsort(-likeness[rows, columns], kind="stable")[:_HITS]:
            row, column = rows[index], columns[index]
            patch_from_template = np.linalg.inv(template_from_patches[int(products[row, column].argmax())])
            hits.append(frame.image_from_view @ geometry.translation(column, row) @ patch_from_template)
    return hits


def grow_places(
    template: Pyramid, search: Pyramid, share: float, turns: tuple[int, ...], zooms: Sequence[float]
) -> list[np.ndarray]:
    """A few `search_from_template`, the best first, from a patch of `share` of the template's side."""
    places = _hits(template, search, share, turns, zooms)
    for index, (side, kept) in enumerate(_WINDOWS):
        window = Mismatch(template, search, share ** (1 - index / (len(_WINDOWS) - 1)), side)
        # A few pixels cannot fix the perspective.
        nudged = [window.nudge(place, steps=8, affine=index == 0) for place in places]
        ranked = sorted(nudged, key=lambda found: -found.correlation)[:kept]
        places = [found.homography for found in ranked if found.correlation > _LEAST_CORRELATION]
    return places
