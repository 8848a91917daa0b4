"""A picture of an alignment."""

from io import BytesIO

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from kornia_sahomo import geometry
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.images import Picture
from kornia_sahomo.result import HomographyResult

_PANEL = 640  # px


def _eight_bit(picture: Picture) -> np.ndarray:
    pixels, shown = picture
    image = pixels if pixels.dtype == np.uint8 else (255 * to_grey(pixels, shown).clip(0, 1)).astype(np.uint8)
    return image if shown is None else (image.T * shown.T).T


def _thumbnail(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """8-bit RGB that fits a panel, and `thumbnail_from_image`."""
    size = geometry.size_of(image)
    width, height = (max(1, round(side * min(1.0, _PANEL / max(size)))) for side in size)
    small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    return np.dstack([small] * 3) if small.ndim == 2 else small, geometry.resizing(size, (width, height))


def plot_alignment(close_up: Picture, wide_image: Picture, result: HomographyResult) -> bytes:
    """The template, its outline in the search image, and the two interleaved as a chequerboard."""
    template, search = _eight_bit(close_up), _eight_bit(wide_image)
    (close, close_from_template), (wide, wide_from_search) = _thumbnail(template), _thumbnail(search)
    panels = {"template": close, "search image": wide}
    if result.homography is not None:
        search_from_close = result.homography @ np.linalg.inv(close_from_template)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        warped = cv2.warpPerspective(search, search_from_close, geometry.size_of(close), flags=flags)
        squares = (np.indices(close.shape[:2]) * 6 // max(close.shape)).sum(axis=0) % 2 == 0
        panels["both, in alternate squares"] = np.where(squares[..., None], close, np.atleast_3d(warped))
    figure = Figure(figsize=(4 * len(panels), 4.2), layout="constrained")
    axes = figure.subplots(1, len(panels))
    for axis, (title, image) in zip(axes, panels.items(), strict=True):
        axis.imshow(image)
        axis.set(title=title, xticks=[], yticks=[], autoscale_on=False)
    if result.homography is None:
        figure.suptitle(f"Refused: {result.reason}", wrap=True)
    else:
        outline = geometry.transform(
            wide_from_search @ result.homography, geometry.corners(geometry.size_of(template))
        )
        axes[1].add_patch(Polygon(outline, fill=False, edgecolor="lime", linewidth=2))
        figure.suptitle(f"Predicted corner error {result.corner_error:.2g} px")
    return as_png(figure)


def as_png(figure: Figure) -> bytes:
    figure.savefig(file := BytesIO(), format="png", dpi=100)
    return file.getvalue()
