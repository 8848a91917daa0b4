"""Pairs with known answers, made from scikit-image's photos. None of these was trained on."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
from skimage import data

from kornia_sahomo import SAHomoConfig, geometry
from kornia_sahomo.data.pairs import perturb_corners
from kornia_sahomo.evaluation.protocol import Pair, photograph

CONFIG_VERSION_1 = json.loads(Path(__file__).with_name("config-version-1.json").read_text())


@cache
def photo(name):
    image = data.stereo_motorcycle()[0] if name == "motorcycle" else getattr(data, name)()
    return image if image.ndim == 3 else np.dstack([image] * 3)


def close_up(wide, zoom=3.0, degrees=0.0, size=(384, 384), middle=(0.5, 0.5), seed=0):
    """A tilted close-up that shows about 1 / zoom of the side of `wide`, a photo or its name."""
    wide = photo(wide) if isinstance(wide, str) else wide
    rng = np.random.default_rng(seed)
    scale = np.sqrt(wide.shape[0] * wide.shape[1] / (size[0] * size[1])) / zoom
    truth = (
        geometry.translation(middle[0] * wide.shape[1], middle[1] * wide.shape[0])
        @ np.diag([scale, scale, 1])
        @ geometry.translation(-size[0] / 2, -size[1] / 2)
        @ geometry.turning(degrees, size)
        @ perturb_corners(size, rng.uniform(-0.06, 0.06, (4, 2)) * size)
    )
    template = cv2.warpPerspective(wide, truth, size, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    return Pair("", photograph(rng, template), photograph(rng, wide), truth / truth[2, 2])


def error_of(homography, pair):
    size = geometry.size_of(pair.template)
    return geometry.corner_distance(np.asarray(homography, np.float64), pair.search_from_template, size)


def as_batch(*images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


def small_paper_config():
    """The paper's modules at a size that runs in milliseconds."""
    paper = SAHomoConfig.paper()
    extractor = replace(paper.extractor, widths=(8, 16, 16, 16), csp_width=8, out_channels=32)
    return replace(
        paper, extractor=extractor, image_size=96, head_width=16, keypoint_grid=4, refiner_width=16
    )
