"""The demo's pair, made from a photo that scikit-image ships."""

import cv2
import numpy as np
from skimage import data

from kornia_sahomo import geometry
from kornia_sahomo.data.pairs import perturb_corners
from kornia_sahomo.evaluation.protocol import Pair, photograph


def demo_pair() -> Pair:
    """A grey close-up of a motorcycle's engine, 4.5x nearer, tilted and turned; and the whole garage."""
    photo, size = data.stereo_motorcycle()[0], (512, 512)
    tilt = perturb_corners(size, np.array([[40, 25], [-15, -30], [30, 20], [-25, -35]]))
    truth = geometry.translation(330, 260) @ geometry.scaling(1 / 4.5) @ geometry.turning(15, size) @ tilt
    close = cv2.warpPerspective(photo, truth, size, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    rng = np.random.default_rng(0)
    return Pair("motorcycle", photograph(rng, close)[..., 0], photograph(rng, photo), truth)
