"""An image that can be viewed at any scale and pose without aliasing."""

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Size

# Bilinear sampling aliases little until it skips this many pixels.
LONGEST_STEP = 1.42
_NEARBY = np.ones((5, 5), np.uint8)


class Pyramid:
    """Octaves of an image, each made when first needed. `shown` is false in the image's gaps."""

    def __init__(self, image: np.ndarray, shown: np.ndarray | None = None) -> None:
        self.size = geometry.size_of(image)
        self._octaves = [image]
        self._shown = None
        if shown is not None:
            # Dead pixels and thin lines are filled well enough to be used.
            self._shown = Pyramid(cv2.morphologyEx(shown * np.uint8(255), cv2.MORPH_CLOSE, _NEARBY))

    @property
    def side(self) -> float:
        """The side of a square of the same area."""
        return float(np.sqrt(self.size[0] * self.size[1]))

    def octave(self, step: float) -> tuple[np.ndarray, np.ndarray]:
        """The octave to sample at every `step` original pixels, and `octave_from_image`."""
        wanted = max(0, int(np.ceil(np.log2(step / LONGEST_STEP))))
        while len(self._octaves) <= wanted and min(self._octaves[-1].shape[:2]) >= 4:
            last = self._octaves[-1]
            even = last[: last.shape[0] // 2 * 2, : last.shape[1] // 2 * 2]
            self._octaves.append(cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        index = min(wanted, len(self._octaves) - 1)
        return self._octaves[index], geometry.scaling(0.5**index)

    def complete(self) -> None:
        """Make every octave now, after which threads may share the pyramid."""
        self.octave(self.side)
        if self._shown:
            self._shown.complete()

    def view(
        self,
        image_from_view: np.ndarray,
        size: Size,
        *,
        step: float | None = None,
        border: int = cv2.BORDER_REPLICATE,
    ) -> np.ndarray:
        """Resample into a view of `size`, whose pixels lie `step` image pixels apart."""
        octave, octave_from_image = self.octave(step or geometry.magnification(image_from_view, size))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(
            octave, octave_from_image @ image_from_view, size, flags=flags, borderMode=border
        )

    def coverage(
        self, image_from_view: np.ndarray, size: Size, margin: float = 0.0, *, step: float | None = None
    ) -> np.ndarray:
        """1 where a view's pixel is in no gap and at least `margin` image pixels inside the image, else 0."""
        width, height = self.size[0] - 2 * margin, self.size[1] - 2 * margin
        # The image as a single pixel: a nearest-neighbour warp then tests every pixel of the view.
        pixel_from_image = geometry.scaling(1 / width, 1 / height) @ geometry.translation(-margin, -margin)
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        inside = cv2.warpPerspective(
            np.ones((1, 1), np.uint8), pixel_from_image @ image_from_view, size, flags=flags
        )
        if self._shown is None:
            return inside
        shown = self._shown.view(image_from_view, size, step=step)
        return np.where((cv2.erode(shown, _NEARBY) if margin else shown) > 200, inside, 0)

    @property
    def has_gaps(self) -> bool:
        return self._shown is not None
