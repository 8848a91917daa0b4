import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kornia_sahomo import geometry
from kornia_sahomo.pyramid import Pyramid


def test_resizing_keeps_pixel_centres_on_integers():
    assert geometry.transform(geometry.scaling(2), np.array([[0.0, 3.0]])).tolist() == [[0.5, 6.5]]


@pytest.mark.parametrize(
    ("homography", "proper"),
    [
        (np.eye(3), True),
        (-np.eye(3), True),
        (np.diag([-1.0, 1, 1]), False),
        (np.zeros((3, 3)), False),
        (np.array([[1e-16, 0, 50], [0, 1e-16, 50], [0, 0, 1]]), False),
        (np.full((3, 3), np.nan), False),
        (np.array([[1, 0, 0], [0, 1, 0], [-0.02, 0, 1]]), False),
    ],
)
def test_proper_means_finite_unmirrored_and_in_front(homography, proper):
    assert geometry.is_proper(homography, (100, 100)) is proper


@pytest.mark.parametrize(("shift", "share"), [(0, 1), (25, 0.75), (300, 0)])
def test_share_inside(shift, share):
    assert geometry.share_inside(geometry.translation(shift, 0), (101, 51), (101, 51)) == pytest.approx(share)


@given(st.floats(0.3, 20), st.integers(300, 333))
def test_views_of_a_ramp_read_their_own_coordinates_in_every_octave(step, width):
    ramp = np.tile(np.arange(width, dtype=np.float32), (300, 1))
    view = Pyramid(ramp).view(geometry.translation(40, 40) @ np.diag([step, step, 1]), (8, 8))
    np.testing.assert_allclose(view[3], 40 + step * np.arange(8), atol=0.03 * max(step, 1))


def test_coverage_marks_the_pixels_inside():
    covered = Pyramid(np.zeros((10, 20), np.float32)).coverage(
        geometry.translation(-3, 0), (30, 12), margin=2
    )
    assert np.flatnonzero(covered[5]).tolist() == list(range(5, 21))
    assert np.flatnonzero(covered[:, 10]).tolist() == list(range(2, 8))
