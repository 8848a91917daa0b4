import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.apredator.seabeds import disjoint_dunes, dunes, hills, rolled_plain, survey, worst_miss
from tp3d_apredator import APredator, APredatorConfig, InputError, register
from tp3d_apredator.data.simulator import Clutter
from tp3d_apredator.data.terrain import basin_terrain, dune_terrain, sand_wave_terrain
from tp3d_apredator.errors import TooSparse
from tp3d_apredator.evaluation.cases import find_cases, terrain_cases
from tp3d_apredator.evaluation.scoring import inlier_ratio, registration_method, score
from tp3d_apredator.geometry.transforms import move, rigid
from tp3d_apredator.pose.seabed import model_seabed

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


@pytest.mark.parametrize(
    "clutter",
    [
        Clutter(cover=1, height=15, base=0.07, density=0.3, clouds="source"),
        Clutter(cover=0.5, height=20, base=0.3, density=0.6),
        Clutter(cover=0.5, size=30, height=2, base=0, density=0.7, clouds="source"),
    ],
    ids=["scattered", "trees", "weed"],
)
def test_returns_above_the_ground_do_not_bias_the_answer(clutter):
    rng = np.random.default_rng(0)
    target = clutter.added_to(TARGET, rng) if clutter.clouds == "both" else TARGET
    result = register(clutter.added_to(SOURCE, rng) + np.array([4, -3, 1]), target, 20, 5)
    errors = np.abs(result.shift + np.array([4, -3, 1]))
    assert (errors < (0.3, 0.3, 0.08)).all() and (errors < 4 * np.sqrt(np.diag(result.covariance))[:3]).all()


def test_roofs_fix_a_position_that_flat_ground_cannot():
    houses = np.random.default_rng(0).uniform((0, 0, 0), (150, 200, np.pi), (60, 3))

    def town(x, y):
        heights = np.zeros(len(x))
        for east, north, angle in houses:
            u, v, _ = move(np.column_stack([x - east, y - north, 0 * x]), rigid(angle)).T
            heights = np.maximum(heights, (9 - 0.7 * np.abs(v)) * ((np.abs(u) < 7) & (np.abs(v) < 5)))
        return heights

    source, target = (survey(town, west, 15_000, 0.03) for west in (0, 40))
    assert (
        worst_miss(source, register(source + 3, target, 20, 5).transform @ rigid(shift=(3, 3, 3)), np.eye(4))
        < 0.1
    )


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
        (lambda x, y: 0 * x, 40, "is flat"),
        (lambda x, y: 0.2 * x, 40, "plain slope"),
        (hills, 120, "do not overlap"),
        (lambda x, y: 2 * np.sin(x / 5) * np.sin(y / 6), 40, "repeats"),
        (lambda x, y: hills(x, 0 * y), 40, "every direction"),
        (ripples, 100, "vessel"),
    ],
    ids=["flat", "slope", "disjoint", "periodic", "ridges", "artefacts"],
)
@pytest.mark.parametrize("noise", [0, 0.05])
def test_pairs_with_no_answer_are_refused(height, west, reason, noise):
    result = register(survey(height, noise=noise), survey(height, west, noise=noise), max_yaw=15)
    assert not result.success and result.transform is None
    assert any(words in result.reason for words in reason.split("|"))


@pytest.mark.parametrize("bearing", [0, 35, 120])
@pytest.mark.parametrize("profile", [lambda u: 0.2 * u, lambda u: hills(u, 0 * u)], ids=["slope", "ridges"])
def test_the_free_direction_is_named(profile, bearing):
    east, north = np.sin(np.radians(bearing)), np.cos(np.radians(bearing))
    source, target = (survey(lambda x, y: profile(x * north - y * east), west) for west in (0, 40))
    result = register(move(source, about_middle(rigid(0.1))), target, max_shift=50, max_yaw=10)
    assert not result.success and abs(result.free_direction @ (north, -east)) < 0.03
    named = int(re.search(r"bearing (\d+)", result.reason)[1])
    assert abs((named - bearing + 90) % 180 - 90) <= 2


def test_a_round_hill_leaves_the_heading_free():
    def hill(x, y):
        return 9 * np.exp(-((x - 50) ** 2 + (y - 50) ** 2) / 800)

    result = register(*(survey(hill, size=(100, 100), seed=seed) for seed in (0, 1)), max_yaw=15)
    assert "heading" in result.reason and result.free_direction is None


@pytest.mark.parametrize("seed", [100, 108, 118, 133, 149, 179])
def test_a_likeness_among_regular_dunes_is_not_taken_for_an_overlap(seed):
    pair = disjoint_dunes(seed)
    assert not register(pair.source, pair.target, max_shift=70, max_yaw=12).success


def test_an_exact_fit_to_a_repeat_of_a_lattice_is_refused():
    cases = terrain_cases([dune_terrain(1012)], "disjoint", 3, rescale=False)
    assert {score(registration_method(), case)["outcome"] for case in cases} == {"refused"}


def test_an_exact_crossing_among_sand_waves_is_not_doubted_for_their_likeness():
    cases = terrain_cases([sand_wave_terrain(seed) for seed in (509, 511, 512)], "crossing", 6)
    assert {score(registration_method(), case)["outcome"] for case in cases} == {"recalled"}


