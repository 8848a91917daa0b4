"""The paper's pair generator (its figure 7) and scale discrepancy ratio."""

from dataclasses import dataclass

import cv2
import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Size


@dataclass(frozen=True)
class PairShape:
    """Sizes and ranges of a generated pair. The defaults are the paper's."""

    template: int = 768
    search: int = 768
    discrepancy: tuple[float, float] = (1.0, 8.0)
    perturbation: float = 0.25  # rho, as a share of the search image's side
    rotation: float = 0.0  # degrees either way, on top of the perturbation
    least_inside: float = 0.5
    # The paper's Z selects its protocol to the letter: a patch from within the crop, and no added noise.
    most_zoom: float | None = None


def scale_discrepancy(search_from_template: np.ndarray, template: Size, search: Size) -> float:
    """SDR, equation 19."""
    footprint = geometry.area(geometry.transform(search_from_template, geometry.corners(template)))
    ratio = abs(footprint) / geometry.area(geometry.corners(search))
    return float(np.sqrt(max(ratio, 1 / ratio)))


def perturb_corners(size: Size, offsets: np.ndarray) -> np.ndarray:
    """The homography that moves an image's corners by (4, 2) offsets."""
    outline = geometry.corners(size)
    return cv2.getPerspectiveTransform(outline.astype(np.float32), (outline + offsets).astype(np.float32))


def draw_homography(rng: np.random.Generator, shape: PairShape) -> np.ndarray:
    """A random `search_from_template`: perturb the corners, then crop and enlarge a patch of the warp."""
    template, search = (shape.template,) * 2, (shape.search,) * 2
    margin = shape.perturbation * shape.search
    low, high = shape.discrepancy
    zooms, reach = (
        ((1.0, shape.most_zoom), 0.0) if shape.most_zoom else ((max(1.0, low / 1.5), high * 1.5), margin)
    )
    while True:
        warp_from_search = perturb_corners(search, rng.uniform(-margin, margin, (4, 2)))
        patch = shape.search / rng.uniform(*zooms)
        origin = rng.uniform(-reach, shape.search + reach - patch, 2)
        warp_from_template = geometry.translation(*origin) @ geometry.scaling(patch / shape.template)
        turn = geometry.turning(rng.uniform(-shape.rotation, shape.rotation), template)
        homography = np.linalg.inv(warp_from_search) @ warp_from_template @ turn
        if (
            geometry.is_proper(homography, template)
            and low <= scale_discrepancy(homography, template, search) <= high
            and geometry.share_inside(homography, template, search) >= shape.least_inside
        ):
            return homography / homography[2, 2]


def as_retrieved(
    rng: np.random.Generator, truth: np.ndarray, side: int, degrees: float, zoom: float
) -> np.ndarray:
    """`truth` with only a random turn and zoom within these limits left at the template's middle."""
    middle = np.full((1, 2), (side - 1) / 2)
    turn = geometry.turning(geometry.turn_at(truth, middle[0]) + rng.uniform(-degrees, degrees), (1, 1))
    step = zoom ** rng.uniform(-1, 1) / np.sqrt(np.linalg.det(geometry.jacobians(truth, middle)[0]))
    undone = truth @ geometry.translation(*middle[0]) @ turn @ np.diag([step, step, 1])
    undone = undone @ geometry.translation(*-middle[0])
    return undone / undone[2, 2] if geometry.is_proper(undone, (side, side)) else truth
