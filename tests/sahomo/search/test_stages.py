import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kornia_sahomo import SAHomo, geometry, imaging
from kornia_sahomo.grey import to_grey
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.search.correlation import ncc_sweep
from kornia_sahomo.search.fit import fit_step, spread
from kornia_sahomo.search.hypothesis import Hypothesis
from kornia_sahomo.search.iherm import measure_cells
from kornia_sahomo.search.lucas_kanade import grow
from kornia_sahomo.search.matches import Matches, moved
from kornia_sahomo.search.photometric import measure_blocks
from kornia_sahomo.search.repeats import find_repeats
from kornia_sahomo.search.views import frame_around
from tests.sahomo.scenes import close_up, error_of, photo

TILT = np.array([[0.9, 0.2, 4], [-0.1, 1.1, -3], [1e-3, 0, 1]])


def near(pair, x=0.0, y=0.0):
    images = (Pyramid(to_grey(image)) for image in pair[1:3])
    return Hypothesis(*images, geometry.translation(x, y) @ pair.search_from_template)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: imaging.warped(x, TILT, (50, 30)),
        lambda x: imaging.warped(x, TILT + 1e-4, (50, 30), "zeros"),
        lambda x: imaging.filtered(x, np.array([1.0, -2, 5]), imaging.gaussian(1.0)),
        imaging.halved,
    ],
)
def test_torch_and_opencv_give_the_same_images(operation):
    image = torch.rand(37, 45)
    torch.testing.assert_close(operation(image.clone().requires_grad_()), operation(image), atol=1e-4, rtol=0)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("tone", [lambda x: x, lambda x: 255 - x, lambda x: np.cos(x / 60.0)])
def test_blocks_reach_a_tenth_of_a_pixel_through_any_tone_curve(tone, swapped):
    pair = close_up("camera")
    place = near(pair._replace(template=tone(pair.template)), 1.0, -0.8)
    place = Hypothesis(place.search, place.template, np.linalg.inv(place.homography)) if swapped else place
    for _ in range(8):
        fit = fit_step(torch.from_numpy(place.homography), [measure_blocks(place, 800).matches], "homography")
        place = place.at(fit.homography().numpy())
    assert error_of(np.linalg.inv(place.homography) if swapped else place.homography, pair) < 0.1


@torch.no_grad()
def test_iherm_removes_most_of_an_error_in_one_pass():
    pair = close_up("astronaut")
    assert error_of(measure_cells(SAHomo(), near(pair, 8, -6), 96).homography, pair) < 2


def test_repeats_are_found_a_period_away_and_only_where_there_are_any():
    tiled = close_up(np.tile(photo("astronaut")[60:160, 170:270], (5, 5, 1)), zoom=4)
    steps = [x.homography @ np.linalg.inv(tiled.search_from_template) for x in find_repeats(near(tiled))]
    periods = np.array(steps)[:, :2, 2] / 100
    np.testing.assert_allclose(periods, periods.round(), atol=0.03)
    assert find_repeats(near(close_up("astronaut"))) == []


@pytest.mark.parametrize("degrees", [0, 100])
def test_the_cheap_try_places_a_close_up_without_any_network(degrees):
    pair = close_up("gravel", 3, degrees)
    assert error_of(grow(ncc_sweep(near(pair), 2, -degrees), 0.25)[0].homography, pair) < 0.5


def test_the_fits_noise_predicts_the_scatter_of_its_corners():
    points, truth = 100 * torch.rand(120, 2).double(), torch.from_numpy(TILT)
    information, errors = 100 * torch.eye(2).double().expand(120, 2, 2), []
    for _ in range(100):
        noisy = Matches(points, moved(truth, points) + 0.1 * torch.randn(120, 2), information, None, 1.0, 1.0)
        fit = fit_step(truth, [noisy], "homography")
        errors.append(geometry.corner_distance(fit.homography().numpy(), TILT, (100, 100)))
    for kind in ("noise", "jackknife"):
        predicted = spread(fit.homography().numpy(), fit.deviations()[kind], geometry.corners((100, 100)))
        assert 0.6 < np.mean(errors) / predicted < 1.3


@given(st.integers(24, 3000), st.integers(24, 3000))
def test_a_frame_holds_its_whole_image(width, height):
    outline = geometry.corners((width, height))
    frame = frame_around(outline, 96)
    inside = geometry.transform(np.linalg.inv(frame.image_from_view), outline)
    assert (inside > -0.5).all() and (inside < np.array(frame.size) - 0.5).all()