def test_smooth_basins_are_registered_and_disjoint_ones_refused():
    basins = [basin_terrain(seed) for seed in range(500, 505)]
    outcomes = {
        kind: [score(registration_method(), case)["outcome"] for case in terrain_cases(basins, kind, 6)]
        for kind in ("20%", "disjoint")
    }
    assert outcomes["20%"].count("recalled") >= 5 and "wrong" not in outcomes["20%"]
    assert set(outcomes["disjoint"]) == {"refused"}


def test_ripples_that_match_by_chance_are_not_taken_for_relief():
    pair = rolled_plain(143)
    assert not register(pair.source, pair.target).success


def test_a_basin_that_is_almost_a_plain_is_registered():
    *_, case = terrain_cases([basin_terrain(515)], "50%", 16)
    assert score(registration_method(), case)["outcome"] == "recalled"


@pytest.mark.parametrize("harmonics", [(5, 4, 3), ()])
def test_any_heading_takes_one_pass_if_the_descriptors_steer(harmonics, monkeypatch):
    model, passes = APredator(), []
    model.config = replace(model.config, harmonics=harmonics)
    monkeypatch.setattr(model, "describe", lambda pair: passes.append(1) or APredator.describe(model, pair))
    result = register(move(SOURCE, rigid(2.0)), TARGET, model=model)
    assert result.yaw == pytest.approx(-np.degrees(2), abs=0.1) and len(passes) == (1 if harmonics else 12)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (SOURCE[:5], "source has 5 soundings"),
        (SOURCE * (0, 0, 1), "on a line"),
        (SOURCE[:, [0, 0, 2]], "on a line"),
        (SOURCE * (1, 1e-3, 1), "too narrow"),
        (np.tile(SOURCE[:3], (99, 1)), "too sparse"),
    ],
)
def test_clouds_with_no_area_are_refused(source, reason):
    assert reason in register(source, TARGET, max_yaw=5).reason


@pytest.mark.parametrize(("width", "count"), [(4.8, 843), (8, 535), (10.2, 385)])
def test_a_strip_that_a_coarser_grid_would_lose_is_placed(width, count):
    strip = survey(count=count, size=(width, 220))
    result = register(strip, survey(count=3000, size=(60, 220)), 30, 10)
    assert result and np.hypot(*result.shift[:2]) < 1


def odd_cloud(rng):
    """Of any shape, and level, gridded, in two parts, cluttered, terraced, striped or faint."""
    count, *size = np.exp(rng.uniform(np.log((200, 3, 60)), np.log((4000, 200, 300))))
    x, y, z = survey(count=int(count), size=size, west=rng.uniform(0, 20)).T
    step = np.exp(rng.uniform(0, 3))
    kinds = [
        (x, y, z),
        (x, y, 0 * z - 20),
        (x // step * step, y // step * step, z),
        (x + 300 * step * (y > y.mean()), y, z),
        (x, y, z + rng.uniform(0, 40, len(z)) * (rng.random(len(z)) < rng.random())),
        (x, y, z // 5 * 5),
        (x, y // step * step, z),
        (x, y, z / step**2),
    ]
    return np.column_stack(kinds[rng.integers(len(kinds))])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_odd_clouds_get_an_answer_or_a_reason():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        result = register(odd_cloud(rng) + 5000, odd_cloud(rng) + 5000, 30, 10, dof=4 + seed % 2 * 2)
        assert np.isfinite(result.covariance).all() if result else result.reason


def test_a_cloud_with_no_surface_is_too_sparse():
    with pytest.raises(TooSparse):
        model_seabed(SOURCE[:5], 3.0)


def test_depths_against_heights_are_named_even_where_crests_fit_troughs():
    assert "negate z" in register(SOURCE * (1, 1, -1), TARGET, max_yaw=5).reason

    def mound_by_a_pit(x, y):
        """Upside down, the mound fits the pit 30 m away."""
        bumps = ((60, 60, 1), (90, 60, -1), (70, 140, -1), (100, 140, 1), (45, 100, 0.3))
        return sum(5 * sign * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 60) for a, b, sign in bumps)

    source, target = survey(mound_by_a_pit), survey(mound_by_a_pit, west=30)
    assert "negate z" in register(source * (1, 1, -1), target, max_yaw=5).reason


def test_another_datum_is_not_taken_for_depths():
    result = register(np.add(SOURCE, (0, 0, 90)), TARGET, max_yaw=5)
    np.testing.assert_allclose(result.shift, (0, 0, -90), atol=0.2)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (SOURCE.T, {}, "must be"),
        (SOURCE * np.nan, {}, "no finite"),
        (SOURCE / (111e3, 111e3, 1), {}, "degrees"),
        (SOURCE * (1e-3, 1e-3, 0.01) + (4, 52, -30), {}, "longitude"),
        (np.empty((0, 3)), {}, "no finite"),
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
    first, second = (register(source, TARGET, max_yaw=10) for _ in range(2))
    assert worst_miss(SOURCE, first.transform, np.eye(4)) < 0.3 and first.dropped == (15, 0)
    np.testing.assert_array_equal(first.transform, second.transform)
    np.testing.assert_array_equal(source, given)


def test_the_trained_network_does_the_work():
    cases = list(find_cases(None, ["10%"], 10))
    outcomes = [score(registration_method(), case)["outcome"] for case in cases]
    assert outcomes.count("recalled") >= 8 and "wrong" not in outcomes
    trained, untrained = (
        np.mean([inlier_ratio(model, case.pair) for case in cases])
        for model in (APredator(), APredator(APredatorConfig()))
    )
    assert trained > 0.1 and untrained < trained / 10
