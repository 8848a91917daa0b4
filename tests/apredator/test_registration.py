from functools import partial

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.apredator.seabeds import dunes, hills, survey, worst_miss
from tp3d_apredator import APredator, APredatorConfig, InputError, register
from tp3d_apredator.evaluation.cases import find_cases
from tp3d_apredator.evaluation.scoring import inlier_ratio, registration_method, score
from tp3d_apredator.geometry.transforms import move, rigid

SOURCE, TARGET = survey(), survey(west=60)


def about_middle(motion, cloud=SOURCE):
    return rigid(shift=cloud.mean(axis=0)) @ motion @ rigid(shift=-cloud.mean(axis=0))


@pytest.mark.parametrize(("degrees", "scale"), [(0, 1), (104, 0.03), (180, 1), (-59, 40)])
def test_any_heading_at_any_scale_in_utm(degrees, scale):
    source, target = (cloud * scale + (500_000, 6_500_000, 0) for cloud in (SOURCE, TARGET))
    motion = about_middle(rigid(np.radians(degrees), np.array([300, -70, 2]) * scale), source)
    result = register(move(source, motion), target)
    assert result.success and result.reason == "" and result.transform.dtype == np.float64
    assert worst_miss(source, result.transform @ motion, np.eye(4)) < 0.3 * scale
    assert result.overlap == pytest.approx(1 / 3, abs=0.04)
    np.testing.assert_array_equal(result.transform[2, :3], [0, 0, 1])
    deviations = np.sqrt(np.diag(result.covariance))
    errors = [
        *(result.shift / scale + (300, -70, 2)) * scale,
        np.radians((result.yaw + degrees + 180) % 360 - 180),
    ]
    assert (np.abs(errors) < 4 * deviations).all() and (deviations[:3] < 0.2 * scale).all()


@pytest.mark.parametrize("tilt", [3, 50])
def test_six_degrees_of_freedom(tilt):
    motion = rigid(shift=(20, 5, 3))
    motion[:3, :3] = Rotation.from_euler("xyz", [tilt, -tilt / 2, 70], degrees=True).as_matrix()
    result = register(move(SOURCE, motion), TARGET, dof=6)
    assert worst_miss(SOURCE, result.transform @ motion, np.eye(4)) < 0.5
    assert result.covariance.shape == (6, 6) and np.linalg.eigvalsh(result.covariance)[0] > 0


def test_bounds_are_obeyed():
    source = move(SOURCE, about_middle(rigid(np.radians(8), (24, -18, 0))))
    assert register(source, TARGET, max_shift=30, max_yaw=8).success
    assert not register(source, TARGET, max_shift=25, max_yaw=8).success
    assert not register(source, TARGET, max_shift=30, max_yaw=6).success
    assert "too far apart" in register(source + 1000, TARGET, max_shift=30, max_yaw=8).reason


def test_long_lines_are_cut_down_to_where_they_can_meet():
    source = survey(size=(3000, 80), count=60_000)
    target = survey(west=100, size=(80, 3000), count=60_000) - (0, 1500, 0)
    target[:, 2] = hills(*target.T[:2]) - 50
    result = register(np.add(source, (5, -3, 1)), target, max_shift=20, max_yaw=2)
    np.testing.assert_allclose(move(np.array([145, 37, 1]), result.transform), (140, 40, 0), atol=0.3)
    # The middle is 1.4 km from the crossing, and the covariance must own up to that.
    assert (np.abs(result.shift - (-5, 3, -1)) < 3 * np.sqrt(np.diag(result.covariance))[:3]).all()
    assert result.overlap == pytest.approx(80 / 3000, rel=0.2) and result.cell < 4


def test_pings_far_apart():
    x, y = np.mgrid[:120:9.0, :300:0.3]
    source, target = (np.dstack([x + west, y, hills(x + west, y)]) for west in (0, 40))
    np.testing.assert_allclose(register(source + 5, target, max_yaw=5).shift, -5, atol=1)


