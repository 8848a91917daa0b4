import cv2
import numpy as np
import pytest

from kornia_sahomo import geometry
from kornia_sahomo.data.pairs import PairShape
from kornia_sahomo.evaluation.metrics import corner_error, mace, share_with_interval
from kornia_sahomo.evaluation.protocol import make_pair
from tests.sahomo.scenes import photo


def test_mace_is_equation_20_and_counts_a_refusal_as_1000():
    shifted = corner_error(geometry.translation(3, 4), np.eye(3), (100, 50))
    refused, singular = (
        corner_error(estimate, np.eye(3), (100, 50)) for estimate in (None, np.zeros((3, 3)))
    )
    assert mace([shifted, refused, singular, 5000]) == pytest.approx((5 + 3000) / 4)


def test_wilson_interval():
    assert share_with_interval(90, 100) == "90 (83-94)"


def test_a_pairs_truth_warps_its_search_image_onto_its_template():
    image = photo("astronaut")
    _, template, search, truth = make_pair(
        np.random.default_rng(0), image, image, PairShape(256, 256, (2.0, 3.0))
    )

    def likeness(homography):
        warped = cv2.warpPerspective(
            search, homography, (256, 256), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
        return np.corrcoef(warped[warped > 0], template[warped > 0])[0, 1]

    assert likeness(truth) > max(0.98, likeness(geometry.translation(0.5, 0.5) @ truth))


def test_textureless_crops_are_dropped():
    flat = np.full((64, 64, 3), 128, np.uint8)
    assert make_pair(np.random.default_rng(0), flat, flat, PairShape(64, 64)) is None
