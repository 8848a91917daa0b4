from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import cKDTree

from tp3d_apredator import InputError
from tp3d_apredator.data import pairs
from tp3d_apredator.data.simulator import Clutter, Sonar, fly
from tp3d_apredator.data.terrain import (
    Terrain,
    basin_terrain,
    load_terrains,
    procedural_terrain,
    sand_wave_terrain,
)
from tp3d_apredator.geometry.transforms import move, yaw_of

PERFECT = Sonar(noise=0, dropouts=0, outliers=0, wobble=0, attitude_error=0)
EAST, NORTH = np.mgrid[:500, :500].astype(np.float32)


def line(heights=0 * EAST, **changes):
    middle = np.array([250, 250, heights[250, 250]], float)
    sonar = replace(PERFECT, **changes)
    return fly(Terrain("test", heights), sonar, middle, 0.0, 100, np.random.default_rng(0))


def test_a_perfect_sonar_sounds_the_terrain_in_a_dotson_east_patch():
    x, y, z = line(0.1 * EAST - 0.05 * NORTH, wobble=2, turn=20).T
    np.testing.assert_allclose(z, 0.1 * x - 0.05 * y, atol=1e-4)
    np.testing.assert_allclose(np.ptp(line(), axis=(0, 1)), [99 * 0.88, 320, 0], atol=1e-6)


def test_beam_spacing():
    np.testing.assert_allclose(np.diff(line()[0, :, 1]), 320 / 399)
    gaps = np.diff(line(equal_angle=True)[0, :, 1])
    assert gaps[0] / gaps[199] == pytest.approx(4, rel=0.02)  # One over the squared cosine of 60 degrees.


def test_each_fault_shows_where_it_should():
    noise = line(noise=0.1)[..., 2].std(axis=0)
    assert noise[195:205].mean() == pytest.approx(0.1, rel=0.1) and noise[:5].mean() > 0.35
    lost = np.isnan(line(dropouts=0.1)[..., 2])
    assert 0.08 < lost.mean() < 0.16 and lost[:, :40].mean() > 3 * lost[:, 180:220].mean()
    assert (np.abs(line(outliers=0.01)[..., 2]) > 0.01).mean() == pytest.approx(0.01, rel=0.2)
    ripple = line(attitude_error=0.2)[..., 2].std(axis=0)
    assert ripple[0] > 0.2 and ripple[200] < 0.01
    steps = np.diff(line(turn=30)[:, 199:201].mean(axis=1), axis=0)
    assert np.degrees(np.ptp(np.arctan2(steps[:, 1], steps[:, 0]))) == pytest.approx(30, abs=1)


def test_clutter_stands_above_the_seabed_in_the_same_clumps_for_every_pass():
    clutter = Clutter(cover=0.3, size=8, height=6, density=0.5)
    first, second = (clutter.added_to(line(), np.random.default_rng(seed)) - line() for seed in (0, 1))
    assert not first[..., :2].any() and first.min() == 0 and 5 < first.max() <= 6
    assert (first[..., 2] > 0).mean() == pytest.approx(0.3 * 0.5, abs=0.02)
    assert (second[first > 0] > 0).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("clouds", "raised"), [("source", [1, 0]), ("target", [0, 1]), ("both", [1, 1])])
def test_a_pair_has_clutter_in_one_cloud_or_both(clouds, raised):
    protocol = pairs.Protocol(jitter=0, clutter=Clutter(density=1, base=0.99, clouds=clouds))
    pair = pairs.make_pair([line(), line()], protocol, np.random.default_rng(0))
    source = move(pair.source, pair.target_from_source)
    assert [np.ptp(cloud[:, 2]) > 5 for cloud in (source, pair.target)] == raised
    if clouds == "both":
        gaps, nearest = cKDTree(pair.target[:, :2]).query(source[:, :2])
        assert np.abs(source - pair.target[nearest])[gaps < 0.01, 2].max() < 0.1


def test_a_wall_casts_a_shadow():
    north = line(30 * ((NORTH >= 330) & (NORTH <= 335)).astype(np.float32))[..., 1]
    assert not ((north > 337) & (north < 370)).any() and (north > 380).any()


@pytest.mark.parametrize("overlap", [0.1, 0.3, 0.5])
def test_pairs_follow_the_protocol(overlap):
    terrain, rng, shares = procedural_terrain(0), np.random.default_rng(0), []
    for _ in range(12):
        submaps = pairs.consecutive_submaps(
            pairs.choose_site(terrain, rng), Sonar(), pairs.ping_step(overlap), rng
        )
        pair = pairs.make_pair(submaps, pairs.Protocol(), rng)
        motion = np.linalg.inv(pair.target_from_source)
        assert pair.source.shape == pair.target.shape == (7000, 3)
        assert 0 <= np.degrees(yaw_of(motion)) <= 10 and (np.abs(motion[:3, 3]) <= (40, 40, 2)).all()
        shares.append(
            np.mean(cKDTree(pair.target).query(move(pair.source, pair.target_from_source))[0] < 2.5)
        )
    # The nominal figure counts the crops as a half of the whole submap, and the source is 70 % of that.
    assert np.mean(shares) == pytest.approx(overlap / 0.7, rel=0.25)


def test_sand_waves_repeat_and_basins_are_smooth():
    waves, basin = (make(0).heights for make in (sand_wave_terrain, basin_terrain))
    spectrum = np.abs(np.fft.rfft(np.diff(waves, axis=0), axis=0)).mean(axis=1)
    assert 12 <= 512 / spectrum.argmax() <= 40
    assert np.diff(basin, 2, axis=0).std() < np.diff(procedural_terrain(0).heights, 2, axis=0).std() / 3


def test_crossing_lines_cross():
    rng = np.random.default_rng(0)
    submaps = pairs.crossing_submaps(pairs.choose_site(procedural_terrain(0), rng), PERFECT, rng)
    first, second = (submap[-1, 200, :2] - submap[0, 200, :2] for submap in submaps)
    assert abs(first @ second) / np.linalg.norm(first) / np.linalg.norm(second) <= 0.51


@pytest.mark.parametrize(
    "stored", [{"z": [[1, 2]] * 2}, {"z": [1, 2], "cell": 1}, {"z": [[1, 2]] * 2, "cell": 0}]
)
def test_bad_terrain_is_named(tmp_path, stored):
    np.savez(tmp_path / "a.npz", **stored)
    with pytest.raises(InputError, match=r"a\.npz"):
        load_terrains(tmp_path)


def test_row_zero_of_a_terrain_file_is_north(tmp_path):
    np.savez(tmp_path / "a.npz", z=[[1, 2, 3], [4, 5, 6]], cell=2.0)
    (terrain,) = load_terrains(tmp_path)
    assert terrain.heights.tolist() == [[4, 1], [5, 2], [6, 3]] and terrain.cell == 2
