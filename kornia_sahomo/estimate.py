"""The one call that most people need."""

from functools import cache

from numpy.typing import ArrayLike

from kornia_sahomo.geometry import Motion
from kornia_sahomo.io.images import ImageLike, read_picture
from kornia_sahomo.result import HomographyResult
from kornia_sahomo.sahomo import SAHomo


@cache
def _shipped_model() -> SAHomo:
    return SAHomo()


def estimate_homography(
    template: ImageLike,
    search: ImageLike,
    motion: Motion = "homography",
    initial: ArrayLike | None = None,
    *,
    template_mask: ImageLike | None = None,
    search_mask: ImageLike | None = None,
    model: SAHomo | None = None,
) -> HomographyResult:
    """Find the homography from template pixels to search pixels, or say why there is none.

    Each image is a path, an RGB or grey array (H, W[, C]) or a tensor (C, H, W), of any bit depth.
    They may be up to 8x apart in scale either way, at any rotation, and from different sensors.
    Pixels that are NaN, transparent or zero in the image's mask are left out.
    Pixel centres are integers, so the result goes straight into `cv2.warpPerspective`.

    `motion` is "shift", "rigid", "similarity", "affine" or "homography", and the matrix has exactly that
    form. With `initial`, a rough (3, 3) answer, only its surroundings are searched.

    Raises `InputError` for an unreadable image. Finding no answer is a result, not an error.
    """
    images = (
        read_picture(template, "template", template_mask),
        read_picture(search, "search image", search_mask),
    )
    return (_shipped_model() if model is None else model).align(*images, motion, initial).result
