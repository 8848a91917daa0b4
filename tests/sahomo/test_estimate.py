"""The public call, with the shipped weights."""

import cv2
import numpy as np
import pytest
import torch

from kornia_sahomo import InputError, SAHomo, SAHomoConfig, estimate_homography, geometry
from tests.sahomo.scenes import close_up, error_of, photo, small_paper_config

MOSAIC = ("astronaut", "coffee", "camera"), ("motorcycle", "immunohistochemistry", "rocket")


@pytest.mark.parametrize(
    ("name", "zoom", "degrees"),
    [
        ("astronaut", 1.3, 0),
        ("coffee", 2.5, 10),
        ("camera", 4, -15),
        ("motorcycle", 8, 0),
        ("chelsea", 3, 90),
        ("astronaut", 3, 140),
        ("motorcycle", 5, 245),
    ],
)
def test_a_close_up_is_placed_at_any_zoom_and_rotation(name, zoom, degrees):
    pair = close_up(name, zoom, degrees)
    result = estimate_homography(pair.template, pair.search)
    assert result.success, result.reason
    assert result.homography.dtype == np.float64
    assert error_of(result.homography, pair) < min(0.25, 6 * result.corner_error)
    assert result.corner_error < 0.5


@pytest.mark.parametrize(
    ("size", "middle"), [((600, 150), (0.5, 0.5)), ((300, 400), (0.95, 0.6)), ((64, 64), (0.4, 0.4))]
)
def test_odd_shapes_and_partial_overlap(size, middle):
    pair = close_up("motorcycle", 4, size=size, middle=middle)
    assert error_of(estimate_homography(pair.template, pair.search).homography, pair) < 0.5


def test_the_template_may_be_the_wide_image():
    pair = close_up("astronaut", 4)
    result = estimate_homography(pair.search, pair.template)
    assert error_of(np.linalg.inv(result.homography), pair) < 0.2
    truth = geometry.transform(pair.search_from_template, result.keypoints1)
    assert np.linalg.norm(truth - result.keypoints0, axis=1).mean() < 0.3
    assert (np.abs(result.keypoints1 - 192) < 200).all()


def test_another_sensor():
    pair = close_up("motorcycle", 3)
    red, _, blue = np.moveaxis(pair.template.astype(np.float32), -1, 0)
    other = cv2.GaussianBlur(np.cos(blue / 70) + (red - blue) / 100, (0, 0), 2)
    assert error_of(estimate_homography(other, pair.search).homography, pair) < 1.5


def test_a_mask_hides_a_better_match():
    pair = close_up("astronaut", 4, middle=(0.7, 0.7))
    search, mask = pair.search.copy(), np.ones((512, 512), bool)
    search[:192, :192], mask[:192, :192] = cv2.resize(pair.template, (192, 192), interpolation=3), False
    assert error_of(estimate_homography(pair.template, search, search_mask=mask).homography, pair) < 0.2


@pytest.mark.parametrize("side", [0, 1])
def test_gaps_in_either_image_are_left_out(side):
    pair = close_up("astronaut", 2)
    images = [image.astype(np.float32) for image in pair[1:3]]
    images[side][200:260], images[side][:, 150:190], images[side][::17, ::13] = np.nan, np.nan, np.nan
    assert error_of(estimate_homography(*images).homography, pair) < 0.2


def test_the_predicted_error_grows_with_parallax():
    pair, grid = close_up("astronaut", 1.5), np.dstack(np.meshgrid(range(384), range(384)))
    drift = cv2.resize(np.random.default_rng(0).normal(0, 1, (6, 6, 2)), (384, 384))
    uneven = cv2.remap(pair.template, np.float32(grid + drift), None, cv2.INTER_CUBIC)
    result = estimate_homography(uneven, pair.search)
    assert 0.4 < error_of(result.homography, pair) / result.corner_error < 2.5


def test_neighbours_in_a_panorama():
    wide = photo("motorcycle")
    result = estimate_homography(wide[180:, 290:], wide[:330, :420])
    assert geometry.corner_distance(result.homography, geometry.translation(290, 180), (130, 150)) < 0.1


def test_a_32_px_crop():
    result = estimate_homography(photo("camera")[100:132, 230:262], photo("camera")[40:168, 170:298])
    assert geometry.corner_distance(result.homography, geometry.translation(60, 60), (32, 32)) < 0.1


def test_an_image_against_itself_is_the_identity():
    result = estimate_homography(photo("coffee"), photo("coffee"))
    assert geometry.corner_distance(result.homography, np.eye(3), (600, 400)) < 0.01


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (200, 200), np.uint8)


def stripes():
    return np.tile(cv2.resize(noise(0)[:1, :30], (300, 1), interpolation=cv2.INTER_CUBIC), (300, 1))


REFUSED = {
    "unrelated": lambda: (close_up("coffee").template, photo("astronaut")),
    "unrelated textures": lambda: (photo("grass"), photo("gravel")),
    "noise": lambda: (noise(0), noise(1)),
    "blank": lambda: (np.full((99, 99), 7), photo("coffee")),
    "all gaps": lambda: (photo("coffee"), np.full((99, 99), np.nan)),
    "tiny": lambda: (photo("coffee")[:8, :8], photo("coffee")),
    "sliver": lambda: (np.tile(noise(0)[:24], (1, 40)), photo("coffee")),
    "tiles": lambda: close_up(np.tile(photo("astronaut")[60:160, 170:270], (5, 5, 1)), zoom=4)[1:3],
    "chequerboard": lambda: close_up(photo("checkerboard"), zoom=2)[1:3],
    "stripes": lambda: close_up(np.dstack([stripes()] * 3), zoom=2)[1:3],
}


