"""The cheap tries, which need no network: NCC at every zoom, and phase correlation."""

from functools import cache

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.imaging import box, filtered
from kornia_sahomo.models.extractor import normalise_contrast
from kornia_sahomo.models.fitting import resample
from kornia_sahomo.search.hypothesis import Hypothesis
from kornia_sahomo.search.views import Frame, blurred, render, whole_frame

_PATCH = 11  # px of the template's middle that are correlated
# The search image's side in px, and the zooms tried there. The template is 20 to 45 px across in each.
_LEVELS = (40, (0.9, 1.1, 1.35, 1.7)), (88, (2.1, 2.6, 3.2, 4.0)), (160, (5.0, 6.2, 7.7))
_TURNS, _STRETCH = (-14, 0, 14), 1.25
_BLUR = 0.9
_HITS = 6  # at each level
_SHIFTS, _LEAST_PEAK = 4, 6.0  # of phase correlation: how many; in deviations of its noise


def peaks(scores: np.ndarray, least: float, most: int | None = None) -> np.ndarray:
    """(N, 2) columns and rows of the local maxima, the highest first."""
    flat = np.flatnonzero((scores == cv2.dilate(scores, np.ones((5, 5), np.uint8))) & (scores > least))
    best = flat[np.argsort(-scores.flat[flat], kind="stable")[:most]]
    return np.column_stack(np.divmod(best, scores.shape[1])[::-1])


def normalised(patches: Tensor) -> Tensor:
    centred = (patches - patches.mean(dim=(-2, -1), keepdim=True)).flatten(-2)
    return F.normalize(centred, dim=-1).view(patches.shape)


def patch_norms(image: Tensor, side: int) -> Tensor:
    """The divisor of NCC, for every whole patch of an odd side."""
    mean, square = (
        filtered(x, box(side))[side // 2 : -(side // 2), side // 2 : -(side // 2)] for x in (image, image**2)
    )
    return side * (square - mean**2).clamp_min(1e-5).sqrt()


def correlated(image: Tensor, patches: Tensor, shape: tuple[int, ...], whiten: bool = False) -> Tensor:
    """Circular correlation over at least `shape`, by FFT."""
    shape = tuple(next_fast_len(length, True) for length in shape)
    spectrum = torch.fft.rfft2(image, shape) * torch.fft.rfft2(patches, shape).conj()
    if whiten:  # halfway, which sharpens the peaks without raising the noise to their level
        spectrum *= torch.view_as_real(spectrum).square().sum(dim=-1).add(1e-12).rsqrt().sqrt()
    return torch.fft.irfft2(spectrum, shape)


@cache
def _distortions() -> np.ndarray:
    """Each turn alone, and with a stretch along each of four directions."""
    stretch = np.diag([_STRETCH**0.5, _STRETCH**-0.5, 1])
    axes = [geometry.turning(degrees, (1, 1)) for degrees in (0, 45, 90, 135)]
    shapes = [np.eye(3), *(axis @ stretch @ axis.T for axis in axes)]
    return np.array([geometry.turning(degrees, (1, 1)) @ shape for degrees in _TURNS for shape in shapes])


def ncc_sweep(pair: Hypothesis, fineness: int = 1, degrees: float = 0.0) -> list[Hypothesis]:
    """Places where the template's middle correlates. At a `fineness` of two it is half as large a part."""
    template, search, hits = pair.template, pair.search, []
    middle = geometry.translation(*template.outline.mean(axis=0))
    corner = geometry.translation(*[-(_PATCH // 2)] * 2)
    middle = middle @ geometry.turning(degrees, (1, 1))
    for side, zooms in _LEVELS:
        frame = whole_frame(search, search.side / side / fineness)
        if min(frame.size) < _PATCH:
            continue
        pitches = [np.diag([*[template.side * zoom / side / fineness] * 2, 1]) for zoom in zooms]
        arounds = [Frame(middle @ pitch @ corner, (_PATCH, _PATCH)).widened(6) for pitch in pitches]
        views = blurred([(template, around) for around in arounds], _BLUR).view(len(zooms), *arounds[0].size)
        view_from_patches = geometry.translation(*[_PATCH // 2 + 6] * 2) @ _distortions() @ corner
        count, matrices = len(view_from_patches), views.new_tensor(view_from_patches)
        patches = resample(views.expand(count, -1, -1, -1), matrices, (_PATCH, _PATCH))[0]
        view = blurred([(search, frame)], _BLUR) - 0.5
        filters = normalised(patches).flatten(0, 1)[:, None]
        products = F.conv2d(view[None, None], filters)[0]
        likeness = products.amax(dim=0) / patch_norms(view, _PATCH)
        found = peaks(likeness.numpy(force=True), 0.5, _HITS * fineness)
        for (x, y), index in zip(
            found, products[:, found[:, 1], found[:, 0]].argmax(dim=0).tolist(), strict=True
        ):
            distortion, zoom = divmod(index, len(zooms))
            patch_from_template = np.linalg.inv(middle @ pitches[zoom] @ _distortions()[distortion] @ corner)
            hits.append(pair.at(frame.image_from_view @ geometry.translation(x, y) @ patch_from_template))
    return hits


def phase_correlation(pair: Hypothesis, frames: tuple[Frame, Frame]) -> list[Hypothesis]:
    """The likeliest shifts between two views, down to a narrow overlap. Area counts, not contrast."""
    if min(*frames[0].size, *frames[1].size) < 16:
        return []
    views = render(pair.template, frames[0]), render(pair.search, frames[1])
    template, search = ((normalise_contrast(pixels) * shown)[0, 0] for pixels, shown in views)
    (height, width) = template.shape
    shape = tuple(a + b for a, b in zip(template.shape, search.shape, strict=True))
    padded = F.pad(search, (width, 0, height, 0))
    products = (
        correlated(padded, template, shape, whiten=True)[: shape[0], : shape[1]].abs().numpy(force=True)
    )
    down, across = (
        np.minimum(np.arange(total), np.arange(total, 0, -1))
        .clip(8, min(own, total - own))
        .astype(np.float32)
        for total, own in zip(shape, template.shape, strict=True)
    )
    scores = products / np.sqrt(down[:, None] * across)
    found = peaks(scores, _LEAST_PEAK * 1.25 * scores.mean(), _SHIFTS) - (width, height)
    return [pair.between(frames, geometry.translation(*shift)) for shift in found]
