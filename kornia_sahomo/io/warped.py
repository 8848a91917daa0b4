"""The template as it lies in the search image, as a file."""

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Size
from kornia_sahomo.io.images import Picture
from kornia_sahomo.pyramid import Pyramid


def warped_suffix(template: Picture) -> str:
    """PNG holds 8 and 16 bits; other values need a floating-point TIFF."""
    return ".png" if template.pixels.dtype in (np.uint8, np.uint16) else ".tif"


def encode_warped(template: Picture, search_from_template: np.ndarray, size: Size) -> bytes:
    """The template's own values on the search image's pixels. The rest is transparent, or NaN in a TIFF."""
    (pixels, shown), suffix = template, warped_suffix(template)
    pixels = pixels if suffix == ".png" else pixels.astype(np.float32)
    template_from_search = np.linalg.inv(search_from_template)
    step = 1 / geometry.magnification(search_from_template, geometry.size_of(pixels))

    def warp(image: np.ndarray) -> np.ndarray:
        return Pyramid(image.copy()).view(template_from_search, size, step=step).numpy()

    outside = Pyramid(pixels.copy()).coverage(template_from_search, size).numpy() == 0
    if shown is None:
        warped = warp(pixels)
    else:  # a weighted mean, so that what lies in a gap does not bleed into its rim
        weight = warp(shown.astype(np.float32))
        mean = (warp(np.where(shown.T, pixels.T, 0).T.astype(np.float32)).T / weight.clip(0.5).T).T
        warped = (mean.round() if suffix == ".png" else mean).astype(pixels.dtype)
        outside |= weight < 0.5
    if suffix == ".png":
        warped = cv2.cvtColor(warped, cv2.COLOR_RGB2BGRA if warped.ndim == 3 else cv2.COLOR_GRAY2BGRA)
    elif warped.ndim == 3:
        warped = cv2.cvtColor(warped, cv2.COLOR_RGB2BGR)
    warped[outside] = 0 if suffix == ".png" else np.nan
    return cv2.imencode(suffix, warped)[1].tobytes()
