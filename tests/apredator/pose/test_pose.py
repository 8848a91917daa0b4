import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.apredator.seabeds import hills, survey, worst_miss
from tp3d_apredator.geometry.transforms import move, rigid, yaw_of
from tp3d_apredator.models.apredator import Description
from tp3d_apredator.pose.consensus import Window, find_consensus
from tp3d_apredator.pose.evidence import weigh
from tp3d_apredator.pose.matching import Matches, sample_by_score
from tp3d_apredator.pose.refine import linearise, refine
from tp3d_apredator.pose.seabed import model_seabed


def deviations(pose):
    return np.linalg.norm(pose.axes[[0, 1, 2, 5]], axis=1)


def seabeds(height=hills, other_height=None, **options):
    clouds = survey(height, **options), survey(other_height or height, west=40, **options)
    return [model_seabed(cloud - (45, 100, -50), 3.0) for cloud in clouds]


def test_sampling_follows_overlap_times_matchability():
    description = Description(None, None, torch.tensor([0.9, 0.2, 0.0]), torch.tensor([0.5, 0.75, 1.0]))
    rng = np.random.default_rng(0)
    draws = [sample_by_score(description, 1, rng)[0] for _ in range(2000)]
    np.testing.assert_allclose(np.bincount(draws, minlength=3) / 2000, [0.75, 0.25, 0], atol=0.03)


def test_consensus_finds_each_motion_among_outliers_and_obeys_the_window():
    rng = np.random.default_rng(0)
    source, target = rng.uniform(-100, 100, (2, 1000, 3)) * (1, 1, 0.1)
    motions = rigid(2.0, (30, -5, 1)), rigid(-0.2, (3, 8, -2))
    target[:50], target[50:80] = move(source[:50], motions[0]), move(source[50:80], motions[1])
    found = find_consensus(Matches(source, target), Window(), 3.0, 1.0, rng, 2)
    bounded = find_consensus(Matches(source, target), Window(yaw_reach=0.3), 3.0, 1.0, rng, 2)
    for consensus, motion in zip([*found, *bounded], [*motions, motions[1]], strict=True):
        assert worst_miss(source, consensus.target_from_source, motion) < 0.5


@pytest.mark.parametrize("axis", range(6))
def test_the_jacobians_equal_finite_differences(axis):
    source, target = seabeds(lambda x, y: 0.3 * x - 0.2 * y, noise=0)
    source = source._replace(nodes=source.nodes[900:1000] + 0, planes=source.planes[900:1000] + 0)
    source.planes[:, 3] = 1  # A constant noise, so that only the geometry varies.
    step, nudge = 1e-6 * np.eye(6)[axis], np.eye(4)
    nudge[:3, :3], nudge[:3, 3] = Rotation.from_rotvec(step[3:]).as_matrix(), step[:3]
    misfits, mean, half_difference = linearise(source, target, np.eye(4))
    expected = (linearise(source, target, nudge)[0] - misfits) / 1e-6
    assert len(misfits) > 30
    for jacobian in (mean + half_difference, mean - half_difference):
        np.testing.assert_allclose(jacobian[:, axis], expected, atol=0.02 * np.abs(expected).max())


def test_the_covariance_predicts_the_scatter_of_repeated_surveys():
    scores = []
    for seed in range(30):
        pose = refine(*seabeds(noise=0.3, seed=seed), rigid(0.01, (2, -1, 0.5)), 4)
        errors = [*pose.target_from_source[:3, 3], yaw_of(pose.target_from_source)]
        scores.append(errors / deviations(pose))
    assert np.sqrt(np.mean(np.square(scores), axis=0)) == pytest.approx([0.9] * 4, abs=0.45)


def test_refraction_widens_the_covariance_enough_to_cover_the_bias():
    pose = refine(*seabeds(hills, lambda x, y: hills(x, y) + (y / 100 - 1) ** 2), np.eye(4), 4)
    errors = np.abs([*pose.target_from_source[:2, 3], yaw_of(pose.target_from_source)])
    assert errors.max() > 0.1 and (errors < 3 * deviations(pose)[[0, 1, 3]]).all()


def test_noise_on_a_plane_does_not_pass_for_relief():
    doubts = refine(*seabeds(lambda x, y: 0.1 * x, noise=0.3), np.eye(4), 4).doubts
    np.testing.assert_allclose(doubts[-2:], 4.5)  # The widest allowed, both along the slope and down it.


def test_broad_shape_tells_smooth_seabeds_apart_where_curvature_is_lost_in_noise():
    def swell(x, y, phase=0.0):
        return np.sin(x / 40 + y / 30 + phase) + np.sin(x / 35 - y / 45) + 0.5 * np.sin(y / 17 + phase)

    same = weigh(*seabeds(swell, noise=0.3), np.eye(4))
    other = weigh(*seabeds(swell, lambda x, y: swell(x, y, 0.3), noise=0.3), np.eye(4))
    assert same.within_noise and same.evidence > 25
    assert not other.within_noise and other.evidence < 5


def test_evidence_is_high_for_one_seabed_nil_for_a_plane_and_negative_for_two():
    same = weigh(*seabeds(), np.eye(4))
    assert same.evidence > 200 and same.overlap == pytest.approx(50 / 90, abs=0.04)
    assert -10 < weigh(*seabeds(lambda x, y: 0.1 * x), np.eye(4)).evidence < 5
    assert weigh(*seabeds(hills, lambda x, y: hills(x, y, seed=1)), np.eye(4)).evidence < -200
