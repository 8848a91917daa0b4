import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from tests.apredator.seabeds import hills, survey
from tp3d_apredator import APredatorConfig
from tp3d_apredator.geometry.cleaning import drop_all_spikes, drop_spikes, drop_strays
from tp3d_apredator.geometry.correlation import correlate, find_repeats, peaks
from tp3d_apredator.geometry.neighbours import keep_nearest, radius_neighbours
from tp3d_apredator.geometry.pyramid import build_pyramid
from tp3d_apredator.geometry.scale import TYPICAL_CELLS, choose_cells
from tp3d_apredator.geometry.surface import fit_surface, planes_at
from tp3d_apredator.geometry.transforms import move, rigid, yaw_of
from tp3d_apredator.geometry.voxels import voxel_means

seeds = st.integers(0, 10**6)


@given(seeds, st.floats(0.05, 3), st.sampled_from([0, 1e12]))
def test_the_radius_graph_equals_brute_force(seed, radius, far):
    rng = np.random.default_rng(seed)
    sources, targets = rng.normal(size=(80, 3)), rng.normal(size=(50, 3))
    sources[0] += far
    batches = rng.integers(3, size=80), rng.integers(3, size=50)
    expected = (cdist(sources, targets) <= radius) & (batches[0][:, None] == batches[1])
    found = radius_neighbours(sources, targets, radius, *batches).edge_index()
    assert sorted(found.T.tolist()) == np.argwhere(expected).tolist()


def test_a_cap_keeps_the_nearest():
    points = np.random.default_rng(0).normal(size=(40, 3))
    kept = keep_nearest(radius_neighbours(points, points, 100), points, points, 5).sources.reshape(40, 5)
    np.testing.assert_array_equal(kept, cdist(points, points).argsort(axis=1)[:, :5])


@given(seeds, st.floats(0.1, 5), st.booleans())
def test_voxel_means_equal_a_plain_grouping(seed, size, columns):
    points = np.random.default_rng(seed).normal(size=(200, 3))
    cells = np.floor(points / size)[:, : 3 - columns]
    same = (cells[:, None] == cells).all(axis=2)
    means, voxel = voxel_means(points, size, columns)
    np.testing.assert_allclose(means[voxel], same @ points / same.sum(axis=1, keepdims=True))
    assert len(means) == len(np.unique(cells, axis=0))


def test_a_surface_recovers_a_plane_and_ends_with_the_survey():
    surface = fit_surface(survey(lambda x, y: 0.2 * x - 0.1 * y, noise=0), 3.0)
    inside, outside = planes_at(surface, np.array([[40.3, 77.7, 0], [-6, 50, 0]]))
    np.testing.assert_allclose(inside[:3], [0.2 * 40.3 - 7.77 - 50, 0.2, -0.1], atol=2e-3)
    assert np.isnan(outside).all()
    assert surface.covered.sum() * 9 == pytest.approx(90 * 200, rel=0.05)


def test_cleaning_drops_spikes_and_no_data_rows_and_little_else():
    points = survey()
    points[:40, 2] += 8
    kept = drop_spikes(drop_strays(np.vstack([points, [[-9999, -9999, 0], [5, 5, 9999]]])), 3.0)
    assert np.isin(points[:40, 0], kept[:, 0]).sum() <= 4  # Those on the rim have no surface to stand off.
    assert 5750 < len(kept) <= 5964


@pytest.mark.parametrize("factor", [0.01, 1, 40])
def test_the_cell_follows_the_area_not_the_density(factor):
    for count in (8000, 60_000):
        cloud = move(survey(lambda x, y: 0 * x, count=count), rigid(0.7)) * factor
        expected = factor * np.sqrt(90 * 200 / TYPICAL_CELLS)
        assert choose_cells([cloud, cloud])[0] == pytest.approx(expected, rel=0.06)


def test_turning_a_pyramid_equals_turning_the_cloud():
    source, target = survey(), survey(west=50)
    turned = build_pyramid(source, target, APredatorConfig()).turned(np.pi / 2)
    rebuilt = build_pyramid(move(source, rigid(np.pi / 2)), target, APredatorConfig())
    levels = turned.level(0), rebuilt.level(0)
    tables = [np.column_stack([level.pos, level.slopes.flatten(1), level.scalars]) for level in levels]
    first, second = (table[np.lexsort(table[:, :3].round(3).T[::-1])] for table in tables)
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_correlation_peaks_at_the_shift_between_two_surveys():
    correlation = correlate(fit_surface(survey() - (12, -27, 0), 3.0), fit_surface(survey(west=40), 3.0))
    best = peaks(correlation.likeness * (correlation.counts > 200), 0.9)
    assert correlation.shifts(best).tolist() == [[12, -27]]
    assert correlation.counts[*best[0]] * 9 == pytest.approx(50 * 200, rel=0.08)


def test_waves_repeat_at_their_wavelength_and_hills_do_not():
    waves = find_repeats(fit_surface(survey(lambda x, y: np.sin(2 * np.pi * x / 24)), 3.0))
    assert waves.regularity > 0.9 and len(waves.shifts) and not (waves.shifts[:, 0] % 24).any()
    assert find_repeats(fit_surface(survey(), 3.0)).regularity < 0.4


def test_yaw_is_anticlockwise():
    np.testing.assert_allclose(
        move(np.array([1.0, 0, 0]), rigid(np.pi / 2, (0, 0, 2))), [0, 1, 2], atol=1e-12
    )
    assert yaw_of(rigid(-2.5)) == pytest.approx(-2.5)


def test_many_spikes_are_dropped_up_to_the_rim():
    clean = survey()
    spiked, rng = clean.copy(), np.random.default_rng(0)
    spiked[::40, 2] += rng.normal(0, 10, len(clean) // 40)
    kept = drop_all_spikes(spiked, 3.0)
    assert np.abs(kept[:, 2] + 50 - hills(*kept.T[:2])).max() < 1 and len(kept) > 0.95 * len(clean)