def test_a_cloud_in_two_distant_parts_needs_no_giant_grid():
    assert not register(np.vstack([SOURCE, np.add(SOURCE, (1e6, 1e6, 0))]), TARGET, max_yaw=5).success


@pytest.mark.parametrize("seed", [4, 29, 35])
def test_a_fit_does_not_slip_to_the_next_dune(seed):
    source, target = (survey(partial(dunes, seed=seed), west, 8000, 0.02, (90, 300)) for west in (0, 60))
    np.testing.assert_allclose(register(source, target, max_shift=70, max_yaw=12).shift, 0, atol=0.3)


def ripples(x, y):
    """What uncorrected roll and refraction draw on a plain, whichever line is run."""
    phase = x % 100
    return 0.003 * (y - 100) * (np.sin(phase / 3.1) + np.sin(phase / 7.3)) + ((y - 100) / 100) ** 2


@pytest.mark.parametrize(
    ("height", "west", "reason"),
    [
        (lambda x, y: 0 * x, 40, "flat|featureless"),
        (lambda x, y: 0.2 * x, 40, "flat|featureless"),
        (hills, 120, "do not overlap"),
        (lambda x, y: 2 * np.sin(x / 5) * np.sin(y / 6), 40, "repeats"),
        (lambda x, y: hills(x, 0 * y), 40, "repeats|every direction"),
        (ripples, 100, "vessel"),
    ],
    ids=["flat", "slope", "disjoint", "periodic", "ridges", "artefacts"],
)
@pytest.mark.parametrize("noise", [0, 0.05])
def test_pairs_with_no_answer_are_refused(height, west, reason, noise):
    result = register(survey(height, noise=noise), survey(height, west, noise=noise), max_yaw=15)
    assert not result.success and result.transform is None
    assert any(words in result.reason for words in reason.split("|"))


@pytest.mark.parametrize(
    "source",
    [SOURCE[:5], SOURCE * (0, 0, 1), SOURCE * (1, 0, 1), SOURCE * (1, 1e-3, 1), np.tile(SOURCE[:3], (99, 1))],
)
def test_clouds_with_no_area_are_refused(source):
    assert not register(source, TARGET, max_yaw=5).success


def test_opposite_z_is_named():
    assert "z is positive in one" in register(SOURCE * (1, 1, -1), TARGET, max_yaw=5).reason


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (SOURCE.T, {}, "must be"),
        (SOURCE * np.nan, {}, "no finite"),
        (SOURCE / (111e3, 111e3, 1), {}, "degrees"),
        ("missing.xyz", {}, "not a file"),
        (SOURCE, {"dof": 5}, "dof"),
        (SOURCE, {"max_shift": -1}, "max_shift"),
        (SOURCE, {"max_yaw": np.nan}, "max_yaw"),
    ],
)
def test_bad_input_is_named(source, options, message):
    with pytest.raises(InputError, match=message):
        register(source, TARGET, **options)


def test_spikes_and_no_data_rows_do_no_harm_and_the_answer_repeats():
    source = SOURCE.copy()
    source[:200, 2] += np.random.default_rng(0).normal(0, 10, 200)
    source[200:205], source[205:210], source[210:215, 2] = -9999, np.nan, 3.4e38
    given = source.copy()
    first, second = (register(source, TARGET, max_yaw=10).transform for _ in range(2))
    assert worst_miss(SOURCE, first, np.eye(4)) < 0.3
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(source, given)


def test_the_trained_network_does_the_work():
    cases = list(find_cases(None, ["10%"], 20))
    outcomes = [score(registration_method(), case)["outcome"] for case in cases]
    assert outcomes.count("recalled") >= 17 and "wrong" not in outcomes
    trained, untrained = (
        np.mean([inlier_ratio(model, case.pair) for case in cases])
        for model in (APredator(), APredator(APredatorConfig()))
    )
    assert trained > 0.1 and untrained < trained / 10
