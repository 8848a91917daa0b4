"""An image that can be viewed at any scale and pose without aliasing."""

from math import ceil, log2, sqrt

import numpy as np
import torch
from torch import Tensor

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Size
from kornia_sahomo.grey import to_grey
from kornia_sahomo.imaging import eroded, filtered, gaussian, halved, warped
from kornia_sahomo.io.images import Picture

# Bilinear sampling aliases little until it skips this many pixels.
LONGEST_STEP = 1.42


def _filled(grey: Tensor, shown: Tensor) -> Tensor:
    """Gaps take the mean of ever wider surroundings, so that their rims do not look like edges."""
    if min(grey.shape) < 2 or shown.all():
        return torch.where(shown > 0, grey, (grey * shown).sum() / shown.sum().clamp_min(1))
    total, weight = (filtered(halved(x), gaussian(0.7)) for x in (grey * shown, shown))
    coarse = _filled(total / weight.clamp_min(1e-6), (weight > 1e-3).to(grey.dtype))
    return torch.where(shown > 0, grey, warped(coarse, geometry.scaling(0.5), geometry.size_of(grey)))


class Pyramid:
    """Octaves of an image, each made when first needed. `shown` is zero in the image's gaps.

    With `image_from_pixels`, the pixels are a window of a larger image, in whose coordinates views are given.
    Colour and whole numbers serve on the CPU only.
    """

    def __init__(
        self,
        pixels: np.ndarray | Tensor,
        shown: Tensor | None = None,
        image_from_pixels: np.ndarray | None = None,
    ) -> None:
        self.pixels, self.size = torch.as_tensor(pixels), geometry.size_of(pixels)
        placed = np.eye(3) if image_from_pixels is None else image_from_pixels
        self.outline = geometry.transform(placed, geometry.corners(self.size))
        self.pitch = float(placed[0, 0])
        self.side = self.pitch * sqrt(self.size[0] * self.size[1])  # of a square of the same area
        self._octaves = {0: (self.pixels, np.linalg.inv(placed))}
        # Dead pixels and thin lines are filled well enough to be used.
        self._shown = None if shown is None else Pyramid(eroded(1 - eroded(1 - shown)), None, placed)

    @classmethod
    def of(cls, picture: Picture, weight: Tensor, image_from_pixels: np.ndarray | None = None) -> Pyramid:
        """In grey, for the network that has this weight. Coordinates take its type, so it is never half."""
        grey = torch.from_numpy(to_grey(*picture)).to(
            weight.device, torch.promote_types(weight.dtype, torch.float32)
        )
        shown = None if picture.shown is None else torch.from_numpy(picture.shown.copy()).to(weight.device)
        return cls.of_grey(grey, shown, image_from_pixels)

    @classmethod
    def of_grey(
        cls, grey: Tensor, shown: Tensor | None, image_from_pixels: np.ndarray | None = None
    ) -> Pyramid:
        shown = None if shown is None else shown.to(grey.dtype)
        return cls(grey if shown is None else _filled(grey, shown), shown, image_from_pixels)

    def octave(self, step: float) -> tuple[Tensor, np.ndarray]:
        """The octave to sample at every `step` of the image's pixels, and `octave_from_image`."""
        wanted = max(0, min(ceil(log2(step / self.pitch / LONGEST_STEP)), min(self.size).bit_length() - 2))
        for index in range(len(self._octaves), wanted + 1):  # two threads at once would make the same
            last, last_from_image = self._octaves[index - 1]
            self._octaves[index] = halved(last), geometry.scaling(0.5) @ last_from_image
        return self._octaves[wanted]

    def view(
        self,
        image_from_view: np.ndarray | Tensor,
        size: Size,
        *,
        step: float | None = None,
        border: str = "border",
    ) -> Tensor:
        """Resample into a view of `size`, whose pixels lie `step` image pixels apart."""
        if isinstance(image_from_view, np.ndarray):
            octave, octave_from_image = self.octave(step or geometry.magnification(image_from_view, size))
            return warped(octave, octave_from_image @ image_from_view, size, border)
        octave, octave_from_image = self.octave(
            step or geometry.magnification(image_from_view.detach().numpy(), size)
        )
        return warped(octave, torch.from_numpy(octave_from_image) @ image_from_view, size, border)

    def coverage(
        self, image_from_view: np.ndarray, size: Size, margin: float = 0.0, *, step: float | None = None
    ) -> Tensor:
        """1 where a view's pixel is in no gap and at least `margin` image pixels inside the image, else 0."""
        margin = min(margin / self.pitch, min(self.size) / 4)
        width, height = self.size[0] - 2 * margin, self.size[1] - 2 * margin
        # The image as a single pixel: a nearest-neighbour warp then tests every pixel of the view.
        pixel_from_pixels = geometry.scaling(1 / width, 1 / height) @ geometry.translation(-margin, -margin)
        one = self.pixels.new_ones(1, 1, dtype=None if self.pixels.is_floating_point() else torch.float32)
        inside = warped(one, pixel_from_pixels @ self._octaves[0][1] @ image_from_view, size, "zeros")
        if self._shown is None:
            return inside
        inside *= self._shown.view(image_from_view, size, step=step) > 0.8
        return eroded(inside) if margin else inside

    @property
    def has_gaps(self) -> bool:
        return self._shown is not None
