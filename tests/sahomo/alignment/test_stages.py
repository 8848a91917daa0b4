from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kornia_sahomo import SAHomo, geometry
from kornia_sahomo.alignment.growth import ZOOMS, grow_places
from kornia_sahomo.alignment.photometric import align_photometrically
from kornia_sahomo.alignment.proposals import Proposal, strongest_first
from kornia_sahomo.alignment.refinement import refine
from kornia_sahomo.alignment.repeats import find_repeats
from kornia_sahomo.alignment.views import frame_around
from kornia_sahomo.grey import to_grey
from kornia_sahomo.models.precision import inference
from kornia_sahomo.pyramid import Pyramid
from tests.sahomo.scenes import close_up, error_of, photo


def pyramids(*images):
    return [Pyramid(to_grey(image)) for image in images]


@pytest.mark.parametrize(
    "tone", [lambda x: x, lambda x: 255 - x, lambda x: np.cos(x / 60.0)], ids=["same", "inverted", "folded"]
)
def test_the_finish_reaches_a_tenth_of_a_pixel_through_any_tone_curve(tone):
    pair = close_up("camera")
    start = geometry.translation(1.0, -0.8) @ pair.search_from_template
    fit = align_photometrically(*pyramids(tone(pair.template), pair.search), start, 800, 8, 0.01)
    assert error_of(fit.placement.homography, pair) < 0.1


def test_iherm_removes_most_of_an_error_in_one_pass():
    pair, model = close_up("astronaut"), SAHomo()
    start = geometry.translation(8, -6) @ pair.search_from_template
    with inference(model):
        refined = refine(model, *pyramids(pair.template, pair.search), start, 96)
    assert error_of(refined.placement.homography, pair) < 2


def test_repeats_are_found_a_period_away_and_only_where_there_are_any():
    tiled = close_up(np.tile(photo("astronaut")[60:160, 170:270], (5, 5, 1)), zoom=4)
    repeats = find_repeats(*pyramids(tiled.template, tiled.search), tiled.search_from_template)
    periods = (
        np.array([(repeat @ np.linalg.inv(tiled.search_from_template))[:2, 2] for repeat in repeats]) / 100
    )
    assert len(periods) > 0
    np.testing.assert_allclose(periods, periods.round(), atol=0.03)
    plain = close_up("astronaut")
    assert find_repeats(*pyramids(plain.template, plain.search), plain.search_from_template) == []


@pytest.mark.parametrize(("degrees", "turns"), [(0, (-14, 0, 14)), (100, (255, 270))])
def test_growth_places_a_close_up_without_any_network(degrees, turns):
    pair = close_up("gravel", 3, degrees)
    places = grow_places(*pyramids(pair.template, pair.search), 0.25, turns, list(ZOOMS))
    assert error_of(places[0], pair) < 0.5


@given(st.integers(24, 3000), st.integers(24, 3000), st.sampled_from([0, 45, 90, 225]))
def test_a_frame_holds_its_whole_image(width, height, degrees):
    outline = geometry.corners((width, height))
    frame = frame_around(outline, 96, degrees)
    inside = geometry.transform(np.linalg.inv(frame.image_from_view), outline)
    assert (inside > -0.5).all()
    assert (inside < np.array(frame.size) - 0.5).all()


@given(st.lists(st.tuples(st.floats(0, 5), st.floats(0, 1))))
def test_lazy_fitting_gives_the_order_of_a_full_sort(values):
    guesses = [SimpleNamespace(promise=top, proposal=Proposal(None, top * share)) for top, share in values]
    expected = sorted((top * share for top, share in values if top * share > 1), reverse=True)
    assert [proposal.strength for proposal in strongest_first(guesses, 1)] == expected


@pytest.mark.parametrize(
    "place", [geometry.scaling(1e-3), geometry.translation(510.9, 510.9), geometry.translation(900, 0)]
)
def test_a_collapsed_or_outlying_place_has_no_repeats_and_asks_for_no_huge_view(place, monkeypatch):
    image = Pyramid(to_grey(photo("brick")))
    monkeypatch.setattr(Pyramid, "view", None)
    assert find_repeats(image, image, geometry.translation(0.5, 0.5) @ place) == []