@pytest.mark.parametrize("case", REFUSED)
def test_pairs_without_one_answer_are_refused(case):
    result = estimate_homography(*REFUSED[case]())
    assert (result.success, result.homography, result.corner_error) == (False, None, None)
    assert len(result.reason.split()) >= 4


@pytest.mark.parametrize("config", [SAHomoConfig(), small_paper_config()], ids=["compact", "paper"])
def test_an_untrained_network_finds_nothing_across_sensors(config):
    pair = close_up("astronaut")
    assert not estimate_homography(np.cos(pair.template / 25.0), pair.search, model=SAHomo(config))


def test_the_same_input_gives_the_same_answer_and_leaves_the_global_generator_alone():
    pair, state = close_up("coffee"), torch.get_rng_state()
    first, second = (estimate_homography(pair.template, pair.search, model=SAHomo()) for _ in range(2))
    np.testing.assert_array_equal(first.homography, second.homography)
    assert torch.equal(state, torch.get_rng_state())


def test_one_window_of_a_facade_is_told_from_the_rest_by_its_brightness():
    window = np.pad(np.tri(45, 33, 15), ((13, 14), (18, 21)))
    levels = np.random.default_rng(0).normal(140, 12, (8, 8))
    facade = cv2.GaussianBlur(200 - np.kron(levels, window), (0, 0), 1).astype(np.uint8)
    pair = close_up(np.dstack([facade] * 3), zoom=3.5, middle=(0.7, 0.35))
    assert error_of(estimate_homography(pair.template, pair.search).homography, pair) < 0.3


def test_a_small_crop_of_a_large_image():
    rows = [np.hstack([photo(name)[:400, :400] for name in names]) for names in MOSAIC]
    wide = cv2.resize(np.vstack(rows), None, fx=1.3, fy=1.3)
    result = estimate_homography(wide[100:164, 250:314], wide)
    assert geometry.corner_distance(result.homography, geometry.translation(250, 100), (64, 64)) < 0.1


def test_a_nearer_look_alike_does_not_end_the_search():
    face = photo("astronaut")[20:276, 100:356]
    ripple = 1 + 0.3 * np.sin(np.arange(400) / 30)[:, None, None]
    wide = cv2.resize(photo("coffee"), (768, 768))
    wide[:400, :400] = (cv2.resize(face, (400, 400)) * ripple).clip(0, 255)
    wide[500:692, 500:692] = cv2.resize(face, (192, 192), interpolation=cv2.INTER_AREA)
    truth = geometry.translation(500, 500) @ geometry.scaling(0.75)
    assert geometry.corner_distance(estimate_homography(face, wide).homography, truth, (256, 256)) < 0.3


MOTIONS = {
    "shift": geometry.translation(90.3, 61.6),
    "rigid": geometry.translation(90, 60) @ geometry.turning(100, (200, 200)),
    "similarity": geometry.translation(150, 90) @ geometry.scaling(0.6) @ geometry.turning(20, (200, 200)),
    "affine": np.array([[0.8, 0.15, 100], [-0.05, 0.7, 90], [0, 0, 1]]),
}


@pytest.mark.parametrize("motion", MOTIONS)
def test_the_matrix_has_exactly_the_form_asked_for(motion):
    wide, truth = photo("astronaut"), MOTIONS[motion]
    template = cv2.warpPerspective(wide, truth, (200, 200), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    found = estimate_homography(255 - template[..., 2], wide, motion).homography
    (a, b, _), (c, d, _), last = found.tolist()
    assert geometry.corner_distance(found, truth, (200, 200)) < 0.2 and last == [0, 0, 1]
    assert motion == "affine" or (a, b) == (d, -c)
    assert motion not in ("shift", "rigid") or np.hypot(a, b) == pytest.approx(1, abs=1e-12)
    assert motion != "shift" or (a, b) == (1, 0)


def test_a_rough_answer_chooses_among_repeats_and_a_wrong_one_is_refused():
    pair = close_up(np.tile(photo("astronaut")[60:160, 170:270], (5, 5, 1)), zoom=4)
    rough = geometry.translation(7, -5) @ pair.search_from_template
    assert error_of(estimate_homography(*pair[1:3], initial=rough).homography, pair) < 0.2
    pair = close_up("astronaut", 4, middle=(0.3, 0.3))
    assert not estimate_homography(
        *pair[1:3], initial=geometry.translation(250, 250) @ pair.search_from_template
    )


@pytest.mark.parametrize(
    "options", [{"motion": "spin"}, {"initial": np.eye(2)}, {"initial": np.zeros((3, 3))}]
)
def test_a_bad_motion_or_rough_answer_is_bad_input(options):
    with pytest.raises(InputError, match="must be"):
        estimate_homography(noise(0), noise(1), **options)
