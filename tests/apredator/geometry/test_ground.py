import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.apredator.seabeds import survey
from tp3d_apredator.data.simulator import Clutter
from tp3d_apredator.geometry import balls
from tp3d_apredator.geometry.cleaning import group_medians
from tp3d_apredator.geometry.ground import find_ground


@pytest.mark.parametrize("up", [1, -1])
def test_the_ground_is_found_under_trees_whichever_way_z_points(up):
    bare = survey()
    wooded = Clutter(cover=0.6, height=15, base=0.4, density=0.6).added_to(bare, np.random.default_rng(0))
    kept, rises = np.isin(bare[:, 0], find_ground(wooded * (1, 1, up), 3.0)[:, 0]), (wooded - bare)[:, 2]
    assert kept[rises == 0].mean() > 0.9 and kept[rises > 1].mean() < 0.01


def test_bare_ground_is_left_whole():
    bare = survey()
    assert find_ground(bare, 3.0) is bare


@given(st.integers(0, 10**6))
def test_group_medians_equal_numpys(seed):
    rng = np.random.default_rng(seed)
    sizes, group = np.where(rng.random(40) < 0.3, np.nan, rng.random(40)), rng.integers(12, size=40)
    members = (sizes[(group == own) & ~np.isnan(sizes)] for own in group)
    np.testing.assert_allclose(
        group_medians(sizes, group), [np.median(m) if len(m) else np.inf for m in members]
    )


def test_a_balls_moments_equal_weighted_sums():
    points = np.random.default_rng(0).uniform(-3, 3, (500, 3))
    for centre, row in zip(
        points[:9], balls.Columns.of(points, 1.5).moments(points[:9], np.eye(3)), strict=True
    ):
        weights = (1 - ((points - centre) ** 2).sum(axis=1) / 1.5**2).clip(0)
        mean, covariance = np.average(points - centre, 0, weights), np.cov(points.T, aweights=weights, ddof=0)
        expected = [weights.sum() ** 2 / (weights @ weights), *mean, *covariance[np.triu_indices(3)]]
        np.testing.assert_allclose(row, expected, atol=1e-9)


def test_the_distance_between_two_walls_is_along_their_normal():
    wall, centre = np.random.default_rng(0).uniform(-3, 3, (4000, 3)) * (0, 1, 1), np.array([[0.0, 0, 0]])
    ours, theirs = (
        balls.Columns.of(c, 1.0).moments(centre, np.eye(3)) for c in (np.add(wall, (0.1, 0, 0)), wall)
    )
    (row,) = balls.compare(ours, theirs, centre, 1.0)
    np.testing.assert_allclose(row[balls.DISTANCE] * row[balls.JACOBIAN][:3], (0.1, 0, 0), atol=1e-6)
