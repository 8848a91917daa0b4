import numpy as np
import pytest

from tp3d_apredator.geometry.cleaning import are_placed


def seabed(shallowest, deepest):
    return np.random.default_rng(0).uniform(
        (5e5, 6e6, deepest), (5e5 + 4000, 6e6 + 900, shallowest), (5000, 3)
    )


@pytest.mark.parametrize("marker", [0, -999, -9999, 9999, float(np.float32(-999.9))])
def test_a_no_data_depth_is_no_sounding(marker):
    points = seabed(-2, -20)
    points[::50, 2] = marker
    np.testing.assert_array_equal(are_placed(points), points[:, 2] != marker)


@pytest.mark.parametrize("depths", [(5, -5), (0, -8), (-990, -1010), (0, 0)])
def test_a_seabed_that_reaches_a_markers_value_keeps_it(depths):
    assert are_placed(seabed(*depths).round()).all()


def test_a_level_floor_at_zero_is_seabed():
    points = seabed(6, 5)
    points[500:, 2] = 0
    assert are_placed(points).all()


def test_rows_of_zeros_are_lost_beams_however_many():
    points = seabed(5, -5)
    points[:2000] = 0
    np.testing.assert_array_equal(are_placed(points), np.arange(5000) >= 2000)
