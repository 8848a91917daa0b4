"""Pairs of which only a part is one homography."""

import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from kornia_sahomo import estimate_homography, geometry
from kornia_sahomo.data.pages import draw_cells, draw_page
from tests.sahomo.scenes import photo

GROUND = photo("immunohistochemistry")[..., 1].astype(np.float32)


def clouded():
    field = gaussian_filter(np.random.default_rng(1).normal(size=(400, 400)), 18)
    opacity = ((field - np.median(field)) / field.std() * 3).clip(0, 1)
    return 0.4 * GROUND[20:420, 35:435] * (1 - opacity) + 255 * opacity, GROUND[:400, :400], (35, 20)


def under_a_header():
    first, second = (0.2 * GROUND[top : top + 300] for top in (140, 0))
    first[:50] = second[:50] = draw_page(np.random.default_rng(0))[20:70, :512, 0]
    return first, second, (0, 140)


def two_motions(share):
    """The left part moves one way, faintly, and the rest another at full contrast."""
    first, second = GROUND[20:420, 60:460] * 0.25, GROUND[:400, 40:440] * 0.25
    edge, other = round(400 * share), photo("gravel")[..., 0]
    first[:, edge:], second[:, edge:] = other[:400, edge:400], other[30:430, edge:400]
    return first, second, (20, 20)


@pytest.mark.parametrize("twin", [(0, 270), (250, 20)])
def test_a_close_up_with_an_exact_twin_is_refused(twin):
    search, close_up = GROUND.copy(), photo("astronaut")[40:200, 140:300, 1]
    search[30:190, 40:200] = close_up
    assert estimate_homography(close_up, search)
    search[30 + twin[0] :, 40 + twin[1] :][:160, :160] = close_up
    assert "more than one place" in estimate_homography(close_up, search).reason


def test_relief_between_unlike_images_shows_in_the_predicted_error():
    ground = cv2.resize(GROUND, (768, 768), interpolation=cv2.INTER_CUBIC)
    y, x = np.indices((512, 512), np.float32)
    hill = 24 * np.exp(-(np.hypot(x - 430, y - 80) ** 2) / 2 / 160**2)
    template = np.abs(cv2.remap(ground, x + 120 + hill, y + 140 - hill, cv2.INTER_LINEAR) - 150)
    template += 150 * gaussian_filter(np.random.default_rng(0).normal(size=x.shape), 2)
    result = estimate_homography(template, ground)
    error = geometry.corner_distance(result.homography, geometry.translation(120, 140), (512, 512))
    assert 0.4 < error / result.corner_error < 3


def tiles():
    slide = np.hstack([draw_cells(np.random.default_rng(seed))[..., 0] for seed in (3, 5)])
    return slide[6:518, 461:973], slide[:512, :512], (461, 6)


def strips():
    scene = gaussian_filter(np.random.default_rng(0).normal(size=(220, 9000)), 4)
    return scene[12:212, 300:8800], scene[:200, :8500], (300, 12)


def lattice_with_a_title():
    page = np.full((700, 560), 255, np.uint8)
    cv2.putText(page, "HARBOUR CLAIM FORM", (60, 70), 0, 1.1, 0, 2)
    filled, rng = page.copy(), np.random.default_rng(0)
    for x, y in 30 * np.indices((15, 17)).reshape(2, -1).T + (70, 120):
        cv2.circle(page, (x, y), 9, 0, 1, cv2.LINE_AA)
        cv2.circle(filled, (x, y), 9, 0, -1 if rng.random() < 0.15 else 1, cv2.LINE_AA)
    return page, np.roll(filled, (28, 30), (0, 1)), (30, 28)


@pytest.mark.parametrize(
    "make", [clouded, under_a_header, lambda: two_motions(0.8), tiles, strips, lattice_with_a_title]
)
def test_the_motion_of_most_of_the_area_is_found(make):
    template, search, shift = make()
    result = estimate_homography(template, search)
    assert result, result.reason
    np.testing.assert_allclose(
        geometry.transform(result.homography, np.array([[20, 100]]))[0] - (20, 100), shift, atol=0.5
    )


def test_two_parts_of_a_page_a_line_apart_are_not_blended():
    first, second = (np.full((1200, 850), 255, np.uint8) for _ in range(2))
    rng = np.random.default_rng(0)
    for row in range(40):
        words = " ".join("".join(rng.choice(list("etaoinshrdlu"), 6)) for _ in range(9))
        for page, drop in ((first, 0), (second, 20 * (row > 17))):
            cv2.putText(page, words, (90, 140 + 23 * row + drop), 0, 0.6, 0, 1, cv2.LINE_AA)
    result = estimate_homography(first, second)
    parts = np.eye(3), geometry.translation(0, 20)
    assert not result or min(geometry.corner_distance(result.homography, x, (850, 1200)) for x in parts) < 1


def test_a_close_call_between_two_motions_is_refused():
    assert "more than one place" in estimate_homography(*two_motions(0.51)[:2]).reason
